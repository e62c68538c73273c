"""Labels that come from outside the source: a table keyed by row name, or one label a row."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.errors import InputError
from unbraid.rows import passes
from unbraid.sources.dispatch import open_source
from unbraid.sources.row_info import RowInfo, attached, join_table
from unbraid.sources.source import Block, Request, Source, Tags
from unbraid.sources.tables import label_table


def open_labelled(data: Any, request: Request, labels: Any, client: Any) -> Source:
    """`labels` is a table that holds the label columns, if `data` does not."""
    if labels is None:
        return open_source(data, request)
    table, origin = label_table(labels, request)
    source = open_source(data, replace(request, tags={}, row_names=True))
    return join_table(listed(source, client), table, request, origin)


def join_sequences(source: Source, sequences: Mapping[str, Any], client: Any) -> Source:
    """`sequences` has, for each role, a label for each row in order."""
    source = listed(source, client)
    size, tags = sum(part.size or 0 for part in source.parts), {}
    for role, labels in sequences.items():
        values = labels if hasattr(labels, "dtype") else np.asarray(labels, dtype=object)
        values = values.compute() if hasattr(values, "compute") else values
        if values.shape != (size,):
            raise InputError(
                f"`{role}` must name a column or have a label for each of the {size:,} "
                f"rows, but it has shape {values.shape}."
            )
        tags[role] = Tags.of(values)
    return attached(source, RowInfo(tags))


def aligned(labels: Any, data: Any) -> Any:
    """A Series that has the data's row names in another order, put in the data's order."""
    rows = data.index if isinstance(data, pd.DataFrame) else getattr(data, "obs_names", None)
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
