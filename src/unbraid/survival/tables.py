"""A cohort's tables, from memory or from files."""

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from unbraid.errors import InputError
from unbraid.sources import numbers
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
    try:
        return read_table(source, **options)
    except InputError:
        # Clinical columns mix numbers and words ("4B"), which matters only if they are used.
        options["text"] = True
        table = read_table(source, **options)
    cells = pa.array(table.to_numpy(dtype=object).ravel(order="F"), pa.string())
    values, words = numbers.parse(cells, table.shape, str(source), options.get("decimal"), None)
    typed = pd.DataFrame(values).drop(columns=list(words))
    mixed = table.iloc[:, list(words)].set_axis(list(words), axis="columns")
    return typed.join(mixed).sort_index(axis="columns").set_axis(table.columns, axis="columns")
