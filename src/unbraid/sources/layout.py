"""What each column of a table is for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from unbraid.sources.source import Part, Request, Source

# What pandas, R's readr and Arrow call a column that had no heading.
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__")


@dataclass(frozen=True)
class Layout:
    """Positions among a table's columns."""

    names: Sequence[str]
    numeric: list[int]
    tags: dict[str, int]
    quantities: frozenset[str]  # the roles among `tags` that are numbers if their column is
    row_names: int | None
    text: tuple[str, ...]  # the names of those that are left out

    def source(self, origin: str, parts: Sequence[Part], **details: Any) -> Source:
        return Source(
            origin=origin,
            columns=tuple(self.names[i] for i in self.numeric),
            parts=tuple(parts),
            text_columns=self.text,
            described=tuple(self.names[i] for i in self.tags.values()),
            **details,
        )


def lay_out(
    names: Sequence[str],
    numeric: Sequence[bool],
    request: Request,
    origin: str,
    empty: Sequence[bool] | None = None,
    unique: Sequence[int] = (),
) -> Layout:
    """`numeric` and `empty` say what each column holds; `unique` lists text that never repeats."""
    tags = request.located(names, origin)
    others = [i for i in range(len(names)) if i not in tags.values()]
    unnamed = {i for i in others if _UNNAMED.fullmatch(names[i])}
    used = [i for i in others if numeric[i] and i not in unnamed]
    left = sorted(set(others) - set(used) - {i for i in unnamed if empty and empty[i]})
    row_names = next((i for i in left if (i == 0 and i in unnamed) or i in unique), None)
    text = tuple(names[i] or f"column {i + 1}" for i in left if i != 0 or i not in unnamed)
    return Layout(names, used, tags, request.quantities, row_names, text)
