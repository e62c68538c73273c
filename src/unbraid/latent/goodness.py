"""How large each context's change is, and how much of it a solution explains."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from unbraid.arrays import Floats
from unbraid.latent.algebra import dots, power
from unbraid.latent.moments import Moments
from unbraid.latent.solution import Mechanism, Solution

LEAST_SPREAD = 1e-9  # of the control's variance, so that a clamped latent can be whitened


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
        return np.clip(1 - self.missed / np.maximum(self.change, LEAST_SPREAD), 0, 1)


def goodness(solution: Solution, moments: Moments, kurtosis: Floats) -> Goodness:
    width, size = moments.width, len(moments.counts)
    whitening = power(solution.covariance, -0.5)
    moments, mixing = moments.mapped(whitening, solution.origin), whitening @ solution.mixing
    identity, laws = np.eye(width), _laws(solution, mixing)
    change, missed, statistics = np.empty((3, size))
    for k, (rows, mean, spread) in enumerate(
        zip(moments.counts, moments.means, moments.covariances, strict=True)
    ):
        expected_mean, expected = laws.get(k, (np.zeros(width), identity))
        spread, trace = spread * rows / (rows - 1), np.trace(expected)
        noise = (trace + kurtosis[k] * (trace**2 + np.vdot(expected, expected)) / 2) / rows
        change[k] = mean @ mean + np.sum((spread - identity) ** 2) / 2 - noise
        mean, spread = mean - expected_mean, spread - expected
        missed[k] = mean @ mean + np.vdot(spread, spread) / 2 - noise
        precision = np.linalg.inv(expected + LEAST_SPREAD * identity) if k in laws else identity
        relative = precision @ spread
        statistics[k] = rows * (
            mean @ precision @ mean + dots(relative, relative.T).sum() / 2 / kurtosis[k]
        )
    degrees = max(width * (width + 3) / 2, 1)
    return Goodness(np.maximum(change, 0), np.maximum(missed, 0), statistics, degrees)


def _laws(solution: Solution, mixing: Floats) -> dict[int, tuple[Floats, Floats]]:
    """The whitened mean and covariance in each context that the solution changes."""
    by_context: dict[int, list[Mechanism]] = {}
    for mechanism in solution.mechanisms:
        by_context.setdefault(mechanism.context, []).append(mechanism)
    noise = np.eye(len(mixing)) - mixing @ solution.law([])[1] @ mixing.T
    laws = {k: solution.law(mechanisms) for k, mechanisms in by_context.items()}
    return {
        k: (mixing @ mean, noise + mixing @ spread @ mixing.T) for k, (mean, spread) in laws.items()
    }
