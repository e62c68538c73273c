"""How large each context's change is, and how much of it a solution explains."""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.latent.algebra import power
from unbraid.latent.detect.screening import Lot
from unbraid.latent.result.solution import Mechanism, Solution
from unbraid.latent.start.first_guess import LEAST_VARIANCE
from unbraid.numerics.misfit import Departure


@dataclass(frozen=True)
class Goodness:
    explained: Floats  # the share of each context's change, in the control's units
    left: Departure  # from the model's law of the context, in that law's units


def goodness(solution: Solution, lot: Lot) -> Goodness:
    """`solution` is in the workspace."""
    width, kurtosis = lot.moments.width, lot.kurtosis
    whitening = power(solution.covariance(), -0.5)
    moments = lot.moments.mapped(whitening, solution.mean)
    total = np.linalg.inv(np.eye(len(solution.weights)) - solution.weights)
    loadings = whitening @ solution.mixing @ total
    by_context: dict[int, list[Mechanism]] = {k: [] for k in lot.contexts.tolist()}
    for mechanism in solution.mechanisms:
        by_context[mechanism.context].append(mechanism)
    change, missed, noise, left = np.empty((4, 2, len(by_context)))
    for k, mechanisms in enumerate(by_context.values()):
        rows, mean = moments.counts[k], moments.means[k]
        expected, factors, core = _law(solution, total, loadings, mechanisms)
        spread = moments.covariances[k] * (rows / (rows - 1))
        spread.flat[:: width + 1] -= 1
        gram = core @ factors.T @ factors
        trace, square = width + gram.trace(), width + 2 * gram.trace() + np.vdot(gram, gram.T)
        noise[:, k] = trace / rows, kurtosis[k] * (trace**2 + square) / 2 / rows
        change[:, k] = mean @ mean, np.vdot(spread, spread) / 2
        mean, spread = mean - expected, spread - factors @ core @ factors.T
        missed[:, k] = mean @ mean, np.vdot(spread, spread) / 2
        clamped = any(m.variance < LEAST_VARIANCE * solution.variances[m.node] for m in mechanisms)
        slack = LEAST_VARIANCE if clamped else 0.0
        # The model's precision is I - factors @ undo, by Woodbury's identity.
        undo = np.linalg.solve(gram + (1 + slack) * np.eye(len(gram)), core @ factors.T)
        spread -= factors @ (undo @ spread)
        left[:, k] = mean @ mean - (mean @ factors) @ (undo @ mean), np.vdot(spread, spread.T) / 2
    degrees = np.outer([max(width, 1), max(width * (width + 1) / 2, 1)], np.ones(len(by_context)))
    by_chance = degrees * np.stack([1 / moments.counts, kurtosis / (moments.counts - 1)])
    return Goodness(
        Departure(missed, noise, degrees).explained(Departure(change, noise, degrees)),
        Departure(np.abs(left), by_chance, degrees),
    )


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
