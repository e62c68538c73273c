"""What measurement noise does to the nodes: how far they overlap, and how reliable each is."""

from dataclasses import replace

import numpy as np

from unbraid.arrays import Floats
from unbraid.latent.algebra import completed, polar, power, unit
from unbraid.latent.likelihood import Problem, State, geometry
from unbraid.latent.optimum import Fit

# A latent that hardly varies in the control has no scale of its own, and weights on it would
# explode. It is given at least this share of its score's variance.
LEAST_RELIABILITY = 0.1
SIGNAL = 0.2  # share of a direction's variance below which it is taken for noise alone


def with_noise(problem: Problem, fit: Fit, feature_noise: Floats | None) -> State:
    """Set the reliabilities, and the overlaps that are not free, from the features' own noise.

    `feature_noise` (r, r) is its covariance. Where it is unknown, the reliabilities are the highest
    that the fitted overlaps allow.
    """
    state, d = fit.state, problem.n_nodes
    directions = geometry(problem, state).directions
    reliability, resting = np.ones(d), np.eye(d)
    if feature_noise is not None:
        signal = np.eye(len(feature_noise)) - state.whitening @ feature_noise @ state.whitening.T
        values, vectors = np.linalg.eigh(signal[d:, d:])
        nuisance = signal[:d, d:] @ vectors[:, values > SIGNAL] / np.sqrt(values[values > SIGNAL])
        latent = signal[:d, :d] - nuisance @ nuisance.T
        # The nodes' noise terms are independent, so they are orthonormal once this is whitened.
        loadings = polar(directions @ power(latent, -0.5, LEAST_RELIABILITY))
        loadings = loadings @ power(latent, 0.5, LEAST_RELIABILITY)
        reliability = (loadings**2).sum(axis=1)
        resting = symmetric_overlap(unit(loadings))[0]
    # A context cannot take away more variance than its target had.
    np.maximum.at(reliability, problem.target[problem.mechanism], 1 - fit.at.variances)
    overlap = np.where(state.overlapping | state.overlapping.T, state.overlap, resting)
    reliability = _feasible(reliability, unit(overlap))
    rescale = np.sqrt(state.reliability / reliability)
    weights = state.weights * rescale * rescale[problem.target, None]
    return replace(
        state, overlap=overlap, resting_overlap=resting, reliability=reliability, weights=weights
    )


def symmetric_overlap(directions: Floats) -> tuple[Floats, Floats]:
    """A symmetric matrix with a unit diagonal whose rows meet at the angles of `directions`.

    Also returns the orthogonal matrix that turns `directions` into those rows.
    """
    gram, scale = directions @ directions.T, np.ones(len(directions))
    for _ in range(20):
        root = power(gram * scale * scale[:, None], 0.5)
        if np.allclose(np.diag(root), 1, atol=1e-4):
            break
        scale /= np.diag(root)
    np.fill_diagonal(root, 1)
    return root, completed(polar(scale[:, None] * directions))


def _feasible(reliability: Floats, directions: Floats) -> Floats:
    """Lower reliabilities until the nodes explain no more than all of the control's variance."""
    loadings = np.sqrt(reliability)[:, None] * directions
    values, vectors = np.linalg.eigh(loadings @ loadings.T)
    excess = vectors * np.maximum(values - 1, 0) @ vectors.T
    return reliability / (1 + np.abs(excess).sum(axis=1))
