"""Table files as sources, and whole as DataFrames."""

import os
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from unbraid.base.arrays import Bools
from unbraid.base.errors import InputError
from unbraid.base.names import find
from unbraid.sources import numbers
from unbraid.sources.grid import Grid, open_grid
from unbraid.sources.layout import Layout, lay_out
from unbraid.sources.location import Location
from unbraid.sources.source import Block, Part, Request, Source, Tags, stray_word


def grid_source(location: Location, request: Request) -> Source:
    """A delimited text file or a workbook."""
    grid = open_grid(location, request, list(request.tags.values()) or request.features or ())
    numeric, empty = _kinds(grid.head)
    if not len(grid.head):
        numeric[:] = True
    elif (empty & np.array(grid.names, dtype=bool)).any():
        # A named column may be filled only further down.
        for chunk in grid.chunks():
            later, still_empty = _kinds(chunk.cells.select(np.flatnonzero(empty).tolist()))
            numeric[empty], empty[empty] = later, still_empty
            if not empty.any():
                break
    unique = [
        i for i in np.flatnonzero(~numeric).tolist() if len(grid.head[i].unique()) == len(grid.head)
    ]
    layout = lay_out(grid.names, numeric.tolist(), request, grid.origin, empty.tolist(), unique)
    part = Part(partial(_blocks, layout, request.decimal), grid)
    return layout.source(grid.origin, [part], notes=grid.notes)


def read_table(
    path: str | os.PathLike[str] | Location,
    *,
    holding: Collection[str] = (),
    text: Collection[str] | bool = (),
    mixed: bool = False,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """A whole table file. Columns of numbers become floats, and the rest stay text.

    The header is the row that holds one of the names in `holding`, if any does. Columns named in
    `text`, or all if it is True, stay text whatever they hold. A column with no heading is named
    "". Missing numbers are NaN, and a stray word among numbers is an error that names its cell,
    unless `mixed` lets that column stay text.
    """
    location = path if isinstance(path, Location) else Location.of(path)
    if location.kind() in ("zip", "folder"):
        if len(files := location.contents()) != 1:
            raise InputError(f"{location.origin} holds {len(files)} files. Give one table.")
        (location,) = files
    if location.kind() == "parquet":
        with location.open() as stream:
            frame = pd.read_parquet(stream)
        return frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index()
    request = Request(encoding=encoding, delimiter=delimiter, sheet=sheet)
    grid = open_grid(location, request, holding)
    numeric = np.logical_or(*_kinds(grid.head)) & (text is not True)
    if not isinstance(text, bool):
        numeric[[i for found in find(text, grid.names) for i in found]] = False
    chunks = list(grid.chunks())
    cells = pa.concat_tables([chunk.cells for chunk in chunks])
    used = np.flatnonzero(numeric).tolist()
    values, words = _numbers(cells, used, grid, decimal)
    filled = ~_kinds(grid.head)[1]
    positions = np.concatenate([chunk.positions for chunk in chunks])
    for column, (row, word) in words.items():
        if filled[used[column]] and not mixed:
            place = f"{grid.origin}, line {grid.first_line + positions[row]}"
            raise stray_word(place, grid.names[used[column]], word)
        numeric[used[column]] = False
    parsed = dict(zip(used, values.T, strict=True))
    columns = {
        i: parsed[i] if numeric[i] else cells[i].to_pandas().str.strip()
        for i in range(len(numeric))
    }
    return pd.DataFrame(columns).set_axis(grid.names, axis=1)


def _stacked(cells: Any) -> Any:
    """Every cell, a column at a time: one call to Arrow then serves any number of columns."""
    pieces = [piece for column in cells.itercolumns() for piece in column.chunks]
    return pa.concat_arrays(pieces) if pieces else pa.array([], pa.string())


def _kinds(cells: Any) -> tuple[Bools, Bools]:
    """Whether each column holds numbers, and whether it is empty."""
    stacked = _stacked(cells)
    return numbers.is_numeric(stacked, cells.shape), numbers.is_blank(stacked, cells.shape)


def _numbers(cells: Any, columns: list[int], grid: Grid, decimal: str | None) -> Any:
    stacked, shape = _stacked(cells.select(columns)), (len(cells), len(columns))
    return numbers.parse(stacked, shape, grid.origin, decimal, grid.likely_decimal)


def _blocks(layout: Layout, decimal: str | None, grid: Grid) -> Iterator[Block]:
    for cells, positions in grid.chunks():
        values, words = _numbers(cells, layout.numeric, grid, decimal)
        tags = {
            role: Tags.of(cells[i].dictionary_encode().to_pandas())
            for role, i in layout.tags.items()
        }
        names = None
        if layout.row_names is not None:
            name = grid.names[layout.row_names] or None
            names = pd.Index(cells[layout.row_names].to_pandas()).rename(name)
        yield Block(values, tags, grid.origin, positions, names, grid.first_line, words)
