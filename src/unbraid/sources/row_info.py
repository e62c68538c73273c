"""What is known of rows besides their values, and joining it to a source that lacks it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError, listing
from unbraid.base.names import text
from unbraid.sources.numbers import UNKNOWN_MARKS, Marks, TextCells
from unbraid.sources.source import Block, Matrix, Request, Source, Tags

FRACTION = r"-?\d*[.,]\d+"


@dataclass(frozen=True, eq=False)
class RowInfo:
    """The fields of `Block` that describe its rows, for any run of rows."""

    tags: Mapping[str, Tags] = field(default_factory=dict)
    numbers: Mapping[str, Floats] = field(default_factory=dict)
    guides: Matrix = None
    names: "pd.Index[Any] | None" = None

    @classmethod
    def of_table(cls, table: Any, request: Request, origin: str) -> "RowInfo":
        """From the columns of a DataFrame, or of a table on disk, that `request` names."""
        found = request.located([text(name) for name in table.columns], origin)
        columns = {role: pd.Series(table[table.columns[i]]) for role, i in found.items()}
        return cls.of_columns(columns, request.quantities, origin, Marks(request.decimal))

    @classmethod
    def of_columns(
        cls,
        columns: Mapping[str, Any],
        quantities: Collection[str],
        origin: str,
        marks: Marks = UNKNOWN_MARKS,
    ) -> "RowInfo":
        """Each column is labels, unless its role is among `quantities` and it holds numbers.

        One with words among its numbers is both: the words may all be in rows that do not count.
        """
        tags, numbers = {}, {}
        for role, values in columns.items():
            if role in quantities and values.dtype.kind in "iuf":
                numbers[role] = pd.Series(values).to_numpy(float, na_value=np.nan)
                continue
            codes, names = tags[role] = Tags.of(values)
            if role in quantities and not isinstance(values.dtype, pd.CategoricalDtype):
                parsed, stray = TextCells(pa.array(names), (len(names), 1)).parse(origin, marks)
                if stray is None or not np.isnan(parsed).all():
                    numbers[role] = parsed[codes, 0]
                if stray is None:
                    del tags[role]
        return cls(tags, numbers)

    def __getitem__(self, rows: Any) -> "RowInfo":
        return RowInfo(
            {role: tags.take(rows) for role, tags in self.tags.items()},
            {role: numbers[rows] for role, numbers in self.numbers.items()},
            None if self.guides is None else self.guides[rows],
            None if self.names is None else self.names[rows],
        )

    def __or__(self, other: "RowInfo") -> "RowInfo":
        """Both; `other` has the last word."""
        roles = {*other.tags, *other.numbers}
        return RowInfo(
            {k: v for k, v in self.tags.items() if k not in roles} | dict(other.tags),
            {k: v for k, v in self.numbers.items() if k not in roles} | dict(other.numbers),
            self.guides if other.guides is None else other.guides,
            self.names if other.names is None else other.names,
        )

    def looked_up(self, rows: Ints) -> "RowInfo":
        """These rows, without their names. Row -1 is one of which nothing is known."""
        found, unknown = self[rows], rows < 0
        return RowInfo(
            {role: Tags(np.where(unknown, 0, t.codes), t.names) for role, t in found.tags.items()},
            {role: np.where(unknown, np.nan, numbers) for role, numbers in found.numbers.items()},
            found.guides,
        )

    def onto(self, block: Block) -> Block:
        both = RowInfo(block.tags, block.numbers, block.guides, block.names) | self
        return replace(block, **vars(both))


def attached(source: Source, info: RowInfo) -> Source:
    """The source, whose parts know their sizes, with `info` on its rows in order."""
    bounds = np.cumsum([0, *(part.size or 0 for part in source.parts)]).tolist()
    parts = [
        part.then(partial(_in_order, info[bounds[i] : bounds[i + 1]]))
        for i, part in enumerate(source.parts)
    ]
    return replace(source, parts=tuple(parts))


def _in_order(info: RowInfo, blocks: Iterator[Block]) -> Iterator[Block]:
    start = 0
    for block in blocks:
        yield info[start : start + len(block.positions)].onto(block)
        start += len(block.positions)


def row_names(source: Source) -> "pd.Index[str] | None":
    """The names of all rows as text, if the parts know them."""
    filled = [part.names for part in source.parts if part.size]
    if any(names is None for names in filled):
        return None
    return as_text([name for names in filled if names is not None for name in names.tolist()])


def as_text(values: Any) -> "pd.Index[str]":
    return pd.Index([text(value) for value in values], dtype=object)


def are_row_numbers(names: "pd.Index[str]") -> bool:
    """Whether these count up from 0 or 1, as pandas and R number rows that have no names."""
    first = names[0] if len(names) else ""
    return first in ("0", "1") and all(name == str(i) for i, name in enumerate(names, int(first)))


def join_table(source: Source, table: pd.DataFrame, request: Request, origin: str) -> Source:
    """Look each row's name up in whichever column of `table` matches the names best."""
    info, names = RowInfo.of_table(table, request, origin), row_names(source)
    if names is None:
        raise InputError(f"The rows of {source.origin} have no names to look up in {origin}.")
    if names.empty:
        return source
    keys = _best_keys(table, names, f"{origin} and {source.origin}")
    facts = [*(tags.codes for tags in info.tags.values()), *info.numbers.values(), keys]
    distinct = ~pd.DataFrame(dict(enumerate(facts))).duplicated().to_numpy() & keys.isin(names)
    keys = keys[distinct]
    if keys.empty:
        raise InputError(
            f"No column of {origin} holds the row names of {source.origin}, "
            f"such as {listing(names[:3])}. Give both the same names."
        )
    if not keys.is_unique:
        raise InputError(
            f"{origin} gives different labels to {listing(keys[keys.duplicated()].unique())}. "
            "Keep one row for each."
        )
    return attached(source, info[distinct].looked_up(keys.get_indexer(names)))


def id_columns(table: pd.DataFrame) -> dict[str, "pd.Index[str]"]:
    """The columns, and the index, that could name a table's rows. Row numbers cannot."""
    columns: list[tuple[Any, Any]] = [(table.index.name or "", table.index), *table.items()]
    texts = {
        text(heading): as_text(column)
        for heading, column in columns
        if column.dtype.kind in "iuOUT"
    }
    return {
        heading: keys
        for heading, keys in texts.items()
        if keys.is_unique and not are_row_numbers(keys) and not keys.str.fullmatch(FRACTION).any()
    }


def _best_keys(table: pd.DataFrame, names: "pd.Index[str]", both: str) -> "pd.Index[str]":
    """The column that holds most of `names`."""
    columns = [as_text(c) for c in (table.index, *(column for _, column in table.items()))]
    if not names.str.isdecimal().all():
        return max(columns, key=lambda keys: (names.isin(keys).sum(), keys.is_unique))
    # Whole numbers match by chance, and row numbers always do.
    ids, numbered = list(id_columns(table).values()), are_row_numbers(names)
    if shared := [k for k in ids if (k.isin(names).all() if numbered else k.isin(names).any())]:
        return max(shared, key=lambda keys: names.isin(keys).sum())
    if numbered and not ids and len(names) == len(table):
        return names  # neither has names, so they go in order
    if not numbered and names.is_unique:  # numbers that stayed with their rows in a subset
        for keys in filter(are_row_numbers, columns):
            if names.isin(keys).all():
                return keys
    raise InputError(
        f"{both} have no ids in common, and row numbers do not pair them safely. "
        "Give both a column of ids with one heading."
    )
