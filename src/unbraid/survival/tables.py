"""A cohort's tables, from memory or from files, and their columns as numbers and as text."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base import names
from unbraid.base.errors import InputError
from unbraid.sources.numbers import column_numbers, holds_numbers, is_missing
from unbraid.sources.tables import read_table

Table = pd.DataFrame | str | os.PathLike[str]
OUTCOMES = "The outcomes table"


def table_of(source: Any, **options: Any) -> pd.DataFrame:
    """The options are those of `read_table`."""
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, Mapping | pd.Series):
        return pd.DataFrame(list(source.items()))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give a DataFrame or a table's path, not a {type(source).__name__}.")
    # Clinical columns mix numbers and words ("4B"), which matters only if they are used.
    return read_table(source, mixed=True, **options)


def text_columns(table: pd.DataFrame) -> list[pd.Series]:
    """The columns that hold mostly words, not numbers."""
    return [table.iloc[:, i] for i in map(int, np.flatnonzero(~holds_numbers(table)))]


def column_named(outcomes: pd.DataFrame, name: str, option: str) -> pd.Series:
    """The column that `option` names, whatever its case or outer spaces."""
    headings = [names.text(heading) for heading in outcomes.columns]
    try:
        return outcomes.iloc[:, names.column(name, headings, OUTCOMES)]
    except InputError as error:
        raise InputError(f"{error} Check `{option}`.") from None


def texts(column: pd.Series) -> pd.Series:
    """Each cell as it would be typed, so that 1.0 is "1"; None where it is missing."""
    cells = [
        None if is_missing(cell) else re.sub(r"^(\d+)\.0$", r"\1", names.text(cell))
        for cell in column
    ]
    return pd.Series(cells, index=column.index, name=column.name, dtype=object)


def numbers(table: pd.DataFrame, origin: str) -> pd.DataFrame:
    """Floats, NaN where missing. A stray word or an infinity is refused by name."""
    values, stray = column_numbers(table, origin)
    if (bad := stray | np.isinf(values)).any():
        row, column = np.argwhere(bad)[0]
        raise InputError(
            f"{origin} has {str(table.iat[row, column])!r} as {str(table.columns[column])!r} of "
            f"{str(table.index[row])!r}, where a number belongs. Correct or empty that cell."
        )
    return pd.DataFrame(values, index=table.index, columns=table.columns)
