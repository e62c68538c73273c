"""A model's results in an AnnData, where scanpy's tools look for them."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.errors import InputError
from unbraid.base.findings import Findings
from unbraid.base.names import find
from unbraid.report.summary import summary
from unbraid.sources.matrices import feature_names
from unbraid.sources.source import Request


def annotate(
    adata: Any,
    key: str,
    findings: Findings,
    loadings: pd.DataFrame,
    edges: pd.DataFrame,
    transform: Callable[[Any], pd.DataFrame],
    name_column: str | None,
) -> None:
    """Set `obsm["X_<key>"]`, `varm["<key>_loadings"]` and `uns["<key>"]`, or none on an error."""
    if not all(hasattr(adata, slot) for slot in ("obsm", "varm", "uns")):
        raise InputError(
            f"`annotate` takes an AnnData, not a {type(adata).__name__}. "
            "For the scores of any other source, use `transform`."
        )
    if not isinstance(key, str) or key in ("", ".") or "/" in key:
        raise InputError(f"`key_added` must be a name without '/', to be saved; {key!r} is not.")
    scores = transform(adata).to_numpy()
    request = Request(name_column=name_column)
    names = feature_names(adata.var, request, "the AnnData")
    # As scanpy does for principal components, a gene that was not used has a loading of zero.
    by_gene = np.zeros((len(names), scores.shape[1]))
    for at, row in zip(find(loadings.index, names), loadings.to_numpy(), strict=True):
        by_gene[at] = row  # nowhere, for a gene that only `raw` has
    # Labels are only ever values: as keys, those with a slash would become groups of the file.
    record = {
        "kind": findings.kind,
        "names": np.array(loadings.columns, dtype=object),
        "features": np.array(loadings.index, dtype=object),
        "control": findings.control,
        "edges": _storable(edges),
        "contexts": _storable(findings.contexts.rename_axis("context")),
        "summary": summary(findings),
        "params": json.dumps(dict(findings.settings)),
    }
    adata.obsm[key if key.startswith("X_") else f"X_{key}"] = scores
    adata.varm[f"{key}_loadings"] = by_gene
    adata.uns[key] = record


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
