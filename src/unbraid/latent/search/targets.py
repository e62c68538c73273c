"""Which of a fitted model's nodes a context hits."""

from collections.abc import Mapping

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.latent.algebra import TINY, critical, dots, unit
from unbraid.latent.likelihood.objective import Problem, geometry
from unbraid.latent.likelihood.optimum import Optimum, ancestors_of
from unbraid.latent.start.active import Active

# Share of the first target's evidence that another needs. Real contexts stray by less than this.
FURTHER_TARGET = 0.15
# A smaller share will do, down to the faintest, if it is this many times what then remains.
CLEARS_UP = 3.0
FAINTEST = 0.01


def find_targets(
    problem: Problem, fit: Optimum, active: Active, known: Mapping[int, int]
) -> tuple[list[list[int]], Floats]:
    """Each context's nodes, strongest first, and the first's gain. Some firsts may be `known`."""
    state, whitened, noise = fit.state, fit.whitened(active.each.moments), active.noise
    d, hit = problem.n_nodes, int(problem.target.max()) + 1
    shape = geometry(problem, state)
    q, spread = shape.directions[:hit], whitened.covariances[:, :d, :d]
    if problem.soft:
        variances = _given_ancestors(q, spread, ancestors_of(problem, state.edges)[:hit, :hit])
    else:
        variances = _given_parents(q, shape.readouts, spread, problem.interventions == "auto")
    shifts, by_chance = whitened.means[:, :d], noise / whitened.counts
    gains = dots(q @ spread, q) + (shifts @ q.T) ** 2 - np.log(variances) - 1
    first = np.array([known.get(k, best) for k, best in enumerate(gains.argmax(axis=1))])
    gain = np.maximum(gains[np.arange(len(first)), first], 0)
    left = np.einsum("kii->k", whitened.covariances) - np.linalg.slogdet(whitened.covariances)[1]
    left += dots(whitened.means, whitened.means) - whitened.width - gain
    # Less than noise gives on average, so that chance cannot hide a second target.
    left -= whitened.width * (whitened.width - 1) / 2 / whitened.counts
    b, bar = q if problem.soft else shape.readouts, critical(2) * by_chance
    targets = [
        _forward(q, b, spread[k], shifts[k], int(first[k]), gain[k], left[k], bar[k])
        for k in range(len(gain))
    ]
    return targets, whitened.counts * gain


def _given_parents(q: Floats, b: Floats, spread: Floats, partial: bool) -> Floats:
    """(K, nodes): each context's variance along a node's readout, at its best cut if `partial`."""
    along = (b - q) @ spread
    parents, shared = dots(along, b - q) + TINY, dots(along, q)
    cuts = np.clip(-shared / parents, 0, 1) if partial else 1.0
    return np.maximum(dots(q @ spread, q) + cuts * (2 * shared + cuts * parents), TINY)


def _given_ancestors(q: Floats, spread: Floats, above: Bools) -> Floats:
    """(K, nodes): each context's variance along a node's direction, given its ancestors'."""
    variances = np.empty((len(spread), len(q)))
    for node in range(len(q)):
        axes = np.linalg.qr(q[[node, *np.flatnonzero(above[node])]].T)[0]
        variances[:, node] = 1 / np.linalg.inv(axes.T @ spread @ axes)[:, 0, 0]
    return variances


def _forward(
    q: Floats,
    b: Floats,
    spread: Floats,
    shift: Floats,
    first: int,
    gain: float,
    left: float,
    bar: float,
) -> list[int]:
    """Add nodes to the `first` while they explain enough of the deviance `left` after its `gain`.

    Each is judged orthogonally to those before, where they alone would have changed nothing.
    Only one that does not overlap them may also use its whole readout.
    """
    chosen, apart = [first], np.ones(len(q), bool)
    alone = dots(b @ spread, b)
    while left > max(bar, FAINTEST * gain):
        last = q[chosen[-1]]
        apart &= (q @ last) ** 2 < FAINTEST
        q, b = unit(q - np.outer(q @ last, last)), b - np.outer(b @ last, last)
        q[chosen] = 0
        variance, through_readout = (
            dots(q @ spread, q),
            dots(b @ spread, b) / np.maximum(dots(b, q) ** 2, TINY),
        )
        least = np.maximum(
            np.min([variance, through_readout, np.where(apart, alone, np.inf)], axis=0), TINY
        )
        gains = np.where(q.any(axis=1), variance + (q @ shift) ** 2 - np.log(least) - 1, -np.inf)
        best = int(gains.argmax())
        left -= gains[best]
        if gains[best] <= max(
            bar, np.clip(CLEARS_UP * left, FAINTEST * gain, FURTHER_TARGET * gain)
        ):
            break
        chosen.append(best)
    return chosen
