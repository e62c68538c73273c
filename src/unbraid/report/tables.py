"""A model's tables as text for the page, each cell with the value that it sorts by."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

MOST_ROWS = 2_000  # a browser still sorts and searches this many without a pause

_TITLES = {
    "std_error": "Std. error",
    "p_value": "p",
    "q_value": "q",
    "fit": "Explained",
    "fit_p_value": "p of fit",
    "frequency": "In refits",
}
_SHARES = {"fit", "frequency", "reliability"}
_PROBABILITIES = {"p_value", "q_value", "fit_p_value"}
_SMALLEST_PROBABILITY = 1e-12  # below this the digits say nothing about real data


class Cell(NamedTuple):
    text: str
    value: str = ""  # for a number, as JavaScript reads it


@dataclass(frozen=True)
class Table:
    titles: list[str]
    numeric: list[bool]
    rows: list[list[Cell]]
    faint: list[bool]  # rows that are not findings
    total: int


def table(frame: pd.DataFrame, inactive: Collection[str] = ()) -> Table:
    """The first `MOST_ROWS` rows of the columns that hold anything."""
    shown = frame.head(MOST_ROWS)
    cells = {str(name): [_cell(str(name), x) for x in shown[name].tolist()] for name in shown}
    columns = {name: column for name, column in cells.items() if any(x.text for x in column)}
    faint = np.zeros(len(shown), dtype=bool)
    if "identified" in shown:
        faint |= ~shown["identified"].to_numpy(bool)
    if "context" in shown:
        faint |= shown["context"].isin(inactive).to_numpy()
    return Table(
        titles=[_TITLES.get(name, name.replace("_", " ").capitalize()) for name in columns],
        numeric=[any(cell.value for cell in column) for column in columns.values()],
        rows=[list(row) for row in zip(*columns.values(), strict=True)],
        faint=faint.tolist(),
        total=len(frame),
    )


def _cell(column: str, value: object) -> Cell:
    if isinstance(value, bool):
        return Cell("yes" if value else "no")
    if isinstance(value, list | tuple):
        return Cell(", ".join(map(str, value)))
    if not isinstance(value, Real):
        return Cell("" if value is None or value is pd.NA else str(value))
    number = float(value)
    if math.isnan(number):
        return Cell("")
    if math.isinf(number):
        return Cell("exact" if column == "rows" else "∞", "Infinity")
    return Cell(_number(column, number).replace("-", "\N{MINUS SIGN}"), f"{number:.6g}")


def _number(column: str, number: float) -> str:
    if column == "rows":
        return f"{number:,.0f}"
    if column in _SHARES:
        return f"{number:.0%}"
    if column in _PROBABILITIES:
        return f"< {_SMALLEST_PROBABILITY}" if number < _SMALLEST_PROBABILITY else f"{number:.2g}"
    return f"{number:,.0f}" if 100 <= abs(number) < 1e6 else f"{number:#.3g}"
