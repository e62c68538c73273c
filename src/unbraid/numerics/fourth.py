"""Fourth moments from blocks of rows: what a covariance's error, and a tail's weight, rest on.

A block comes from `Experiment.summarize`: centred scores, and their contexts in ascending order.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from unbraid.base.arrays import Floats, Ints, groups, runs

# Sums a function of blocks over all rows, in one pass.
Summarize = Callable[[Callable[[Floats, Ints], tuple[Floats, ...]]], tuple[Floats, ...]]
# From a context's index and some of its rows to quadratic forms of each row, (rows, q).
Forms = Callable[[int, Floats], Floats]

PRODUCTS_AT_ONCE = 2**21  # bounds the array of pairwise products: 16 MB


def form_sums(summarize: Summarize, forms: Forms, n_contexts: int) -> tuple[Floats, Floats]:
    """(K, q) each: the sum of each form over a context's rows, and the sum of its square.

    `forms` must pickle.
    """
    sums, squares = summarize(partial(_form_sums, forms, n_contexts))
    return sums, squares


def by_context(rows: Floats, contexts: Ints) -> Iterator[tuple[int, Floats]]:
    """Each context that a block has, with its rows."""
    return ((k, rows[at]) for k, at in groups(contexts))


def product_scatter(rows: Floats) -> Floats:
    """The sum over rows of `e e'`, where `e` holds the entries of `x x'` as `pairs` packs them."""
    first, second, weight, _ = pairs(rows.shape[1])
    scatter = np.zeros((len(weight), len(weight)))
    step = max(PRODUCTS_AT_ONCE // max(len(weight), 1), 1)
    for run in runs(len(rows), step):
        columns = np.ascontiguousarray(rows[run].T)
        entries = columns[first] * columns[second]
        scatter += entries @ entries.T
    return scatter * weight * weight[:, None]


def unpacked(scatter: Floats, width: int) -> Floats:
    """A matrix over `pairs` as an array with four axes of `width`."""
    _, _, weight, place = pairs(width)
    return (scatter / np.outer(weight, weight))[place][:, :, place]


@cache
def pairs(width: int) -> tuple[Ints, Ints, Floats, Ints]:
    """The pairs `a <= b`, the weights that make them orthonormal, and each (a, b)'s position."""
    first, second = np.triu_indices(width)
    place = np.empty((width, width), dtype=int)
    place[first, second] = place[second, first] = np.arange(len(first))
    return first, second, np.where(first == second, 1.0, np.sqrt(2)), place


def _form_sums(forms: Forms, n_contexts: int, rows: Floats, contexts: Ints) -> tuple[Floats, ...]:
    sums = np.zeros((2, n_contexts, forms(0, rows[:0]).shape[1]))
    for k, own in by_context(rows, contexts):
        values = forms(k, own)
        sums[:, k] = values.sum(axis=0), np.einsum("ij,ij->j", values, values)
    return tuple(sums)
