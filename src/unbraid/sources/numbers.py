"""Cells of text to numbers, as spreadsheets in any locale write them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from unbraid.base.arrays import Bools, Floats
from unbraid.base.errors import InputError

BLANKS = (
    *("", "na", "nan", "n/a", "#n/a", "null", "<na>"),
    # How cBioPortal and the Genomic Data Commons write "not known".
    *("--", "'--", "not reported", "[not available]", "[not applicable]", "[not evaluated]"),
    *("[unknown]", "[discrepancy]", "[pending]"),
)
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
NUMBER_IN_ANY_LOCALE = r"^[+-]?([.,]?\d[\d.,' ]*(e[+-]?\d+)?|inf|infinity)$"
DATE = r"\d\.\d\d?\.\d"
HEAD_ROWS = 200  # room for any title, and enough rows to tell numbers from text


class Marks(NamedTuple):
    """What is known of how a table writes its numbers."""

    decimal: str | None = None
    delimiter: str = ","  # among semicolons, commas mark decimals; among commas, points do


UNKNOWN_MARKS = Marks()


class TextCells(NamedTuple):
    """A table's text, listed a column at a time: one call to Arrow then serves every column."""

    strings: Any
    shape: tuple[int, int]

    @classmethod
    def of_arrow(cls, table: Any) -> "TextCells":
        pieces = [piece for column in table.itercolumns() for piece in column.chunks]
        return cls(pa.concat_arrays(pieces) if pieces else pa.array([], pa.string()), table.shape)

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> "TextCells":
        values = frame.to_numpy(object).ravel(order="F")
        strings = [
            "" if absent else str(value)
            for value, absent in zip(values, pd.isna(values), strict=True)
        ]
        return cls(pa.array(strings, pa.string()), frame.shape)

    def numeric(self) -> Bools:
        """For each column, whether it is mostly numbers."""
        plain = _tidy(self.strings)
        numbers = _matches(plain, NUMBER_IN_ANY_LOCALE) & ~_matches(plain, DATE)
        count, filled = (self._table(flat).sum(axis=0) for flat in (numbers, ~_blank(plain)))
        return np.asarray((2 * count >= filled) & (count > 0))

    def empty(self) -> Bools:
        """For each column, whether it holds nothing but missing values."""
        return np.asarray(self._table(_blank(_tidy(self.strings))).all(axis=0))

    def parse(self, origin: str, marks: Marks = UNKNOWN_MARKS) -> tuple[Floats, Bools | None]:
        """The numbers, and where stray words stand among them, if any do. Both give NaN."""
        if marks.decimal != ",":
            try:
                values = self._floats(self.strings)
            except pa.ArrowInvalid:
                pass
            else:
                if marks.decimal or not self._doubtful_points(self.strings, marks).any():
                    return values, None
        plain = _tidy(self.strings)
        mark = self.marks(origin, marks).decimal or "."
        separator = r"[,' ]" if mark == "." else r"[.' ]"
        grouped = _matches(plain, rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{mark}]\d*)?$")
        if grouped.any():
            plain = pc.if_else(grouped, pc.replace_substring_regex(plain, separator, ""), plain)
        if mark == ",":
            plain = pc.replace_substring(plain, ",", ".")
        valid = _matches(plain, NUMBER)
        stray = self._table(~valid & ~_blank(plain))
        return self._floats(pc.if_else(valid, plain, None)), stray if stray.any() else None

    def marks(self, origin: str, known: Marks) -> Marks:
        """With the decimal mark that the cells show, if they show one."""
        return known._replace(decimal=known.decimal or self._decimal_mark(origin, known))

    def _decimal_mark(self, origin: str, marks: Marks) -> str | None:
        if not any(_has(self.strings, mark) for mark in ("," if marks.delimiter == "," else ",.")):
            return None
        plain = _tidy(self.strings)
        commas = plain.filter(_matches(plain, r"^[+-]?[\d.' ]*,[\d,]*\d(\.\d*)?(e[+-]?\d+)?$"))
        thousands = _matches(commas, r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$").sum()
        millions = _matches(plain, r"^[+-]?[1-9]\d{0,2}(\.\d{3}){2,}$").sum()
        points = _matches(plain, r"^[+-]?\d*\.(\d{1,2}|\d{4,})$|^[+-]?0\.|,\d+[.,]|\.\d*e").sum()
        if len(commas) - thousands + millions > points:
            return ","
        if points:
            return "."
        if not len(
            doubtful := commas if len(commas) else plain.filter(self._doubtful_points(plain, marks))
        ):
            return None
        if marks.delimiter != ";" or self._padded_commas(plain):
            raise InputError(
                f"In {origin}, the {'comma' if len(commas) else 'point'} in "
                f"{doubtful[0].as_py()!r} could mark decimals or thousands. "
                "Say which mark is for decimals with `decimal`: ',' or '.'."
            )
        return ","

    def _padded_commas(self, plain: Any) -> bool:
        """Whether a column has 1,230 beside 567. What wrote 567 for 567,000 would write 1,23."""
        padded = self._table(_matches(plain, r"^[+-]?[1-9]\d{0,2},\d\d0$")).any(axis=0)
        return bool((padded & self._has_bare(plain)).any())

    def _has_bare(self, strings: Any) -> Bools:
        """For each column, whether it has a whole number under 1,000."""
        return np.asarray(self._table(_matches(strings, r"^[+-]?[1-9]\d{0,2}$")).any(axis=0))

    def _doubtful_points(self, strings: Any, marks: Marks) -> Bools:
        """Cells such as 1.234 in a column with 567 too, if no point plainly marks decimals.

        A program that always writes three decimals would have written 567.000.
        """
        if marks.delimiter == "," or not _has(strings, "."):
            return np.zeros(len(strings), dtype=bool)
        pointed = pc.match_substring(strings, ".").to_numpy(zero_copy_only=False)
        grouped = _matches(strings, r"^[+-]?[1-9]\d{0,2}\.\d{3}$")
        bare = self._has_bare(strings)
        return np.asarray(grouped & np.repeat(bare, self.shape[0]) & (pointed == grouped).all())

    def first_words(self, stray: Bools | None) -> dict[int, tuple[int, str]]:
        """Each column's first stray word, with its row."""
        if stray is None:
            return {}
        rows = {j: int(stray[:, j].argmax()) for j in np.flatnonzero(stray.any(axis=0)).tolist()}
        return {j: (i, self.strings[j * self.shape[0] + i].as_py()) for j, i in rows.items()}

    def _floats(self, strings: Any) -> Floats:
        floats: Floats = self._table(pc.cast(strings, pa.float64()).to_numpy(zero_copy_only=False))
        return floats

    def _table(self, flat: Any) -> Any:
        return flat.reshape(self.shape[::-1]).T


def is_missing(cell: object) -> bool:
    return cell is None or cell is pd.NaT or str(cell).strip().lower() in BLANKS


def holds_numbers(frame: pd.DataFrame) -> Bools:
    """For each column, whether its type or most of its first cells say that it holds numbers.

    pandas keeps a whole column as text for the sake of one stray word.
    """
    numeric = np.array([dtype.kind in "iuf" for dtype in frame.dtypes], dtype=bool)
    worded = np.flatnonzero([pd.api.types.is_string_dtype(dtype) for dtype in frame.dtypes])
    numeric[worded] = TextCells.of_frame(frame.iloc[:HEAD_ROWS, worded]).numeric()
    return numeric


def column_numbers(table: "pd.DataFrame | pd.Series[Any]", origin: str) -> tuple[Floats, Bools]:
    """The cells as numbers, and which are stray words. Those and missing cells are NaN."""
    frame = pd.DataFrame(table)
    typed = np.array([dtype.kind in "iufb" for dtype in frame.dtypes], dtype=bool)
    values, stray = np.empty(frame.shape), np.zeros(frame.shape, dtype=bool)
    values[:, typed] = frame.loc[:, typed].to_numpy(float, na_value=np.nan)
    values[:, ~typed], words = TextCells.of_frame(frame.loc[:, ~typed]).parse(origin)
    stray[:, ~typed] = False if words is None else words
    return values.reshape(table.shape), stray.reshape(table.shape)


def _tidy(cells: Any) -> Any:
    cells = pc.fill_null(cells, "")
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        # Full-width digits, no-break spaces and the typographer's minus.
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    return pc.ascii_lower(pc.ascii_trim_whitespace(cells))


def _has(cells: Any, mark: str) -> bool:
    """Whether any cell has it: a search of all their bytes at once."""
    return bool((np.frombuffer(cells.buffers()[2] or b"", np.uint8) == ord(mark)).any())


def _matches(cells: Any, pattern: str) -> Bools:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def _blank(cells: Any) -> Bools:
    return pc.is_in(cells, pa.array(BLANKS)).to_numpy(zero_copy_only=False)
