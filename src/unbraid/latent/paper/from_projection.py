"""The paper's method as a solution."""

import numpy as np

from unbraid.base.arrays import Floats, Ints
from unbraid.latent.paper.projection import iterative_difference_projection
from unbraid.latent.result.solution import Mechanism, Solution
from unbraid.numerics.moments import Moments

WEIGHT_CUT = 0.125  # in the paper's scaling: half the smallest weight of its simulations
EXACT_CUT = 1e-4  # for a population's moments, where only rounding is to be cut
EXACT_RANK = 1e-10  # the energy that rounding may leave beyond a matrix's rank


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
    exact = population and _have_exact_ranks(precisions)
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


def _have_exact_ranks(precisions: Floats) -> bool:
    """Moments given without counts may still be a sample's. In a population every context differs
    from the control by rank two, and the one on a source by rank one."""
    energy = np.sort(np.linalg.eigvalsh(precisions[1:] - precisions[0]) ** 2)
    bar = EXACT_RANK * energy.sum(axis=1)
    return bool(
        (energy[:, :-2].sum(axis=1) <= bar).all() and (energy[:, :-1].sum(axis=1) <= bar).any()
    )
