"""Columns of a clinical table as numbers and as text."""

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from unbraid.base.arrays import Bools, Floats
from unbraid.base.errors import InputError, listing

ENOUGH_CELLS = 50  # to tell a column of numbers from one of words

# How R, spreadsheets, cBioPortal and the Genomic Data Commons write "not known".
MISSING = frozenset(
    ["", "na", "n/a", "#n/a", "nan", "null", "--", "'--", "[not available]", "not reported"]
)


def text_columns(table: pd.DataFrame) -> list[pd.Series]:
    """The columns that hold mostly words, not numbers."""
    return [table.iloc[:, i] for i in map(int, np.flatnonzero(~mostly_numbers(table)))]


def mostly_numbers(table: pd.DataFrame) -> Bools:
    """For each column, whether its type or most of its first cells say that it holds numbers."""
    numeric = np.array([is_numeric_dtype(kind) for kind in table.dtypes], dtype=bool)
    head = table.iloc[:ENOUGH_CELLS, np.flatnonzero(~numeric)]
    values, words = _parsed(head)
    numeric[~numeric] = np.isfinite(values).sum(axis=0) > words.sum(axis=0)
    return numeric


def column_named(table: pd.DataFrame, name: str, option: str) -> pd.Series:
    """The column of the outcomes that `option` names, whatever its case or outer spaces."""
    found = [i for i, column in enumerate(table.columns) if column == name] or [
        i for i, column in enumerate(table.columns) if _folded(column) == _folded(name)
    ]
    if len(found) != 1:
        raise InputError(
            f"The outcomes table has {'several columns' if found else 'no column'} {name!r}. "
            f"Give `{option}` one of {listing(table.columns, 12)}."
        )
    return table.iloc[:, found[0]]


def texts(column: pd.Series) -> pd.Series:
    """Each cell as it would be typed, so that 1.0 is "1"; None where it is missing."""
    cells = [None if _is_missing(cell) else _typed(cell) for cell in column]
    return pd.Series(cells, index=column.index, name=column.name, dtype=object)


def numbers(table: pd.DataFrame, what: str) -> pd.DataFrame:
    """Floats, NaN where missing. A stray word or an infinity is refused by name."""
    values, stray = _parsed(table)
    if stray.any():
        row, column = np.argwhere(stray)[0]
        raise InputError(
            f"{what} has {str(table.iat[row, column])!r} as {str(table.columns[column])!r} of "
            f"{str(table.index[row])!r}, where a number belongs. Correct or empty that cell."
        )
    return pd.DataFrame(values, index=table.index, columns=table.columns)


def _parsed(table: pd.DataFrame) -> tuple[Floats, Bools]:
    """The cells as numbers, and which are neither a finite number nor missing."""
    if all(map(is_numeric_dtype, table.dtypes)):
        values = table.to_numpy(dtype=float, na_value=np.nan)
        return values, np.isinf(values)
    cells = pd.Series(table.to_numpy(dtype=object).ravel())
    flat = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    stray = ~np.isfinite(flat)
    stray[stray] = [not _is_missing(cell) for cell in cells[stray]]
    return flat.reshape(table.shape), stray.reshape(table.shape)


def _is_missing(cell: object) -> bool:
    return cell is None or cell is pd.NA or cell is pd.NaT or _folded(cell) in MISSING


def _folded(text: object) -> str:
    return str(text).strip().casefold()


def _typed(cell: object) -> str:
    whole, _, fraction = (text := str(cell).strip()).partition(".")
    return whole if fraction == "0" and whole.isdigit() else text
