"""The paper's method as a solution."""

import numpy as np

from unbraid.arrays import Floats, Ints
from unbraid.latent.moments import Moments
from unbraid.latent.projection import iterative_difference_projection, rank_two_scores
from unbraid.latent.solution import Mechanism, Solution

WEIGHT_CUT = 0.125  # in the paper's scaling: half the smallest weight of its simulations
EXACT_CUT = 1e-4  # for a population's moments, where only rounding is to be cut
EXACT_RANK = 1e-10  # the energy that rounding may leave beyond two singular values


def solve_by_projection(
    precisions: Floats,
    embedding: Floats,
    moments: Moments,
    contexts: Ints,
    *,
    gamma: float,
    soft: bool,
    population: bool,
) -> Solution:
    """`precisions` and `moments` list the control first; `embedding` maps from the coordinates of
    the second to those of the first."""
    exact = population and bool(rank_two_scores(precisions).min() > 1 - EXACT_RANK)
    found = iterative_difference_projection(precisions, gamma=gamma, exact=exact)
    d, pivots = len(found.H), np.diag(found.B0)
    weights = np.eye(d) - found.B0 / pivots[:, None]
    edges = weights * (np.abs(weights) > (EXACT_CUT if exact else WEIGHT_CUT))
    if soft:
        total = np.linalg.inv(np.eye(d) - weights)
        rank = found.order.targets[np.argsort(found.targets)]
        edges = (total + total.T) * found.ancestors[np.ix_(rank, rank)].T
    unmixing, covariance = found.H @ embedding, moments.covariances[0]
    cross = unmixing @ covariance
    means = (moments.means[1:] - moments.means[0]) @ unmixing.T
    mechanisms = [
        Mechanism(int(k), int(t), float(mean[t]), float(matrix[t, t] ** -2), np.zeros(d))
        for k, t, mean, matrix in zip(contexts, found.targets, means, found.Bk, strict=True)
    ]
    return Solution(
        origin=moments.means[0],
        covariance=covariance,
        mixing=np.linalg.lstsq(cross @ unmixing.T, cross, rcond=0)[0].T,
        unmixing=unmixing,
        readout=unmixing,
        unmixing_noise=np.zeros((d, d)),
        weights=weights,
        variances=pivots**-2.0,
        mechanisms=mechanisms,
        edges=edges,
        errors=np.full((d, d), np.nan),
        z_scores=np.full((d, d), np.nan),
        doubtful=np.zeros((d, d), bool),
    )
