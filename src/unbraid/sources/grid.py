"""Text files and spreadsheets as grids: a header, and chunks of cells that are still text."""

import csv
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from unbraid.base.errors import InputError, listing
from unbraid.base.names import find, key, suggestion, text
from unbraid.sources.header import find_header
from unbraid.sources.location import Location
from unbraid.sources.numbers import HEAD_ROWS
from unbraid.sources.source import Request, reading

DELIMITERS = "\t;,| "  # likeliest first when several fit: commas among semicolons mark decimals
SNIFF_LINES = 20
HEAD_CHARACTERS = 1 << 21
CHUNK_CHARACTERS = 1 << 22
MAX_LINES_IN_A_CELL = 1000
_QUOTED = re.compile(rf'(?<![^{DELIMITERS}\n])("[^"]*")+')
_DECORATION = re.compile(r"\s*(#.*|```.*|\x1a)?\s*")  # a line that is no row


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
    likely_decimal: str | None = None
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


def open_grid(location: Location, request: Request, holding: Collection[str]) -> Grid:
    """The header is the row that holds one of the names in `holding`."""
    if location.kind() == "workbook":
        return _sheet(location, request.sheet, holding)
    encoding = request.encoding or location.encoding()
    lines: list[str] = []
    with location.open_text(encoding) as stream:
        size = 0
        for line in islice(stream, HEAD_ROWS):
            lines.append(line)
            if (size := size + len(line)) > HEAD_CHARACTERS and len(lines) > SNIFF_LINES:
                break
    if any("\0" in line for line in lines):
        raise InputError(
            f"{location.origin} is not a table in any format that unbraid reads. "
            "Export it as CSV, Parquet or .h5ad, or name its `encoding`."
        )
    delimiter = request.delimiter or _delimiter(lines, holding, location.origin)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    with reading(location.origin, csv.Error):
        numbered = [(row, reader.line_num) for row in reader]
    rows = [row for row, _ in numbered]
    index, names = find_header(rows, holding, location.origin)
    skip, width = numbered[index][1], len(names)
    return Grid(
        origin=location.origin,
        names=names,
        first_line=skip + 1,
        head=_chunk([row for row in rows[index + 1 :] if len(row) == width], width).cells,
        chunks=partial(_text_chunks, location, encoding, delimiter, skip, width),
        likely_decimal="," if delimiter == ";" else None,
    )


def _delimiter(lines: list[str], holding: Collection[str], origin: str) -> str:
    # A mark that the header lacks separates nothing, however regular: labels such as A;B.
    name = next(iter(holding), None)
    heading = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)", re.IGNORECASE) if name else None
    headers = "".join(line for line in lines if heading and heading.search(line))
    candidates = "".join(mark for mark in DELIMITERS if mark in headers) or DELIMITERS
    # Titles are at the top and footers at the end, so the lines just before the end are rows.
    unquoted = _QUOTED.sub("x", "".join(lines)).splitlines(keepends=True)
    rows = [line for line in unquoted if not _DECORATION.fullmatch(line)]
    sample = rows[len(rows) // 2 : -1][-SNIFF_LINES:] or rows[-1:]
    outline = re.sub(rf"[^{candidates}\n]+", "", "".join(sample))
    if len(candidates) == 1 or not outline.strip("\n"):
        return candidates[0]  # the only mark, or there is only one column
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    try:
        return sniffer.sniff(outline, candidates).delimiter
    except csv.Error:
        raise InputError(
            f"Cannot tell what separates the fields of {origin}: its lines differ in the number "
            "of each mark. Mend them, or name the mark with `delimiter`."
        ) from None


def _text_chunks(
    location: Location, encoding: str, delimiter: str, skip: int, width: int
) -> Iterator[Chunk]:
    with location.open_text(encoding) as lines:
        position = 0
        for _ in range(skip):
            lines.readline()
        while content := lines.read(CHUNK_CHARACTERS) + lines.readline():
            quotes = content.count('"')
            for _ in range(MAX_LINES_IN_A_CELL):
                if quotes % 2 == 0:
                    break
                line = lines.readline()
                content, quotes = content + line, quotes + line.count('"')
            yield _parsed(content, delimiter, width, position, skip, location.origin)
            position += content.count("\n")
        if not position:
            yield _chunk([], width)  # so that a file with no rows is still listed as a context


def _parsed(content: str, delimiter: str, width: int, start: int, skip: int, origin: str) -> Chunk:
    if delimiter != " " and f'{delimiter} "' in content:
        content = content.replace(f'{delimiter} "', f'{delimiter}"')
    ragged: list[Any] = []

    def note(row: Any) -> str:
        ragged.append(row)
        return "skip"

    names, data = [str(i) for i in range(width)], content.encode()
    cells = pa.csv.read_csv(
        pa.BufferReader(data),
        pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pa.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=note,
        ),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    for row in ragged:
        if not _DECORATION.fullmatch(row.text.replace(delimiter, " ")):
            raise InputError(
                f"{origin}, line {skip + start + row.number}, has {row.actual_columns} fields "
                f"where the header has {width}: {row.text[:60]!r}. Mend or remove that line; "
                f"if the fields are not separated by {delimiter!r}, give `delimiter`."
            )
    positions = np.delete(np.arange(len(cells) + len(ragged)), [row.number - 1 for row in ragged])
    return _without_blank_rows(cells, start + positions)


def _without_blank_rows(cells: Any, positions: Any) -> Chunk:
    blank = np.ones(len(cells), dtype=bool)
    for column in cells.itercolumns():
        blank &= pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        if not blank.any():
            return Chunk(cells, pd.Index(positions))
    return Chunk(cells.filter(~blank), pd.Index(positions[~blank]))


def _chunk(rows: list[list[str]], width: int) -> Chunk:
    columns = list(zip(*rows, strict=True)) or [()] * width
    cells = pa.table({str(i): pa.array(columns[i], pa.string()) for i in range(width)})
    return _without_blank_rows(cells, np.arange(len(rows)))


def _sheet(location: Location, name: str | None, holding: Collection[str]) -> Grid:
    """The named sheet, or else the first that holds one of `holding`. Workbooks do not stream."""
    from python_calamine import CalamineError, CalamineWorkbook

    with location.open() as stream, reading(location.origin, CalamineError):
        book = CalamineWorkbook.from_filelike(stream)
        titles = book.sheet_names
        if name is not None:
            titles = [titles[i] for i in find([name], titles)[0]]
            if not titles:
                hint = suggestion(name, book.sheet_names)
                raise InputError(f"{location.origin} has no sheet {name!r}. {hint}")
        opened = {title: book.get_sheet_by_name(title, load_merged_cells=False) for title in titles}
        read = {title: sheet.to_python(skip_empty_area=False) for title, sheet in opened.items()}
    sheets = {title: rows for title, rows in read.items() if rows}
    if not sheets:
        raise InputError(f"{location.origin} is empty.")
    keys = set(map(key, holding))
    title = max(
        sheets, key=lambda t: any(keys & set(map(key, row)) for row in sheets[t][:HEAD_ROWS])
    )
    rows = [[text(cell) for cell in row] for row in sheets.pop(title)]
    index, names = find_header(rows[:HEAD_ROWS], holding, location.origin)
    chunk = _chunk(rows[index + 1 :], len(names))
    note = f"Read the sheet {title!r} of {location.origin}, not {listing(sheets)}; see `sheet`."
    return Grid(
        origin=location.origin,
        names=names,
        first_line=index + 2,
        head=chunk.cells.slice(0, HEAD_ROWS),
        chunks=partial(iter, [chunk]),
        notes=(note,) if sheets else (),
    )
