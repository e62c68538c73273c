"""Read the latents, their equations and standard errors off the fitted likelihood."""

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.algebra import critical, dots, power
from unbraid.latent.directions import best_cuts
from unbraid.latent.likelihood.objective import geometry
from unbraid.latent.result.identification import identified
from unbraid.latent.result.solution import Edge, Mechanism, Solution, noise_factors
from unbraid.latent.search.structure import Structure
from unbraid.latent.start.active import Active
from unbraid.numerics.moments import Moments

LEAST_VARIANCE = 1e-12  # of an intervened latent, so that a clamped one still has a `B_k`
UNDETERMINED = 1e-10  # share of a link's information below which its error is simply huge


def read_off(active: Active, structure: Structure, contexts: Ints, detected: Bools) -> Solution:
    """`contexts` numbers the active contexts as the solution should, and `detected` says
    which of them passed the test for an effect."""
    problem, state = structure.problem, structure.fit.state
    shape, d, r = geometry(problem, state), problem.n_nodes, len(state.offset)
    strength = problem.membership @ active.each.gains[structure.members]
    leading = np.array(
        [
            np.where(problem.target == t, strength, -np.inf).argmax()
            for t in np.unique(problem.target)
        ]
    )
    # Soft interventions fix a latent only up to its ancestors. Of all those choices, take the one
    # for which its strongest context is perfect.
    total = np.eye(d)
    total[: len(leading)] = shape.total[leading]
    innovations = np.linalg.inv(total)
    weights = np.eye(d) - innovations
    if not problem.soft:
        weights = np.pad(state.weights, ((0, d - len(leading)), (0, 0)))

    loadings = np.pad(np.sqrt(state.reliability)[:, None] * shape.directions, ((0, 0), (0, r - d)))
    dual = power(loadings @ loadings.T, -1)
    forward = state.whitening @ active.whitening
    backward = np.linalg.inv(forward)
    moments = structure.fit.whitened(active.contexts)
    mechanisms = [
        mechanism
        for k, label in enumerate(contexts.tolist())
        for mechanism in _mechanisms(
            structure, k, label, moments[k : k + 1], loadings, total, innovations, shape.total
        )
    ]
    errors, z_scores = _standard_errors(structure, total, leading)
    edges = (total - np.eye(d) if problem.soft else weights) * (not structure.fit.stranded)
    solution = Solution(
        mean=active.origin - backward @ state.offset,
        mixing=backward @ loadings.T @ innovations,
        unmixing=total @ dual @ loadings @ forward,
        readout=total @ loadings @ forward,
        unmixing_noise=total @ (dual - np.eye(d)) @ total.T,
        noise_factors=backward @ noise_factors(np.eye(r) - loadings.T @ loadings),
        feature_noise=np.zeros(r),
        weights=weights,
        variances=np.ones(d),
        mechanisms=mechanisms,
        edges=[
            Edge(j, i, edges[i, j], errors[i, j], z_scores[i, j])
            for i, j in np.argwhere(edges).tolist()
        ],
        identified=np.ones(d, bool),
    )
    uncut = _only_shifted(structure)
    return identified(
        solution, contexts[detected], structure.doubtful, problem.interventions, uncut
    )


def _only_shifted(structure: Structure) -> Bools:
    """(d,) nodes with no parent and no change of variance: nothing shows that they were cut."""
    problem, fit = structure.problem, structure.fit
    node, d = problem.target[problem.mechanism], problem.n_nodes
    rows = 1 / (1 / problem.weights + 1 / problem.baseline.counts[0])
    changed = np.bincount(node, rows * np.log(fit.at.variances) ** 2 / 2, d)
    parents = np.bincount(problem.target, fit.state.edges.sum(axis=1), d)
    return (changed < critical(np.bincount(node, minlength=d))) & (parents == 0)


def _mechanisms(
    structure: Structure,
    k: int,
    label: int,
    moments: Moments,
    loadings: Floats,
    total: Floats,
    innovations: Floats,
    cuts: Floats,
) -> list[Mechanism]:
    """One context's new equations, from its own mean and variance. `loadings` maps `e` to `u`."""
    nodes = structure.targets[k]
    lengths = np.linalg.norm(loadings[nodes], axis=1)
    q = loadings[nodes] / lengths[:, None]
    problem, own = structure.problem, np.eye(len(total))[nodes]
    # The part of its parents' effect that the context takes away from each target's noise term.
    cut = total[nodes] - own
    if k in structure.members:
        place = structure.members.index(k)
        cut[0] = cuts[place] - own[0] if problem.soft else problem.cuts[place] * cut[0]
    elif problem.interventions == "auto":
        shares, information = best_cuts(
            q, q + _across(lengths[:, None] * (cut @ loadings), q), moments.covariances[0]
        )
        partial = moments.counts[0] * information * (1 - shares) ** 2 > critical(1)
        cut *= np.where(partial, np.clip(shares, 0, 1), 1)[:, None]
    weights = (total[nodes] - own - cut) @ innovations
    pull = lengths[:, None] * (cut @ loadings)
    lengthwise = dots(pull, q)
    b = q + _across(pull, q)
    # The readouts are the targets themselves, so their means are known best.
    shifts = np.linalg.lstsq(b @ loadings[nodes].T, b @ moments.means[0])[0]
    left = dots(b @ moments.covariances[0], b) + dots(pull, pull) - lengthwise**2 + 2 * lengthwise
    variances = np.maximum(1 - dots(cut, cut) + (left - 1) / lengths**2, LEAST_VARIANCE)
    means = total[:, nodes] @ shifts
    return [
        Mechanism(label, node, float(means[node] - row @ means), float(variance), row)
        for node, variance, row in zip(nodes, variances, weights, strict=True)
    ]


def _across(vectors: Floats, directions: Floats) -> Floats:
    """Each vector less its part along its own unit direction."""
    return vectors - dots(vectors, directions)[:, None] * directions


def _standard_errors(structure: Structure, total: Floats, leading: Ints) -> tuple[Floats, Floats]:
    """Of the edges when latents have variance 1, by the delta method, and the weights' z-scores."""
    problem, state, information = structure.problem, structure.fit.state, structure.fit.information
    row, parent = np.nonzero(state.edges)
    child, errors = problem.target[row], np.full(total.shape, np.nan)
    if information is None or not len(row):
        return errors, errors
    scale = np.sqrt(np.abs(np.diag(information)))
    inverse = power(information / scale / scale[:, None], -1, UNDETERMINED) / scale / scale[:, None]
    covariance, shown = total @ total.T, np.isin(row, leading)
    variance = np.diag(covariance)
    # How each weight moves each latent's log standard deviation.
    if problem.soft:
        by_weight = np.eye(len(total))[:, child] * total[:, parent] * shown / variance[:, None]
    else:
        by_weight = total[:, child] * covariance[:, parent] / variance[:, None]
    jacobian = np.eye(len(row)) + state.weights[row, parent, None] * (
        by_weight[parent] - by_weight[child]
    )
    spread = dots(jacobian @ inverse[: len(row), : len(row)], jacobian)
    errors[child[shown], parent[shown]] = np.sqrt(spread * variance[parent] / variance[child])[
        shown
    ]
    z_scores = np.full(total.shape, np.nan)
    raw = state.weights[row, parent] / np.sqrt(np.diag(inverse)[: len(row)])
    z_scores[child[shown], parent[shown]] = raw[shown]
    return errors, z_scores
