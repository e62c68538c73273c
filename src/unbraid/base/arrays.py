"""Names for the array types in signatures, and ways to divide rows. Docstrings give shapes."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def runs(size: int, step: int) -> Iterator[slice]:
    """`size` rows, `step` at a time, to bound the arrays that are made for each run."""
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


def groups(codes: Ints) -> Iterator[tuple[int, slice | Ints]]:
    """Each code that is present, with its rows: a slice if `codes` is ascending."""
    if not len(codes):
        return
    order = None if (np.diff(codes) >= 0).all() else np.argsort(codes, kind="stable")
    ascending = codes if order is None else codes[order]
    bounds = [0, *(np.flatnonzero(np.diff(ascending)) + 1).tolist(), len(codes)]
    for start, stop in pairwise(bounds):
        yield int(ascending[start]), slice(start, stop) if order is None else order[start:stop]
