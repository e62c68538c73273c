"""Names for the array types in signatures, and runs of rows. Shapes are given in docstrings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def runs(size: int, step: int) -> Iterator[slice]:
    """`size` rows, `step` at a time, to bound the arrays that are made for each run."""
    return (slice(start, min(start + step, size)) for start in range(0, size, step))
