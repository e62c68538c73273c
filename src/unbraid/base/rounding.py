"""Numbers cut to the digits that a reader can use, so that they are short as text."""

import numpy as np

from unbraid.base.arrays import Floats

DIGITS = 4
SMALLEST_EXPONENT = -300  # so that the power of ten stays finite


def rounded(values: Floats) -> Floats:
    """To `DIGITS` significant digits. Infinities and NaN stay as they are."""
    values = np.asarray(values, dtype=float)
    ordinary = np.where(np.isfinite(values) & (values != 0), np.abs(values), 1.0)
    exponent = np.maximum(np.floor(np.log10(ordinary)), SMALLEST_EXPONENT)
    scale = 10.0 ** (DIGITS - 1 - exponent)
    return np.rint(values * scale) / scale
