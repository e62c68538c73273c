"""Text files and spreadsheets as grids: a header, and chunks of cells that are still text."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from unbraid.base.errors import InputError
from unbraid.base.names import key

_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")


class Chunk(NamedTuple):
    cells: Any  # an Arrow table of strings, without blank rows
    positions: "pd.Index[int]"  # counted from the line below the header


@dataclass(frozen=True, kw_only=True, eq=False)
class Grid:
    origin: str
    names: list[str]
    first_line: int
    head: Any  # the first rows, as `Chunk.cells`
    chunks: Callable[[], Iterator[Chunk]]
    delimiter: str = ","
    notes: tuple[str, ...] = ()

    def with_booleans(self) -> "Grid":
        """With True and False as 1 and 0."""
        return replace(
            self, head=_booleans(self.head), chunks=partial(_boolean_chunks, self.chunks)
        )


def _boolean_chunks(chunks: Callable[[], Iterator[Chunk]]) -> Iterator[Chunk]:
    return (chunk._replace(cells=_booleans(chunk.cells)) for chunk in chunks())


def _booleans(cells: Any) -> Any:
    for word, digit in (("true", "1"), ("false", "0")):
        pattern = rf"(?i)^\s*{word}\s*$"
        columns = [pc.replace_substring_regex(c, pattern, digit) for c in cells.itercolumns()]
        cells = pa.table(columns, cells.column_names)
    return cells


def without_blank_rows(cells: Any, positions: Any) -> Chunk:
    blank = np.ones(len(cells), dtype=bool)
    for column in cells.itercolumns():
        blank &= pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        if not blank.any():
            return Chunk(cells, pd.Index(positions))
    return Chunk(cells.filter(~blank), pd.Index(positions[~blank]))


def arrow_table(rows: list[list[str]], width: int) -> Any:
    columns = list(zip(*rows, strict=True)) or [()] * width
    return pa.table({str(i): pa.array(columns[i], pa.string()) for i in range(width)})


def chunk_of(rows: list[list[str]], width: int) -> Chunk:
    return without_blank_rows(arrow_table(rows, width), np.arange(len(rows)))


def find_header(
    rows: Sequence[Sequence[str]], holding: Collection[str], origin: str
) -> tuple[int, list[str]]:
    """The header's index in `rows`, and a name for each field of a data row ("" if it has none).

    The header is the row that holds one of the names in `holding`. Failing that, it is the
    fullest row before the numbers start.
    """
    filled = {
        i: count for i, row in enumerate(rows) if (count := sum(bool(cell.strip()) for cell in row))
    }
    if not filled:
        raise InputError(f"{origin} is empty.")
    usual = median_high(list(filled.values())[len(filled) // 2 :])
    # A title has fewer cells than the data; a header may lack only the name of the row names.
    wide = [i for i, count in filled.items() if count >= max(min(usual, 2), usual // 2)]
    keys = {key(name) for name in holding}
    leading: list[int] = []
    for i in wide:
        if _has_number(rows[i]) and filled[i] >= usual and leading:
            break
        leading.append(i)
    named = [i for i in leading if keys & set(map(key, rows[i]))]
    if not named and keys:
        named = [i for i in wide if keys & set(map(key, rows[i]))][:1]
    # A first row of numbers, or one that is a field short, heads the rows that follow it.
    index = max(named or leading, key=lambda i: min(filled[i] + _blank_corner(rows, i), usual))
    return index, _names(rows[index], [rows[i] for i in wide if i > index])


def _has_number(row: Sequence[str]) -> bool:
    return any(_NUMBER.fullmatch(cell.strip()) for cell in row)


def _blank_corner(rows: Sequence[Sequence[str]], i: int) -> bool:
    return not rows[i][0].strip() or (i + 1 < len(rows) and len(rows[i]) + 1 == len(rows[i + 1]))


def _names(header: Sequence[str], data: Sequence[Sequence[str]]) -> list[str]:
    names = [cell.strip() for cell in header]
    width = median_high([len(row) for row in data] or [len(names)])
    if width == len(names) + 1:
        # R gives row names no heading; other programs end every data row with a separator.
        filled = any(row[-1].strip() for row in data if len(row) == width)
        return ["", *names] if filled else [*names, ""]
    return names if any(names[width:]) else names[:width]
