"""Which of a fitted model's nodes a context hits."""

import numpy as np

from unbraid.arrays import Bools, Floats
from unbraid.latent.algebra import critical, dots
from unbraid.latent.likelihood import Problem, State, geometry
from unbraid.latent.moments import Moments
from unbraid.latent.search import ancestry

# Share of the first target's evidence that another needs. Real contexts stray by less than this.
FURTHER_TARGET = 0.15


def find_targets(
    problem: Problem, state: State, whitened: Moments, noise: Floats
) -> list[list[int]]:
    """Each context's nodes, strongest first. `whitened` holds its moments of `u`."""
    d, hit = problem.n_nodes, int(problem.target.max()) + 1
    shape = geometry(problem, state)
    q, spread = shape.directions[:hit], whitened.covariances[:, :d, :d]
    if problem.soft:
        variances = _given_ancestors(q, spread, ancestry(problem, state.edges)[:hit, :hit])
    else:
        variances = dots(shape.readouts @ spread, shape.readouts)
    by_covariance = dots(q @ spread, q) - np.log(variances) - 1
    return [
        _forward(q, gains, mean[:d], float(critical(2)) * level / count)
        for gains, mean, level, count in zip(
            by_covariance, whitened.means, noise, whitened.counts, strict=True
        )
    ]


def _given_ancestors(q: Floats, spread: Floats, above: Bools) -> Floats:
    """(K, nodes): each context's variance along a node's direction, given its ancestors'."""
    variances = np.empty((len(spread), len(q)))
    for node in range(len(q)):
        axes = np.linalg.qr(q[[node, *np.flatnonzero(above[node])]].T)[0]
        variances[:, node] = 1 / np.linalg.inv(axes.T @ spread @ axes)[:, 0, 0]
    return variances


def _forward(q: Floats, by_covariance: Floats, shift: Floats, significant: float) -> list[int]:
    """Add nodes while they explain enough. Each counts only for what it adds to those before."""
    chosen: list[int] = []
    bar = -np.inf
    while True:
        fresh = dots(q, q)
        gains = fresh * by_covariance + (q @ shift) ** 2 / np.maximum(fresh, np.finfo(float).eps)
        gains[chosen] = -np.inf
        best = int(gains.argmax())
        if gains[best] <= bar:
            return chosen
        if not chosen:
            bar = max(significant, FURTHER_TARGET * gains[best])
        chosen.append(best)
        q = q - np.outer(q @ q[best], q[best] / fresh[best])
