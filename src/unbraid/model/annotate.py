"""A model's results in an AnnData, where scanpy's tools look for them."""

import json
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.errors import InputError
from unbraid.base.names import find
from unbraid.model.base import Model
from unbraid.sources.cells import genes
from unbraid.sources.source import Request


def annotate(model: Model, adata: Any, key: str, layer: str | None) -> None:
    """Set `obsm["X_<key>"]`, `varm["<key>_loadings"]` and `uns["<key>"]`, or none on an error."""
    if not all(hasattr(adata, slot) for slot in ("obsm", "varm", "uns")):
        raise InputError(
            f"`annotate` takes an AnnData, not a {type(adata).__name__}. "
            "For the scores of any other source, use `transform`."
        )
    if not isinstance(key, str) or key in ("", ".") or "/" in key:
        raise InputError(f"`key_added` must be a name without '/', to be saved; {key!r} is not.")
    scores = model.transform(adata, layer=layer).to_numpy()
    request = Request(name_column=model.preparation.name_column)
    names = genes(adata.var, request, "the AnnData")["columns"]
    # As scanpy does for principal components, a gene that was not used has a loading of zero.
    loadings = np.zeros((len(names), scores.shape[1]))
    for at, row in zip(find(model.features, names), model.loadings.to_numpy(), strict=True):
        loadings[at] = row  # nowhere, for a gene that only `raw` has
    # Labels are only ever values: as keys, those with a slash would become groups of the file.
    record = {
        "kind": model.kind,
        "names": np.array(model.readout.index, dtype=object),
        "features": np.array(model.features, dtype=object),
        "control": model.control,
        "edges": _storable(model.edges),
        "contexts": _storable(model.contexts.rename_axis("context")),
        "summary": str(model),
        "params": json.dumps(dict(model.settings)),
    }
    adata.obsm[key if key.startswith("X_") else f"X_{key}"] = scores
    adata.varm[f"{key}_loadings"] = loadings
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
