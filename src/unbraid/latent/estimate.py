"""The likelihood method, from the contexts that have an effect to a fitted graph."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid.arrays import Bools, Floats
from unbraid.latent.algebra import polar
from unbraid.latent.evidence import Evidence
from unbraid.latent.grouping import Group, alone, group_contexts, group_noise, ordered, stacked
from unbraid.latent.hidden import is_supported, next_hidden
from unbraid.latent.information import Links
from unbraid.latent.likelihood import Problem
from unbraid.latent.misfit import robust_edges, stray_dispersion
from unbraid.latent.noise import with_noise
from unbraid.latent.optimum import Fit, ancestry, information_on, optimise
from unbraid.latent.order import PRECISE
from unbraid.latent.reversal import reorder, reread
from unbraid.latent.search import select_links
from unbraid.latent.start import first_state, softened
from unbraid.latent.targets import find_targets

FINAL_TOLERANCE = 1e-3  # nats a parameter, times rows: exact moments then give 1e-9
NOISY = 0.8  # a reliability low enough to have misled the first order
NOISE_ROUNDS = 5
STILL = 0.003  # a change of overlap that no sample here would show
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
        known = np.vstack(
            [fit.state.whitening[problem.n_nodes - len(hidden) :][: len(hidden)], direction]
        )
        trial = _fit_groups(evidence, groups, polar(known), soft, n_latents)
        if trial[0].n_nodes <= problem.n_nodes:
            break
        if not is_supported(trial[0], trial[1], fit):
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
    return *_searched(evidence, problem, optimise(problem, state, before=dense), members), members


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
    noise = evidence.noise_model.covariance(problem, fit.state, rough=True)
    if noise is not None:
        fit = optimise(problem, with_noise(problem, fit, noise))
    fit = select_links(problem, fit)
    if misfits := evidence.misfits(members):
        dispersion = np.maximum(evidence.dispersion[members], stray_dispersion(problem, fit))
        problem = replace(problem, weights=problem.contexts.counts / dispersion)
    if misfits or noise is not None or fit.state.overlapping.any():
        fit = _denoised(evidence, problem, fit, 1 if misfits else NOISE_ROUNDS)
    return problem, fit


def _denoised(evidence: Evidence, problem: Problem, fit: Fit, rounds: int) -> Fit:
    """The noise is read from the nodes' directions, which it moves in turn."""
    rough = True
    for left in reversed(range(rounds)):
        before, rough = fit.state, rough and left > 0
        noise = evidence.noise_model.covariance(problem, before, rough=rough)
        fit = select_links(problem, optimise(problem, with_noise(problem, fit, noise)))
        if not problem.soft and fit.state.reliability.min() < NOISY:
            fit = reread(problem, fit)
        if np.abs(fit.state.resting_overlap - before.resting_overlap).max() < STILL:
            if not rough or evidence.noise_model.features is None:
                break
            rough = False
    return fit


def _settled(evidence: Evidence, problem: Problem, fit: Fit, members: list[int]) -> Estimate:
    """Let contexts change node, now that all are known, then settle the order and converge."""
    before = _nodes(problem, members)
    if (node_of := _reassigned(evidence, problem, fit, before)) != before:
        old, members = problem, list(node_of)
        problem = _problem(evidence, node_of, old.n_nodes, old.soft)
        rows = [old.target.tolist().index(node) for node in problem.target]
        state = replace(fit.state, weights=fit.state.weights[rows], edges=fit.state.edges[rows])
        problem = softened(problem, state, evidence.each, members)
        problem, fit = _searched(evidence, problem, optimise(problem, state), members)
    moved, doubtful = reorder(problem, fit)
    if (moved.state.edges != fit.state.edges).any() and moved.state.reliability.min() < 1:
        moved, doubtful = reorder(problem, _denoised(evidence, problem, moved, NOISE_ROUNDS))
    if evidence.misfits(members):
        moved = robust_edges(problem, moved)
    return _estimate(evidence, problem, _converged(problem, moved), members, doubtful)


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
    targets = find_targets(problem, fit, evidence, _nodes(problem, members))[0]
    set_aside = evidence.outliers & ~np.isin(np.arange(len(targets)), members)
    if fit.stranded:
        targets = [nodes[:1] for nodes in targets]
    return Estimate(problem, fit, members, targets, set_aside, doubtful)


def _converged(problem: Problem, fit: Fit) -> Fit:
    """Soft interventions identify only ancestry, so for them every ancestor gets a weight."""
    state, information = fit.state, None if problem.soft else fit.information
    if problem.soft:
        state = replace(state, edges=ancestry(problem, state.edges)[problem.target])
    fit = optimise(
        problem, state, FINAL_TOLERANCE * state.whitening.size / problem.contexts.counts.mean()
    )
    if information is None:
        information = information_on(problem, fit, Links.free_in(state))
    return replace(fit, information=information, stranded=False)
