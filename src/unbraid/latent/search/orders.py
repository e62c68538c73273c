"""Moves between causal orders: turn an edge round, or promote a node to be first, and refit."""

from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Bools
from unbraid.latent.algebra import dots
from unbraid.latent.directions import LEAST_PRIOR
from unbraid.latent.likelihood.objective import Problem, State, evaluate, geometry
from unbraid.latent.likelihood.optimum import Optimum, ancestors_of, link_charge, optimise
from unbraid.latent.search.links import select_links, shortlist

ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 360, endpoint=False)
HOPELESS = 1.5  # charges that a reversal may lose on its own plane, since sparsity may repay them
PINNED = 3.0  # times an edge's evidence: mean shifts this strong keep its plane from turning
DECISIVE = 4.0  # of the criterion: a reversal that loses less leaves the direction in doubt
SAME = 0.1  # of the criterion: the precision of a fit
WEAKLY_HELD = 30  # charges of evidence for a node's parents
MOST_PROMOTED = 30  # nodes; a promotion frees an edge to each, and a trial for each would take d^5
MAX_PASSES = 6


def reorder(problem: Problem, fit: Optimum) -> tuple[Optimum, Bools]:
    """Keep each move that lowers the criterion.

    Also returns the pairs, (d, d), whose edge fits almost as well the other way round.
    """
    margins = np.full((problem.n_nodes, problem.n_nodes), np.inf)  # the diagonal is for promotions
    first = fit
    for _ in range(MAX_PASSES):
        before = fit
        for child, parent in np.argwhere(_movable(problem, fit) & np.isinf(margins)).tolist():
            if fit is not before and not _movable(problem, fit)[child, parent]:
                continue
            margins[child, parent] = DECISIVE
            if (start := _moved(problem, fit.state, child, parent)) is None:
                continue
            trial = select_links(
                problem, optimise(problem, start), [child, parent] if child != parent else None
            )
            margin = trial.criterion - fit.criterion
            if margin < -SAME:
                fit = trial
                margins[[child, parent]] = margins[:, [child, parent]] = np.inf
            if ancestors_of(problem, trial.state.edges)[parent, child]:
                margins[child, parent] = margins[parent, child] = abs(margin)
        if fit is before:
            break
    return fit if fit is first else select_links(problem, fit), margins < DECISIVE


def _movable(problem: Problem, fit: Optimum) -> Bools:
    """(d, d) child by parent: edges with no other path beside them and some chance of turning.

    The diagonal marks nodes that are held down so weakly that they might belong first.
    """
    state, d, charge = fit.state, problem.n_nodes, link_charge(problem)
    above = ancestors_of(problem, state.edges)
    movable = above & (above.astype(float) @ above == 0) & np.isin(np.arange(d), problem.target)
    node = problem.target[problem.mechanism]
    evidence = np.zeros((d, d))
    strength = problem.weights / np.maximum(fit.at.variances, 1) * state.reliability[node]
    np.add.at(evidence, node, strength[:, None] * state.weights[problem.mechanism] ** 2)
    held = evidence.sum(axis=1)
    np.fill_diagonal(evidence, held)
    np.fill_diagonal(movable, (held > 0) & (held < WEAKLY_HELD * charge) & (d <= MOST_PROMOTED))
    pinning = np.bincount(node, problem.contexts.counts * fit.at.shifts**2, d)
    return movable & ~((pinning + pinning[:, None] > PINNED * evidence) & (evidence > 2 * charge))


def _moved(problem: Problem, state: State, child: int, parent: int) -> State | None:
    """The start for a move, or None if it is hopeless."""
    if child != parent:
        loss, angle = _plane_loss(problem, state, child, parent)
        # A wrong direction shows as parents in common, which the reversal may shed.
        shared = state.edges[problem.target == child].any(axis=0) & state.edges[
            problem.target == parent
        ].any(axis=0)
        generous = shared.any() or problem.n_nodes <= MOST_PROMOTED
        hopeless = loss > (HOPELESS * link_charge(problem) if generous else DECISIVE)
        return None if hopeless else _reversed(problem, state, child, parent, angle)
    edges = state.edges.copy()
    edges[:, child] = True
    edges[problem.target == child] = False
    return replace(state, edges=edges, weights=state.weights * edges)


