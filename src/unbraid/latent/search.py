"""Fit the likelihood for a graph, and search over graphs by an extended BIC."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid.arrays import Bools, Floats
from unbraid.latent.algebra import critical
from unbraid.latent.curvature import preconditioner, rough_information
from unbraid.latent.fisher import Fisher, fisher
from unbraid.latent.information import Links, link_information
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
SHORTLIST = 0.6  # share of the charge that a rough score needs to earn an exact one
FEW_LINKS = 60  # up to this many candidates all get an exact score
OBVIOUS = 1.0  # charges: a rough score above this needs no exact one
LINEAR = 4.0  # charges: changes this small leave the information as it was


@dataclass(frozen=True)
class Fit:
    state: State
    at: Evaluation
    criterion: float  # twice the objective plus the links' charges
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
        move=stepped,
        longest=LONGEST_STEP,
        preconditioner=lambda point: preconditioner(fisher(problem, point, at(point)), point),
        tolerance=tolerance,
        max_iterations=200,
    ).point
    charges = edge_charges(problem, int(state.edges.sum()))
    paid = charges[:-1].sum() + charges[0] * state.overlapping.sum()
    return Fit(state, at(state), float(2 * at(state).value + paid))


def select_links(problem: Problem, fit: Fit) -> Fit:
    """Add and drop edges and overlaps until no change lowers the criterion."""
    for _ in range(MAX_ROUNDS):
        charge = edge_charges(problem, int(fit.state.edges.sum()))[-1]
        state, curvature = fit.state, fisher(problem, fit.state, fit.at)
        edge_scores, overlap_scores = _rough_scores(problem, fit, curvature)
        if max(edge_scores.max(), overlap_scores.max()) > OBVIOUS * link_charge(problem):
            bolder = optimise(problem, _with_obvious(problem, state, edge_scores, overlap_scores))
            if bolder.criterion < fit.criterion:
                fit = bolder
                continue
        few = np.count_nonzero(edge_scores) + np.count_nonzero(overlap_scores) <= FEW_LINKS
        wide = replace(
            state,
            edges=state.edges | _shortlist(edge_scores, 0 if few else SHORTLIST * charge),
            overlapping=state.overlapping
            | _shortlist(overlap_scores, 0 if few else SHORTLIST * link_charge(problem)),
        )
        fit, settled = _revise(problem, fit, wide, curvature)
        if settled:
            break
    return fit


def _revise(problem: Problem, fit: Fit, wide: State, curvature: Fisher) -> tuple[Fit, bool]:
    """Choose among the free links of `wide`. Also says whether another round could gain."""
    state, links, charge = fit.state, Links.free_in(wide), link_charge(problem)

    def listed(weights: Floats | Bools, overlaps: Floats | Bools) -> Floats:
        return np.append(weights[wide.edges], overlaps[wide.overlapping])

    def choosing(chosen: Bools, values: Floats) -> State:
        edges, overlapping = wide.edges.copy(), wide.overlapping.copy()
        edges[wide.edges], overlapping[wide.overlapping] = np.split(chosen, [len(links.parent)])
        return replace(with_links(wide, values + resting), edges=edges, overlapping=overlapping)

    if not len(links):
        return replace(fit, information=np.zeros((0, 0))), True
    information = link_information(curvature, links)
    present = listed(state.edges, state.overlapping).astype(bool)
    resting = listed(np.zeros_like(state.weights), state.resting_overlap)
    values = listed(state.weights, state.overlap) - resting
    gradient = listed(fit.at.by_weights, fit.at.by_overlap) * ~present
    chosen, proposed, moves = stepwise(
        information,
        information @ values - gradient,
        present,
        np.where(
            np.arange(len(links)) < len(links.parent),
            edge_charges(problem, int(state.edges.sum()))[-1],
            charge,
        ),
        (links.parent, problem.target[links.mechanism]),
        problem.n_nodes,
    )
    if (chosen != present).any():
        first = present ^ np.isin(np.arange(len(links)), moves[0])
        # The quadratic model can mislead when many links change, so fall back on its best change.
        for choice, start in [(chosen, proposed), (first, values * first)]:
            trial = optimise(problem, choosing(choice, start))
            if trial.criterion < fit.criterion:
                added = np.count_nonzero(choice & ~present)
                small = fit.criterion - trial.criterion < LINEAR * charge or not added
                kept = information[np.ix_(choice, choice)]
                return replace(trial, information=kept), small and choice is chosen and len(
                    links
                ) > FEW_LINKS
            if len(moves) == 1:
                break
    return replace(fit, information=information[np.ix_(present, present)]), True


def overlappable(problem: Problem, fit: Fit) -> Bools:
    """(d, d) above the diagonal: the pairs of targets of which one has a mean shift.

    Without a shift an overlap and an edge look alike, and the paper's model has only edges.
    """
    energy, d = problem.contexts.counts * fit.at.shifts**2, problem.n_nodes
    shifted = np.bincount(problem.target[problem.mechanism], energy, d) > critical(1)
    hit = np.isin(np.arange(d), problem.target)
    return np.triu((shifted | shifted[:, None]) & hit & hit[:, None], 1)


def _rough_scores(problem: Problem, fit: Fit, curvature: Fisher) -> tuple[Floats, Floats]:
    """Score statistics for absent links, each as if alone with its node; 0 where none may be."""
    state, d = fit.state, problem.n_nodes
    information, turning = rough_information(curvature, state.edges)
    closed = (
        state.edges | (ancestry(problem, state.edges).T | np.eye(d, dtype=bool))[problem.target]
    )
    closed |= ~np.outer(problem.pinned[problem.target], problem.pinned)
    open_pairs = overlappable(problem, fit) & ~state.overlapping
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
