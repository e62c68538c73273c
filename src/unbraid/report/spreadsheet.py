"""Table files that a spreadsheet opens safely."""

import codecs
import os
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from unbraid.base.errors import InputError
from unbraid.base.files import atomic

# What a spreadsheet would run as a formula. A negative number is not one.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)\s*[=+\-@]")


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write CSV atomically, with the index unless it merely numbers the rows.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    numbered = frame.index.name is None and pd.api.types.is_integer_dtype(frame.index)
    table = frame.copy(deep=False) if numbered else frame.reset_index(allow_duplicates=True)
    table.columns = pd.Index([_as_text(name) for name in table.columns], dtype=object)
    plain = all(str(name).isascii() for name in table.columns)
    for position, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = [_as_text(cell) for cell in table.iloc[:, position].tolist()]
            plain = plain and all(str(cell).isascii() for cell in cells)
            table.isetitem(position, pd.array(cells, dtype=object))
    with atomic(path) as scratch:
        # Excel reads UTF-8 only after a byte order mark. With CRLF, either in a cell is quoted.
        encoding = "utf-8" if plain else "utf-8-sig"
        table.to_csv(scratch, index=False, encoding=encoding, lineterminator="\r\n")


def write_rows(blocks: Iterable[pd.DataFrame], path: Path) -> int:
    """Write CSV or Parquet a block at a time, so that memory stays flat, and count the rows."""
    parquet = path.suffix == ".parquet"
    tables = (_arrow(block, str if parquet else _as_text) for block in blocks if len(block))
    if (first := next(tables, None)) is None:
        raise InputError("The data has no rows. Check the path.")
    rows = 0
    with atomic(path) as scratch, pa.output_stream(scratch) as stream:
        if not parquet and not _is_ascii(first):
            stream.write(codecs.BOM_UTF8)  # without which Excel does not read UTF-8
        opened = pa.parquet.ParquetWriter if parquet else pa.csv.CSVWriter
        with opened(stream, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
                rows += len(table)
    return rows


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _arrow(block: pd.DataFrame, spell: Any) -> Any:
    """The rows' names as text, unless they merely number the rows, and then the columns."""
    index = block.index
    numbered = index.name is None and pd.api.types.is_integer_dtype(index) and block.shape[1]
    levels = [] if numbered else [index.get_level_values(i) for i in range(index.nlevels)]
    names = [*(level.name or "row" for level in levels), *block.columns]
    columns = [
        *(_spelled(level, spell) for level in levels),
        *(pa.array(column, from_pandas=True) for column in block.to_numpy().T),
    ]
    return pa.table(columns, names=[spell(name) for name in names])


def _spelled(names: "pd.Index[Any]", spell: Any) -> Any:
    """Each distinct name is spelled once, since a long table repeats them."""
    codes, distinct = pd.factorize(names, use_na_sentinel=False)
    return pa.array([spell(str(name)) for name in distinct], pa.string()).take(codes)


def _is_ascii(table: Any) -> bool:
    texts = (c.unique().to_pylist() for c in table.columns if c.type == pa.string())
    return all(text.isascii() for text in chain(table.column_names, *texts))
