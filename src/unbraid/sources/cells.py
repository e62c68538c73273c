"""Single-cell containers: AnnData in memory, `.h5ad`, `.zarr` and Cell Ranger's `.h5`."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.errors import InputError
from unbraid.base.names import column, find, suggestion, text
from unbraid.sources.location import Location
from unbraid.sources.matrices import (
    RowInfo,
    feature_names,
    memory_spans,
    span_parts,
)
from unbraid.sources.source import Request, Source, is_dask, is_sparse
from unbraid.sources.stores import StoredRows, opened, read_column, stored_spans

GENES = "Gene Expression"  # Cell Ranger's name for the features that are not antibodies or guides


def anndata_source(adata: Any, request: Request, origin: str) -> Source:
    layers = [name for name in adata.layers if name is not None]
    element = _element(request, layers, adata.raw is not None, origin)
    holder = adata.raw if element == "raw/X" else adata
    info = RowInfo.of(adata.obs, request, f"The `obs` of {origin}")
    if adata.isbacked and not adata.is_view and element.endswith("X"):
        spans, details = _stored(Location.of(adata.filename), element)
    else:
        matrix = holder.X if element.endswith("X") else adata.layers[element.partition("/")[2]]
        if matrix is None:
            raise InputError(f"{origin} has no `X`. Name one of its layers with `layer`.")
        lazy, sparse = is_dask(matrix), is_sparse(matrix)
        spans = memory_spans(matrix if lazy or sparse else np.asarray(matrix))
        details = {"sparse": sparse, "local": not lazy, "in_memory": not lazy}
    return Source(
        origin=origin,
        parts=span_parts(spans, info, origin),
        annotations=tuple(map(text, adata.obs.columns)),
        **genes(holder.var, request, origin),
        **details,
    )


def store_source(location: Location, request: Request) -> Source:
    """An AnnData on disk. It is read by its published layout, which spares importing anndata."""
    origin = location.origin
    with opened(location) as root:
        if "obs" not in root or "_index" not in root["obs"].attrs:
            raise InputError(
                f"{origin} is neither Cell Ranger's output nor AnnData in the layout of version "
                "0.8 or later. Open it with the program that made it and save it as .h5ad."
            )
        layers = list(root["layers"]) if "layers" in root else []
        element = _element(request, layers, "raw/X" in root, origin)
        if element not in root or root[element].attrs.get("encoding-type") == "null":
            raise InputError(f"{origin} has no `X`. Name one of its layers with `layer`.")
        obs, var = root["obs"], root["raw/var" if element == "raw/X" else "var"]
        if "__categories" in obs:
            raise InputError(f"{origin} has an old layout. Read it with anndata and save it again.")
        names = [str(name) for name in obs.attrs["column-order"]]
        tags = {
            role: f"obs/{names[column(name, list(map(text, names)), f'The `obs` of {origin}')]}"
            for role, name in request.tags.items()
        }
        index = f"obs/{obs.attrs['_index']}" if request.row_names else None
        table = pd.DataFrame(
            {name: read_column(var[name]) for name in var.attrs["column-order"]},
            index=read_column(var[var.attrs["_index"]]),
        )
    spans, details = _stored(location, element)
    return Source(
        origin=origin,
        parts=span_parts(spans, StoredRows(location, tags, index), origin),
        annotations=tuple(names),
        **genes(table, request, origin),
        **details,
    )


def cell_ranger_group(location: Location) -> str | None:
    """The group that holds the matrix: "matrix", or before version 3 the genome's name."""
    with opened(location) as root:
        groups = [name for name in root if not hasattr(root[name], "shape")]
        return next((name for name in groups if "barcodes" in root[name]), None)


def cell_ranger_source(location: Location, group: str, request: Request) -> Source:
    """Genes x cells by column, which is cells x genes by row."""
    elements = {
        "name": ("features/name", "gene_names"),
        "gene_ids": ("features/id", "genes"),
        "feature_types": ("features/feature_type",),
    }
    with opened(location) as root:
        node = root[group]
        width, rows = map(int, node["shape"][:])
        var = {k: read_column(node[at]) for k, v in elements.items() for at in v if at in node}
        table = pd.DataFrame(var).set_index("name")
    spans = stored_spans(location, group, (rows, width), "csr_matrix")
    return Source(
        origin=location.origin,
        parts=span_parts(spans, StoredRows(location, {}, f"{group}/barcodes"), location.origin),
        sparse=True,
        **genes(table, request, location.origin),
    )


def genes(var: pd.DataFrame, request: Request, origin: str) -> dict[str, Any]:
    """The `columns`, `auxiliary` and `var` of a source, from its table of features."""
    names: Any = feature_names(request, len(var)) or var.index
    headings, heading = [text(name) for name in var.columns], request.feature_names
    if heading is None and request.name_column and find([request.name_column], headings)[0]:
        heading = request.name_column
    if isinstance(heading, str):
        names = var.iloc[:, column(heading, headings, f"The `var` of {origin}")]
    is_gene = np.asarray(var["feature_types"] == GENES if "feature_types" in var else [], bool)
    auxiliary = np.flatnonzero(~is_gene).tolist() if is_gene.any() else []
    columns = tuple(map(text, names))
    return {"columns": columns, "auxiliary": tuple(auxiliary), "var": var.set_axis(list(columns))}


def _element(request: Request, layers: Collection[str], has_raw: bool, origin: str) -> str:
    if request.layer in layers:
        return f"layers/{request.layer}"
    if request.layer == "raw" and has_raw:
        return "raw/X"
    if request.layer in (None, "X") or request.layer_optional:
        return "X"
    known = [*layers, *["raw"] * has_raw]
    raise InputError(
        f"{origin} has no layer {request.layer!r}. {suggestion(str(request.layer), known)}"
    )


def _stored(location: Location, element: str) -> tuple[Any, dict[str, Any]]:
    with opened(location) as root:
        node = root[element]
        layout = "array" if hasattr(node, "shape") else node.attrs["encoding-type"]
        rows, width = map(int, node.shape if layout == "array" else node.attrs["shape"])
    spans = stored_spans(location, element, (rows, width), layout)
    return spans, {"sparse": layout != "array", "local": layout == "csc_matrix"}
