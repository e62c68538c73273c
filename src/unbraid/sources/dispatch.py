"""From whatever the user has to the reader for it."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pandas as pd

from unbraid import limits
from unbraid.base.errors import InputError, listing
from unbraid.base.names import text
from unbraid.sources.annotated import annotated_source
from unbraid.sources.cell_ranger import (
    cell_ranger_source,
    filtered_matrix,
    guide_call_files,
    matrix_groups,
)
from unbraid.sources.combine import combine, labelled
from unbraid.sources.frames import (
    Keys,
    dask_frame_source,
    feather_source,
    frame_source,
    parquet_source,
)
from unbraid.sources.location import TABLE_SUFFIXES, Location
from unbraid.sources.market import market_source
from unbraid.sources.matrices import array_source
from unbraid.sources.row_info import join_table
from unbraid.sources.source import Request, Source, is_dask
from unbraid.sources.stores import detached, open_store
from unbraid.sources.tables import grid_source, has_columns, label_table

NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"  # the folder of rows whose key is missing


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
    return array_source(detached(data), request, origin or "the array")


def _open_location(location: Location, request: Request) -> Source:
    kind = location.kind()
    if kind == "zarr" or (kind == "hdf5" and not matrix_groups(location)):
        return annotated_source(open_store(location), request, location.origin)
    if kind in ("folder", "zip"):
        return _open_folder(location, request)
    _refuse_layer(request, location.origin)
    if kind in ("hdf5", "market"):
        source = (cell_ranger_source if kind == "hdf5" else market_source)(location, request)
        return _with_table_beside(source, location, request) if request.required else source
    if kind == "parquet":
        return parquet_source(location, request)
    return (feather_source if kind == "feather" else grid_source)(location, request)


def _with_table_beside(source: Source, matrix: Location, request: Request) -> Source:
    """Join the one table near a bare matrix that has the label columns and names its rows."""
    wanted, joined, errors = list(request.required.values()), {}, []
    for file in [*matrix.siblings(), *guide_call_files(matrix)]:
        if file.name.suffix.lower() in TABLE_SUFFIXES and has_columns(file, wanted, request):
            try:
                table, origin = label_table(file, request)
                joined[file.name.name] = join_table(source, table, request, origin)
            except InputError as error:
                errors.append(error)
    if len(joined) == 1:
        return next(iter(joined.values()))
    if errors and not joined:
        raise errors[0]
    raise InputError(
        f"{matrix.origin} holds no labels, and beside it "
        f"{listing(joined) + ' all have' if joined else 'no table has'} the column "
        f"{listing(wanted)}. Name the table of cells and their labels with `labels`."
    )


def _open_folder(folder: Location, request: Request) -> Source:
    files, folders = folder.contents(), folder.folders()
    if (filtered := filtered_matrix([*files, *folders])) is not None:
        return _open_location(filtered, request)
    if found := list(_partitions(folder, ())):
        sources = [parquet_source(file, request, keys) for file, keys in found]
        return combine(sources, request, folder.origin)
    matrices = list(filter(_is_matrix, files))
    if len(matrices) > 1 or (len(folders) > 1 and not files):
        raise InputError(
            f"{folder.origin} holds {listing(file.name for file in matrices or folders)}. "
            "Give the path of one, or a list of them."
        )
    if len(only := matrices or files or folders) == 1:
        return _open_location(only[0], request)
    tables = [
        file for file in files if file.name.suffix.lower() in {*TABLE_SUFFIXES, ".h5ad", ".h5mu"}
    ]
    if any(file.name.suffix.lower() != ".txt" for file in tables):
        tables = [file for file in tables if file.name.suffix.lower() != ".txt"]  # read-me files
    if not tables:
        raise InputError(f"{folder.origin} holds no table, .h5ad or Matrix Market file.")
    source = _open_files(tables, request, folder.origin)
    if others := [file.name for file in [*files, *folders] if file not in tables]:
        note = f"Left out files that are not tables: {listing(others)}."
        return replace(source, notes=(*source.notes, note))
    return source


def _is_matrix(file: Location) -> bool:
    suffixes = [suffix.lower() for suffix in file.name.suffixes]
    return ".mtx" in suffixes or (suffixes[-1:] == [".h5"] and bool(matrix_groups(file)))


def _partitions(folder: Location, keys: Keys) -> Iterator[tuple[Location, Keys]]:
    """The Parquet files below folders named as in `guide=A`, with what those names say."""
    if keys:
        yield from (
            (file, keys)
            for file in folder.contents()
            if file.kind() == "parquet" and file.name.name[0] != "_"
        )
    for inner in folder.folders():
        name, equals, value = map(unquote, inner.path.name.partition("="))
        if equals:
            yield from _partitions(inner, (*keys, (name, "" if value == NO_PARTITION else value)))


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
