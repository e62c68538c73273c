"""From a first fit to the final graph, for a given assignment of contexts to nodes."""

from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Bools
from unbraid.latent.likelihood.noise import with_noise
from unbraid.latent.likelihood.objective import Problem
from unbraid.latent.likelihood.optimum import Optimum, ancestors_of, optimise, too_faint
from unbraid.latent.search.calibration import context_cuts, context_misfits
from unbraid.latent.search.links import select_links
from unbraid.latent.search.orders import reorder, reread
from unbraid.latent.start.active import Active
from unbraid.latent.start.first_guess import with_misfit

FINAL_TOLERANCE = 1e-3  # nats a parameter, times rows: exact moments then give 1e-9
NOISY = 0.8  # a reliability low enough to have misled the first order
ROUNDS = 5
STILL = 0.1  # standard errors
MOST_ROWS = 10_000  # past these, a round would only chase the error of the noise variances
STILL_WEIGHT = 0.8  # what a context is worth is known no better than this ratio


def searched(
    active: Active, problem: Problem, fit: Optimum, members: list[int]
) -> tuple[Problem, Optimum]:
    """Select links, allowing for noise, misfit and cuts."""
    if fit.stranded:
        return problem, fit
    noise = active.noise_model.covariance(problem, fit.state, rough=True)
    if noise is not None:
        fit = optimise(problem, with_noise(problem, fit, noise))
    if too_faint(problem).all():
        return calibrated(active, problem, fit)
    problem, fit = _reweighed(active, problem, select_links(problem, fit), members, 1)
    if noise is None and fit.state.overlapping.any():
        # An edge that is wrong or missing shows as an overlap, which would pass for noise.
        fit = select_links(problem, reorder(problem, fit)[0])
    return calibrated(active, problem, fit)


def finished(
    active: Active, problem: Problem, fit: Optimum, members: list[int]
) -> tuple[Problem, Optimum, Bools]:
    """Allow for the misfit that the graph leaves, settle the order, and converge.

    Also returns the pairs whose direction is in doubt.
    """
    problem, fit = _reweighed(active, problem, fit, members, ROUNDS)
    moved, doubtful = reorder(problem, fit)
    if (moved.state.edges != fit.state.edges).any():
        problem, again = calibrated(active, problem, moved)
        if again is not moved:
            moved, doubtful = reorder(problem, again)
    return problem, _converged(problem, moved), doubtful


def _reweighed(
    active: Active, problem: Problem, fit: Optimum, members: list[int], rounds: int
) -> tuple[Problem, Optimum]:
    """Count each context for what it is worth, given the misfit that the graph leaves."""
    for _ in range(rounds):
        new = with_misfit(problem, active, members, context_misfits(active, problem, fit, members))
        ratios = new.weights / problem.weights
        if ratios.min() > STILL_WEIGHT and ratios.max() < 1 / STILL_WEIGHT:
            break
        problem, fit = new, select_links(new, optimise(new, fit.state))
    return problem, fit


def calibrated(active: Active, problem: Problem, fit: Optimum) -> tuple[Problem, Optimum]:
    """Noise and cuts are read from a fit, which they move in turn."""
    rough, rereading = True, not problem.soft
    for left in reversed(range(ROUNDS)):
        before, rough = fit.state, rough and left > 0
        noise = active.noise_model.covariance(problem, before, rough=rough)
        state = with_noise(problem, fit, noise)
        cuts = context_cuts(problem, fit) if problem.interventions == "auto" else problem.cuts
        moved = max(
            np.abs(cuts - problem.cuts).max(),
            np.abs(state.resting_overlap - before.resting_overlap).max(),
            np.abs(state.reliability - before.reliability).max(),
        )
        # No sample of these rows would show a change that is small beside its standard error.
        if moved > STILL / np.sqrt(min(problem.weights.mean(), MOST_ROWS)):
            problem = replace(problem, cuts=cuts)
            # Overlaps are chosen again for the edges' sake.
            fit = select_links(problem, optimise(problem, state), overlaps=bool(state.edges.any()))
            if rereading and fit.state.reliability.min() < NOISY:
                again = reread(problem, fit)
                fit, rereading = again, again is not fit
        elif rough and active.noise_model.features is not None:
            rough = False
        else:
            break
    return problem, fit


def _converged(problem: Problem, fit: Optimum) -> Optimum:
    """Soft interventions identify only ancestry, so for them every ancestor gets a weight."""
    state = fit.state
    if problem.soft:
        state = replace(state, edges=ancestors_of(problem, state.edges)[problem.target])
    fit = optimise(
        problem,
        state,
        FINAL_TOLERANCE * state.whitening.size / float(problem.contexts.counts.mean()),
    )
    return replace(fit, stranded=False)
