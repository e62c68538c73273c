"""Run either method on the contexts that a screening found to have an effect."""

import numpy as np

from unbraid.base.arrays import Bools, Ints
from unbraid.base.errors import InputError
from unbraid.base.names import natural
from unbraid.fit.latent.screening import Screening
from unbraid.latent.algebra import critical
from unbraid.latent.detect.control import CLOSE, control_candidates
from unbraid.latent.estimate import estimate
from unbraid.latent.paper.from_projection import solve_by_projection
from unbraid.latent.paper.projection import precision_matrices
from unbraid.latent.result.goodness import goodness
from unbraid.latent.result.readoff import read_off
from unbraid.latent.result.solution import Solution, no_latents
from unbraid.latent.search.noise import NoiseModel
from unbraid.latent.start.directions import shrunk
from unbraid.latent.start.evidence import Evidence, weigh
from unbraid.latent.start.grouping import group_contexts
from unbraid.numerics.fdr import q_values


def by_likelihood(
    screening: Screening, active: Bools, *, soft: bool, n_latents: int | None
) -> Solution:
    if not active.any():
        return _empty(screening)
    evidence = _evidence(screening, active)
    found = estimate(evidence, soft=soft, n_latents=n_latents)
    return read_off(evidence, found, np.flatnonzero(active))


def by_projection(
    screening: Screening, active: Bools, *, soft: bool, n_latents: int | None, gamma: float
) -> tuple[Solution, dict[int, int]]:
    """Also returns, for each context that was set aside, the one that stands for it."""
    if not active.any():
        return _empty(screening), {}
    workspace, labels = screening.workspace, screening.labels
    chosen: Ints = np.flatnonzero(active)
    standing_in: dict[int, int] = {}
    if len(chosen) > (most := n_latents or screening.moments.width):
        chosen, standing_in = _representatives(screening, active, soft, most)
    # The method takes contexts greedily, so their order matters.
    chosen = np.array(sorted(chosen, key=lambda k: natural(labels[k])))
    taken = np.append(screening.control, chosen)
    moments = screening.moments[taken]
    if workspace.outside_p_values is None and moments.counts.min() > moments.width + 1:
        covariances, embedding = (
            screening.experiment.covariances()[screening.usable[taken]],
            workspace.embedding,
        )
    else:
        covariances, embedding = shrunk(moments).covariances, np.eye(moments.width)
    solution = solve_by_projection(
        precision_matrices(covariances),
        embedding,
        moments,
        chosen,
        gamma=gamma,
        soft=soft,
        population=screening.experiment.exact,
    )
    return solution, standing_in


def unsupported(screening: Screening, active: Bools, marginal: Bools, soft: bool) -> Bools:
    """The `marginal` contexts that share a direction with no other active one."""
    accompanied = np.zeros(len(active), bool)
    for group in group_contexts(_evidence(screening, active), soft):
        accompanied[np.flatnonzero(active)[group.members]] = len(group.members) > 1
    return marginal & ~accompanied


def find_control(screening: Screening, fdr: float, soft: bool) -> tuple[int, list[int]]:
    """The likeliest control, and other contexts that differ from it and would do as well."""
    moments = screening.moments
    if not moments.width:
        return int(moments.counts.argmax()), []
    candidates = control_candidates(moments, screening.kurtosis)
    if len(candidates) == 1:
        return candidates[0], []
    charge = float(critical(1))
    costs: dict[int, tuple[float, float]] = {}
    for candidate in candidates:
        active = q_values(screening.p_values(candidate)) < fdr
        solution = by_likelihood(screening, active, soft=soft, n_latents=None)
        fit = goodness(solution, moments, screening.kurtosis)
        unhit = len(solution.weights) - len({new.node for new in solution.mechanisms})
        parts = int(np.count_nonzero(solution.edges)) + len(solution.overlapping) + unhit
        excess = float(fit.statistics.sum() - critical(fit.degrees * len(active)))
        costs[candidate] = excess + charge * (parts + 2 * len(solution.mechanisms)), excess
    best, excess = min(costs.values())
    tied = [k for k in candidates if costs[k][0] <= best + charge / 2 + CLOSE * max(excess, 0)]
    # Experimenters tend to measure the control most.
    winner = min(tied, key=lambda k: -moments.counts[k])
    return winner, [k for k in tied if k != winner]


def _empty(screening: Screening) -> Solution:
    everything = screening.moments.merged()
    return no_latents(everything.means[0], everything.covariances[0])


def _evidence(screening: Screening, active: Bools) -> Evidence:
    workspace, moments = screening.workspace, screening.moments
    basis, variances = workspace.basis, workspace.feature_noise
    used = basis[basis.any(axis=1)]
    noise = NoiseModel(
        None if variances is None else basis.T * variances @ basis,
        workspace.noise_holds_for,
        used.T if len(used) == moments.width else None,
    )
    return weigh(moments[~active].merged(), moments[active], screening.kurtosis[active], noise)


def _representatives(
    screening: Screening, active: Bools, soft: bool, most: int
) -> tuple[Ints, dict[int, int]]:
    """The strongest context of each latent, since the method takes only one."""
    evidence, index = _evidence(screening, active), np.flatnonzero(active)
    groups = group_contexts(evidence, soft)
    if len(groups) > most:
        raise InputError(
            f"The contexts change {len(groups)} different directions, and the projection method "
            f"has room for {most} latents. Use the likelihood method, or fewer contexts."
        )
    leaders = {
        int(index[k]): int(index[group.members[0]]) for group in groups for k in group.members[1:]
    }
    return index[[group.members[0] for group in groups]], leaders
