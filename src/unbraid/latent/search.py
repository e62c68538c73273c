"""Fit the likelihood for a graph, and search over graphs by an extended BIC."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid.arrays import Bools, Floats
from unbraid.latent.algebra import critical, dots
from unbraid.latent.information import Curvature, Links
from unbraid.latent.likelihood import (
    Evaluation,
    Problem,
    State,
    evaluate,
    free_gradient,
    stepped,
    with_links,
)
from unbraid.latent.selection import stepwise
from unbraid.numerics.closure import transitive_closure
from unbraid.numerics.lbfgs import minimize

TOLERANCE = 0.02  # nats; a link costs five or more
LONGEST_STEP = 0.5  # in any one parameter, all of which are of order 1
MAX_ROUNDS = 30
SHORTLIST = 0.25  # share of the charge that a rough score needs to earn an exact one
FEW_LINKS = 60  # up to this many candidates all get an exact score
OBVIOUS = 8.0  # charges: a rough score above this needs no exact one
LINEAR = 4.0  # charges: changes this small leave the information as it was


@dataclass(frozen=True)
class Fit:
    state: State
    at: Evaluation
    criterion: float  # twice the objective plus the links' charges
    information: Floats | None = None  # on the free links


def link_charge(problem: Problem) -> float:
    """An extended BIC's: a link is learnt from one context's rows, and chosen among d^2."""
    return float(np.log(problem.contexts.counts.mean()) + 2 * np.log(max(problem.n_nodes, 4)))


def ancestry(problem: Problem, edges: Bools) -> Bools:
    """(d, d): whether the column is an ancestor of the row."""
    graph = np.zeros((problem.n_nodes, problem.n_nodes), bool)
    np.logical_or.at(graph, problem.target, edges)
    return transitive_closure(graph)


def optimise(problem: Problem, state: State, tolerance: float = TOLERANCE) -> Fit:
    """Maximise the likelihood over the free parameters."""
    latest: list[tuple[State, Evaluation]] = []

    def at(point: State) -> Evaluation:
        if not latest or latest[0][0] is not point:
            latest[:] = [(point, evaluate(problem, point))]
        return latest[0][1]

    state = minimize(
        lambda point: (at(point).value, free_gradient(point, at(point))),
        state,
        move=lambda point, step: stepped(point, step / max(abs(step).max() / LONGEST_STEP, 1)),
        preconditioner=lambda point: Curvature(problem, point, at(point)).preconditioner(point),
        tolerance=tolerance,
        max_iterations=200,
    ).point
    links = np.count_nonzero(state.edges) + np.count_nonzero(state.overlapping)
    return Fit(state, at(state), 2 * at(state).value + link_charge(problem) * links)


def select_links(problem: Problem, fit: Fit) -> Fit:
    """Add and drop edges and overlaps until no change lowers the criterion."""
    charge = link_charge(problem)
    for _ in range(MAX_ROUNDS):
        state, curvature = fit.state, Curvature(problem, fit.state, fit.at)
        edge_scores, overlap_scores = _rough_scores(problem, fit, curvature)
        if max(edge_scores.max(), overlap_scores.max()) > OBVIOUS * charge:
            bolder = optimise(problem, _with_obvious(problem, state, edge_scores, overlap_scores))
            if bolder.criterion < fit.criterion:
                fit = bolder
                continue
        few = np.count_nonzero(edge_scores) + np.count_nonzero(overlap_scores) <= FEW_LINKS
        wide = replace(
            state,
            edges=state.edges | _shortlist(edge_scores, 0 if few else SHORTLIST * charge),
            overlapping=state.overlapping
            | _shortlist(overlap_scores, 0 if few else SHORTLIST * charge),
        )
        fit, settled = _revise(problem, fit, wide, curvature)
        if settled:
            break
    return fit


def _revise(problem: Problem, fit: Fit, wide: State, curvature: Curvature) -> tuple[Fit, bool]:
    """Choose among the free links of `wide`. Also says whether another round could gain."""
    state, links, charge = fit.state, Links.of(wide.edges, wide.overlapping), link_charge(problem)

    def listed(weights: Floats | Bools, overlaps: Floats | Bools) -> Floats:
        return np.append(weights[wide.edges], overlaps[wide.overlapping])

    def choosing(chosen: Bools, values: Floats) -> State:
        edges, overlapping = wide.edges.copy(), wide.overlapping.copy()
        edges[wide.edges], overlapping[wide.overlapping] = np.split(chosen, [len(links.parent)])
        return replace(with_links(wide, values + resting), edges=edges, overlapping=overlapping)

    if not len(links):
        return replace(fit, information=np.zeros((0, 0))), True
    information = curvature.link_information(links)
    present = listed(state.edges, state.overlapping).astype(bool)
    resting = listed(np.zeros_like(state.weights), state.resting_overlap)
    values = listed(state.weights, state.overlap) - resting
    gradient = listed(fit.at.by_weights, fit.at.by_overlap) * ~present
    chosen, proposed, changed = stepwise(
        information,
        information @ values - gradient,
        present,
        np.full(len(links), charge),
        (links.parent, problem.target[links.mechanism]),
        problem.n_nodes,
    )
    if (chosen != present).any():
        first = present ^ (np.arange(len(links)) == changed[0])
        # The quadratic model can mislead when many links change, so fall back on its best change.
        for choice, start in [(chosen, np.where(present, proposed, 0)), (first, values * first)]:
            trial = optimise(problem, choosing(choice, start))
            if trial.criterion < fit.criterion:
                added = np.count_nonzero(choice & ~present)
                small = fit.criterion - trial.criterion < LINEAR * charge or not added
                kept = information[np.ix_(choice, choice)]
                return replace(trial, information=kept), small and choice is chosen
            if len(changed) == 1:
                break
    return replace(fit, information=information[np.ix_(present, present)]), True


def _rough_scores(problem: Problem, fit: Fit, curvature: Curvature) -> tuple[Floats, Floats]:
    """Score statistics for absent links, each as if alone with its node; 0 where none may be."""
    state, d = fit.state, problem.n_nodes
    sources = curvature.sources @ curvature.sources.T
    unexplained = np.tile(np.diag(sources), (len(problem.target), 1))
    for row in np.flatnonzero(state.edges.any(axis=1)):
        shared = sources[state.edges[row]]
        unexplained[row] -= dots(shared.T, np.linalg.solve(shared[:, state.edges[row]], shared).T)
    variance = curvature.rows / curvature.precision
    turning = curvature.overlap_information()
    blur = 1 / curvature.precision[:, None] + (variance - 1)[:, None] ** 2 / turning[problem.target]
    information = state.reliability[problem.target, None] * np.maximum(unexplained, 1e-9) / blur
    closed = (
        state.edges | (ancestry(problem, state.edges).T | np.eye(d, dtype=bool))[problem.target]
    )
    # Without a mean shift an overlap and an edge look alike, and the paper's model has only edges.
    energy = problem.contexts.counts * fit.at.shifts**2
    shifted = np.bincount(problem.target[problem.mechanism], energy, d) > critical(1)
    hit = np.isin(np.arange(d), problem.target)
    open_pairs = np.triu((shifted | shifted[:, None]) & hit & hit[:, None], 1) & ~state.overlapping
    return (
        np.where(closed, 0.0, fit.at.by_weights**2 / information),
        np.where(open_pairs, fit.at.by_overlap**2 / turning, 0.0),
    )


def _shortlist(scores: Floats, least: float) -> Bools:
    """The scores above `least`, up to a few for each row on average."""
    most = max(3 * len(scores), FEW_LINKS)
    return scores > max(
        least, np.sort(scores, axis=None)[::-1][min(most, scores.size - 1)] * (most < scores.size)
    )


def _with_obvious(
    problem: Problem, state: State, edge_scores: Floats, overlap_scores: Floats
) -> State:
    """Free each mechanism's best edge and the best overlaps, where their scores are obvious."""
    edges, bar = state.edges.copy(), OBVIOUS * link_charge(problem)
    above = ancestry(problem, edges) | np.eye(problem.n_nodes, dtype=bool)
    for row in np.argsort(-edge_scores.max(axis=1)):
        child, parent = problem.target[row], edge_scores[row].argmax()
        if edge_scores[row, parent] > bar and not above[parent, child]:
            edges[row, parent] = True
            above |= np.outer(above[:, child], above[parent])
    return replace(
        state, edges=edges, overlapping=state.overlapping | _shortlist(overlap_scores, bar)
    )
