"""A test for a change of variance in one direction among many, which a sum of squares drowns.

It is Roy's largest root, by Johnstone's (2008) Tracy-Widom approximation. A rare feature that one
sample happens to lack would pass it, so the direction found must prove to have light tails.
"""

import numpy as np
from scipy.special import gammaincc

from unbraid.base.arrays import Floats, Ints
from unbraid.latent.algebra import power
from unbraid.numerics.moments import Moments

WIDE = 24  # dimensions; with fewer the sum of squares is about as powerful
ROWS_A_DIMENSION = 3
LIGHT_TAILS = 10.0  # kurtosis, where a Gaussian's is 3 and a Laplace's 6
# Chiani's (2014) shifted gamma approximation of the Tracy-Widom law for real matrices.
SHAPE, SCALE, SHIFT = 46.446, 0.186054, 9.84801


def largest_roots(moments: Moments, kurtosis: Floats) -> tuple[Floats, Floats]:
    """For each context after the first, which is the control: a p-value and its direction."""
    whitening = power(moments.covariances[0], -0.5)
    values, vectors = np.linalg.eigh(whitening @ moments.covariances[1:] @ whitening)
    values = np.maximum(values, np.finfo(float).tiny)
    rows = np.maximum(moments.counts / kurtosis**2 - 1, moments.width + 1)
    rises = _tail(np.log(values[:, -1]), moments.width, rows[1:], rows[0])
    falls = _tail(-np.log(values[:, 0]), moments.width, rows[0], rows[1:])
    directions = np.where((rises < falls)[:, None], vectors[..., -1], vectors[..., 0])
    return np.minimum(2 * np.minimum(rises, falls), 1), directions @ whitening


def _tail(log_ratio: Floats, width: int, above: Floats, below: Floats) -> Floats:
    """The chance of so large a ratio of variances, with `above` and `below` degrees of freedom."""
    total = above + below - 1
    gamma, phi = (2 * np.arcsin(np.sqrt((size - 0.5) / total)) for size in (width, above))
    centre = 2 * np.log(np.tan((phi + gamma) / 2))
    scale = np.cbrt(16 / (total * np.sin(phi + gamma)) ** 2 / np.sin(phi) / np.sin(gamma))
    statistic = (log_ratio + np.log(above / below) - centre) / scale
    return gammaincc(SHAPE, np.maximum(statistic + SHIFT, 0) / SCALE)


def even_sums(rows: Floats, contexts: Ints, *, owners: Ints, control: int) -> tuple[Floats, Floats]:
    """Second and fourth powers of each column, summed over the control's rows and its owner's."""
    squares = rows**2
    used = np.stack(
        np.broadcast_arrays((contexts == control)[:, None], contexts[:, None] == owners)
    )
    return (used * squares).sum(axis=1), (used * squares**2).sum(axis=1)
