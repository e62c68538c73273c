"""From a first fit to the final graph, for a given assignment of contexts to nodes."""

from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Bools
from unbraid.latent.likelihood.information import Links
from unbraid.latent.likelihood.noise import with_noise
from unbraid.latent.likelihood.objective import Problem
from unbraid.latent.likelihood.optimum import Optimum, ancestry, information_on, optimise
from unbraid.latent.search.links import select_links
from unbraid.latent.search.misfit import robust_edges, stray_dispersion
from unbraid.latent.search.orders import reorder, reread
from unbraid.latent.start.active import Active, worth

FINAL_TOLERANCE = 1e-3  # nats a parameter, times rows: exact moments then give 1e-9
NOISY = 0.8  # a reliability low enough to have misled the first order
NOISE_ROUNDS = 5
STILL = 0.003  # a change of overlap that no sample here would show


def searched(
    active: Active, problem: Problem, fit: Optimum, members: list[int]
) -> tuple[Problem, Optimum]:
    """Select links, allowing for noise. Misfit may lower the weights of the problem's contexts."""
    if fit.stranded:
        return problem, fit
    noise = active.noise_model.covariance(problem, fit.state, rough=True)
    if noise is not None:
        fit = optimise(problem, with_noise(problem, fit, noise))
    fit = select_links(problem, fit)
    if misfits := active.misfits(members):
        dispersion = np.maximum(active.dispersion[members], stray_dispersion(problem, fit))
        problem = replace(problem, weights=worth(problem.contexts.counts, dispersion))
    if misfits or noise is not None or fit.state.overlapping.any():
        fit = _denoised(active, problem, fit, 1 if misfits else NOISE_ROUNDS)
    return problem, fit


def _denoised(active: Active, problem: Problem, fit: Optimum, rounds: int) -> Optimum:
    """The noise is read from the nodes' directions, which it moves in turn."""
    rough = True
    for left in reversed(range(rounds)):
        before, rough = fit.state, rough and left > 0
        noise = active.noise_model.covariance(problem, before, rough=rough)
        fit = select_links(problem, optimise(problem, with_noise(problem, fit, noise)))
        if not problem.soft and fit.state.reliability.min() < NOISY:
            fit = reread(problem, fit)
        if np.abs(fit.state.resting_overlap - before.resting_overlap).max() < STILL:
            if not rough or active.noise_model.features is None:
                break
            rough = False
    return fit


def finished(
    active: Active, problem: Problem, fit: Optimum, members: list[int]
) -> tuple[Optimum, Bools]:
    """Settle the order and converge. Also returns the pairs whose direction is in doubt."""
    moved, doubtful = reorder(problem, fit)
    if (moved.state.edges != fit.state.edges).any() and moved.state.reliability.min() < 1:
        moved, doubtful = reorder(problem, _denoised(active, problem, moved, NOISE_ROUNDS))
    if active.misfits(members):
        moved = robust_edges(problem, moved)
    return _converged(problem, moved), doubtful


def _converged(problem: Problem, fit: Optimum) -> Optimum:
    """Soft interventions identify only ancestry, so for them every ancestor gets a weight."""
    state, information = fit.state, None if problem.soft else fit.information
    if problem.soft:
        state = replace(state, edges=ancestry(problem, state.edges)[problem.target])
    fit = optimise(
        problem,
        state,
        FINAL_TOLERANCE * state.whitening.size / float(problem.contexts.counts.mean()),
    )
    if information is None:
        information = information_on(problem, fit, Links.free_in(state))
    return replace(fit, information=information, stranded=False)
