"""Each context against the control, with no graph: has it an effect, and has it one target?"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from unbraid.base.arrays import Floats
from unbraid.base.progress import tracked
from unbraid.latent.algebra import power
from unbraid.latent.detect.scope import Scope
from unbraid.latent.detect.screening import Lot, effect_p_values, effect_sizes, lots
from unbraid.latent.detect.single_target import single_target_p_value
from unbraid.latent.paper.projection import rank_two_scores

LEAK = 0.1  # of a shift, into each other programme, since counts are not linear


@dataclass(frozen=True)
class Checks:
    """(K,) each, and NaN for the control and where there are too few rows."""

    effect_sizes: Floats
    p_values: Floats
    rank_two_scores: Floats
    single_target_p_values: Floats


def context_checks(scope: Scope) -> Checks:
    """The covariances of counts move with their means, so they get no test of one target here."""
    found = np.full((4, len(scope.measured.counts)), np.nan)
    for lot in lots(scope):
        found[:, lot.contexts] = [
            effect_sizes(lot),
            effect_p_values(scope, lot),
            _rank_two_scores(scope, lot),
            np.full(len(lot.contexts), np.nan)
            if scope.measured.is_counts
            else _single_target_p_values(lot),
        ]
    return Checks(*found)


def one_programme_p_values(shifts: Floats, variance: Floats) -> Floats:
    """That a context shifts at most one noise term. `shifts` (K, d) are in the terms' standard
    deviations, and have the sampling `variance` (K,)."""
    if shifts.shape[1] < 2:
        return np.ones(len(shifts))
    squares = np.sort(shifts**2, axis=1)
    second = squares[:, -2] / (variance + LEAK**2 * squares[:, -1])
    return np.minimum(chdtrc(1, second) * (shifts.shape[1] - 1), 1)


def _single_target_p_values(lot: Lot) -> Floats:
    moments, p_values = lot.moments, np.full(len(lot.contexts), np.nan)
    for k in tracked(range(1, len(p_values)), "Testing contexts"):
        # The smaller sample contributes most of the noise.
        kurtosis = np.average(lot.kurtosis[[0, k]], weights=moments.counts[[k, 0]])
        p_values[k] = single_target_p_value(moments[[0, k]], float(kurtosis))
    return p_values


def _rank_two_scores(scope: Scope, lot: Lot) -> Floats:
    """In the features' own units, as in the paper, on the workspace."""
    moments, scores = lot.moments, np.full(len(lot.contexts), np.nan)
    others = 1 + np.flatnonzero(moments.counts[1:] > moments.width + 1)
    if moments.width and len(others):
        embedding = scope.workspace.embedding
        units = power(embedding.T @ embedding, -0.5)
        precisions = np.linalg.pinv(moments.covariances[[0, *others]], hermitian=True)
        scores[others] = rank_two_scores(units @ precisions @ units)
    return scores
