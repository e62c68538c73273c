"""How large each context's change is, and how much of it a solution explains."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from unbraid.base.arrays import Floats
from unbraid.latent.algebra import power
from unbraid.latent.result.solution import Mechanism, Solution
from unbraid.latent.start.start import LEAST_VARIANCE
from unbraid.numerics.moments import Moments

NO_CHANGE = 1e-9


@dataclass(frozen=True)
class Goodness:
    change: Floats  # (K,) |mean shift|^2 + |covariance change|^2 / 2 in the control's units
    missed: Floats  # (K,) the same for what the model leaves; both are net of sampling noise
    statistics: Floats  # (K,) about chi-square if the model is right
    degrees: float

    @property
    def p_values(self) -> Floats:
        return chdtrc(self.degrees, self.statistics)

    @property
    def explained(self) -> Floats:
        return np.clip(1 - self.missed / np.maximum(self.change, NO_CHANGE), 0, 1)


def goodness(solution: Solution, moments: Moments, kurtosis: Floats) -> Goodness:
    width, size = moments.width, len(moments.counts)
    whitening = power(solution.covariance, -0.5)
    moments = moments.mapped(whitening, solution.origin)
    total = np.linalg.inv(np.eye(len(solution.weights)) - solution.weights)
    loadings = whitening @ solution.mixing @ total
    by_context: list[list[Mechanism]] = [[] for _ in range(size)]
    for mechanism in solution.mechanisms:
        by_context[mechanism.context].append(mechanism)
    change, missed, statistics = np.empty((3, size))
    for k, (rows, mean) in enumerate(zip(moments.counts, moments.means, strict=True)):
        expected, factors, core = _law(solution, total, loadings, by_context[k])
        spread = moments.covariances[k] * (rows / (rows - 1))
        spread.flat[:: width + 1] -= 1
        gram = core @ factors.T @ factors
        trace, square = width + gram.trace(), width + 2 * gram.trace() + np.vdot(gram, gram.T)
        noise = trace / rows, kurtosis[k] * (trace**2 + square) / 2 / rows
        change[k] = _size(mean, spread, *noise)
        mean, spread = mean - expected, spread - factors @ core @ factors.T
        missed[k] = _size(mean, spread, *noise)
        clamped = any(
            m.variance < LEAST_VARIANCE * solution.variances[m.node] for m in by_context[k]
        )
        slack = LEAST_VARIANCE if clamped else 0.0
        # The model's precision is I - factors @ undo, by Woodbury's identity.
        undo = np.linalg.solve(gram + (1 + slack) * np.eye(len(gram)), core @ factors.T)
        spread -= factors @ (undo @ spread)
        by_mean = mean @ mean - (mean @ factors) @ (undo @ mean)
        statistics[k] = rows * (by_mean + np.vdot(spread, spread.T) / 2 / kurtosis[k])
    degrees = max(width * (width + 3) / 2, 1)
    return Goodness(change, missed, np.abs(statistics), degrees)


def _size(mean: Floats, spread: Floats, mean_noise: float, spread_noise: float) -> float:
    """Each part is net of its own noise, or the covariance's would drown a small shift."""
    by_spread = float(np.vdot(spread, spread)) / 2
    return max(float(mean @ mean) - mean_noise, 0) + max(by_spread - spread_noise, 0)


def _law(
    solution: Solution, total: Floats, loadings: Floats, mechanisms: list[Mechanism]
) -> tuple[Floats, Floats, Floats]:
    """A context's whitened mean, and `F` and `C` such that its covariance is `I + F C F'`.

    New equations change only their own nodes' noise terms, each of which then depends on the rest.
    """
    nodes, m = [new.node for new in mechanisms], len(mechanisms)
    if not m:
        return np.zeros(len(loadings)), loadings[:, :0], np.zeros((0, 0))
    rewired = (np.array([new.weights for new in mechanisms]) - solution.weights[nodes]) @ total
    feedback = np.linalg.inv(np.eye(m) - rewired[:, nodes])
    rewired[:, nodes] = 0
    rewired = feedback @ rewired
    cross, core = rewired * solution.variances, np.eye(2 * m, k=m) + np.eye(2 * m, k=-m)
    core[:m, :m] = feedback * [new.variance for new in mechanisms] @ feedback.T + cross @ rewired.T
    core[:m, :m] -= np.diag(solution.variances[nodes])
    own = loadings[:, nodes]
    mean = own @ (feedback @ [new.intercept for new in mechanisms])
    return mean, np.hstack([own, loadings @ cross.T]), core
