"""False discovery control."""

import numpy as np

from unbraid.base.arrays import Floats

RUN = 100_000  # p-values that are adjusted at once, from the largest down: a screen has millions


def q_values(p_values: Floats, n_tests: int | None = None) -> Floats:
    """Benjamini-Hochberg adjusted p-values. NaN stays NaN and is no test.

    `n_tests` counts tests that were made but are not listed, as if their p-values were 1: a
    selected edge must answer for every pair that was searched.
    """
    size = len(p_values) - int(np.isnan(p_values).sum())
    order, adjusted, least = np.argsort(p_values), np.full(len(p_values), np.nan), 1.0
    for stop in range(size, 0, -RUN):
        ranks = np.arange(stop, max(stop - RUN, 0), -1)
        at = order[ranks - 1]
        scaled = np.minimum(p_values[at] * max(n_tests or 0, size) / ranks, least)
        adjusted[at] = np.minimum.accumulate(scaled)
        least = adjusted[at[-1]]
    return adjusted


def simes(ascending: Floats, n_tests: int, first: int = 1) -> Floats:
    """Simes' p-value that fewer than `first` of `n_tests` are real. It holds if they correlate.

    The last axis has the smallest p-values in order, and any NaN after them.
    """
    scaled = ascending * n_tests / np.arange(1, ascending.shape[-1] + 1)
    return np.fmin.reduce(scaled[..., first - 1 :], axis=-1, initial=1.0)
