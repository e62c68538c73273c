"""The likelihood method, from the contexts that have an effect to a fitted graph."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.latent.algebra import dots, polar
from unbraid.latent.likelihood.objective import Problem
from unbraid.latent.likelihood.optimum import Fit, optimise
from unbraid.latent.search.hidden import is_supported, next_hidden
from unbraid.latent.search.refine import finished, searched
from unbraid.latent.search.targets import find_targets
from unbraid.latent.start.evidence import Evidence, worth
from unbraid.latent.start.grouping import (
    Group,
    alone,
    group_contexts,
    group_noise,
    ordered,
    stacked,
)
from unbraid.latent.start.order import PRECISE
from unbraid.latent.start.start import first_state, softened

BELONGS = 0.5  # share of a context's change that a node must explain for it to join the fit
# Evidence for each spare dimension. With less, a node could turn to make an edge out of noise;
# to keep it from making one out of misfit, it must be `PRECISE`.
PINNED = 4.0


@dataclass(frozen=True)
class Estimate:
    problem: Problem
    fit: Fit
    members: list[int]  # the contexts in `problem`, as indices of the evidence's
    targets: list[list[int]]  # each context's nodes, strongest first
    set_aside: Bools  # (K,) contexts that one target cannot explain
    doubtful: Bools  # (d, d) pairs whose edge fits almost as well reversed


def estimate(evidence: Evidence, *, soft: bool, n_latents: int | None) -> Estimate:
    width, size = evidence.contexts.width, len(evidence.noise)
    if n_latents == size:
        groups = [alone(evidence.each, int(k)) for k in np.argsort(-evidence.each.gains)]
    else:
        groups = group_contexts(evidence, soft)
    hidden = np.zeros((0, width))
    problem, fit, members = _fit_groups(evidence, groups, hidden, soft, n_latents)
    if fit.stranded:
        return _estimate(evidence, problem, fit, members, np.zeros((problem.n_nodes,) * 2, bool))
    while problem.n_nodes < min(n_latents or width, width):
        direction, promising = next_hidden(problem, fit)
        if not promising:
            break
        d = problem.n_nodes
        known = np.vstack([fit.state.whitening[d - len(hidden) : d], direction])
        trial = _fit_groups(evidence, groups, polar(known), soft, n_latents)
        if trial[0].n_nodes <= d or not is_supported(trial[0], trial[1], fit):
            break
        hidden, (problem, fit, members) = known, trial
    return _settled(evidence, problem, fit, members)


def _fit_groups(
    evidence: Evidence, groups: list[Group], hidden: Floats, soft: bool, n_latents: int | None
) -> tuple[Problem, Fit, list[int]]:
    keep_all = n_latents is not None and len(groups) <= n_latents
    order = ordered(evidence, groups, hidden, keep_all=keep_all)
    if n_latents is not None and len(order.groups) > n_latents:
        strongest = sorted((groups[g] for g in order.groups), key=lambda group: -group.gain)
        return _fit_groups(evidence, strongest[:n_latents], hidden, soft, n_latents)
    groups = [groups[g] for g in order.groups]
    node_of = {k: node for node, group in enumerate(groups) for k in group.members}
    problem = _problem(evidence, node_of, len(groups) + len(hidden), soft)
    state, dense = first_state(
        problem, order.axes, hidden, stacked(groups), group_noise(evidence, groups)
    )
    problem = softened(problem, state, evidence.each, members := list(node_of))
    return *searched(evidence, problem, optimise(problem, state, before=dense), members), members


def _problem(evidence: Evidence, node_of: dict[int, int], n_nodes: int, soft: bool) -> Problem:
    members, nodes = list(node_of), np.array(list(node_of.values()))
    contexts = evidence.contexts[members]
    by_mean = contexts.counts * dots(contexts.means, contexts.means)
    by_spread = np.maximum(evidence.each.gains[members] - by_mean, 0) / evidence.dispersion[members]
    gains = by_mean / evidence.kurtosis[members] + by_spread - 2 * contexts.width
    spare = contexts.width - n_nodes
    need = PRECISE * max(spare, 1) if evidence.misfits(members) else PINNED * spare
    pinned = np.ones(n_nodes, bool)
    pinned[: nodes.max() + 1] = np.bincount(nodes, gains) > need
    return Problem(
        evidence.baseline,
        contexts,
        worth(contexts.counts, evidence.dispersion[members]),
        np.arange(len(nodes)) if soft else nodes,
        nodes if soft else np.arange(nodes.max() + 1),
        n_nodes,
        soft,
        pinned,
    )


def _settled(evidence: Evidence, problem: Problem, fit: Fit, members: list[int]) -> Estimate:
    """Let contexts change node, now that all are known, and finish the fit."""
    before = _nodes(problem, members)
    if (node_of := _reassigned(evidence, problem, fit, before)) != before:
        old, members = problem, list(node_of)
        problem = _problem(evidence, node_of, old.n_nodes, old.soft)
        rows = [old.target.tolist().index(node) for node in problem.target]
        state = replace(fit.state, weights=fit.state.weights[rows], edges=fit.state.edges[rows])
        problem = softened(problem, state, evidence.each, members)
        problem, fit = searched(evidence, problem, optimise(problem, state), members)
    fit, doubtful = finished(evidence, problem, fit, members)
    return _estimate(evidence, problem, fit, members, doubtful)


def _nodes(problem: Problem, members: list[int]) -> dict[int, int]:
    return dict(zip(members, problem.target[problem.mechanism].tolist(), strict=True))


def _reassigned(
    evidence: Evidence, problem: Problem, fit: Fit, before: dict[int, int]
) -> dict[int, int]:
    """The node of each context that one node explains. No node is left without a context."""
    if len(before) == len(evidence.noise) == len(set(before.values())):
        return before
    targets, explained = find_targets(problem, fit, evidence, {})
    belongs = (explained > BELONGS * evidence.each.gains) & ~evidence.outliers
    belongs[list(before)] = True
    node_of = {k: nodes[0] for k, nodes in enumerate(targets) if len(nodes) == 1 and belongs[k]}
    while deserted := set(before.values()) - set(node_of.values()):
        node_of |= {k: node for k, node in before.items() if node in deserted}
    return node_of


def _estimate(
    evidence: Evidence, problem: Problem, fit: Fit, members: list[int], doubtful: Bools
) -> Estimate:
    node_of = _nodes(problem, members)
    if len(members) == len(evidence.noise) and (fit.stranded or not evidence.misfits(members)):
        targets = [[node_of[k]] for k in range(len(members))]
    else:
        targets = find_targets(problem, fit, evidence, node_of)[0]
    set_aside = evidence.outliers & ~np.isin(np.arange(len(targets)), members)
    return Estimate(problem, fit, members, targets, set_aside, doubtful)
