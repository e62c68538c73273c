"""From ordered groups to a problem and a first guess at its parameters."""

from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.latent.algebra import TINY, applied, completed, critical, dots, unit
from unbraid.latent.directions import AMPLE, LEAST_PRIOR, Changes, shrunk
from unbraid.latent.likelihood.noise import symmetric_overlap
from unbraid.latent.likelihood.objective import Problem, State
from unbraid.latent.start.active import Active
from unbraid.latent.start.order import shift_cosines
from unbraid.numerics.misfit import effective_rows

# The most that a mean shift is taken to stray, as a share of its length. Spread can depend on level
# in ways that throw a covariance far off and leave the mean alone.
ASTRAY = 0.1
# In standard deviations. A longer shift counts as one of this length: it fixes its direction well
# enough already, and more weight would only make the likelihood too stiff to descend.
LONGEST_SHIFT = 5.0
LIKELY = 3.0  # standard errors: the search prunes more cheaply than it adds
LEAST_VARIANCE = 0.02  # of a target's own noise in the control
OBLIQUE = 0.2  # a smaller cosine between shifts can be left to the search


def posed(active: Active, node_of: dict[int, int], n_nodes: int, interventions: str) -> Problem:
    """The problem in which each of the contexts in `node_of` wholly cuts its node."""
    members, nodes = list(node_of), np.array(list(node_of.values()))
    contexts, soft = active.contexts[members], interventions == "soft"
    # A covariance that is worth less than a row is made up to one by the control's.
    worth = effective_rows(contexts.counts, active.misfit[members])[:, None, None]
    if worth.min() < 1:
        unchanged = np.eye(contexts.width)
        padded = unchanged + np.minimum(worth, 1) * (contexts.covariances - unchanged)
        contexts = replace(contexts, covariances=padded)
    problem = Problem(
        active.baseline,
        contexts,
        contexts.counts,
        np.arange(len(nodes)) if soft else nodes,
        nodes if soft else np.arange(nodes.max() + 1),
        n_nodes,
        interventions,
        np.ones(len(nodes)),
        contexts.counts,
    )
    return with_misfit(problem, active, members, active.misfit[members])


def with_misfit(problem: Problem, active: Active, members: list[int], misfit: Floats) -> Problem:
    """Count each context for the rows that it is worth."""
    given = active.contexts[members]
    # At no rows, the likelihood would have flat ridges.
    weights = np.maximum(effective_rows(given.counts / active.kurtosis[members], misfit), 1)
    by_mean = dots(given.means, given.means)
    farthest = ASTRAY * np.sqrt(np.maximum(by_mean, 1) / given.width)
    counts = np.maximum(effective_rows(given.counts, np.minimum(misfit, farthest)), 1)
    counts = np.minimum(counts, given.counts * LONGEST_SHIFT**2 / np.maximum(by_mean, TINY))
    return replace(problem, contexts=replace(problem.contexts, counts=counts), weights=weights)


def first_state(
    problem: Problem, axes: Floats, hidden: Floats, groups: Changes, noise: Floats
) -> State:
    """`axes` and `groups` are in causal order, and the `hidden` axes are nodes after them."""
    hit, d = len(axes), problem.n_nodes
    whitening, overlap, overlapping = _overlaps(np.vstack([axes, hidden]), groups, noise)
    weights, edges = _regressed(problem, whitening[:d], hit)
    ordered = np.tri(hit, d, -1, dtype=bool)[problem.target]
    if not problem.soft and 2 * edges.sum() > ordered.sum():
        # In so dense a graph, cutting a small weight would throw the descendants far off.
        edges |= ordered
    edges &= ~(overlapping | overlapping.T)[problem.target]
    offset, resting, reliability = np.zeros(len(whitening)), np.eye(d), np.ones(d)
    return State(
        whitening, offset, weights * edges, edges, overlap, overlapping, resting, reliability
    )


def softened(problem: Problem, state: State, each: Changes, members: list[int]) -> Problem:
    """Give each context's target at least a little variance, along its direction in `state`.

    That leaves the model's form as it is, and keeps the likelihood bounded if a target is clamped
    or a context has fewer rows than dimensions.
    """
    contexts, d, rows = problem.contexts, problem.n_nodes, problem.given_rows
    directions = unit(state.overlap) @ np.linalg.inv(state.whitening).T[:d]
    q = directions[problem.target[problem.mechanism]]
    variances = 1 / dots(applied(each.vectors[members].mT, q) ** 2, 1 / each.values[members])
    added = np.maximum(LEAST_VARIANCE - variances, 0)
    added += np.maximum(contexts.width / rows - 1 / AMPLE, 0) / AMPLE
    ridge = LEAST_PRIOR / rows
    ridge *= each.values[members, 0] < 2 * ridge  # only where some direction does not vary at all
    if not added.any() and not ridge.any():
        return problem
    covariances = contexts.covariances + added[:, None, None] * q[:, :, None] * q[:, None]
    covariances += ridge[:, None, None] * np.eye(contexts.width)
    return replace(problem, contexts=replace(contexts, covariances=covariances))


def _overlaps(directions: Floats, groups: Changes, noise: Floats) -> tuple[Floats, Floats, Bools]:
    """A whitening and overlaps. Groups whose shifts are plainly not orthogonal keep their own."""
    cosines, moments, d = shift_cosines(groups, noise), groups.moments, len(directions)
    blur = noise / np.maximum(moments.counts * dots(moments.means, moments.means), 1)
    clear = cosines**2 > np.maximum(critical(1) * (blur + blur[:, None]), OBLIQUE**2)
    oblique, free = np.flatnonzero(clear.any(axis=1)), np.zeros((d, d), bool)
    if not len(oblique):
        return completed(directions), np.eye(d), free
    directions[oblique], free[np.ix_(oblique, oblique)] = groups.candidates[oblique, 0], True
    overlap, whitening = symmetric_overlap(directions)
    return whitening, np.where(free, overlap, np.eye(d)), np.triu(free, 1)


def _regressed(problem: Problem, axes: Floats, hit: int) -> tuple[Floats, Bools]:
    """Regress each target on the nodes before it; returns weights, and which look real."""
    d, rows = problem.n_nodes, problem.membership @ problem.weights
    share = problem.membership * problem.weights / rows[:, None]
    covariances = shrunk(problem.contexts).covariances
    total, variance = np.eye(d)[problem.target], np.empty(len(rows))
    for row, node in enumerate(problem.target):
        nodes = np.r_[:node, hit:d, node]
        pool = sum(share[row, k] * covariances[k] for k in np.flatnonzero(share[row]))
        spread = (before := axes[nodes]) @ pool @ before.T
        slopes = np.linalg.solve(spread[:-1, :-1], spread[:-1, -1])
        total[row, nodes[:-1]] = -slopes
        variance[row] = (spread[-1, -1] - slopes @ spread[:-1, -1]) / rows[row]
    if problem.soft:
        weights = total - np.eye(d)[problem.target]
        return weights, weights**2 > LIKELY**2 * (variance + 1 / rows)[:, None]
    total = np.vstack([total, np.eye(d)[hit:]])
    inverse = np.linalg.inv(total)[:hit]
    weights = np.eye(d)[:hit] - inverse
    blur = inverse[:, :hit] ** 2 @ (variance + 0.25 / rows)
    children = np.cumsum(weights**2, axis=0) - weights**2
    return weights, (weights**2 > LIKELY**2 * blur[:, None] * (1 + children)) & (total[:hit] != 0)
