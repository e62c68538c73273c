"""AnnData as a source, whether it is in memory, backed, lazy or a file."""

from typing import Any

from unbraid.base.errors import InputError
from unbraid.base.names import suggestion, text
from unbraid.sources.matrices import matrix_source
from unbraid.sources.row_info import RowInfo
from unbraid.sources.source import Request, Source
from unbraid.sources.stores import Element, detached


def anndata_source(adata: Any, request: Request, origin: str) -> Source:
    matrix, var = _layer(adata, request, origin)
    info = RowInfo.of(adata.obs, request, f"The `obs` of {origin}")
    var = var.to_memory() if hasattr(var, "to_memory") else var
    annotations = tuple(map(text, adata.obs.columns))
    return matrix_source(matrix, info, var, request, origin, annotations=annotations)


def _layer(adata: Any, request: Request, origin: str) -> tuple[Any, Any]:
    """The matrix that `request.layer` names, and its table of features."""
    layers = [name for name in adata.layers if name is not None]
    if request.layer in layers:
        matrix, var = adata.layers[request.layer], adata.var
    elif request.layer == "raw" and adata.raw is not None:
        matrix, var = adata.raw.X, adata.raw.var
    elif request.layer in (None, "X") or request.layer_optional:
        matrix, var = adata.X, adata.var
    else:
        hint = suggestion(str(request.layer), [*layers, *["raw"] * (adata.raw is not None)])
        raise InputError(f"{origin} has no layer {request.layer!r}. {hint}")
    matrix = matrix.matrix() if isinstance(matrix, Element) else detached(matrix)
    if matrix is None:
        raise InputError(f"{origin} has no `X`. Name one of its layers with `layer`.")
    return matrix, var
