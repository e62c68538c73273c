"""Missing and infinite values: an error that names the cell, or the row is left out."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Ints
from unbraid.base.errors import InputError
from unbraid.rows.labels import NOT_FINITE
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
    codes = tags.codes.copy()
    codes[rows] = len(tags.names)
    return replace(block, tags={**block.tags, "context": Tags(codes, (*tags.names, NOT_FINITE))})
