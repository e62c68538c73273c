"""Cells of text to numbers, as spreadsheets in any locale write them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unbraid.base.arrays import Bools, Floats
from unbraid.base.errors import InputError

BLANKS = ("", "na", "nan", "n/a", "#n/a", "null", "<na>")
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
NUMBER_IN_ANY_LOCALE = r"^[+-]?([.,]?\d[\d.,' ]*(e[+-]?\d+)?|inf|infinity)$"


def is_numeric(cells: Any, shape: tuple[int, int]) -> Bools:
    """For each column of `cells`, listed a column at a time, whether it is mostly numbers."""
    cells = _tidy(cells)
    numbers = _matches(cells, NUMBER_IN_ANY_LOCALE) & ~_matches(cells, r"\d\.\d\d?\.\d")  # dates
    by_column = shape[::-1]
    count, filled = (a.reshape(by_column).sum(axis=1) for a in (numbers, ~_blank(cells)))
    return (2 * count >= filled) & (count > 0)


def is_blank(cells: Any, shape: tuple[int, int]) -> Bools:
    """For each column, whether it holds nothing but missing values."""
    return np.asarray(_blank(_tidy(cells)).reshape(shape[::-1]).all(axis=1))


def parse(
    cells: Any, shape: tuple[int, int], origin: str, decimal: str | None, likely: str | None
) -> tuple[Floats, dict[int, tuple[int, str]]]:
    """The numbers in `cells`, listed a column at a time, and each column's first stray word.

    `decimal` is the decimal mark if the user gave it. Otherwise the cells decide, and if they
    cannot (1,234), `likely` does.
    """
    if decimal != ",":
        try:
            return _matrix(pc.cast(cells, pa.float64()), shape), {}
        except pa.ArrowInvalid:
            pass
    plain = _tidy(cells)
    mark = decimal or _decimal_mark(plain, origin, likely)
    separator = r"[,' ]" if mark == "." else r"[.' ]"
    grouped = _matches(plain, rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{mark}]\d*)?$")
    if grouped.any():
        plain = pc.if_else(grouped, pc.replace_substring_regex(plain, separator, ""), plain)
    if mark == ",":
        plain = pc.replace_substring(plain, ",", ".")
    valid = _matches(plain, NUMBER)
    stray = (~valid & ~_blank(plain)).reshape(shape[::-1])
    words = {}
    for column in np.flatnonzero(stray.any(axis=1)).tolist():
        row = int(stray[column].argmax())
        words[column] = (row, cells[column * shape[0] + row].as_py())
    return _matrix(pc.cast(pc.if_else(valid, plain, None), pa.float64()), shape), words


def _decimal_mark(cells: Any, origin: str, likely: str | None) -> str:
    commas = cells.filter(_matches(cells, r"^[+-]?[\d.' ]*,[\d,]*\d(\.\d*)?(e[+-]?\d+)?$"))
    if not len(commas):
        return "."
    thousands = _matches(commas, r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$").sum()
    points = _matches(cells, r"^[+-]?\d*\.(\d{1,2}|\d{4,})$|^[+-]?0\.|,\d+[.,]").sum()
    if len(commas) - thousands > points:
        return ","
    if points:
        return "."
    if likely is None:
        raise InputError(
            f"In {origin}, the comma in {commas[0].as_py()!r} could mark decimals or thousands. "
            "Say which with `decimal`: ',' or '.'."
        )
    return likely


def _tidy(cells: Any) -> Any:
    cells = pc.fill_null(cells, "")
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        # Full-width digits, no-break spaces and the typographer's minus.
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    return pc.ascii_lower(pc.ascii_trim_whitespace(cells))


def _matches(cells: Any, pattern: str) -> Bools:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def _blank(cells: Any) -> Bools:
    return pc.is_in(cells, pa.array(BLANKS)).to_numpy(zero_copy_only=False)


def _matrix(numbers: Any, shape: tuple[int, int]) -> Floats:
    return numbers.to_numpy(zero_copy_only=False).reshape(shape[::-1]).T
