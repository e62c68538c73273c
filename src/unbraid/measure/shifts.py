"""Does a context's mean differ from the control's at all? One test from the features' scores.

The scores are standard normal by design, whatever the depth, the covariates and the replicates.
What remains is to allow for their correlation. Three tests share the level: one for a few features
that move far, one along the directions in which features vary together, and one for the rest.
"""

import numpy as np
from scipy.sparse.linalg import eigsh
from scipy.special import chdtrc, ndtr

from unbraid.base.arrays import Floats
from unbraid.measure.terms import cached_runs
from unbraid.measure.units import BetweenUnits, normal_scores
from unbraid.numerics.contrasts import Contrasts
from unbraid.numerics.fdr import simes

MOST_DIRECTIONS = 30
DIRECT_WIDTH = 300  # up to this many features, all eigenvectors cost less than a few
STANDS_OUT = 1.5  # times the largest eigenvalue that independent features would give
# Scores are only nearly normal, and their correlation is only nearly the rows'. Over thousands of
# features that would add up, so these shares of their sum of squares are allowed for.
SCORE_SLACK = 0.03
CORRELATION_SLACK = 0.1
LARGEST_SCORE = 1e3


def shift_p_values(
    contrasts: Contrasts, pooled: Floats, n_rows: float, shares: Floats, between: BetweenUnits
) -> Floats:
    """(K,), NaN for the control. A mean keeps `shares` (K,) of the `pooled` covariance of rows."""
    spread, control = (
        np.sqrt(np.where(pooled.diagonal() > 0, pooled.diagonal(), 1.0)),
        contrasts.control,
    )
    values, vectors, rest = _directions(pooled / spread / spread[:, None], n_rows)
    width, strays, degrees = len(spread), between.strays, between.stray_degrees
    by_units = np.zeros(len(values))
    if degrees > 1:
        by_units = np.square(strays @ vectors).mean(axis=0)
        rest = max(rest, _sum_of_squares(strays - strays @ vectors @ vectors.T, degrees))
    largest = 1 + np.sqrt(max(rest - width + len(values), 0))
    found = np.empty(len(shares))
    for at in cached_runs(len(found), width):
        scores = np.clip(contrasts.z_scores[at], -LARGEST_SCORE, LARGEST_SCORE)
        total = np.maximum(contrasts.variance[at] + contrasts.variance[control], 1e-300)
        # In a shallow context more of a score is counting noise, and scores are less correlated.
        shared = np.minimum(np.outer(shares[at] + shares[control], spread**2) / total, 1e3)
        beyond = (values - 1) * np.minimum(shared @ vectors**2, width / values)
        along = scores @ vectors
        expected = width - len(values) - (1 - CORRELATION_SLACK) * beyond.sum(axis=1)
        excess = np.vecdot(scores, scores) - np.vecdot(along, along)
        excess -= np.maximum(expected, 0) + SCORE_SLACK * width
        tests = [
            any_score_p_values(scores),
            chdtrc(rest / largest**2, np.maximum(excess / largest + rest / largest**2, 0)),
        ]
        if len(values):
            inside = along / np.sqrt((1 + CORRELATION_SLACK) * (1 + beyond))
            if degrees > 1:
                inside = np.minimum(
                    np.abs(inside), np.abs(normal_scores(along / np.sqrt(by_units), degrees))
                )
            tests.append(chdtrc(len(values), np.vecdot(inside, inside)))
        found[at] = np.minimum(len(tests) * np.min(tests, axis=0), 1)
    found[control] = np.nan
    return found


def any_score_p_values(scores: Floats) -> Floats:
    """For each row of standard normal scores, that a few of them are real."""
    return simes(np.sort(2 * ndtr(-np.abs(scores)), axis=1), scores.shape[1])


def _directions(correlation: Floats, n_rows: float) -> tuple[Floats, Floats, float]:
    """The eigenvalues that stand out, their vectors, and the others' sum of squares."""
    width = len(correlation)
    if width <= DIRECT_WIDTH:
        values, vectors = np.linalg.eigh(correlation)
    else:
        values, vectors = eigsh(correlation, MOST_DIRECTIONS, v0=np.ones(width), tol=1e-3)
    noise = width / n_rows
    kept = np.flatnonzero(values > STANDS_OUT * (1 + np.sqrt(noise)) ** 2)[-MOST_DIRECTIONS:]
    values, left = values[kept], width - values[kept].sum()
    squares = np.vdot(correlation, correlation) - values @ values - left**2 / n_rows
    # A sample's leading eigenvalues overstate how much new rows vary along their vectors.
    return values - 2 * noise, vectors[:, kept], max(float(squares), width - len(kept), 1.0)


def _sum_of_squares(strays: Floats, degrees: float) -> float:
    """Of the eigenvalues of the rows' covariance, without the bias that few rows give."""
    gram = strays @ strays.T / len(strays)
    biased = np.vdot(gram, gram) - np.trace(gram) ** 2 / degrees
    return float(biased * degrees**2 / ((degrees + 2) * (degrees - 1)))
