"""The paper's method as a solution."""

from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.base.errors import InputError
from unbraid.latent.detect.screening import Screening
from unbraid.latent.directions import shrunk
from unbraid.latent.paper.projection import iterative_difference_projection, precision_matrices
from unbraid.latent.result.solution import Edge, Mechanism, Solution, noise_factors
from unbraid.latent.start.active import weigh
from unbraid.latent.start.grouping import group_contexts
from unbraid.numerics.moments import Moments

WEIGHT_CUT = 0.125  # in the paper's scaling: half the smallest weight of its simulations
EXACT_CUT = 1e-4  # for a population's moments, where only rounding is to be cut
EXACT_RANK = 1e-10  # the energy that rounding may leave beyond a matrix's rank


def by_projection(
    screening: Screening,
    active: Bools,
    ranks: Ints,
    *,
    most: int,
    gamma: float,
    soft: bool,
) -> Solution:
    """Fit the held contexts that are `active`, with at most `most` latents.

    The method is greedy, so the order of contexts matters: `ranks` (K,) gives it.
    """
    held, scope = screening.held, screening.scope
    chosen: Ints = np.flatnonzero(active)
    leaders: dict[int, int] = {}
    if len(chosen) > most:
        chosen, leaders = _representatives(screening, active, soft, most)
    taken = np.append(0, chosen[np.argsort(ranks[held.contexts[chosen]])])
    moments, contexts = held.moments[taken], held.contexts[taken]
    if scope.workspace.is_whole and moments.counts.min() > moments.width + 1:
        covariances, embedding = scope.measured.covariances()[contexts], scope.workspace.embedding
    else:
        covariances, embedding = shrunk(moments).covariances, np.eye(moments.width)
    solution = _solved(
        precision_matrices(covariances),
        embedding,
        moments,
        contexts[1:],
        gamma=gamma,
        soft=soft,
        population=scope.measured.exact,
    )
    own = {new.context: new for new in solution.mechanisms}
    copies = [replace(own[leader], context=k) for k, leader in leaders.items()]
    return replace(solution, mechanisms=solution.mechanisms + copies)


def _representatives(
    screening: Screening, active: Bools, soft: bool, most: int
) -> tuple[Ints, dict[int, int]]:
    """The place of each latent's strongest context, since the method takes only one, and for each
    other context the one that stands for it."""
    groups, places = (
        group_contexts(weigh(screening, active), "soft" if soft else "perfect"),
        np.flatnonzero(active),
    )
    if len(groups) > most:
        raise InputError(
            f"The contexts change {len(groups)} different directions, and the projection method "
            f"has room for {most} latents. Use the likelihood method, or fewer contexts."
        )
    contexts = screening.held.contexts[places].tolist()
    leaders = {contexts[k]: contexts[g.members[0]] for g in groups for k in g.members[1:]}
    return places[[group.members[0] for group in groups]], leaders


def _solved(
    precisions: Floats,
    embedding: Floats,
    moments: Moments,
    contexts: Ints,
    *,
    gamma: float,
    soft: bool,
    population: bool,
) -> Solution:
    """`precisions` and `moments` list the control first; `embedding` maps from the coordinates of
    the second to those of the first."""
    exact = population and _have_exact_ranks(precisions)
    found = iterative_difference_projection(precisions, gamma=gamma, exact=exact)
    d, pivots = len(found.H), np.diag(found.B0)
    weights = np.eye(d) - found.B0 / pivots[:, None]
    edges = weights * (np.abs(weights) > (EXACT_CUT if exact else WEIGHT_CUT))
    if soft:
        total = np.linalg.inv(np.eye(d) - weights)
        rank = found.order.targets[np.argsort(found.targets)]
        edges = (total + total.T) * found.ancestors[np.ix_(rank, rank)].T
    unmixing, covariance = found.H @ embedding, moments.covariances[0]
    cross = unmixing @ covariance
    means = (moments.means[1:] - moments.means[0]) @ unmixing.T
    mechanisms = [
        Mechanism(int(k), int(t), float(mean[t]), float(matrix[t, t] ** -2), np.zeros(d))
        for k, t, mean, matrix in zip(contexts, found.targets, means, found.Bk, strict=True)
    ]
    mixing = np.linalg.lstsq(cross @ unmixing.T, cross, rcond=0)[0].T
    return Solution(
        mean=moments.means[0],
        mixing=mixing,
        unmixing=unmixing,
        readout=unmixing,
        unmixing_noise=np.zeros((d, d)),
        noise_factors=noise_factors(covariance - mixing @ cross),
        feature_noise=np.zeros(len(covariance)),
        weights=weights,
        variances=pivots**-2.0,
        mechanisms=mechanisms,
        edges=[Edge(j, i, edges[i, j]) for i, j in np.argwhere(edges).tolist()],
        identified=np.ones(d, bool),
    )


def _have_exact_ranks(precisions: Floats) -> bool:
    """Moments given without counts may still be a sample's. In a population every context differs
    from the control by rank two, and the one on a source by rank one."""
    energy = np.sort(np.linalg.eigvalsh(precisions[1:] - precisions[0]) ** 2)
    bar = EXACT_RANK * energy.sum(axis=1)
    return bool(
        (energy[:, :-2].sum(axis=1) <= bar).all() and (energy[:, :-1].sum(axis=1) <= bar).any()
    )
