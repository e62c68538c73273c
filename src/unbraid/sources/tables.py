"""Table files as sources, and whole as DataFrames."""

import os
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from unbraid.base.arrays import Bools
from unbraid.base.errors import InputError
from unbraid.base.names import find
from unbraid.sources.column_uses import ColumnUses, column_uses
from unbraid.sources.delimited import text_grid
from unbraid.sources.grid import Grid
from unbraid.sources.location import Location
from unbraid.sources.numbers import Marks, TextCells
from unbraid.sources.row_info import RowInfo
from unbraid.sources.source import Block, Part, Request, Source, stray_word
from unbraid.sources.workbooks import sheet_grid


def open_grid(location: Location, request: Request, holding: Collection[str]) -> Grid:
    """The header is the row that holds one of the names in `holding`."""
    if location.kind() == "workbook":
        return sheet_grid(location, request.sheet, holding)
    return text_grid(location, request, holding)


def grid_source(location: Location, request: Request) -> Source:
    """A delimited text file or a workbook."""
    grid = open_grid(location, request, list(request.required.values()) or request.features or ())
    if request.booleans:
        grid = grid.with_booleans()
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
    uses = column_uses(grid.names, numeric.tolist(), request, grid.origin, empty.tolist(), unique)
    quantities = [i for role, i in uses.tags.items() if role in uses.quantities and numeric[i]]
    head = TextCells.of_arrow(grid.head.select([*uses.numeric, *quantities]))
    marks = head.marks(grid.origin, Marks(request.decimal, grid.delimiter))
    part = Part(partial(_blocks, uses, marks), grid)
    return uses.source(grid.origin, [part], notes=grid.notes)


def read_table(
    path: str | os.PathLike[str] | Location,
    *,
    holding: Collection[str] = (),
    text: Collection[str] | bool = (),
    numbers: Collection[str] = (),
    mixed: bool = False,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """A whole table file. Columns of numbers become floats, and the rest stay text.

    The header is the row that holds one of the names in `holding`, if any does. Columns named in
    `text`, or if it is True all but those in `numbers`, stay text whatever they hold. A column
    with no heading is named "". Missing numbers are NaN, and a stray word among numbers is an
    error that names its cell, unless `mixed` lets that column stay text.
    """
    location = path if isinstance(path, Location) else Location.of(path)
    if location.kind() in ("zip", "folder"):
        if len(files := location.contents()) != 1:
            raise InputError(f"{location.origin} holds {len(files)} files. Give one table.")
        (location,) = files
    if (kind := location.kind()) in ("parquet", "feather"):
        with location.open() as stream:
            frame = pd.read_parquet(stream) if kind == "parquet" else pd.read_feather(stream)
        return frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index()
    request = Request(encoding=encoding, delimiter=delimiter, sheet=sheet)
    grid = open_grid(location, request, holding)
    numeric = np.logical_or(*_kinds(grid.head))
    if text is True:
        numeric &= np.isin(range(len(numeric)), [i for at in find(numbers, grid.names) for i in at])
    if not isinstance(text, bool):
        numeric[[i for found in find(text, grid.names) for i in found]] = False
    chunks = list(grid.chunks())
    cells = pa.concat_tables([chunk.cells for chunk in chunks])
    used = np.flatnonzero(numeric).tolist()
    values, words = _numbers(cells, used, grid.origin, Marks(decimal, grid.delimiter))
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


def label_table(labels: Any, request: Request) -> tuple[pd.DataFrame, str]:
    """The table that the user gave, and what to call it."""
    if isinstance(labels, pd.Series):
        return labels.to_frame(request.tags.get("context")), "`labels`"
    if isinstance(labels, pd.DataFrame):
        return labels, "`labels`"
    location = labels if isinstance(labels, Location) else Location.of(os.fspath(labels))
    holding = list(request.required.values())
    table = read_table(
        location,
        holding=holding,
        text=True,
        numbers=[name for role, name in request.tags.items() if role in request.quantities],
        mixed=True,
        encoding=request.encoding,
        decimal=request.decimal,
    )
    return table, location.origin


def has_columns(location: Location, wanted: Sequence[str], request: Request) -> bool:
    """Whether a file is a table with all of these headings."""
    try:
        if location.kind() in ("parquet", "feather"):
            return all(find(wanted, list(map(str, read_table(location).columns))))
        return all(find(wanted, open_grid(location, request, wanted).names))
    except InputError:
        return False


def _kinds(table: Any) -> tuple[Bools, Bools]:
    """Whether each column holds numbers, and whether it is empty."""
    cells = TextCells.of_arrow(table)
    return cells.numeric(), cells.empty()


def _numbers(table: Any, columns: list[int], origin: str, marks: Marks) -> Any:
    cells = TextCells.of_arrow(table.select(columns))._replace(shape=(len(table), len(columns)))
    values, stray = cells.parse(origin, marks)
    return values, cells.first_words(stray)


def _blocks(uses: ColumnUses, marks: Marks, grid: Grid) -> Iterator[Block]:
    for cells, positions in grid.chunks():
        values, words = _numbers(cells, uses.numeric, grid.origin, marks)
        columns = {
            role: (
                cells[i] if role in uses.quantities else cells[i].dictionary_encode()
            ).to_pandas()
            for role, i in uses.tags.items()
        }
        info = RowInfo.of_columns(columns, uses.quantities, grid.origin, marks)
        names = None
        if uses.row_names is not None:
            name = grid.names[uses.row_names] or None
            names = pd.Index(cells[uses.row_names].to_pandas()).rename(name)
        yield info.onto(Block(values, {}, grid.origin, positions, names, grid.first_line, words))
