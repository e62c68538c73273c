"""Latents that no context hits. One shows when a target is cut from a parent that is no target."""

from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.latent.algebra import applied, critical, dots, unit
from unbraid.latent.directions import changes, pooled, shrunk
from unbraid.latent.likelihood.objective import Problem, geometry
from unbraid.latent.likelihood.optimum import Optimum, link_charge, optimise
from unbraid.latent.search.links import select_links
from unbraid.latent.search.refine import calibrated
from unbraid.latent.start.active import Active
from unbraid.numerics.moments import joined

VISIBLE = 0.1  # a smaller effect, in the child's noise, is within the misfit of any real data


def next_hidden(problem: Problem, fit: Optimum, misfit_share: float) -> tuple[Floats, bool]:
    """The likeliest direction for one more node, as a row that acts on the problem's coordinates,
    and whether it promises enough to be worth a fit."""
    state, d = fit.state, problem.n_nodes
    whitened = shrunk(fit.whitened(problem.contexts))
    node = problem.target[problem.mechanism]
    free = changes(joined(*(pooled(whitened[node == t]) for t in range(node.max() + 1))))
    q = free.candidates[:, 0]
    b = applied(free.vectors, applied(free.vectors.swapaxes(1, 2), q) / free.values)
    variance = 1 / dots(b, q)
    parent = b * variance[:, None] - q
    beyond = np.maximum(dots(parent[:, d:], parent[:, d:]), dots(q[:, d:], q[:, d:]))
    promise = np.bincount(node, problem.weights) * beyond / np.minimum(variance, 1)
    best = int(promise.argmax())
    others = np.arange(len(q[best])) < d
    others[best] = False
    worth = promise[best] > _price(whitened.width - d, misfit_share) and beyond[best] > VISIBLE**2
    return unit(np.where(others, 0, parent[best]) @ state.whitening), bool(worth)


def is_supported(active: Active, problem: Problem, fit: Optimum, misfit_share: float) -> bool:
    """Whether the last node visibly drives another, and pays for its direction."""
    state = fit.state
    if np.abs(geometry(problem, state).coupling[:, -1]).max() < VISIBLE:
        return False
    price = _price(len(state.offset) - problem.n_nodes, misfit_share) + link_charge(problem)
    fewer = replace(problem, n_nodes=problem.n_nodes - 1)
    others = replace(
        state,
        weights=state.weights[:, :-1],
        edges=state.edges[:, :-1],
        overlap=state.overlap[:-1, :-1],
        overlapping=state.overlapping[:-1, :-1],
        resting_overlap=state.resting_overlap[:-1, :-1],
        reliability=state.reliability[:-1],
    )
    # The last node has taken some of the others' noise, which they need back.
    without = calibrated(active, fewer, select_links(fewer, optimise(fewer, others)))[1]
    return bool(fit.criterion < without.criterion - price)


def _price(spare: int, misfit_share: float) -> float:
    """For the best of the `spare` directions. `misfit_share` is the part of a covariance's error
    that is not sampling, and all of that may lie along one of them."""
    return float(critical(spare)) * (1 + (spare + 1) * misfit_share)
