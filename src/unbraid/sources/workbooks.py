"""A sheet of an Excel or ODS workbook as a grid."""

from collections.abc import Collection
from functools import partial

from unbraid.base.errors import InputError, listing
from unbraid.base.names import find, key, suggestion, text
from unbraid.sources.grid import Grid, chunk_of, find_header
from unbraid.sources.location import Location
from unbraid.sources.numbers import HEAD_ROWS
from unbraid.sources.source import reading


def sheet_grid(location: Location, name: str | None, holding: Collection[str]) -> Grid:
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
    chunk = chunk_of(rows[index + 1 :], len(names))
    note = f"Read the sheet {title!r} of {location.origin}, not {listing(sheets)}; see `sheet`."
    return Grid(
        origin=location.origin,
        names=names,
        first_line=index + 2,
        head=chunk.cells.slice(0, HEAD_ROWS),
        chunks=partial(iter, [chunk]),
        notes=(note,) if sheets else (),
    )
