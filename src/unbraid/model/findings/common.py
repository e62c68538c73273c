"""What the findings of both models share."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.base.errors import counted
from unbraid.model.base import FITTED, NO_EFFECT, SEVERAL_TARGETS, TOO_FEW_ROWS, Model


def common_fields(model: Model) -> dict[str, Any]:
    """The fields of `Findings` that do not depend on the kind of model."""

    def having(*statuses: str) -> list[str]:
        return list(model.contexts.index[model.contexts["status"].isin(statuses)])

    used = {"normalize": model.preparation.normalize, "control": model.control}
    return {
        "kind": model.kind,
        "headline": model.headline(),
        "description": _description(model),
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
        "nodes": model.nodes,
    }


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


def _description(model: Model) -> str:
    total = model.contexts["rows"].astype(float).sum()
    rows = counted(int(total), "row") if 0 < total < float("inf") else "exact moments"
    return (
        f"{model.kind.capitalize()} model of {counted(len(model.features), 'feature')}, "
        f"from {rows} in {counted(len(model.contexts), 'context')} (control: {model.control})."
    )
