"""What a fit shows of each context, and the next fit takes as given: its misfit, and its cut."""

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.latent.algebra import TINY, applied, dots
from unbraid.latent.directions import best_cuts
from unbraid.latent.likelihood.objective import Problem, geometry
from unbraid.latent.likelihood.optimum import Optimum, ancestors_of
from unbraid.latent.start.active import Active
from unbraid.numerics.misfit import misfit_size


def context_misfits(active: Active, problem: Problem, fit: Optimum, members: list[int]) -> Floats:
    """(K,) the size of misfit, which grows with a context's effect, or its own if that is larger.

    An edge is read from the covariance of a target with its parent. So the size is estimated from
    like entries: the targets' covariances with all that they do not depend on.
    """
    state, d = fit.state, problem.n_nodes
    node, shape = problem.target[problem.mechanism], geometry(problem, state)
    b = shape.context_readouts(problem) @ state.whitening[:d]
    cross = applied(problem.contexts.covariances, b) @ state.whitening.T
    cross[:, :d] -= fit.at.variances[:, None] * shape.directions[node]
    unrelated = np.ones(cross.shape, bool)
    unrelated[:, :d] = ~(ancestors_of(problem, state.edges) | np.eye(d, dtype=bool))[node]
    counts, entries = active.contexts.counts[members], unrelated.sum(axis=1)
    squares = dots(cross * unrelated, cross) / fit.at.variances
    sampling, effects = active.noise[members] / counts, active.each.gains[members] / counts
    # Each context counts for the rows that it is worth, or one that is far off would decide.
    worth = 1 / (sampling + active.misfit[members] ** 2)
    size = misfit_size(worth @ squares, worth @ (sampling * entries), entries.sum())
    scale = worth @ (effects * entries) / max(entries.sum(), 1)
    return np.maximum(active.misfit[members], size * np.sqrt(effects / max(scale, TINY)))


def context_cuts(problem: Problem, fit: Optimum) -> Floats:
    """(K,) each context's cut, as a share of the deepest on its node.

    Cuts differ only as far as the data show, since the deepest of several noisy ones is too deep.
    """
    shape, mechanism, summed = geometry(problem, fit.state), problem.mechanism, problem.membership
    axes = fit.state.whitening[: problem.n_nodes]
    q, b = shape.directions[problem.target][mechanism] @ axes, shape.readouts[mechanism] @ axes
    cuts, precision = best_cuts(q, b, problem.contexts.covariances)
    precision *= problem.weights
    mean = (summed @ (precision * cuts) / (summed @ precision))[mechanism]
    degrees, typical = summed.sum(axis=1) - 1, summed @ precision / summed.sum(axis=1)
    between = misfit_size(
        summed @ (precision * (cuts - mean) ** 2), np.maximum(degrees, 1), degrees
    )
    signal = (between**2 / typical)[mechanism] * precision
    cuts = np.maximum(mean + (cuts - mean) * signal / (1 + signal), 0) + TINY
    return cuts / (summed * cuts).max(axis=1)[mechanism]
