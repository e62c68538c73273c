"""Which of a fitted model's nodes a context hits."""

import numpy as np

from unbraid.arrays import Bools, Floats
from unbraid.latent.algebra import critical, dots
from unbraid.latent.likelihood import Problem, State, geometry
from unbraid.latent.moments import Moments
from unbraid.latent.optimum import ancestry

# Share of the first target's evidence that another needs. Real contexts stray by less than this.
FURTHER_TARGET = 0.15
# A smaller share will do, down to the faintest, if it is this many times what then stays unexplained.
CLEARS_UP = 3.0
FAINTEST = 0.01


def find_targets(
    problem: Problem, state: State, whitened: Moments, noise: Floats
) -> tuple[list[list[int]], Floats]:
    """Each context's nodes, strongest first, and the first's gain. `whitened` has moments of `u`."""
    d, hit = problem.n_nodes, int(problem.target.max()) + 1
    shape = geometry(problem, state)
    q, spread = shape.directions[:hit], whitened.covariances[:, :d, :d]
    if problem.soft:
        variances = _given_ancestors(q, spread, ancestry(problem, state.edges)[:hit, :hit])
    else:
        variances = dots(shape.readouts @ spread, shape.readouts)
    by_covariance = dots(q @ spread, q) - np.log(variances) - 1
    values = np.einsum("kii->k", whitened.covariances) - np.linalg.slogdet(whitened.covariances)[1]
    change = values - whitened.width + dots(whitened.means, whitened.means)
    by_chance = noise / whitened.counts
    change -= by_chance * whitened.width * (whitened.width + 3) / 2
    found = [
        _forward(q, gains, mean[:d], total, float(critical(2)) * level)
        for gains, mean, total, level in zip(
            by_covariance, whitened.means, change, by_chance, strict=True
        )
    ]
    return [nodes for nodes, _ in found], whitened.counts * [gain for _, gain in found]


def _given_ancestors(q: Floats, spread: Floats, above: Bools) -> Floats:
    """(K, nodes): each context's variance along a node's direction, given its ancestors'."""
    variances = np.empty((len(spread), len(q)))
    for node in range(len(q)):
        axes = np.linalg.qr(q[[node, *np.flatnonzero(above[node])]].T)[0]
        variances[:, node] = 1 / np.linalg.inv(axes.T @ spread @ axes)[:, 0, 0]
    return variances


def _forward(
    q: Floats, by_covariance: Floats, shift: Floats, change: float, significant: float
) -> tuple[list[int], float]:
    """Add nodes while they explain enough. Each counts only for what it adds to those before."""
    chosen: list[int] = []
    first = 0.0
    while True:
        fresh = dots(q, q)
        gains = fresh * by_covariance + (q @ shift) ** 2 / np.maximum(fresh, np.finfo(float).eps)
        gains[chosen] = -np.inf
        best = int(gains.argmax())
        change -= gains[best]
        enough = np.clip(CLEARS_UP * change, FAINTEST * first, FURTHER_TARGET * first)
        if chosen and gains[best] <= max(significant, enough):
            return chosen, first
        first = first if chosen else max(float(gains[best]), 0.0)
        chosen.append(best)
        q = q - np.outer(q @ q[best], q[best] / max(fresh[best], np.finfo(float).eps))
