"""From ordered groups to a problem and a first guess at its parameters."""

from dataclasses import replace

import numpy as np

from unbraid.arrays import Floats
from unbraid.latent.algebra import completed, critical, dots
from unbraid.latent.directions import Changes, shrunk
from unbraid.latent.information import STIFF
from unbraid.latent.likelihood import Problem, State
from unbraid.latent.noise import symmetric_overlap
from unbraid.latent.order import shift_cosines

LIKELY = 3.0  # standard errors: the search prunes more cheaply than it adds
VISIBLE = 0.2  # a smaller cosine between shifts can be left to the search


def first_state(
    problem: Problem, axes: Floats, hidden: Floats, groups: Changes, noise: Floats
) -> tuple[State, State]:
    """A sparse guess, and the dense one that it was cut from.

    `axes` and `groups` are in causal order; the `hidden` axes are nodes after them.
    """
    hit, d = len(axes), problem.n_nodes
    directions = np.vstack([axes, hidden])
    overlap, overlapping, whitening = np.eye(d), np.zeros((d, d), bool), completed(directions)
    cosines, moments = shift_cosines(groups, noise), groups.moments
    blur = noise / np.maximum(moments.counts * dots(moments.means, moments.means), 1)
    clear = cosines**2 > np.maximum(critical(1) * (blur + blur[:, None]), VISIBLE**2)
    if clear.any():
        overlapping[:hit, :hit] = np.triu(clear)
        directions[:hit][clear.any(axis=1)] = groups.candidates[clear.any(axis=1), 0]
        overlap, whitening = symmetric_overlap(directions)
        overlapping[:hit, :hit] |= np.triu(np.outer(*[clear.any(axis=1)] * 2), 1)
        overlap = np.where(overlapping | overlapping.T, overlap, np.eye(d))
    weights, edges = _regressed(problem, whitening[:d], hit)
    edges &= ~(overlapping | overlapping.T)[problem.target]
    edges &= np.outer(problem.pinned[problem.target], problem.pinned)
    offset = np.zeros(len(whitening))
    if groups.values.max() > STIFF and not problem.soft:
        # Cutting even a small weight would move a descendant by many standard deviations.
        edges = (weights != 0) & np.tri(*weights.shape, -1, bool) | edges
    dense = State(whitening, offset, weights, edges, overlap, overlapping, np.eye(d), np.ones(d))
    return replace(dense, weights=weights * edges), dense


def _regressed(problem: Problem, axes: Floats, hit: int) -> tuple[Floats, Floats]:
    """Regress each target on the nodes before it; returns weights, and which look real."""
    d, rows = problem.n_nodes, problem.membership @ problem.weights
    share = problem.membership * problem.weights / rows[:, None]
    covariances = shrunk(problem.contexts).covariances
    total, variance = np.eye(d)[problem.target], np.empty(len(rows))
    for row, node in enumerate(problem.target):
        before = axes[[*range(node), *range(hit, d), node]]
        members = np.flatnonzero(share[row])
        spread = before @ np.tensordot(share[row, members], covariances[members], 1) @ before.T
        slopes = np.linalg.solve(spread[:-1, :-1], spread[:-1, -1])
        total[row, [*range(node), *range(hit, d)]] = -slopes
        variance[row] = (spread[-1, -1] - slopes @ spread[:-1, -1]) / rows[row]
    if problem.soft:
        weights = total - np.eye(d)[problem.target]
        return weights, weights**2 > LIKELY**2 * (variance + 1 / rows)[:, None]
    total = np.vstack([total, np.eye(d)[hit:]])
    inverse = np.linalg.inv(total)[:hit]
    weights = np.eye(d)[:hit] - inverse
    blur = inverse[:, :hit] ** 2 @ (variance + 0.25 / rows)
    children = np.cumsum(weights**2, axis=0) - weights**2
    return weights, (weights**2 > LIKELY**2 * blur[:, None] * (1 + children)) & (total[:hit] != 0)
