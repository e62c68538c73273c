"""Rows with a missing or infinite value: an error that names the cell, or they are left out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Ints
from unbraid.base.errors import InputError, listing
from unbraid.rows.labels import LEFT_OUT, NOT_FINITE, LabelRule
from unbraid.sources.numbers import is_missing
from unbraid.sources.source import Block, Tags, is_sparse, stray_word


def guarded(
    columns: Ints, names: Sequence[str], keeps: Callable[[str], bool], drop: bool, block: Block
) -> Block:
    """Check `columns` in the rows whose label is kept. Rows to drop are labelled `NOT_FINITE`."""
    values = block.values
    entries = values.data if is_sparse(values) else values
    if entries.dtype.kind != "f" or np.isfinite(entries).all():
        return block
    if is_sparse(values):
        bad = np.flatnonzero(~np.isfinite(entries))
        rows, where = np.searchsorted(values.indptr, bad, side="right") - 1, values.indices[bad]
    else:
        rows, where = np.nonzero(~np.isfinite(values))
    tags = block.tags.get("context", Tags(np.zeros(values.shape[0], dtype=np.intp), ("",)))
    kept = tags.each(keeps, bool)
    matters = np.isin(where, columns) & kept[rows]
    rows, where = rows[matters], where[matters]
    if not len(rows):
        return block
    for column, (row, word) in block.words.items():
        if kept[row] and column in columns:
            raise stray_word(block.place(row), names[column], word)
    if not drop:
        value = values[rows[0], where[0]]
        what = "has no value (NaN)" if np.isnan(value) else f"is infinite ({value})"
        raise InputError(
            f"{block.place(rows[0])}, column {names[where[0]]!r}, {what}. Correct it, "
            "leave out the column with `ignore`, or leave out such rows with `drop_nonfinite`."
        )
    return _relabelled(block, tags, rows, NOT_FINITE)


def completed(needed: Mapping[str, str], rule: LabelRule, block: Block) -> Block:
    """Leave out rows that lack one of the roles in `needed`, which says what each is called."""
    for role, called in needed.items():
        if role in block.numbers and role in block.tags:
            block = _settled(block, role, rule)
        if role in block.numbers:
            numbers = block.numbers[role]
            lacking = ~np.isfinite(numbers) | ((numbers <= 0) & (role == "depth"))
        elif role == "depth":
            words = [name for name in block.tags[role].names if not name.replace(".", "").isdigit()]
            raise InputError(
                f"`depth` takes numbers, but in {block.origin} it holds labels such as "
                f"{listing(words[1:4] or block.tags[role].names[1:4])}."
            )
        else:
            lacking = block.tags[role].each(rule.is_missing, bool)
        if lacking.any():
            contexts = block.tags["context"]
            rows = np.flatnonzero(lacking & contexts.each(rule.keeps, bool))
            block = _relabelled(block, contexts, rows, f"{LEFT_OUT}no {called}")
    return block


def _settled(block: Block, role: str, rule: LabelRule) -> Block:
    """A column of numbers and words is labels if a row that counts has a word, else numbers."""
    worded = np.isnan(block.numbers[role]) & ~block.tags[role].each(is_missing, bool)
    if (worded & block.tags["context"].each(rule.keeps, bool)).any():
        return replace(block, numbers={k: v for k, v in block.numbers.items() if k != role})
    return replace(block, tags={k: v for k, v in block.tags.items() if k != role})


def _relabelled(block: Block, contexts: Tags, rows: Ints, label: str) -> Block:
    codes = contexts.codes.copy()
    codes[rows] = len(contexts.names)
    return replace(block, tags={**block.tags, "context": Tags(codes, (*contexts.names, label))})
