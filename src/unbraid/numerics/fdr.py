"""False discovery control."""

import numpy as np

from unbraid.base.arrays import Floats


def q_values(p_values: Floats, n_tests: int | None = None) -> Floats:
    """Benjamini-Hochberg adjusted p-values. NaN stays NaN and is no test.

    `n_tests` counts tests that were made but are not listed, as if their p-values were 1: a
    selected edge must answer for every pair that was searched.
    """
    listed = np.flatnonzero(~np.isnan(p_values))
    ranked = listed[np.argsort(p_values[listed])]
    scaled = p_values[ranked] * max(n_tests or 0, len(ranked)) / np.arange(1, len(ranked) + 1)
    adjusted = np.full(len(p_values), np.nan)
    adjusted[ranked] = np.minimum(np.minimum.accumulate(scaled[::-1])[::-1], 1.0)
    return adjusted
