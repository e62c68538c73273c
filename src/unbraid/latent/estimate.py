"""The latent model from moments, top to bottom: detect, start, search, result."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.algebra import critical
from unbraid.latent.combinations import Fitted, Parts, with_combinations
from unbraid.latent.detect.control import CLOSE, control_candidates
from unbraid.latent.detect.screening import Screening, effect_p_values, with_control
from unbraid.latent.paper.from_projection import by_projection
from unbraid.latent.result.canonical import in_features
from unbraid.latent.result.goodness import goodness
from unbraid.latent.result.identification import identified
from unbraid.latent.result.readoff import read_off
from unbraid.latent.result.solution import ContextResults, Solution, no_latents
from unbraid.latent.search.structure import find_structure
from unbraid.latent.start.active import weigh
from unbraid.latent.start.grouping import group_contexts
from unbraid.numerics.fdr import q_values


@dataclass(frozen=True)
class LatentOptions:
    """The options of `fit_latent`."""

    method: str = "likelihood"
    interventions: str = "auto"
    n_latents: int | None = None
    fdr: float = 0.01
    gamma: float = 0.99
    seed: int = 0

    @property
    def soft(self) -> bool:
        return self.interventions == "soft"


@dataclass(frozen=True)
class LatentEstimate:
    solution: Solution  # in the features' space
    results: ContextResults
    converged: bool


def estimate(
    screening: Screening, ranks: Ints, parts: Parts, options: LatentOptions
) -> LatentEstimate:
    """`ranks` (K,) orders the contexts for the paper's method, which takes them greedily."""
    held, q = screening.held, _q_values(screening, options)
    detected = q[held.contexts] < options.fdr
    # A latent for every context is the paper's setting, and asking for it overrides the tests.
    forced = options.n_latents == len(screening.scope.contexts) - 1
    active = np.arange(len(detected)) > 0 if forced else detected
    converged = True
    if options.method == "projection" and active.any():
        most = options.n_latents or held.moments.width
        found = by_projection(
            screening, active, ranks, most=most, gamma=options.gamma, soft=options.soft
        )
        no_doubt = np.zeros(found.weights.shape, bool)
        solution = identified(
            found, held.contexts[detected], no_doubt, options.interventions, no_doubt[0]
        )
    else:
        by_likelihood = partial(_by_likelihood, detected=held.contexts[detected], options=options)
        fitted = with_combinations(screening, active, {} if forced else parts, by_likelihood)
        solution, converged = fitted.solution, fitted.converged
    solution = solution.padded_to(options.n_latents or 0)

    fit, (explained, p_values, distortion) = goodness(solution, held), np.full((3, len(q)), np.nan)
    hit = np.isin(held.contexts, [new.context for new in solution.mechanisms])
    for whole, part in zip(
        (explained, p_values, distortion),
        (fit.explained, fit.left.p_values, fit.left.distortion),
        strict=True,
    ):
        whole[held.contexts[hit]] = part[hit]
    results = ContextResults(
        control=screening.scope.control,
        q_values=q,
        effect_sizes=screening.effect_sizes,
        explained=explained,
        fit_p_values=p_values,
        distortion=distortion,
        combinations=frozenset(parts),
        several=frozenset(held.contexts[active & ~hit].tolist()),
    )
    return LatentEstimate(in_features(solution, screening.scope), results, converged)


def find_control(screening: Screening, options: LatentOptions) -> tuple[int, list[int]]:
    """Of the held contexts, the likeliest control, and others that would do as well."""
    held, moments = screening.held, screening.held.moments
    if not moments.width:
        return int(held.contexts[moments.counts.argmax()]), []
    candidates = control_candidates(moments, held.kurtosis)
    if len(candidates) > 1:
        costs = {k: _cost_as_control(screening, k, options) for k in candidates}
        best, excess = min(costs.values())
        bar = best + float(critical(1)) / 2 + CLOSE * max(excess, 0)
        # Experimenters tend to measure the control most.
        tied = (k for k in candidates if costs[k][0] <= bar)
        candidates = sorted(tied, key=lambda k: -moments.counts[k])
    winner, *rivals = held.contexts[candidates].tolist()
    return winner, rivals


def _q_values(screening: Screening, options: LatentOptions) -> Floats:
    """A false discovery rate expects some false contexts, and each would become a latent. So one
    that shares a direction with no other must pass for the whole family of tests."""
    p_values, contexts = screening.p_values, screening.held.contexts
    q, family_wise = q_values(p_values), np.minimum(p_values * np.isfinite(p_values).sum(), 1)
    active = (q[contexts] < options.fdr) & (screening.held.moments.width > 0)
    alone = contexts[active & (family_wise[contexts] >= options.fdr)]
    if len(alone):
        groups = group_contexts(weigh(screening, active), options.interventions)
        accompanied = [k for group in groups if len(group.members) > 1 for k in group.members]
        alone = np.setdiff1d(alone, contexts[active][accompanied])
        q[alone] = family_wise[alone]
    return q


def _by_likelihood(
    screening: Screening, active: Bools, *, detected: Ints, options: LatentOptions
) -> Fitted:
    """`detected` lists the contexts that passed the test for an effect."""
    if not active.any() or not screening.held.moments.width:
        everything = screening.baseline(active)
        return Fitted(no_latents(everything.means[0], everything.covariances[0]), lambda *_: [])
    weighed, contexts = weigh(screening, active), screening.held.contexts[active]
    structure = find_structure(
        weighed, interventions=options.interventions, n_latents=options.n_latents
    )
    reading, fit = read_off(weighed, structure), structure.fit
    solution = reading.solution(contexts, np.isin(contexts, detected))
    return Fitted(solution, reading.measure, int(fit.state.overlapping.sum()), not fit.stranded)


def _cost_as_control(
    screening: Screening, place: int, options: LatentOptions
) -> tuple[float, float]:
    """The misfit that a full fit leaves, with a charge for each of its parts, and without."""
    held = with_control(screening.held, place)
    active = q_values(effect_p_values(screening.scope, held)) < options.fdr
    fitted = _by_likelihood(
        replace(screening, held=held),
        active,
        detected=held.contexts[active],
        options=replace(options, n_latents=None),
    )
    solution = fitted.solution
    left = goodness(solution, held).left
    excess = float((left.squares / left.noise * left.degrees).sum() - critical(left.degrees.sum()))
    unhit = len(solution.weights) - len({new.node for new in solution.mechanisms})
    parts = len(solution.edges) + fitted.overlaps + unhit + 2 * len(solution.mechanisms)
    return excess + float(critical(1)) * parts, excess
