"""What the findings of both models share."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.base.errors import counted
from unbraid.base.vocabulary import BULK, GENERAL, SINGLE_CELL, Vocabulary
from unbraid.model.base import FITTED, NO_EFFECT, SEVERAL_TARGETS, TOO_FEW_ROWS, Model

FEWEST_CELLS = 10  # in a typical context; counts with fewer rows than this are of bulk samples
SINGLE_CELL_SOURCES = (".h5ad", ".h5mu", ".zarr", ".mtx", ".mtx.gz", "<AnnData>", "<MuData>")
ROUNDING = 1e-9  # share of a total effect below which its indirect part is rounding error


def common_fields(model: Model) -> dict[str, Any]:
    """The fields of `Findings` that do not depend on the kind of model."""

    def having(*statuses: str) -> list[str]:
        return list(model.contexts.index[model.contexts["status"].isin(statuses)])

    vocabulary = vocabulary_for(
        model.preparation.normalize == "counts",
        model.settings.get("read") or {},
        model.contexts["rows"],
    )
    used = {"normalize": model.preparation.normalize, "control": model.control}
    return {
        "kind": model.kind,
        "vocabulary": vocabulary.sparing([*model.contexts.index, *model.features]),
        "headline": model.headline(),
        "data": _data(model),
        "verdict": model.verdict,
        "omissions": model.omissions,
        "settings": {
            "read": {**(model.settings.get("read") or {}), **used},
            "fit": model.settings["fit"],
        },
        "control": model.control,
        "contexts": model.contexts,
        "active": having(FITTED, SEVERAL_TARGETS),
        "fitted": having(FITTED),
        "inert": having(NO_EFFECT),
        "untested": having(TOO_FEW_ROWS),
        "measured": model.measured,
        "nodes": model.nodes,
    }


def vocabulary_for(counts: bool, read: Mapping[str, Any], rows: pd.Series) -> Vocabulary:
    """Counts, and the containers of single-cell data, hold genes. `rows` is by context."""
    if not counts and not str(read.get("source")).endswith(SINGLE_CELL_SOURCES):
        return GENERAL
    return SINGLE_CELL if rows.astype(float).fillna(0).median() >= FEWEST_CELLS else BULK


def explained_edges(edges: pd.DataFrame, ancestry: bool) -> pd.DataFrame:
    """Add each edge's `direct`, `indirect` and `total` effect, and a `reason` if it has none."""
    ends, names = pd.factorize(np.concatenate([edges["cause"], edges["effect"]]))
    cause, effect = np.split(ends, 2)
    weights = np.zeros((len(names), len(names)))
    weights[cause, effect] = edges["weight"]
    total = np.linalg.inv(np.eye(len(names)) - weights)[cause, effect]
    edges = with_paths(edges, edges["weight"].to_numpy(float), total)
    if "reason" in edges:
        return edges
    settled = (
        "that the cause is upstream"
        if ancestry
        else "that it exists, its direction and that it is direct"
    )
    reasons = f"The interventions settle {settled}.", "Other graphs explain the data as well."
    return edges.assign(reason=np.where(edges["identified"].to_numpy(bool), *reasons))


def with_paths(pairs: pd.DataFrame, direct: Floats, total: Floats) -> pd.DataFrame:
    indirect = np.where(np.abs(total - direct) <= ROUNDING * np.abs(total), 0.0, total - direct)
    return pairs.assign(direct=direct, indirect=indirect, total=total)


def spreads(variances: Floats) -> Floats:
    """Standard deviations. A feature that never varies in the control has no scale of its own."""
    return np.sqrt(np.where(variances > 0, variances, 1.0))


def contexts_by_node(model: Model, hits: Iterable[tuple[Any, str]]) -> dict[str, list[str]]:
    """Group pairs of a context and a node: the node's namesake, then the largest effect first."""
    size = model.contexts["effect_size"].astype(float).fillna(0.0).to_dict()
    grouped: dict[str, list[str]] = {name: [] for name in model.nodes}
    for label, name in sorted(set(hits), key=lambda k: (k[0] != k[1], -size[k[0]], str(k[0]))):
        grouped[name].append(str(label))
    return grouped


def strongest_first(edges: pd.DataFrame, spread: pd.Series) -> pd.DataFrame:
    """Add `strength`, the weight in each node's `spread`; sort by it, identified edges first."""
    ratio = spread[edges["cause"]].to_numpy() / spread[edges["effect"]].to_numpy()
    strength = edges["weight"].to_numpy(float) * ratio
    order = np.lexsort([-np.abs(strength), ~edges["identified"].to_numpy(bool)])
    return edges.assign(strength=strength).iloc[order]


def _data(model: Model) -> str:
    counts = model.contexts["rows"].astype(float)
    # With several guides a row, the control is measured on every row.
    total = counts.max() if "guides" in (model.settings.get("read") or {}) else counts.sum()
    rows = counted(int(total), "row") if 0 < total < float("inf") else "exact moments"
    rows = "given effects" if model.preparation.from_effects else rows
    return (
        f"{counted(len(model.features), 'feature')}, "
        f"from {rows} in {counted(len(model.contexts), 'context')} (control: {model.control})."
    )
