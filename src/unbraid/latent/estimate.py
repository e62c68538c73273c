"""The likelihood method, from the contexts that have an effect to a fitted graph."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid.arrays import Bools, Floats
from unbraid.latent.algebra import polar
from unbraid.latent.evidence import Evidence
from unbraid.latent.fisher import fisher
from unbraid.latent.grouping import Group, alone, group_contexts, group_noise, ordered, stacked
from unbraid.latent.hidden import is_supported, next_hidden
from unbraid.latent.information import Links, link_information
from unbraid.latent.likelihood import Problem
from unbraid.latent.misfit import robust_edges, stray_dispersion
from unbraid.latent.moments import Moments
from unbraid.latent.noise import with_noise
from unbraid.latent.optimum import Fit, ancestry, optimise
from unbraid.latent.order import PRECISE
from unbraid.latent.reversal import reorder
from unbraid.latent.search import select_links
from unbraid.latent.start import first_state
from unbraid.latent.targets import find_targets

FINAL_TOLERANCE = 1e-3  # nats a parameter, times rows: exact moments then give 1e-9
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
        return _unsettled(evidence, problem, fit, members)
    while problem.n_nodes < min(n_latents or width, width):
        direction, promising = next_hidden(problem, fit)
        if not promising and n_latents is None:
            break
        known = np.vstack(
            [fit.state.whitening[problem.n_nodes - len(hidden) :][: len(hidden)], direction]
        )
        trial = _fit_groups(evidence, groups, polar(known), soft, n_latents)
        if trial[0].n_nodes <= problem.n_nodes:
            break
        if n_latents is None and not is_supported(trial[0], trial[1], fit):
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
    return *_searched(
        evidence, problem, optimise(problem, state, before=dense), list(node_of)
    ), list(node_of)


def _problem(evidence: Evidence, node_of: dict[int, int], n_nodes: int, soft: bool) -> Problem:
    members, nodes = list(node_of), np.array(list(node_of.values()))
    contexts = evidence.contexts[members]
    gains = evidence.each.gains[members] / evidence.kurtosis[members] - 2 * contexts.width
    need = PRECISE if evidence.misfits(members) else PINNED
    pinned = np.ones(n_nodes, bool)
    pinned[: nodes.max() + 1] = np.bincount(nodes, gains) > need * (contexts.width - n_nodes)
    return Problem(
        evidence.baseline,
        contexts,
        contexts.counts / evidence.dispersion[members],
        np.arange(len(nodes)) if soft else nodes,
        nodes if soft else np.arange(nodes.max() + 1),
        n_nodes,
        soft,
        pinned,
    )


def _searched(
    evidence: Evidence, problem: Problem, fit: Fit, members: list[int]
) -> tuple[Problem, Fit]:
    """Select links, allowing for noise. Misfit may lower the weights of the problem's contexts."""
    if fit.stranded:
        return problem, fit
    noise = evidence.feature_noise if problem.n_nodes <= evidence.noise_holds_for else None
    if noise is not None:
        fit = optimise(problem, with_noise(problem, fit, noise))
    fit = select_links(problem, fit)
    if misfits := evidence.misfits(members):
        dispersion = np.maximum(evidence.dispersion[members], stray_dispersion(problem, fit))
        problem = replace(problem, weights=problem.contexts.counts / dispersion)
    if misfits or noise is not None or fit.state.overlapping.any():
        fit = select_links(problem, optimise(problem, with_noise(problem, fit, noise)))
    return problem, fit


def _settled(evidence: Evidence, problem: Problem, fit: Fit, members: list[int]) -> Estimate:
    """Let contexts change node, now that all are known, then settle the order and converge."""
    targets, explained = find_targets(
        problem, fit.state, whitened(evidence.each.moments, fit), evidence.noise
    )
    before = dict(zip(members, problem.target[problem.mechanism].tolist(), strict=True))
    belongs = (explained > BELONGS * evidence.each.gains) | np.isin(
        np.arange(len(targets)), members
    )
    node_of = {k: nodes[0] for k, nodes in enumerate(targets) if len(nodes) == 1 and belongs[k]}
    while deserted := set(before.values()) - set(node_of.values()):
        node_of |= {k: node for k, node in before.items() if node in deserted}
    if node_of != before:
        old, members = problem, list(node_of)
        problem = _problem(evidence, node_of, old.n_nodes, old.soft)
        rows = [old.target.tolist().index(node) for node in problem.target]
        state = replace(fit.state, weights=fit.state.weights[rows], edges=fit.state.edges[rows])
        problem, fit = _searched(evidence, problem, optimise(problem, state), members)
    for k, node in node_of.items():
        targets[k] = [node, *(other for other in targets[k][1:] if other != node)]
    fit, doubtful = reorder(problem, fit)
    if evidence.misfits(members):
        fit = robust_edges(problem, fit)
    return Estimate(problem, _converged(problem, fit), members, targets, doubtful)


def _unsettled(evidence: Evidence, problem: Problem, fit: Fit, members: list[int]) -> Estimate:
    targets, _ = find_targets(
        problem, fit.state, whitened(evidence.each.moments, fit), evidence.noise
    )
    for k, node in zip(members, problem.target[problem.mechanism].tolist(), strict=True):
        targets[k] = [node]
    return Estimate(problem, fit, members, targets, np.zeros((problem.n_nodes,) * 2, bool))


def _converged(problem: Problem, fit: Fit) -> Fit:
    """Soft interventions identify only ancestry, so for them every ancestor gets a weight."""
    state, information = fit.state, None if problem.soft else fit.information
    if problem.soft:
        state = replace(state, edges=ancestry(problem, state.edges)[problem.target])
    fit = optimise(
        problem, state, FINAL_TOLERANCE * state.whitening.size / problem.contexts.counts.mean()
    )
    if information is None:
        links = Links.free_in(state)
        information = link_information(fisher(problem, fit.state, fit.at), links)
    return replace(fit, information=information, stranded=False)


def whitened(contexts: Moments, fit: Fit) -> Moments:
    """Moments of `u`, from moments in the evidence's coordinates."""
    state = fit.state
    return contexts.mapped(state.whitening, -np.linalg.solve(state.whitening, state.offset))
