"""What each column of a table is for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from unbraid.base.names import column
from unbraid.sources.source import Part, Request, Source

# What pandas, R's readr and Arrow call a column that had no heading.
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__")


@dataclass(frozen=True)
class ColumnUses:
    """Positions among a table's columns."""

    names: Sequence[str]
    numeric: list[int]
    tags: dict[str, int]
    quantities: frozenset[str]  # the roles among `tags` that are numbers if their column is
    row_names: int | None
    key: int | None  # the same, if it was asked for
    text: tuple[str, ...]  # the names of those that are left out
    ids: tuple[str, ...]  # those among them that never repeat

    def source(self, origin: str, parts: Sequence[Part], **details: Any) -> Source:
        return Source(
            origin=origin,
            columns=tuple(self.names[i] for i in self.numeric),
            parts=tuple(parts),
            text_columns=self.text,
            id_columns=self.ids,
            described=tuple(self.names[i] for i in self.tags.values()),
            **details,
        )


def column_uses(
    names: Sequence[str],
    numeric: Sequence[bool],
    request: Request,
    origin: str,
    empty: Sequence[bool] | None = None,
    unique: Sequence[int] = (),
) -> ColumnUses:
    """`numeric` and `empty` say what each column holds; `unique` lists text that never repeats."""
    tags = request.located(names, origin)
    key = None if request.key is None else column(request.key, names, origin)
    others = [i for i in range(len(names)) if i != key and i not in tags.values()]
    unnamed = {i for i in others if _UNNAMED.fullmatch(names[i])}
    used = [i for i in others if numeric[i] and i not in unnamed]
    left = sorted(set(others) - set(used) - {i for i in unnamed if empty and empty[i]})
    row_names = next((i for i in left if (i == 0 and i in unnamed) or i in unique), None)
    text = tuple(names[i] or f"column {i + 1}" for i in left if i != 0 or i not in unnamed)
    ids = tuple(names[i] for i in unique if names[i] and i in left)
    row_names = row_names if key is None else key
    return ColumnUses(names, used, tags, request.quantities, row_names, key, text, ids)
