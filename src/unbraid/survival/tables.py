"""A cohort's tables, from memory or from files."""

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd

from unbraid.base.errors import InputError
from unbraid.sources.tables import read_table

Table = pd.DataFrame | str | os.PathLike[str]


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
