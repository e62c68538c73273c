"""What measurement noise does to the nodes: how far they overlap, and how reliable each is."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from unbraid.base.arrays import Floats
from unbraid.latent.algebra import completed, critical, dots, polar, power, unit
from unbraid.latent.likelihood.objective import Problem, State, geometry
from unbraid.latent.likelihood.optimum import Optimum

# A latent that hardly varies in the control has no scale of its own, and weights on it would
# explode. It is given at least this share of its score's variance.
LEAST_RELIABILITY = 0.1
SPARE_DEGREES = 3  # with fewer, anything would pass for independent noise
ROUGH_ROWS = 100  # what a fit that ignores the noise is worth, as its directions are biased
TIE_BREAK = 1e-9
SIGNAL = 0.2  # share of a direction's variance below which it is taken for noise alone


@dataclass(frozen=True)
class NoiseModel:
    """What is known of the features' own, independent noise, in some r coordinates."""

    by_factors: Floats | None  # (r, r) its covariance according to factor analysis
    holds_for: int  # the most nodes for which that can be trusted
    features: Floats | None  # (r, p) the features' directions, if all of them are coordinates

    def mapped(self, matrix: Floats) -> "NoiseModel":
        return NoiseModel(
            None if self.by_factors is None else matrix @ self.by_factors @ matrix.T,
            self.holds_for,
            None if self.features is None else matrix @ self.features,
        )

    def covariance(self, problem: Problem, state: State, *, rough: bool) -> Floats | None:
        """None if it is 0 or cannot be told. A `rough` state has not yet allowed for noise."""
        if self.features is not None and (
            problem.n_nodes < len(state.offset) or state.overlapping.any()
        ):
            variances = _given_nodes(problem, state, state.whitening @ self.features, rough)
            if variances is not None:
                return self.features * variances @ self.features.T
        return self.by_factors if problem.n_nodes <= self.holds_for else None


def _given_nodes(problem: Problem, state: State, features: Floats, rough: bool) -> Floats | None:
    """Noise variances with which the nodes explain the control's covariance, if any do.

    The interventions have fixed the loadings, so this is linear and far better determined than
    factor analysis. It fails where there is shared nuisance as well.
    """
    (r, p), d = features.shape, problem.n_nodes
    if (degrees := r * (r + 1) / 2 - d - p) < SPARE_DEGREES:
        return None
    axes = np.vstack([unit(state.overlap) @ np.eye(d, r), unit(features.T)])
    gram = (axes @ axes.T) ** 2
    # A latent that is one feature looks like that feature's noise: the tie goes to the latent.
    gram[d:, d:] += TIE_BREAK * np.eye(p)
    root = power(gram, 0.5, TIE_BREAK**2)
    shares = nnls(root, np.linalg.solve(root, np.ones(d + p)), maxiter=50 * (d + p))[0]
    left = np.eye(r) - axes.T * shares @ axes
    if min(problem.weights.mean(), ROUGH_ROWS if rough else np.inf) * np.vdot(
        left, left
    ) / 2 > critical(degrees):
        return None
    return shares[d:] / (features**2).sum(axis=0)


def with_noise(problem: Problem, fit: Optimum, feature_noise: Floats | None) -> State:
    """Set the reliabilities, and the overlaps that are not free, from the features' own noise.

    `feature_noise` (r, r) is its covariance. Where it is unknown, the reliabilities are the highest
    that the fitted overlaps allow.
    """
    state, d = fit.state, problem.n_nodes
    directions = geometry(problem, state).directions
    reliability: Floats = np.ones(d)
    resting: Floats = np.eye(d)
    if feature_noise is not None:
        signal = np.eye(len(feature_noise)) - state.whitening @ feature_noise @ state.whitening.T
        values, vectors = np.linalg.eigh(signal[d:, d:])
        nuisance = signal[:d, d:] @ vectors[:, values > SIGNAL] / np.sqrt(values[values > SIGNAL])
        latent = signal[:d, :d] - nuisance @ nuisance.T
        # The nodes' noise terms are independent, so they are orthonormal once this is whitened.
        loadings: Floats = polar(directions @ power(latent, -0.5, LEAST_RELIABILITY))
        loadings = loadings @ power(latent, 0.5, LEAST_RELIABILITY)
        reliability = (loadings**2).sum(axis=1)
        resting = symmetric_overlap(unit(loadings))[0]
    # A context cannot take away more variance than its target had.
    shape = geometry(problem, state)
    lengthwise = dots(shape.pull, directions[problem.target])
    by_parents = (
        shape.coupling**2 @ (1 / reliability) - dots(shape.pull, shape.pull) + lengthwise**2
    )
    cuts, each = problem.cuts, problem.mechanism
    taken = 1 + cuts**2 * by_parents[each] - 2 * cuts * lengthwise[each] - fit.at.variances
    np.maximum.at(reliability, problem.target[problem.mechanism], np.minimum(taken, 1))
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
