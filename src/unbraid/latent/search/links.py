"""Search over graphs, a link at a time."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.algebra import critical, dots
from unbraid.latent.likelihood.curvature import (
    COLLINEAR,
    LEAST_INFORMATION,
    edge_root,
    rough_information,
)
from unbraid.latent.likelihood.fisher import fisher
from unbraid.latent.likelihood.information import Links
from unbraid.latent.likelihood.objective import Problem, State, geometry
from unbraid.latent.likelihood.optimum import (
    Optimum,
    ancestors_of,
    edge_charges,
    information_on,
    link_charge,
    optimise,
    too_faint,
)
from unbraid.numerics.closure import closes_cycle
from unbraid.numerics.stepwise import stepwise

WELL_KNOWN = 5.0  # times an edge's information, and times a charge
MAX_ROUNDS = 30
SHORTLIST = 0.6  # share of the charge that a rough score needs to earn an exact one
FEW_LINKS = 60  # up to this many, every link gets an exact score in every round
FAR = 3.0  # a change of a link that the quadratic model cannot be trusted with
LINEAR = 4.0  # charges for each `FEW_LINKS`: changes this small leave the information as it was


def select_links(
    problem: Problem, fit: Optimum, near: list[int] | None = None, *, overlaps: bool = True
) -> Optimum:
    """Add and drop edges, and `overlaps`, until no change lowers the criterion.

    In a large graph, naming some nodes as `near` confines the search to the edges into them.
    """
    rows = np.ones(len(problem.target), bool)
    if near is not None and fit.state.edges.sum() > FEW_LINKS:
        rows, overlaps = np.isin(problem.target, near), False
    for _ in range(MAX_ROUNDS):
        state = fit.state
        edge_scores, overlap_scores = _rough_scores(problem, fit)
        charges = edge_charges(problem, int(state.edges.sum()))
        edge_scores[~rows] = 0
        overlap_scores *= overlaps
        if max(edge_scores.max(), overlap_scores.max()) > charges[0]:
            bolder = optimise(problem, _with_obvious(problem, state, edge_scores, overlap_scores))
            if bolder.criterion < fit.criterion and not bolder.stranded:
                fit = bolder
                continue
        few = np.count_nonzero(edge_scores) + np.count_nonzero(overlap_scores) <= FEW_LINKS
        share = 0 if few else SHORTLIST
        links = Links.of(
            state.edges & rows[:, None] | shortlist(edge_scores, share * charges[-1]),
            state.overlapping & ~settled_overlaps(problem, fit) & overlaps
            | shortlist(overlap_scores, share * charges[0]),
        )
        plain = _plain_edges(problem, fit, links)
        fit, settled = _revise(problem, fit, links, information_on(problem, fit, links, plain))
        if settled:
            break
    return fit


def _revise(
    problem: Problem, fit: Optimum, links: Links, information: Floats
) -> tuple[Optimum, bool]:
    """Choose among `links`. Also says whether another round would be wasted."""
    state, charges = fit.state, edge_charges(problem, int(fit.state.edges.sum()))
    present = links.pick(state.edges, state.overlapping).astype(bool)
    values = links.pick(state.weights, state.overlap - state.resting_overlap)
    gradient = links.pick(fit.at.by_weights, fit.at.by_overlap) * ~present
    ridge = COLLINEAR * np.maximum(information.diagonal(), LEAST_INFORMATION)
    path = list(
        stepwise(
            information + np.diag(ridge),
            information @ values - gradient,
            present,
            np.where(np.arange(len(links)) < len(links.parent), charges[-1], charges[0]),
            partial(_keeps_acyclic, links.parent, problem.target[links.mechanism], problem.n_nodes),
        )
    )
    chosen, proposed = path[-1] if path else (present, values)
    # The quadratic model can mislead when many links change, so its best change is the fallback.
    if np.abs(proposed - values).max(initial=0) > FAR:
        proposed = values * chosen
    options = [(chosen, proposed)] if (chosen != present).any() else []
    if options and len(path) > 1:
        options.append((path[0][0], values * path[0][0]))
    for choice, start in options:
        trial = optimise(problem, links.put(state, choice, start))
        if trial.criterion < fit.criterion and not trial.stranded:
            slight = fit.criterion - trial.criterion < LINEAR * charges[0] * len(links) / FEW_LINKS
            settled = choice is chosen and (slight or not (choice & ~present).any())
            return trial, settled and len(links) > FEW_LINKS
    return fit, True


def _plain_edges(problem: Problem, fit: Optimum, links: Links) -> Bools:
    """Which of the links' edges are so far past their charge that no exact score is needed."""
    root = edge_root(fisher(problem, fit.state, fit.at), links.mechanism, links.parent)
    variances = np.square(solve_triangular(root, np.eye(len(root)), lower=True)).sum(axis=0)
    weights = fit.state.weights[links.mechanism, links.parent]
    return weights**2 > WELL_KNOWN * link_charge(problem) * variances


