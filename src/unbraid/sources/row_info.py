"""What is known of rows besides their values, and joining it to a source that lacks it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.arrays import Ints
from unbraid.base.errors import InputError, listing
from unbraid.base.names import column, text
from unbraid.sources.source import Block, Request, Source, Tags


@dataclass(frozen=True, eq=False)
class RowInfo:
    """The fields of `Block` that describe its rows, for any run of rows."""

    tags: Mapping[str, Tags] = field(default_factory=dict)
    names: "pd.Index[Any] | None" = None

    @classmethod
    def of(cls, table: Any, request: Request, origin: str) -> "RowInfo":
        """From the columns of a DataFrame, or of a table on disk, that `request` names."""
        headings = [text(name) for name in table.columns]
        tags = {
            role: Tags.of(pd.Series(table[table.columns[column(name, headings, origin)]]))
            for role, name in request.tags.items()
        }
        return cls(tags, table.index if request.row_names or hasattr(table, "iloc") else None)

    def __getitem__(self, rows: Any) -> "RowInfo":
        tags = {role: tags.take(rows) for role, tags in self.tags.items()}
        return RowInfo(tags, None if self.names is None else self.names[rows])

    def looked_up(self, rows: Ints) -> "RowInfo":
        """These rows, without their names. Row -1 is one of which nothing is known."""
        return RowInfo(
            {
                role: Tags(np.where(rows < 0, 0, codes[rows]), names)
                for role, (codes, names) in self.tags.items()
            }
        )

    def onto(self, block: Block) -> Block:
        names = block.names if self.names is None else self.names
        return replace(block, tags={**block.tags, **self.tags}, names=names)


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


def as_text(values: "Sequence[Any] | pd.Index[Any] | pd.Series[Any]") -> "pd.Index[str]":
    return pd.Index([text(value) for value in values], dtype=object)


def join_table(source: Source, table: pd.DataFrame, request: Request, origin: str) -> Source:
    """Look each row's name up in whichever column of `table` matches the names best."""
    info, names = RowInfo.of(table, request, origin), row_names(source)
    if names is None:
        raise InputError(f"The rows of {source.origin} have no names to look up in {origin}.")
    if names.empty:
        return source
    candidates = [table.index, *(table.iloc[:, i] for i in range(table.shape[1]))]
    keys = max(map(as_text, candidates), key=lambda keys: (names.isin(keys).sum(), keys.is_unique))
    coded = pd.DataFrame({role: tags.codes for role, tags in info.tags.items()})
    distinct = ~coded.assign(key=keys).duplicated().to_numpy()
    keys = keys[distinct]
    if not names.isin(keys).any():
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
