"""Labels that come from outside the source: a table keyed by row name, or one label a row."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from unbraid.base.errors import InputError
from unbraid.base.names import find, key, text
from unbraid.rows import passes
from unbraid.sources.dispatch import open_source
from unbraid.sources.numbers import HEAD_ROWS
from unbraid.sources.row_info import (
    RowInfo,
    as_text,
    attached,
    id_columns,
    join_table,
)
from unbraid.sources.source import Block, Request, Source
from unbraid.sources.tables import label_table


def open_labelled(data: Any, request: Request, labels: Any, client: Any) -> Source:
    """`labels` is a table of row names that holds the contexts, and perhaps other roles."""
    if labels is None:
        return (open_keyed if request.row_names else open_source)(data, request)
    table, origin = label_table(labels, request)
    asked = replace(request, optional=frozenset(request.tags) - {"context"})
    supplied = asked.located([text(name) for name in table.columns], origin)
    own = replace(request, optional=request.optional.union(supplied), row_names=True)
    roles = set(map(key, request.tags.values()))
    ids = [heading for heading in id_columns(table) if heading and key(heading) not in roles]
    return join_table(listed(open_keyed(data, own, ids), client), table, asked, origin)


def open_keyed(
    data: Any, request: Request, ids: Sequence[str] = (), origin: str | None = None
) -> Source:
    """A source whose rows are to be looked up. If they are only numbered, a column names them.

    That is one of `ids`, which head the other table's, or else any whose text never repeats.
    """
    source = open_source(data, request, origin)
    own = [*source.text_columns, *source.annotations, *source.columns]
    shared = [name for name, at in zip(ids, find(ids, own), strict=True) if at]
    if not (candidates := shared or source.id_columns) or _has_names(source):
        return source
    return open_source(data, replace(request, key=candidates[0]), origin)


def _has_names(source: Source) -> bool:
    known = next((part for part in source.parts if part.size), None)
    first = known or passes.first_block(source)
    names = None if first is None else first.names
    return names is not None and not as_text(names[:HEAD_ROWS]).str.isdecimal().all()


def join_sequences(
    source: Source, sequences: Mapping[str, Any], quantities: Collection[str], client: Any
) -> Source:
    """`sequences` has, for each role, a value for each row in order."""
    source = listed(source, client)
    size, columns = sum(part.size or 0 for part in source.parts), {}
    for role, given in sequences.items():
        values = given if hasattr(given, "dtype") else pd.Series(list(given))
        columns[role] = values = values.compute() if hasattr(values, "compute") else values
        if values.shape != (size,):
            raise InputError(
                f"`{role}` must name a column or have a label for each of the {size:,} "
                f"rows, but it has shape {values.shape}."
            )
    return attached(source, RowInfo.of_columns(columns, quantities, "the values given"))


def index_of(data: Any) -> Any:
    """The row names of a DataFrame or AnnData in memory; None for any other data."""
    return data.index if isinstance(data, pd.DataFrame) else getattr(data, "obs_names", None)


def aligned(labels: Any, data: Any) -> Any:
    """A Series that has the data's row names in another order, put in the data's order."""
    rows = index_of(data)
    if not isinstance(labels, pd.Series) or rows is None or not labels.index.is_unique:
        return labels
    return labels.loc[rows] if rows.isin(labels.index).all() else labels


def listed(source: Source, client: Any) -> Source:
    """The source with the size and row names of each part, which may take a pass to find."""
    if all(part.size is not None for part in source.parts):
        return source
    parts = []
    for part, found in zip(source.parts, passes.fold_parts(source, _listing, client), strict=True):
        size, names = found or (0, [])
        parts.append(replace(part, size=size, names=names[0].append(names[1:]) if names else None))
    return replace(source, parts=tuple(parts))


def _listing(block: Block) -> tuple[int, list[Any]]:
    return len(block.positions), [] if block.names is None else [block.names]
