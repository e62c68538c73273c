"""The likelihood's maximum for one graph, and the criterion by which graphs are compared."""

from dataclasses import dataclass

import numpy as np

from unbraid.arrays import Bools, Floats
from unbraid.latent.curvature import preconditioner
from unbraid.latent.fisher import fisher
from unbraid.latent.information import STIFF, exact_preconditioner, is_stiff
from unbraid.latent.likelihood import Evaluation, Problem, State, evaluate, free_gradient, geometry
from unbraid.latent.steps import holding_latents, regressed_on_parents, stepped
from unbraid.numerics.closure import transitive_closure
from unbraid.numerics.lbfgs import Preconditioner, minimize

TOLERANCE = 0.02  # nats; a link costs five or more
LONGEST_STEP = 0.5  # in any one parameter, all of which are of order 1
MAX_ITERATIONS = 250
REFRESH = 15  # iterations between preconditioners


@dataclass(frozen=True)
class Fit:
    state: State
    at: Evaluation
    criterion: float  # twice the objective plus the links' charges
    stranded: bool  # in a valley too narrow to descend; the weights are then only a first guess
    information: Floats | None = None  # on the free links


def edge_charges(problem: Problem, n_edges: int) -> Floats:
    """An extended BIC's charge for each of the first `n_edges` edges, and for the next.

    An edge is learnt from one mechanism's rows, and pays the odds against a given pair having one.
    """
    pairs, taken = max(len(problem.target) * (problem.n_nodes - 1), 12), np.arange(n_edges + 1)
    odds = np.maximum((pairs - 2 * taken) / (taken + 1), 1)
    return np.log(problem.contexts.counts.sum() / len(problem.target)) + 2 * np.log(odds)


def link_charge(problem: Problem) -> float:
    """The charge for a first edge, and for every overlap."""
    return float(edge_charges(problem, 0)[0])


def ancestry(problem: Problem, edges: Bools) -> Bools:
    """(d, d): whether the column is an ancestor of the row."""
    graph = np.zeros((problem.n_nodes, problem.n_nodes), bool)
    np.logical_or.at(graph, problem.target, edges)
    return transitive_closure(graph)


def optimise(
    problem: Problem, state: State, tolerance: float = TOLERANCE, *, before: State | None = None
) -> Fit:
    """Maximise the likelihood over the free parameters.

    If `state` is `before` with other weights, it may be better to start from the same latents than
    from the same noise terms, so both are tried.
    """
    latest: list[tuple[State, Evaluation]] = []

    def at(point: State) -> Evaluation:
        if not latest or latest[0][0] is not point:
            latest[:] = [(point, evaluate(problem, point))]
        return latest[0][1]

    def inverse_curvature(point: State) -> Preconditioner:
        operator = fisher(problem, point, at(point))
        return (exact_preconditioner if is_stiff(operator) else preconditioner)(operator, point)

    def move(point: State, step: Floats) -> State:
        point = stepped(point, step, soft=problem.soft)
        return regressed_on_parents(problem, point) if narrow else point

    noiseless = (state.reliability == 1).all() and not state.overlapping.any()
    spread = (geometry(problem, before or state).coupling ** 2).sum(axis=1).max()
    if narrow := spread > STIFF and noiseless and not problem.soft:
        state = regressed_on_parents(problem, holding_latents(before or state, state))
    elif before is not None and not problem.soft:
        state = min(holding_latents(before, state), state, key=lambda point: at(point).value)
    found = minimize(
        lambda point: (at(point).value, free_gradient(point, at(point))),
        state,
        move=move,
        longest=LONGEST_STEP,
        preconditioner=inverse_curvature,
        tolerance=tolerance,
        max_iterations=MAX_ITERATIONS,
        refresh=REFRESH,
    )
    state, charges = found.point, edge_charges(problem, int(found.point.edges.sum()))
    paid = charges[:-1].sum() + charges[0] * state.overlapping.sum()
    stranded = bool(spread > STIFF) and not found.converged
    return Fit(state, at(state), float(2 * found.value + paid), stranded)
