"""Delimited text as a grid, read a chunk at a time."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from unbraid.base.errors import InputError
from unbraid.sources.grid import Chunk, Grid, arrow_table, chunk_of, find_header, without_blank_rows
from unbraid.sources.location import Location
from unbraid.sources.numbers import HEAD_ROWS
from unbraid.sources.source import Request

DELIMITERS = "\t;,| "  # likeliest first when several fit: commas among semicolons mark decimals
SNIFF_LINES = 20
HEAD_CHARACTERS = 1 << 21
CHUNK_CHARACTERS = 1 << 22
MAX_LINES_IN_A_CELL = 1000
_QUOTED = re.compile(rf'"(?<![^{DELIMITERS}\n]")[^"]*"("[^"]*")*')  # a field in quotes
_DECORATION = re.compile(r"\s*(#.*|```.*|\x1a)?\s*")  # a line that is no row


def text_grid(location: Location, request: Request, holding: Collection[str]) -> Grid:
    """The header is the row that holds one of the names in `holding`."""
    encoding = request.encoding or location.encoding()
    lines: list[str] = []
    with location.open_text(encoding) as stream:
        size = 0
        for line in islice(stream, HEAD_ROWS):
            lines.append(line)
            if (size := size + len(line)) > HEAD_CHARACTERS and len(lines) > SNIFF_LINES:
                break
    if (line_number := next((i for i, line in enumerate(lines, 1) if "\0" in line), 0)) > 0:
        raise InputError(
            f"{location.origin}, line {line_number}, holds a NUL character. Remove it, or if the "
            f"text is not {encoding}, name its `encoding`."
        )
    delimiter = request.delimiter or _delimiter(lines, holding, location.origin)
    padded = delimiter == " " and _is_padded(lines)
    reader = csv.reader(
        map(_unpadded, lines) if padded else lines,
        delimiter=delimiter,
        skipinitialspace=delimiter != " ",
    )
    numbered: list[tuple[list[str], int]] = []
    try:
        numbered.extend((row, reader.line_num) for row in reader)
    except csv.Error:  # a field past the size limit
        raise _open_quote(location.origin, numbered[-1][1] + 1 if numbered else 1) from None
    rows = [row for row, _ in numbered]
    index, names = find_header(rows, holding, location.origin)
    named = max((i + 1 for i, name in enumerate(names) if name), default=len(names))
    form = TextForm(location.origin, delimiter, padded, numbered[index][1], len(names), named)
    fitted = [row for row in map(form.fitted, rows[index + 1 :]) if row is not None]
    return Grid(
        origin=location.origin,
        names=names,
        first_line=form.skip + 1,
        head=chunk_of(fitted, form.width).cells,
        chunks=partial(_text_chunks, location, encoding, form),
        delimiter=delimiter,
    )


@dataclass(frozen=True)
class TextForm:
    """How the lines of a text file are cut into fields."""

    origin: str
    delimiter: str
    padded: bool  # whether runs of spaces align the columns
    skip: int  # lines, up to the end of the header
    width: int
    named: int  # fields up to the last that has a heading

    def fitted(self, row: list[str]) -> list[str] | None:
        """The row at the table's width, if only trailing separators set it apart."""
        if len(row) < self.named or any(cell.strip() for cell in row[self.width :]):
            return None
        return (row + [""] * (self.width - len(row)))[: self.width]


