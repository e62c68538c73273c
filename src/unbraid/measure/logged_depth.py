"""A `depth` column that holds logarithms, which would leave nearly all of the depth in the rates.

Within a context, counts rise in proportion to a true depth or size factor. With the logarithm of a
depth `D` they rise as its power `log D`, whatever the base.
"""

from functools import partial

import numpy as np

from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError
from unbraid.measure.counts import CountMeasurement
from unbraid.measure.normalize import take
from unbraid.measure.terms import GroupSums, sums_by
from unbraid.rows.design import one_hot
from unbraid.rows.rows import Piece

LARGEST_LOG_DEPTH = 40.0  # log2 of a trillion
STEEPEST_POWER = 3.0  # the logarithm of a depth of 20; the number of detected genes gives under 2
SURE = 4.0  # standard errors


def refuse_logged_depth(found: CountMeasurement) -> None:
    """It takes a pass, if the depths are small enough to be logarithms."""
    if found.depth.typical is None or found.depth.typical > LARGEST_LOG_DEPTH:
        return
    (sums,) = found.rows.fold(partial(_sums, found.columns))
    power, error = _power(sums.dense())
    if power - SURE * error > STEEPEST_POWER:
        raise InputError(
            f"`depth` seems to hold logarithms: in {found.rows.source.origin} its mean is "
            f"{found.depth.typical:.3g}, and the counts rise as its power {power:.1f}, not in "
            "proportion to it. Give each row's total count itself."
        )


def _sums(columns: Ints, piece: Piece) -> tuple[GroupSums]:
    """By context, the sums and products of the log depth and of the counts over the depth."""
    design, depths = piece.design, np.asarray(piece.design.depth)
    logs, rates = np.log(depths), take(piece.values, columns) @ np.ones(len(columns)) / depths
    terms = np.column_stack([np.ones(len(logs)), logs, rates, logs**2, logs * rates, rates**2])
    contexts = np.zeros(len(logs), np.intp) if design.contexts is None else design.contexts
    return (sums_by(one_hot(contexts, design.size), terms),)


def _power(sums: Floats) -> tuple[float, float]:
    """With its standard error, by least squares of each rate over its context's mean."""
    rows, logs, rates, log_squares, products, rate_squares = sums[sums[:, 2] > 0].T
    spread, degrees = np.sum(log_squares - logs**2 / rows), np.sum(rows - 1) - 1
    if degrees < 1 or spread <= np.finfo(np.float32).eps * log_squares.sum():
        return 1.0, np.inf
    slope = np.sum(products * rows / rates - logs) / spread
    left = np.sum(rate_squares * (rows / rates) ** 2 - rows) - slope**2 * spread
    return 1 + slope, np.sqrt(max(left, 0) / degrees / spread)