def _plane_loss(problem: Problem, state: State, child: int, parent: int) -> tuple[float, float]:
    """The deviance lost by putting `child` first, if only their plane turns, and the best angle."""
    above = ancestors_of(problem, state.edges)[child] & (np.arange(problem.n_nodes) != parent)
    axes = [child, parent, *np.flatnonzero(above)]
    turned = {
        child: np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1),
        parent: np.stack([-np.sin(ANGLES), np.cos(ANGLES)], axis=1),
    }
    gains = {child: np.zeros(len(ANGLES)), parent: np.zeros(len(ANGLES))}  # by which goes first
    whitening = state.whitening[axes]
    for node, other in [(child, parent), (parent, child)]:
        q = turned[node]
        for k in np.flatnonzero(problem.target[problem.mechanism] == node):
            spread = whitening @ problem.contexts.covariances[k] @ whitening.T
            spread += LEAST_PRIOR / problem.contexts.counts[k] * np.eye(len(axes))
            precision = np.linalg.inv(spread)[:2, :2]
            shift = whitening[:2] @ problem.contexts.means[k] + state.offset[axes[:2]]
            rows = problem.weights[k]
            moment = (
                rows * dots(q @ spread[:2, :2], q) + problem.contexts.counts[k] * (q @ shift) ** 2
            )
            gains[node] += moment - rows * np.log(dots(q @ np.linalg.inv(precision), q))
            gains[other] += moment + rows * np.log(dots(q @ precision, q))
    return float(gains[parent].max() - gains[child].max()), float(ANGLES[gains[child].argmax()])


def _reversed(problem: Problem, state: State, child: int, parent: int, angle: float) -> State:
    """Both nodes take all their parents, so that the reversal alone imposes no new constraint."""
    pair, of_child, of_parent = [child, parent], problem.target == child, problem.target == parent
    edges = state.edges.copy()
    edges[of_child | of_parent] = edges[of_child | of_parent].any(axis=0)
    edges[np.ix_(of_child | of_parent, pair)] = False
    edges[of_parent, child] = True
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    whitening, offset = state.whitening.copy(), state.offset.copy()
    whitening[pair], offset[pair] = turn @ whitening[pair], turn @ offset[pair]
    return replace(
        state, whitening=whitening, offset=offset, edges=edges, weights=state.weights * edges
    )


def reread(problem: Problem, fit: Optimum) -> Optimum:
    """Try the order that the fitted directions suggest, which noise misleads less than the first.

    Given the directions, each context shows its target's total effects without any order.
    """
    state, d, hit = fit.state, problem.n_nodes, len(problem.target)
    q, root = geometry(problem, state).directions, np.sqrt(state.reliability)
    share = problem.membership * problem.weights / (problem.membership @ problem.weights)[:, None]
    axes = state.whitening[:d]
    spread = axes @ np.tensordot(share, problem.contexts.covariances, 1) @ axes.T
    dual = np.linalg.pinv(q)
    # Entry (t, j) is how the covariance of noise terms t and j changes in t's contexts.
    total = (
        np.einsum("ta,tab->tb", dual.T[:hit], spread - np.eye(d)) @ dual / root / root[:hit, None]
    )
    cost = total**2 * np.outer(root[:hit], root) ** 2 * (1 - np.eye(hit, d))
    edges, waiting = np.zeros((hit, d), bool), np.arange(d) < hit
    for _ in range(hit):
        node = np.argmin(
            np.where(waiting[:hit], cost @ waiting - waiting[:hit] @ cost[:, :hit], np.inf)
        )
        edges[node], waiting[node] = ~waiting, False
    if not (state.edges & ~edges).any():
        return fit
    system = np.eye(d)
    system[:hit] -= total * edges
    weights = (np.eye(d) - np.linalg.inv(system))[:hit] * edges
    edges &= state.edges | shortlist(weights**2, 0)
    weights *= edges
    # Under misfit the total effects are no graph's, and the weights that they imply explode.
    starts = [replace(state, edges=edges, weights=w) for w in (weights, state.weights * edges)]
    start = min(starts, key=lambda start: evaluate(problem, start).value)
    trial = select_links(problem, optimise(problem, start))
    return trial if trial.criterion < fit.criterion else fit
