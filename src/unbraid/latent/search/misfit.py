"""Keep the misfit of real data from turning into edges.

An edge is read from the covariance of a target with its parent. Where the model is plainly not
exact, an edge must stand out from the target's covariances with everything else, and must survive
letting the two nodes overlap.
"""

from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.latent.algebra import TINY, applied, dots
from unbraid.latent.likelihood.information import Links
from unbraid.latent.likelihood.objective import Problem, geometry
from unbraid.latent.likelihood.optimum import (
    Optimum,
    ancestry,
    information_on,
    link_charge,
    optimise,
)
from unbraid.latent.search.links import overlappable

SPARE = 3  # unrelated directions needed to judge a target's stray covariances


def stray_dispersion(problem: Problem, fit: Optimum) -> Floats:
    """(K,): the mean square z-score of a context's target against what it does not depend on."""
    state, d = fit.state, problem.n_nodes
    node = problem.target[problem.mechanism]
    shape, width = geometry(problem, state), len(state.offset)
    b = shape.readouts[problem.mechanism] @ state.whitening[:d]
    cross = applied(problem.contexts.covariances, b) @ state.whitening.T
    cross[:, :d] -= fit.at.variances[:, None] * shape.directions[node]
    unrelated = np.ones((len(node), width), bool)
    unrelated[:, :d] = ~(ancestry(problem, state.edges) | np.eye(d, dtype=bool))[node]
    spare = unrelated.sum(axis=1)
    square = problem.contexts.counts * dots(cross * unrelated, cross) / fit.at.variances
    return np.where(spare >= SPARE, square / np.maximum(spare, 1), 0.0)


def robust_edges(problem: Problem, fit: Optimum) -> Optimum:
    """Free the overlap of each edge's ends, and drop the edges that then lose their evidence."""
    state = fit.state
    above = ancestry(problem, state.edges)
    freed = (above | above.T) & overlappable(problem, fit)
    tested = optimise(problem, replace(state, overlapping=state.overlapping | freed))
    while tested.state.edges.any():
        current = tested.state
        links = Links.free_in(current)
        information = information_on(problem, tested, links)
        variances = np.diag(np.linalg.pinv(information, hermitian=True))[: len(links.parent)]
        wald = current.weights[current.edges] ** 2 / np.where(variances > TINY, variances, np.inf)
        if wald.min() > link_charge(problem):
            return replace(tested, information=information)
        # An edge's evidence depends on its siblings, so each mechanism loses one at a time.
        scores = np.full(current.edges.shape, np.inf)
        scores[current.edges] = wald
        weakest = (scores == scores.min(axis=1, keepdims=True)) & (scores <= link_charge(problem))
        edges = current.edges & ~weakest
        tested = optimise(problem, replace(current, edges=edges, weights=current.weights * edges))
    return tested
