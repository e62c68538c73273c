"""Starting points: a graph from the contexts' means, and confounders from the residuals."""

from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.confounded.likelihood.objective import Parameters
from unbraid.confounded.likelihood.optimum import edge_charges
from unbraid.confounded.standardised import Standardised
from unbraid.limits import MAX_CONFOUNDERS
from unbraid.numerics.closure import closes_cycle
from unbraid.numerics.factors import factor_analysis
from unbraid.numerics.stepwise import stepwise

FACTOR_STEPS = 8  # enough for a start; the likelihood settles the rest
LEAST_NOISE = 1e-3  # of a residual's variance given the others, so that a start is interior
FAINT = 0.01  # the strength against the noise with which a factor that is asked for starts
STEEP = 1.65  # a ratio of neighbouring eigenvalues that sparse edges alone seldom make


def from_means(data: Standardised, cycles: bool) -> Floats:
    """`B`, by regressing each feature's context means on the intervened features' context means.

    A feature's own interventions are left out. This needs no causal order.
    """
    size, causes = data.size, np.flatnonzero(data.hit.any(axis=0))
    charges = edge_charges(data)
    B, strength = np.zeros((size, size)), np.zeros((size, size))
    for effect in range(size):
        others, shares = causes[causes != effect], data.shares * ~data.hit[:, effect]
        if not len(others):
            continue
        centred = data.means - shares @ data.means / shares.sum()
        weighted = centred[:, others].T * (shares * data.rows)
        curvature = weighted @ centred[:, others] + np.eye(len(others))
        curvature[np.diag_indices(len(others))] *= 1 + np.finfo(float).eps ** 0.5
        pull, none = weighted @ centred[:, effect], np.zeros(len(others), dtype=bool)
        for _, weights in stepwise(curvature, pull, none, charges[others]):
            B[effect, others], strength[effect, others] = weights, weights**2 * curvature.diagonal()
    return B if cycles else _acyclic(B, strength)


def unrestricted(B: Floats, data: Standardised) -> Parameters:
    """`mu` and `Psi` from the residuals where they are not overwritten, given `B`."""
    W, kept = np.eye(data.size) - B, data.shares[:, None] * ~data.hit
    mu = np.sum(kept * (data.means @ W.T), axis=0) / kept.sum(axis=0)
    Psi = W @ np.tensordot(data.shares, data.covariances, 1) @ W.T
    return Parameters(B, mu, np.linalg.cholesky(Psi), np.zeros(data.size))


def factored(at: Parameters, covariance: Floats, count: int | None, rows: float) -> Parameters:
    """`at` with `count` confounders that explain `covariance`, or as many as clearly show."""
    size, sd = len(covariance), np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(sd, sd)
    alone = 1 / np.linalg.inv(correlation).diagonal()
    if count is None:  # `alone` overstates the noise, so this never counts too many
        values = np.linalg.eigvalsh(correlation / np.sqrt(np.outer(alone, alone)))[::-1]
        excess = np.maximum(values[: most_confounders(size)] - 1, 0)
        charges = (size - np.arange(len(excess))) * np.log(rows)
        count = int(np.cumprod(rows * (excess - np.log1p(excess)) > charges).sum())
    found = factor_analysis(correlation, alone, rows, count, count, FACTOR_STEPS)
    root = sd * np.sqrt(np.maximum(found.noise, LEAST_NOISE * alone))
    A = root[:, None] * found.axes * np.sqrt(np.maximum(found.strengths, FAINT))
    return replace(at, A=A, d=root**2)


def dominant(covariance: Floats, most: int) -> int:
    """How many eigenvalues of the correlations, up to `most`, come before the last steep fall."""
    sd = np.sqrt(covariance.diagonal())
    values = np.linalg.eigvalsh(covariance / np.outer(sd, sd))[::-1][: most + 1]
    return int(np.max(np.flatnonzero(values[:-1] > STEEP * values[1:]) + 1, initial=0))


def most_confounders(size: int) -> int:
    """Ledermann's bound: with more, covariances cannot tell the confounders from the noise."""
    return max(m for m in range(min(size, MAX_CONFOUNDERS + 1)) if (size - m) ** 2 >= size + m)


def _acyclic(B: Floats, strength: Floats) -> Floats:
    """Keep edges, strongest first, unless they close a cycle."""
    graph = np.zeros(B.shape, dtype=bool)
    for effect, cause in np.argwhere(B)[np.argsort(-strength[B != 0], kind="stable")]:
        graph[effect, cause] = not closes_cycle(graph.T, cause, effect)
    return B * graph
