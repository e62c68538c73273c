"""The likelihood's maximum for one graph, and the criterion by which graphs are compared."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.latent.algebra import dots
from unbraid.latent.likelihood.curvature import preconditioner
from unbraid.latent.likelihood.fisher import fisher
from unbraid.latent.likelihood.information import Links, link_information
from unbraid.latent.likelihood.objective import (
    Evaluation,
    Problem,
    State,
    evaluate,
    free_gradient,
    geometry,
)
from unbraid.latent.likelihood.steps import stepped
from unbraid.numerics.closure import transitive_closure
from unbraid.numerics.lbfgs import minimize
from unbraid.numerics.moments import Moments

STIFF = 300  # variance of a target's parents, in units of its noise, that only dense graphs reach
TOLERANCE = 0.02  # nats; a link costs five or more
LONGEST_STEP = 0.5  # in any one parameter, all of which are of order 1
MAX_ITERATIONS = 1000
FEWEST_ROWS = 500  # for the charge, which with fewer would let noise pass
REFRESH = 15  # iterations between preconditioners


@dataclass(frozen=True)
class Optimum:
    state: State
    at: Evaluation
    criterion: float  # twice the objective plus the links' charges
    stranded: bool  # too stiff to converge; the weights are then only a first guess

    def whitened(self, contexts: Moments) -> Moments:
        """Moments of `u`, from moments in the problem's coordinates."""
        whitening = self.state.whitening
        return contexts.mapped(whitening, -np.linalg.solve(whitening, self.state.offset))


def edge_charges(problem: Problem, n_edges: int) -> Floats:
    """An extended BIC's charge for each of the first `n_edges` edges, and for the next.

    An edge is learnt from one mechanism's rows, and pays the odds against a given pair having one.
    """
    pairs, taken = max(len(problem.target) * (problem.n_nodes - 1), 12), np.arange(n_edges + 1)
    odds = np.maximum((pairs - 2 * taken) / (taken + 1), 1)
    rows = max(problem.weights.sum() / len(problem.target), FEWEST_ROWS)
    return np.log(rows) + 2 * np.log(odds)


def link_charge(problem: Problem) -> float:
    """The charge for a first edge, and for every overlap."""
    return float(edge_charges(problem, 0)[0])


def too_faint(problem: Problem) -> Bools:
    """(M,) the mechanisms that get no edges: misfit leaves them worth fewer rows than a charge.

    A regression's score is at most its rows. Only misfit gives more, and then no weight converges.
    """
    worth, given = problem.membership @ problem.weights, problem.membership @ problem.given_rows
    return worth < np.minimum(link_charge(problem), given / 2)


def ancestors_of(problem: Problem, edges: Bools) -> Bools:
    """(d, d): whether the column is an ancestor of the row."""
    graph = np.zeros((problem.n_nodes, problem.n_nodes), bool)
    np.logical_or.at(graph, problem.target, edges)
    return transitive_closure(graph)


def optimise(problem: Problem, state: State, tolerance: float = TOLERANCE) -> Optimum:
    """Maximise the likelihood over the free parameters."""
    if state.edges[faint := too_faint(problem)].any():
        edges = state.edges & ~faint[:, None]
        state = replace(state, edges=edges, weights=state.weights * edges)
    state, at, converged = _quasi_newton(problem, state, tolerance)
    charges = edge_charges(problem, int(state.edges.sum()))
    paid = charges[:-1].sum() + charges[0] * state.overlapping.sum()
    coupling = geometry(problem, state).coupling
    stranded = not converged and dots(coupling, coupling).max() > STIFF
    return Optimum(state, at, float(2 * at.value + paid), bool(stranded))


def information_on(
    problem: Problem, fit: Optimum, links: Links, rough: Bools | None = None
) -> Floats:
    return link_information(fisher(problem, fit.state, fit.at), links, rough)


def _quasi_newton(
    problem: Problem, start: State, tolerance: float
) -> tuple[State, Evaluation, bool]:
    latest: list[tuple[State, Evaluation]] = []

    def at(point: State) -> Evaluation:
        if not latest or latest[0][0] is not point:
            latest[:] = [(point, evaluate(problem, point))]
        return latest[0][1]

    found = minimize(
        lambda point: (at(point).value, free_gradient(point, at(point))),
        start,
        move=partial(stepped, soft=problem.soft),
        longest=LONGEST_STEP,
        preconditioner=lambda point: preconditioner(fisher(problem, point, at(point)), point),
        tolerance=tolerance,
        max_iterations=MAX_ITERATIONS,
        refresh=REFRESH,
    )
    return found.point, at(found.point), found.converged
