"""Newton's method for graphs whose total effects are large, and that have no measurement noise.

The likelihood is then a narrow valley that curves in the weights but is straight in the latents,
and the Fisher information is a poor guide to it. So each step uses the curvature of the data, and
is followed by a regression of each latent on its parents, which returns it to the valley's floor.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular

from unbraid.base.arrays import Floats, Ints
from unbraid.latent.algebra import dots
from unbraid.latent.likelihood.curvature import RIDGE
from unbraid.latent.likelihood.information import Links
from unbraid.latent.likelihood.objective import Evaluation, Problem, State, evaluate, total_effects
from unbraid.latent.likelihood.steps import stepped

# The variance of a latent, in units of its noise, from which these steps beat cheaper ones. Their
# cost grows so fast with the dimension that the bar does too.
NARROW = 25
WIDEST = 70  # dimensions; the Hessian of a complete graph then takes 0.4 GB
MAX_STEPS = 30
LONGEST_STEP = 2.0
HALVINGS = 12
ROUNDING = 1e-12  # share of a diagonal entry that is added for the factorisation's sake


def is_narrow(problem: Problem, state: State) -> bool:
    noiseless = (state.reliability == 1).all() and not state.overlapping.any()
    whole = not problem.soft and (problem.cuts == 1).all()
    if not whole or not noiseless or len(state.offset) > WIDEST:
        return False
    total = total_effects(state.weights)
    return bool(dots(total, total).max() > max(NARROW, (len(state.offset) / 4) ** 2))


def descend(problem: Problem, state: State, tolerance: float) -> tuple[State, Evaluation, bool]:
    """Returns the last state, the likelihood there, and whether that is the minimum."""
    state = _on_floor(problem, state)
    at, r, (child, parent) = evaluate(problem, state), len(state.offset), np.nonzero(state.edges)
    for _ in range(MAX_STEPS):
        gradient = np.append(at.by_whitening, at.by_weights[state.edges])
        hessian, stray = _gauss_newton(problem, state, at, child, parent)
        root: Floats
        try:
            root = cho_factor(_exact(hessian, stray, state), lower=True, overwrite_a=True)[0]
        except np.linalg.LinAlgError:
            root = _root(hessian, RIDGE * float(problem.weights.min()))
        step = -cho_solve((root, True), gradient, check_finite=False)
        if (promise := -step @ gradient / 2) <= tolerance:
            return state, at, True
        step = np.insert(step / max(np.abs(step).max() / LONGEST_STEP, 1), r * r, np.zeros(r))
        for halving in range(HALVINGS):
            trial = _on_floor(problem, stepped(state, step / 2**halving, soft=False))
            if (there := evaluate(problem, trial)).value < at.value + ROUNDING * abs(at.value):
                break
        else:
            return state, at, bool(promise < 1)
        state, at = trial, there
    return state, at, bool(promise < 1)


def weight_information(problem: Problem, state: State, at: Evaluation, links: Links) -> Floats:
    """As `information.link_information`, for links that are all weights."""
    size = state.whitening.size
    hessian = _gauss_newton(problem, state, at, links.mechanism, links.parent)[0]
    root = _root(hessian[:size, :size], RIDGE * float(problem.weights.min()))
    lost = solve_triangular(root, hessian[:size, size:], lower=True, check_finite=False)
    return hessian[size:, size:] - lost.T @ lost


def _unhit_scatter(problem: Problem, rows: Floats) -> tuple[Floats, Floats]:
    """The scatter and mean of `rows @ x` over the contexts that leave each coordinate alone."""
    contexts, hit = problem.contexts, np.eye(len(rows))[:, problem.mechanism]
    means = np.vstack([contexts.means, problem.baseline.means]) @ rows.T
    counts = np.append(contexts.counts, problem.baseline.counts) * (
        1 - np.pad(hit, ((0, 0), (0, 1)))
    )
    centres = counts @ means / counts.sum(axis=1, keepdims=True)
    spread = np.sqrt(counts)[..., None] * (means - centres[:, None])
    within = problem.scatter - np.tensordot(hit * problem.weights, contexts.covariances, 1)
    return rows @ within @ rows.T + spread.mT @ spread, centres


def _on_floor(problem: Problem, state: State) -> State:
    """The best weights, scales and offsets for these latents."""
    (m, d), latents = state.weights.shape, state.whitening.copy()
    latents[:d] = total_effects(state.weights) @ latents[:d]
    scatters, centres = _unhit_scatter(problem, latents)
    rows = problem.rows - np.bincount(problem.mechanism, problem.weights, len(latents))
    system, scale = np.eye(len(latents)), np.ones(len(latents))
    for node in range(m):
        family = np.append(np.flatnonzero(state.edges[node]), node)
        row = np.linalg.solve(scatters[node][np.ix_(family, family)], np.eye(len(family))[-1])
        system[node, family], scale[node] = row / row[-1], np.sqrt(abs(row[-1]) * rows[node])
    system *= scale[:, None]
    weights = np.where(state.edges, -(system / scale)[:m, :d], 0.0)
    offset = -dots(system, centres)
    return replace(state, whitening=system @ latents, offset=offset, weights=weights)


def _gauss_newton(
    problem: Problem, state: State, at: Evaluation, child: Ints, parent: Ints
) -> tuple[Floats, Floats]:
    """The curvature in a relative change `E` of the whitening, then in the given weights.

    It takes the noise terms' covariances at their expected values, and returns the rest, (r, r).
    """
    (m, d), r, whitening = state.weights.shape, len(state.offset), state.whitening
    total, size = total_effects(state.weights) @ np.eye(d, r), r * r
    spread = whitening @ problem.contexts.covariances @ whitening.T
    pull = (spread @ total[problem.mechanism, :, None]) / np.sqrt(at.variances)[:, None, None]
    precision = problem.membership * problem.weights / at.variances
    spread = np.tensordot(precision, spread - 2 * pull * pull.mT, 1)
    # The latents move by total @ (E + the weights' change @ total), which their contexts resist.
    resistance = np.tensordot(total[:m, :, None] * total[:m, None], spread, (0, 0)).swapaxes(1, 2)
    hessian = np.empty((size + len(child), size + len(child)))
    cross, links = hessian[size:, :size], hessian[size:, size:]
    for node in range(m):
        cross[child == node] = total[parent[child == node]] @ resistance[node].reshape(r, size)
    for node in range(m):
        links[child == node] = total[parent[child == node]] @ cross[:, node * r : node * r + r].T
    scatters, (row, column) = _unhit_scatter(problem, whitening)[0], np.indices((r, r))
    resistance[np.arange(r), :, np.arange(r)] += scatters
    resistance[row, column, column, row] += problem.rows
    hessian[:size, :size], hessian[:size, size:] = resistance.reshape(size, size), cross.T
    hessian.flat[:: len(hessian) + 1] *= 1 + ROUNDING
    hessian.flat[:: len(hessian) + 1] += RIDGE * problem.weights.min()
    slope = np.einsum("iia->ia", scatters) - problem.rows * np.eye(r)
    expected = -(total[:m].T * (problem.membership @ problem.weights)) @ np.eye(m, r)
    _bend(hessian, expected, total, child, parent)
    return hessian, slope - expected


def _exact(hessian: Floats, stray: Floats, state: State) -> Floats:
    """The Hessian itself, which away from the minimum may be indefinite."""
    exact, total = hessian.copy(), total_effects(state.weights)
    _bend(exact, stray, total @ np.eye(len(total), len(stray)), *np.nonzero(state.edges))
    return exact.T


def _bend(hessian: Floats, slope: Floats, total: Floats, child: Ints, parent: Ints) -> None:
    """Add the curvature that comes of bending the steps where the noise terms have this slope."""
    size = slope.size
    bend = (total[parent, :, None] * slope[child, None]).reshape(len(child), size)
    hessian[size:, :size] -= bend
    hessian[:size, size:] -= bend.T
    bend = total[np.ix_(parent, child)] * (slope[child] @ total[parent].T)
    hessian[size:, size:] -= bend + bend.T


def _root(hessian: Floats, ridge: float) -> Floats:
    """A lower Cholesky factor, after as large a ridge as that takes."""
    while True:
        try:
            return cho_factor(hessian.T, lower=True)[0]
        except np.linalg.LinAlgError:
            ridge *= 30
            hessian.flat[:: len(hessian) + 1] += ridge