def _is_padded(lines: list[str]) -> bool:
    """Whether spaces align the columns. Otherwise two in a row are an empty field."""
    rows = [
        _QUOTED.sub("x", line).rstrip("\n") for line in lines[len(lines) // 2 :] if line.strip()
    ]
    words, spaces = {len(row.split()) for row in rows}, {row.count(" ") for row in rows}
    return any("  " in row for row in rows) and len(words) <= len(spaces)


def _unpadded(content: str) -> str:
    padding = r'(?m)("[^"\n]*")|^ +| +$| (?= )'
    return re.sub(padding, r"\1", content) if " " in content else content


def _open_quote(origin: str, line: int) -> InputError:
    return InputError(
        f"{origin}, line {line}, opens a quote that takes in the rows below it. "
        "Remove that quote, or close it."
    )


def _delimiter(lines: list[str], holding: Collection[str], origin: str) -> str:
    # A mark that the header lacks separates nothing, however regular: labels such as A;B.
    name = next(iter(holding), None)
    heading = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)", re.IGNORECASE) if name else None
    headers = "".join(line for line in lines if heading and heading.search(line))
    candidates = "".join(mark for mark in DELIMITERS if mark in headers) or DELIMITERS
    if len(candidates) == 1:
        return candidates
    # Titles are at the top and footers at the end, so the lines just before the end are rows.
    unquoted = _QUOTED.sub("x", "".join(lines)).splitlines(keepends=True)
    rows = [line for line in unquoted if not _DECORATION.fullmatch(line)]
    sample = rows[len(rows) // 2 : -1][-SNIFF_LINES:] or rows[-1:]
    outline = re.sub(rf"[^{candidates}\n]+", "", _unpadded("".join(sample)))
    if not outline.strip("\n"):
        return candidates[0]  # there is only one column
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    try:
        return sniffer.sniff(outline, candidates).delimiter
    except csv.Error:
        raise InputError(
            f"Cannot tell what separates the fields of {origin}: its lines differ in the number "
            "of each mark. Mend them, or name the mark with `delimiter`."
        ) from None


def _text_chunks(location: Location, encoding: str, form: TextForm) -> Iterator[Chunk]:
    with location.open_text(encoding) as lines:
        position = 0
        for _ in range(form.skip):
            lines.readline()
        while content := lines.read(CHUNK_CHARACTERS) + lines.readline():
            quotes = content.count('"')
            for _ in range(MAX_LINES_IN_A_CELL):
                if quotes % 2 == 0:
                    break
                line = lines.readline()
                content, quotes = content + line, quotes + line.count('"')
            ends = content.count("\n")
            yield _parsed(_unpadded(content) if form.padded else content, form, position, ends)
            position += ends
        if not position:
            yield chunk_of(
                [], form.width
            )  # so that a file with no rows is still listed as a context


def _parsed(content: str, form: TextForm, start: int, ends: int) -> Chunk:
    """`start` counts the lines between the header and `content`, and `ends` its own."""
    delimiter, width = form.delimiter, form.width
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
    records = len(cells) + len(ragged)
    positions = np.delete(np.arange(records), [row.number - 1 for row in ragged])
    if records < ends + (not content.endswith("\n")):
        _refuse_swallowed_rows(content, form, start)
    mended = {}
    for row in ragged:
        if not _DECORATION.fullmatch(row.text.replace(delimiter, " ")):
            if (fields := form.fitted(next(csv.reader([row.text], delimiter=delimiter)))) is None:
                raise InputError(
                    f"{form.origin}, line {form.skip + start + row.number}, has "
                    f"{row.actual_columns} fields where the header has {width}: {row.text[:60]!r}. "
                    f"Mend or remove that line; if the fields are not separated by {delimiter!r}, "
                    "give `delimiter`."
                )
            mended[row.number - 1] = fields
    if mended:
        positions = np.append(positions, list(mended))
        cells = pa.concat_tables([cells, arrow_table(list(mended.values()), width)])
        cells, positions = cells.take(positions.argsort()), np.sort(positions)
    return without_blank_rows(cells, start + positions)


def _refuse_swallowed_rows(content: str, form: TextForm, start: int) -> None:
    """A quoted cell may have several lines, but not lines that are rows of the table."""
    mark = re.escape(form.delimiter)
    for cell in re.finditer(rf'(?<![^{mark}\n])"((?:[^"]|"")*+)("|\Z)', content):
        if "\n" in cell[1]:
            # The lines from the opening quote's to the closing one's, if it were no quote.
            first = content.rfind("\n", 0, cell.start()) + 1
            last = content.find("\n", cell.end())
            lines = content[first : None if last < 0 else last].strip("\n").split("\n")
            fields = [line.count(form.delimiter) + 1 for line in lines]
            if sum(form.named <= count <= form.width for count in fields) > 1:
                line = form.skip + start + content.count("\n", 0, first) + 1
                raise _open_quote(form.origin, line)
