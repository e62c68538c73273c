"""AnnData and MuData as sources, whether they are in memory, backed, lazy or files."""

from dataclasses import replace
from typing import Any

import pandas as pd

from unbraid.base.errors import InputError, listing
from unbraid.base.names import find, suggestion, text
from unbraid.sources.frames import frame_source
from unbraid.sources.matrices import GENE_TYPE, OTHER_TYPE, matrix_source
from unbraid.sources.row_info import RowInfo
from unbraid.sources.source import Request, Source
from unbraid.sources.stores import Element, detached


def annotated_source(data: Any, request: Request, origin: str) -> Source:
    if getattr(data, "mod", None):
        return _mudata_source(data, request, origin)
    if request.companion is not None:
        return _obsm_source(data, request, origin)
    info = RowInfo.of_table(data.obs, request, f"The `obs` of {origin}")
    return _anndata_source(data, info, request, origin)


def _anndata_source(adata: Any, info: RowInfo, request: Request, origin: str) -> Source:
    matrix, var = _layer(adata, request, origin)
    if request.key is not None:
        keyed = RowInfo.of_table(adata.obs, Request(tags={"key": request.key}), origin)
        info = replace(info, names=pd.Index(keyed.tags["key"].each(str, object)))
    elif request.row_names or isinstance(adata.obs, pd.DataFrame):  # else they cost time to read
        info = replace(info, names=adata.obs.index)
    return matrix_source(
        matrix,
        info,
        _in_memory(var),
        request,
        origin,
        annotations=tuple(map(text, adata.obs.columns)),
        companions=tuple(adata.obsm),
    )


def _obsm_source(data: Any, request: Request, origin: str) -> Source:
    if request.companion not in data.obsm:
        raise InputError(f"{origin} has no `obsm` key {request.companion!r}.")
    table = _in_memory(_readable(data.obsm[request.companion]))
    origin = f"obsm[{request.companion!r}] of {origin}"
    if isinstance(table, pd.DataFrame):
        return frame_source(table.set_axis(data.obs.index), request, origin)
    return matrix_source(table, RowInfo(names=data.obs.index), None, request, origin, named=False)


def _mudata_source(mdata: Any, request: Request, origin: str) -> Source:
    """One modality's values, with labels from whichever `obs` has them."""
    if request.companion in mdata.mod:
        named = f"modality {request.companion!r} of {origin}"
        return _anndata_source(
            mdata.mod[request.companion], RowInfo(), replace(request, layer=None), named
        )
    name, layer = _modality(mdata, request, origin)
    adata, request = mdata.mod[name], replace(request, layer=layer)
    if request.companion is not None:
        return _obsm_source(adata if request.companion in adata.obsm else mdata, request, origin)
    # Of two columns with one name, the later is taken. `gdo:guide` names that of one modality.
    tables = [*((k, v.obs) for k, v in mdata.mod.items()), (name, adata.obs), ("", mdata.obs)]
    columns = {
        heading: (obs, own)
        for modality, obs in tables
        for own in obs.columns
        for heading in (text(own), *[f"{modality}:{own}"] * bool(modality))
    }
    info, headings = RowInfo(), list(columns)
    for role, position in request.located(headings, f"The `obs` of {origin}").items():
        obs, own = columns[headings[position]]
        found = RowInfo.of_columns({role: pd.Series(obs[own])}, request.quantities, origin)
        info |= _on_rows(found, obs.index, adata.obs.index, origin)
    source = _anndata_source(adata, info, request, origin)
    others = [key for key in mdata.mod if key != name]
    note = f"Read the modality {name!r}, not {listing(others)}; see `layer`."
    return replace(
        source,
        annotations=tuple(heading for heading in headings if ":" not in heading),
        companions=tuple(
            dict.fromkeys([*others, *source.companions, *(k for k in mdata.obsm if k != name)])
        ),
        notes=(note,) * bool(others),
    )


def _modality(mdata: Any, request: Request, origin: str) -> tuple[str, str | None]:
    """`layer` may be a modality, a layer of the genes' modality, or both, as in `rna:counts`."""
    names = list(mdata.mod)
    modality, _, layer = (request.layer or "").partition(":")
    if found := find([modality], names)[0]:
        return names[found[0]], layer or None
    genes = [name for name in names if GENE_TYPE.fullmatch(name)]
    genes = genes or [name for name in names if not OTHER_TYPE.search(name)]
    if len(genes) != 1:
        raise InputError(
            f"{origin} has the modalities {listing(names)}. Name the one to read with `layer`."
        )
    return genes[0], request.layer


def _on_rows(info: RowInfo, own: "pd.Index[Any]", rows: "pd.Index[Any]", origin: str) -> RowInfo:
    if own.equals(rows):
        return info
    if not own.is_unique:
        raise InputError(
            f"The modalities of {origin} have different cells, and some names repeat. "
            "Make them unique, as with `obs_names_make_unique()`."
        )
    return info.looked_up(own.get_indexer(rows))


def _in_memory(table: Any) -> Any:
    return table.to_memory() if hasattr(table, "to_memory") and hasattr(table, "columns") else table


def _readable(matrix: Any) -> Any:
    return matrix.matrix() if isinstance(matrix, Element) else detached(matrix)


def _layer(adata: Any, request: Request, origin: str) -> tuple[Any, Any]:
    """The matrix that `request.layer` names, and its table of features."""
    layers = [name for name in adata.layers if name is not None] if request.layer else []
    if request.layer in layers:
        matrix, var = adata.layers[request.layer], adata.var
    elif request.layer == "raw" and adata.raw is not None:
        matrix, var = adata.raw.X, adata.raw.var
    elif request.layer in (None, "X") or request.layer_optional:
        matrix, var = adata.X, adata.var
    else:
        hint = suggestion(str(request.layer), [*layers, *["raw"] * (adata.raw is not None)])
        raise InputError(f"{origin} has no layer {request.layer!r}. {hint}")
    if (matrix := _readable(matrix)) is None:
        raise InputError(f"{origin} has no `X`. Name one of its layers with `layer`.")
    return matrix, var
