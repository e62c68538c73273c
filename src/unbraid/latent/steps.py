"""Moving the likelihood's parameters.

A target's readout `b' V` is known very precisely, yet is a product of many weights. So a step is
bent, at second order, to move the latents `(I - A)^-1 V` exactly as its first order says.
"""

from dataclasses import replace

import numpy as np

from unbraid.arrays import Floats
from unbraid.latent.likelihood import Problem, State, total_effects


def stepped(state: State, step: Floats, *, soft: bool) -> State:
    """`step` holds a relative change of the whitening, then the offset, weights and overlaps."""
    r, (m, d) = len(state.offset), state.weights.shape
    relative, links = step[: r * r].reshape(r, r), step[r * r + r :]
    change, overlap = np.zeros((m, d)), np.zeros((d, d))
    n_edges = np.count_nonzero(state.edges)
    change[state.edges], overlap[state.overlapping] = links[:n_edges], links[n_edges:]
    if n_edges and not soft:
        rewired, relative = change @ total_effects(state.weights), relative.copy()
        drift = relative[:d].copy()
        drift[:m, :d] += rewired
        relative[:m] -= rewired @ drift
    return replace(
        state,
        whitening=state.whitening + relative @ state.whitening,
        offset=state.offset + relative @ state.offset + step[r * r : r * r + r],
        weights=state.weights + change,
        overlap=state.overlap + overlap + overlap.T,
    )


def holding_latents(before: State, after: State) -> State:
    """`after`, with the whitening that gives it the latents of `before`."""
    m, d = before.weights.shape
    turn = np.eye(len(before.offset))
    turn[:m, :d] -= (after.weights - before.weights) @ total_effects(before.weights)
    return replace(after, whitening=turn @ after.whitening, offset=turn @ after.offset)


def regressed_on_parents(problem: Problem, state: State) -> State:
    """The best weights, scales and offsets for these latents, if there is no noise.

    With large total effects the likelihood is a narrow valley that curves in the weights but is
    straight in the latents, and this returns a step to its floor.
    """
    (m, d), contexts = state.weights.shape, problem.contexts
    latents = total_effects(state.weights) @ state.whitening[:d]
    means = np.vstack([contexts.means, problem.baseline.means]) @ latents.T
    counts = np.append(contexts.counts, problem.baseline.counts)
    weights, scale, offset = np.zeros((m, d)), np.ones(d), state.offset.copy()
    for node in range(m):
        own, family = problem.mechanism == node, [*np.flatnonzero(state.edges[node]), node]
        scatter = problem.scatter - np.tensordot(problem.weights[own], contexts.covariances[own], 1)
        unhit, centred = counts * ~np.append(own, False), means[:, family]
        centre = unhit @ centred / unhit.sum()
        scatter = latents[family] @ scatter @ latents[family].T
        scatter += (centred - centre).T * unhit @ (centred - centre)
        row = np.linalg.solve(scatter, np.eye(len(family))[-1])
        weights[node, family[:-1]] = -row[:-1] / row[-1]
        scale[node] = np.sqrt(abs(row[-1]) * (problem.rows - problem.weights[own].sum()))
        offset[node] = -scale[node] * (centre @ row) / row[-1]
    whitening = state.whitening.copy()
    whitening[:m] = scale[:m, None] * (latents[:m] - weights @ latents)
    return replace(
        state, whitening=whitening, offset=offset, weights=scale[:m, None] * weights / scale
    )
