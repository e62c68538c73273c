"""The sweep operator (Goodnight, 1979): regressors enter and leave a quadratic one at a time."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dger

from unbraid.base.arrays import Bools, Floats

Table = NDArray[np.float64]


def swept(
    curvature: Floats, pull: Floats, chosen: Bools, invert: Callable[[Floats], Floats]
) -> Table:
    """The bordered matrix swept on `chosen`: its last column has their weights, others' scores."""
    table = np.empty((len(pull) + 1, len(pull) + 1))
    table[:-1, :-1], table[:-1, -1], table[-1, :-1], table[-1, -1] = curvature, pull, pull, 0.0
    if len(used := np.flatnonzero(chosen)):
        inverse = invert(table[used][:, used])
        weights = inverse @ table[used]
        table -= table[used].T @ weights
        table[used], table[:, used] = weights, weights.T
        table[np.ix_(used, used)] = -inverse
    return table


def sweep(table: Table, index: int, reverse: bool) -> None:
    """Let one regressor in, or if `reverse` out, in place."""
    row, pivot = table[index].copy(), table[index, index]
    dger(-1 / pivot, row, row, a=table.T, overwrite_a=1)
    table[index] = table[:, index] = row / (-pivot if reverse else pivot)
    table[index, index] = -1 / pivot
