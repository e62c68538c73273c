"""From whatever the user has to the reader for it."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from unbraid import limits
from unbraid.base.errors import InputError, listing
from unbraid.base.names import text
from unbraid.sources.annotated import annotated_source
from unbraid.sources.cell_ranger import cell_ranger_source, matrix_groups
from unbraid.sources.combine import combine, labelled
from unbraid.sources.frames import dask_frame_source, frame_source, parquet_source
from unbraid.sources.location import TABLE_SUFFIXES, Location
from unbraid.sources.market import market_source
from unbraid.sources.matrices import array_source
from unbraid.sources.row_info import join_table
from unbraid.sources.source import Request, Source, is_dask
from unbraid.sources.stores import open_store
from unbraid.sources.tables import grid_source, label_table, table_beside

ZARR_MARKERS = (".zgroup", "zarr.json")


def open_source(data: Any, request: Request, origin: str | None = None) -> Source:
    """`origin` is what messages call `data`, if it is part of something else."""
    if isinstance(data, str | os.PathLike):
        data = Location.of(data)
    if isinstance(data, Location):
        return _open_location(data, request)
    if hasattr(data, "obs") and hasattr(data, "var_names"):
        return annotated_source(data, request, origin or f"the {type(data).__name__}")
    if isinstance(data, Mapping):
        _check_count(data)
        tags = {role: name for role, name in request.tags.items() if role != "context"}
        each = replace(request, tags=tags)
        sources = [
            labelled(open_source(rows, each, f"context {text(label)!r}"), text(label))
            for label, rows in data.items()
        ]
        return combine(sources, request, "the mapping")
    listed = isinstance(data, list | tuple) and (data or origin is None)
    if listed and all(isinstance(file, str | os.PathLike) for file in data):
        return _open_files([Location.of(path) for path in data], request, "the files")
    _refuse_layer(request, origin or "the data")
    if isinstance(data, pd.DataFrame):
        return frame_source(data, request, origin or "the DataFrame")
    if is_dask(data) and hasattr(data, "columns"):
        return dask_frame_source(data, request, origin or "the DataFrame")
    if hasattr(data, "to_pandas"):
        return open_source(data.to_pandas(), request, origin)
    return array_source(data, request, origin or "the array")


def _open_location(location: Location, request: Request) -> Source:
    kind = location.kind()
    zarr = kind == "folder" and any((location.path / name).exists() for name in ZARR_MARKERS)
    if zarr or (kind == "hdf5" and not matrix_groups(location)):
        return annotated_source(open_store(location), request, location.origin)
    if kind in ("folder", "zip"):
        return _open_folder(location, request)
    _refuse_layer(request, location.origin)
    if kind in ("hdf5", "market"):
        source = (cell_ranger_source if kind == "hdf5" else market_source)(location, request)
        if not request.required:
            return source
        table, origin = label_table(table_beside(location, request), request)
        return join_table(source, table, request, origin)
    return (parquet_source if kind == "parquet" else grid_source)(location, request)


def _open_folder(folder: Location, request: Request) -> Source:
    files = folder.contents()
    matrices = [file for file in files if file.name.suffix.lower() == ".mtx"]
    if len(matrices) > 1 or any(matrix.member for matrix in matrices):
        raise InputError(
            f"{folder.origin} holds {listing(file.name for file in matrices)}. "
            "Give the path of one matrix, outside any archive."
        )
    if matrices or len(files) == 1:
        return _open_location((matrices or files)[0], request)
    tables = [file for file in files if file.name.suffix.lower() in {*TABLE_SUFFIXES, ".h5ad"}]
    if any(file.name.suffix.lower() != ".txt" for file in tables):
        tables = [file for file in tables if file.name.suffix.lower() != ".txt"]  # read-me files
    if not tables:
        raise InputError(f"{folder.origin} holds no table, .h5ad or Matrix Market file.")
    source = _open_files(tables, request, folder.origin)
    if others := [file.name for file in files if file not in tables]:
        note = f"Left out files that are not tables: {listing(others)}."
        return replace(source, notes=(*source.notes, note))
    return source


def _open_files(files: Sequence[Location], request: Request, origin: str) -> Source:
    """With no column of labels, each file is a context named after it."""
    _check_count(files)
    if repeated := [
        file for file, n in Counter((f.path, f.member) for f in files).items() if n > 1
    ]:
        raise InputError(f"{repeated[0][0]} is listed more than once. List each file once.")
    sources = [_open_location(file, request) for file in files]
    if "context" not in request.tags:
        stems = [file.name.stem if file.name.suffix[1:].isalnum() else file.name for file in files]
        if repeated_stems := [stem for stem, count in Counter(stems).items() if count > 1]:
            raise InputError(
                f"More than one file would be the context {listing(repeated_stems)}. "
                "Remove the copies, or rename them."
            )
        sources = [labelled(s, text(stem)) for s, stem in zip(sources, stems, strict=True)]
    return combine(sources, request, origin)


def _check_count(contexts: Any) -> None:
    if not len(contexts):
        raise InputError("There is no data to read: the list or mapping is empty.")
    limits.check_contexts(len(contexts))


def _refuse_layer(request: Request, origin: str) -> None:
    if request.layer is not None and not request.layer_optional:
        raise InputError(f"`layer` is for AnnData, and {origin} has no layers. Leave it out.")