def settled_overlaps(problem: Problem, fit: Optimum) -> Bools:
    """(d, d): those that are plainly needed, and so well known that no edge feels their error."""
    state = fit.state
    if not state.overlapping.any():
        return state.overlapping
    turning = rough_information(fisher(problem, state, fit.at), state.edges)[1]
    needed = turning * (state.overlap - state.resting_overlap) ** 2 > WELL_KNOWN * link_charge(
        problem
    )
    return needed & (turning > WELL_KNOWN * problem.weights.max())


def _keeps_acyclic(cause: Ints, effect: Ints, n_nodes: int, link: int, chosen: Bools) -> bool:
    """The first links are edges, with these ends."""
    if link >= len(cause):
        return True
    graph, used = np.zeros((n_nodes, n_nodes), bool), chosen[: len(cause)]
    graph[cause[used], effect[used]] = True
    return not closes_cycle(graph, cause[link], effect[link])


def overlappable(problem: Problem, fit: Optimum) -> Bools:
    """(d, d) above the diagonal: the pairs of targets of which one has a mean shift.

    Without a shift an overlap and an edge look alike, and the paper's model has only edges.
    """
    coupling, d = geometry(problem, fit.state).coupling[problem.mechanism], problem.n_nodes
    spread = np.maximum(fit.at.variances + dots(coupling, coupling), 1)
    energy = problem.contexts.counts * fit.at.shifts**2 / spread
    shifted = np.bincount(problem.target[problem.mechanism], energy, d) > critical(1)
    hit = np.isin(np.arange(d), problem.target)
    return np.triu((shifted | shifted[:, None]) & hit & hit[:, None], 1)


def _rough_scores(problem: Problem, fit: Optimum) -> tuple[Floats, Floats]:
    """Score statistics for absent links, each as if alone with its node; 0 where none may be."""
    state, d = fit.state, problem.n_nodes
    information, turning = rough_information(fisher(problem, state, fit.at), state.edges)
    closed = (
        state.edges | (ancestors_of(problem, state.edges).T | np.eye(d, dtype=bool))[problem.target]
    )
    closed[too_faint(problem)] = True
    open_pairs = overlappable(problem, fit) & ~state.overlapping
    return (
        np.where(closed, 0.0, fit.at.by_weights**2 / information),
        np.where(open_pairs, fit.at.by_overlap**2 / turning, 0.0),
    )


def shortlist(scores: Floats, least: float) -> Bools:
    """The scores above `least`, up to a few for each row on average."""
    most = max(3 * len(scores), FEW_LINKS)
    cut = np.partition(scores, -most - 1, axis=None)[-most - 1] if scores.size > most else 0.0
    return scores > max(least, cut)


def _with_obvious(
    problem: Problem, state: State, edge_scores: Floats, overlap_scores: Floats
) -> State:
    """Free each mechanism's best edge and the best overlaps, where even a rough score pays."""
    edges, bar = state.edges.copy(), link_charge(problem)
    above = ancestors_of(problem, edges) | np.eye(problem.n_nodes, dtype=bool)
    for row in np.argsort(-edge_scores.max(axis=1)):
        child, parent = problem.target[row], edge_scores[row].argmax()
        if edge_scores[row, parent] > bar and not above[parent, child]:
            edges[row, parent] = True
            above |= np.outer(above[:, child], above[parent])
    return replace(
        state, edges=edges, overlapping=state.overlapping | shortlist(overlap_scores, bar)
    )
