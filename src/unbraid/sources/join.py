"""Labels that come from outside the source: a table keyed by row name, or one label a row."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.errors import InputError, listing
from unbraid.base.names import find, text
from unbraid.rows.passes import blocks, first_block, fold_parts
from unbraid.sources.grid import open_grid
from unbraid.sources.location import TABLE_SUFFIXES, Location
from unbraid.sources.market import siblings
from unbraid.sources.matrices import RowInfo
from unbraid.sources.source import Block, Request, Source, Tags
from unbraid.sources.tables import read_table


def label_table(labels: Any, request: Request) -> tuple[pd.DataFrame, str]:
    """The table that the user gave, and what to call it."""
    if isinstance(labels, pd.Series):
        return labels.to_frame(request.tags.get("context")), "`labels`"
    if isinstance(labels, pd.DataFrame):
        return labels, "`labels`"
    location = labels if isinstance(labels, Location) else Location.of(os.fspath(labels))
    holding = list(request.tags.values())
    table = read_table(location, holding=holding, text=True, encoding=request.encoding)
    return table, location.origin


def table_beside(location: Location, request: Request) -> Location:
    """The one table next to a bare matrix that has the label columns."""
    wanted, found = list(request.tags.values()), []
    for file in siblings(location):
        if file.name.suffix.lower() in TABLE_SUFFIXES:
            try:
                if all(find(wanted, open_grid(file, request, wanted).names)):
                    found.append(file)
            except InputError:
                continue
    if len(found) != 1:
        beside = listing(file.name for file in found) + " all have" if found else "no table has"
        raise InputError(
            f"{location.origin} holds no labels, and beside it {beside} the column "
            f"{listing(wanted)}. Name the table of cells and their labels with `labels`."
        )
    return found[0]


def join_table(source: Source, table: pd.DataFrame, request: Request, origin: str) -> Source:
    """Look each row's name up in whichever column of `table` matches the names best."""
    info = RowInfo.of(table, request, origin)
    first = first_block(source)
    if first is None:
        return source
    if first.names is None:
        raise InputError(f"The rows of {source.origin} have no names to look up in {origin}.")
    candidates = [table.index, *(table.iloc[:, i] for i in range(table.shape[1]))]
    names = _as_text(first.names)
    keys = max(map(_as_text, candidates), key=lambda keys: (names.isin(keys).sum(), keys.is_unique))
    coded = pd.DataFrame({role: tags.codes for role, tags in info.tags.items()})
    distinct = ~coded.assign(key=keys).duplicated().to_numpy()
    keys = keys[distinct]
    # Stops at the first match: the first rows of an unfiltered matrix may all be empty droplets.
    if not any(_as_text(block.names).isin(keys).any() for block in blocks(source)):
        raise InputError(
            f"No column of {origin} holds the row names of {source.origin}, "
            f"such as {listing(names[:3])}. Give both the same names."
        )
    if not keys.is_unique:
        raise InputError(
            f"{origin} gives different labels to {listing(keys[keys.duplicated()].unique())}. "
            "Keep one row for each."
        )
    tags = {role: tags.take(distinct) for role, tags in info.tags.items()}
    return source.then(partial(_looked_up, keys, tags))


def join_sequences(source: Source, sequences: Mapping[str, Any], client: Any) -> Source:
    """`sequences` has, for each role, a label for each row in order."""
    sizes = [total[0] if total else 0 for total in fold_parts(source, _size, client)]
    tags = {}
    for role, labels in sequences.items():
        values = labels if hasattr(labels, "dtype") else np.asarray(labels, dtype=object)
        values = values.compute() if hasattr(values, "compute") else values
        if values.shape != (sum(sizes),):
            raise InputError(
                f"`{role}` must name a column or have a label for each of the {sum(sizes):,} "
                f"rows, but it has shape {values.shape}."
            )
        tags[role] = Tags.of(values)
    info, bounds = RowInfo(tags), np.cumsum([0, *sizes]).tolist()
    parts = [
        part.then(partial(_in_order, info.between(bounds[i], bounds[i + 1])))
        for i, part in enumerate(source.parts)
    ]
    return replace(source, parts=tuple(parts))


def aligned(labels: Any, data: Any) -> Any:
    """A Series that has the data's row names in another order, put in the data's order."""
    rows = data.index if isinstance(data, pd.DataFrame) else getattr(data, "obs_names", None)
    if not isinstance(labels, pd.Series) or rows is None or not labels.index.is_unique:
        return labels
    return labels.loc[rows] if rows.isin(labels.index).all() else labels


def _size(block: Block) -> tuple[int]:
    return (len(block.positions),)


def _in_order(info: RowInfo, rows: Iterator[Block]) -> Iterator[Block]:
    start = 0
    for block in rows:
        stop = start + len(block.positions)
        yield replace(block, tags={**block.tags, **info.between(start, stop).tags})
        start = stop


def _as_text(values: Any) -> "pd.Index[str]":
    return pd.Index([text(value) for value in values], dtype=object)


def _looked_up(keys: "pd.Index[str]", tags: Mapping[str, Tags], block: Block) -> Block:
    rows = keys.get_indexer(_as_text(block.names))
    found = {
        role: Tags(np.where(rows < 0, 0, codes[rows]), names)
        for role, (codes, names) in tags.items()
    }
    return replace(block, tags={**block.tags, **found})
