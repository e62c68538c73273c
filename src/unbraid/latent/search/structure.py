"""The whole search: which nodes there are, which contexts hit them, and their graph."""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.latent.algebra import polar
from unbraid.latent.likelihood.objective import Problem
from unbraid.latent.likelihood.optimum import Optimum, optimise
from unbraid.latent.search.hidden import is_supported, next_hidden
from unbraid.latent.search.refine import finished, searched
from unbraid.latent.search.targets import find_targets
from unbraid.latent.start.active import Active
from unbraid.latent.start.first_guess import first_state, posed, softened
from unbraid.latent.start.grouping import (
    Group,
    alone,
    group_contexts,
    group_noise,
    grouped,
    ordered,
    stacked,
)
from unbraid.limits import check_latents

BELONGS = 0.5  # share of a context's change that a node must explain for it to join the fit


@dataclass(frozen=True)
class Structure:
    problem: Problem
    fit: Optimum
    members: list[int]  # the contexts in `problem`, as indices of the active ones
    targets: list[list[int]]  # each context's nodes, strongest first
    doubtful: Bools  # (d, d) pairs whose edge fits almost as well reversed


def find_structure(active: Active, *, interventions: str, n_latents: int | None) -> Structure:
    width, size = active.contexts.width, len(active.noise)
    if n_latents == size:
        groups = [alone(active.each, int(k)) for k in np.argsort(-active.each.gains)]
    else:
        groups = group_contexts(active, interventions)
    hidden = np.zeros((0, width))
    problem, fit, members = _fit_groups(active, groups, hidden, interventions, n_latents)
    if fit.stranded:
        return _structure(active, problem, fit, members, np.zeros((problem.n_nodes,) * 2, bool))
    misfit_share = float(np.mean(1 - active.noise[members] / active.dispersion[members]))
    while problem.n_nodes < min(n_latents or width, width):
        direction, promising = next_hidden(problem, fit, misfit_share)
        if not promising:
            break
        d = problem.n_nodes
        known = np.vstack([fit.state.whitening[d - len(hidden) : d], direction])
        trial = _fit_groups(active, groups, polar(known), interventions, n_latents)
        if trial[0].n_nodes <= d or not is_supported(active, trial[0], trial[1], misfit_share):
            break
        hidden, (problem, fit, members) = known, trial
    # Now that all the nodes are known, contexts may change theirs.
    before = _nodes(problem, members)
    if (node_of := _reassigned(active, problem, fit, before)) != before:
        nodes = [[k for k in node_of if node_of[k] == node] for node in set(node_of.values())]
        groups = [grouped(active.each, contexts, interventions) for contexts in nodes]
        problem, fit, members = _fit_groups(active, groups, hidden, interventions, len(groups))
    problem, fit, doubtful = finished(active, problem, fit, members)
    return _structure(active, problem, fit, members, doubtful)


def _fit_groups(
    active: Active, groups: list[Group], hidden: Floats, interventions: str, n_latents: int | None
) -> tuple[Problem, Optimum, list[int]]:
    keep_all = n_latents is not None and len(groups) <= n_latents
    order = ordered(active, groups, hidden, keep_all=keep_all)
    if n_latents is not None and len(order.groups) > n_latents:
        strongest = sorted((groups[g] for g in order.groups), key=lambda group: -group.gain)
        return _fit_groups(active, strongest[:n_latents], hidden, interventions, n_latents)
    # Groups that fill the workspace may have left no room for others, which then look spent.
    crowded = len(order.groups) == active.contexts.width
    check_latents(len(groups) if crowded and n_latents is None else len(order.groups))
    groups = [groups[g] for g in order.groups]
    node_of = {k: node for node, group in enumerate(groups) for k in group.members}
    problem = posed(active, node_of, len(groups) + len(hidden), interventions)
    state = first_state(problem, order.axes, hidden, stacked(groups), group_noise(active, groups))
    problem = softened(problem, state, active.each, members := list(node_of))
    return *searched(active, problem, optimise(problem, state), members), members


def _nodes(problem: Problem, members: list[int]) -> dict[int, int]:
    return dict(zip(members, problem.target[problem.mechanism].tolist(), strict=True))


def _reassigned(
    active: Active, problem: Problem, fit: Optimum, before: dict[int, int]
) -> dict[int, int]:
    """The node of each context that one node explains. No node is left without a context."""
    if len(before) == len(active.noise) == len(set(before.values())):
        return before
    targets, explained = find_targets(problem, fit, active, {})
    belongs = explained > BELONGS * active.each.gains
    belongs[list(before)] = True
    node_of = {k: nodes[0] for k, nodes in enumerate(targets) if len(nodes) == 1 and belongs[k]}
    while deserted := set(before.values()) - set(node_of.values()):
        node_of |= {k: node for k, node in before.items() if node in deserted}
    return node_of


def _structure(
    active: Active, problem: Problem, fit: Optimum, members: list[int], doubtful: Bools
) -> Structure:
    node_of = _nodes(problem, members)
    if len(members) == len(active.noise) and (fit.stranded or not active.misfit.any()):
        targets = [[node_of[k]] for k in range(len(members))]
    else:
        targets = find_targets(problem, fit, active, node_of)[0]
    return Structure(problem, fit, members, targets, doubtful)
