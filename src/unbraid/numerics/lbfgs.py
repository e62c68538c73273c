"""Preconditioned L-BFGS on a manifold, as in Picard ICA (Ablin, Cardoso and Gramfort, 2018).

SciPy's L-BFGS takes neither a preconditioner nor relative updates, and both likelihoods need them.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from unbraid.base.arrays import Floats

Point = TypeVar("Point")
Preconditioner = Callable[[Floats], Floats]

MEMORY = 10
ARMIJO = 1e-4  # the usual share of the promised decrease that a step must deliver
HALVINGS = 20
ROUNDING = 1e-13  # relative changes in the objective below this are not resolved


@dataclass(frozen=True)
class Minimum(Generic[Point]):
    point: Point
    value: float
    iterations: int
    converged: bool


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
    a function that applies an approximate inverse Hessian, and is called every `refresh` steps.
    No entry of a step exceeds `longest`.
    The search stops when a full step promises a decrease below `tolerance`, or `refresh` steps
    together have delivered less.
    """
    point = start
    value, gradient = objective(point)
    history: deque[tuple[Floats, Floats, float]] = deque(maxlen=MEMORY)
    earlier = np.inf
    for iteration in range(max_iterations):
        if iteration % refresh == 0:
            # Along a flat ridge, steps go on promising what they do not deliver.
            if ROUNDING * abs(value) < earlier - value < tolerance:
                return Minimum(point, value, iteration, True)
            solve, earlier = preconditioner(point), value
        step = -_two_loop(gradient, history, solve)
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
        change = trial_gradient - gradient
        curvature = float(step @ change)
        if curvature > 0:
            history.append((step, change, 1 / curvature))
        point, value, gradient = trial, trial_value, trial_gradient
    return Minimum(point, value, max_iterations, False)


def _two_loop(
    gradient: Floats, history: deque[tuple[Floats, Floats, float]], solve: Preconditioner
) -> Floats:
    direction = np.array(gradient)
    weights = []
    for step, change, inverse_curvature in reversed(history):
        weights.append(inverse_curvature * (step @ direction))
        direction -= weights[-1] * change
    direction = solve(direction)
    if history:
        # Scale the preconditioner to the curvature last seen, in case it is off by a factor.
        _, change, inverse_curvature = history[-1]
        direction = direction / max(inverse_curvature * float(change @ solve(change)), 1.0)
    for (step, change, inverse_curvature), weight in zip(history, reversed(weights), strict=True):
        direction = direction + (weight - inverse_curvature * (change @ direction)) * step
    return direction
