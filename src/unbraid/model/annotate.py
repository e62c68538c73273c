"""A model's results in an AnnData, where scanpy's tools look for them."""

import json
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError
from unbraid.base.findings import Findings, MeasuredEffects
from unbraid.base.names import find
from unbraid.report.summary import summary
from unbraid.sources.matrices import feature_names
from unbraid.sources.source import Request

MOST_COLUMNS = 2_000  # HDF5 holds a table's column names in a header of 64 kB
RESERVED = ("_index", ".")  # AnnData's name for a table's index, and HDF5's for the table itself


def check_annotatable(adata: Any, key: str) -> None:
    if not all(hasattr(adata, slot) for slot in ("obsm", "varm", "uns")):
        raise InputError(
            f"`annotate` takes an AnnData, not a {type(adata).__name__}. "
            "For the scores of any other source, use `transform`."
        )
    if not isinstance(key, str) or key in ("", ".") or "/" in key:
        raise InputError(f"`key_added` must be a name without '/', to be saved; {key!r} is not.")


def effect_tables(measured: MeasuredEffects | None) -> dict[str, pd.DataFrame]:
    """Contexts x features, with NaN where a large screen's model kept no value."""
    if measured is None:
        return {}
    axes = list(measured.contexts), list(measured.features)
    columns = {"effects": "estimate", "q_values": "q_value"}
    return {slot: pd.DataFrame(measured.grid(k, *axes), *axes) for slot, k in columns.items()}


def annotate(
    adata: Any,
    key: str,
    findings: Findings,
    *,
    scores: pd.DataFrame,
    responders: pd.Series | None,
    loadings: pd.DataFrame,
    effects: Mapping[str, pd.DataFrame],
    edges: pd.DataFrame,
    name_column: str | None,
) -> None:
    """Fill the slots that docs/single-cell.md lists, in place of an earlier run's with this key."""
    genes = feature_names(adata.var, Request(name_column=name_column), "the AnnData")
    by_cell = [*scores.items(), *([] if responders is None else [("responds", responders)])]
    columns = _savable(f"{key}_{name}" for name, _ in by_cell)
    # As scanpy does for principal components, a gene that was not used has a loading of zero.
    by_gene: dict[str, Any] = {"loadings": _by_gene(loadings, genes, 0.0)}
    # Labels are only ever values: as keys, those with a slash would become groups of the file.
    record = {
        "kind": findings.kind,
        "names": np.array(loadings.columns, dtype=object),
        "columns": np.array(columns, dtype=object),
        "features": np.array(loadings.index, dtype=object),
        "control": findings.control,
        "edges": _storable(edges),
        "contexts": _storable(findings.contexts.rename_axis("context")),
        "summary": summary(findings),
        "params": json.dumps(dict(findings.settings)),
    }
    for slot, table in effects.items():
        by_gene[slot] = _by_gene(table.T, genes, np.nan)
        record["effect_contexts"] = np.array(table.index, dtype=object)
        if len(table) <= MOST_COLUMNS:
            labels = pd.Index(_savable(table.index), dtype=object)
            by_gene[slot] = pd.DataFrame(by_gene[slot], adata.var_names, labels)

    earlier = adata.uns.get(key)
    stale = earlier.get("columns", []) if isinstance(earlier, Mapping) else []
    values = [np.asarray(column, dtype=float) for _, column in by_cell]
    added = pd.DataFrame(dict(zip(columns, values, strict=True)), adata.obs_names)
    kept = adata.obs.drop(columns=[*stale, *columns], errors="ignore")
    adata.obs = pd.concat([kept, added], axis="columns")
    adata.obsm[key if key.startswith("X_") else f"X_{key}"] = scores.to_numpy()
    for slot in ("effects", "q_values"):
        adata.varm.pop(f"{key}_{slot}", None)
    adata.varm.update({f"{key}_{slot}": table for slot, table in by_gene.items()})
    adata.uns[key] = record


def _by_gene(table: pd.DataFrame, genes: Any, fill: float) -> Floats:
    """The rows of `table`, a row a feature, in the order of the AnnData's genes."""
    ordered = np.full((len(genes), table.shape[1]), fill)
    for at, row in zip(find(table.index, genes), table.to_numpy(float), strict=True):
        ordered[at] = row  # nowhere, for a gene that only `raw` has
    return ordered


def _savable(names: Iterable[str]) -> list[str]:
    """Distinct column names without the slashes that a file would take for folders."""
    taken = dict.fromkeys(RESERVED)
    for name in names:
        plain = name.replace("/", "_").replace("\\", "_")
        candidates = (f"{plain}_{n}" if n > 1 else plain for n in count(1))
        taken[next(candidate for candidate in candidates if candidate not in taken)] = None
    return list(taken)[len(RESERVED) :]


def _storable(table: pd.DataFrame) -> pd.DataFrame:
    """Text as categories, the one form of it that AnnData saves with missing values."""
    columns = {
        name: column.to_numpy() if pd.api.types.is_numeric_dtype(column) else _categories(column)
        for name, column in table.items()
    }
    index = pd.Index([str(label) for label in table.index], dtype=object, name=table.index.name)
    return pd.DataFrame(columns, index=index)


def _categories(column: pd.Series) -> pd.Categorical:
    return pd.Categorical(column, categories=pd.Index(column.dropna().unique(), dtype=object))
