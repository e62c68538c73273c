"""Preconditioned L-BFGS on a manifold, as in Picard ICA (Ablin, Cardoso and Gramfort, 2018).

SciPy's L-BFGS takes neither a preconditioner nor relative updates, and both likelihoods need them.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from unbraid.base.arrays import Floats

Point = TypeVar("Point")
Preconditioner = Callable[[Floats], Floats]

MEMORY = 10
ARMIJO = 1e-4  # the usual share of the promised decrease that a step must deliver
HALVINGS = 20
ROUNDING = 1e-11  # relative changes in the objective below this are not resolved


@dataclass(frozen=True)
class Minimum(Generic[Point]):
    point: Point
    value: float
    iterations: int
    converged: bool


class _Secant(NamedTuple):
    step: Floats
    change: Floats  # of the gradient
    solved: Floats  # that change, preconditioned
    curvature: float


def minimize(
    objective: Callable[[Point], tuple[float, Floats]],
    start: Point,
    *,
    move: Callable[[Point, Floats], Point],
    preconditioner: Callable[[Point], Preconditioner],
    tolerance: float,
    max_iterations: int = 500,
    refresh: int = 10,
    longest: float = np.inf,
) -> Minimum[Point]:
    """Minimise `objective`, which gives a value (infinite if infeasible) and a flat gradient.

    `move(point, step)` takes a step in the gradient's coordinates. `preconditioner(point)` returns
    a linear function that applies an approximate inverse Hessian, and is called every `refresh`
    steps. No entry of a step exceeds `longest`.
    The search stops when a full step promises a decrease below `tolerance`, or `refresh` steps
    together have delivered less.
    """
    point = start
    value, gradient = objective(point)
    history: deque[_Secant] = deque(maxlen=MEMORY)
    earlier = np.inf
    for iteration in range(max_iterations):
        if iteration % refresh == 0:
            # Along a flat ridge, steps go on promising what they do not deliver.
            if ROUNDING * abs(value) < earlier - value < tolerance:
                return Minimum(point, value, iteration, True)
            solve, earlier = preconditioner(point), value
            solved = solve(gradient)
            history = deque((old._replace(solved=solve(old.change)) for old in history), MEMORY)
        step = -_two_loop(gradient, solved, history)
        slope = float(step @ gradient)
        if -slope <= 2 * tolerance:
            return Minimum(point, value, iteration, True)
        if (excess := float(np.abs(step).max()) / longest) > 1:
            step, slope = step / excess, slope / excess
        for _ in range(HALVINGS):
            trial = move(point, step)
            trial_value, trial_gradient = objective(trial)
            if trial_value <= value + ARMIJO * slope + ROUNDING * abs(value):
                break
            step, slope = step / 2, slope / 2
        else:
            if not history:
                return Minimum(point, value, iteration, False)
            history.clear()
            continue
        change, trial_solved = trial_gradient - gradient, solve(trial_gradient)
        if (curvature := float(step @ change)) > 0:
            history.append(_Secant(step, change, trial_solved - solved, curvature))
        point, value, gradient, solved = trial, trial_value, trial_gradient, trial_solved
    return Minimum(point, value, max_iterations, False)


def _two_loop(gradient: Floats, solved: Floats, history: deque[_Secant]) -> Floats:
    """`solved` is the preconditioned gradient, so the preconditioner is not applied again."""
    rest, direction, weights = np.array(gradient), np.array(solved), []
    for old in reversed(history):
        weights.append(old.step @ rest / old.curvature)
        rest -= weights[-1] * old.change
        direction -= weights[-1] * old.solved
    if history:
        # Scale the preconditioner to the curvature last seen, in case it is off by a factor.
        last = history[-1]
        direction /= max(float(last.change @ last.solved) / last.curvature, 1.0)
    for old, weight in zip(history, reversed(weights), strict=True):
        direction += (weight - old.change @ direction / old.curvature) * old.step
    return direction
