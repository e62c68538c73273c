"""The confounded method from top to bottom. docs/confounded-method.md has its equations."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid.base.arrays import Bools, Ints
from unbraid.confounded.detect.moved import moved_p_values
from unbraid.confounded.detect.shifts import Shifts, rescaled, shifts_of
from unbraid.confounded.likelihood.optimum import NetworkFit, around
from unbraid.confounded.likelihood.standardised import Standardised, standardised
from unbraid.confounded.observed import Observed
from unbraid.confounded.options import NetworkOptions
from unbraid.confounded.paper.method import beyond_covariances, by_tensor
from unbraid.confounded.result.findings import EdgeStandings, judged
from unbraid.confounded.result.goodness import NetworkGoodness, of_effects, of_moments
from unbraid.confounded.result.mechanisms import NewEquations, new_equations
from unbraid.confounded.result.solution import NetworkSolution, of_network, of_sharpened
from unbraid.confounded.result.totals import Totals, totals_of
from unbraid.confounded.search.search import without_confounders
from unbraid.confounded.search.sharpen import sharpened
from unbraid.confounded.start.implied import first_graphs
from unbraid.confounded.start.network import Network
from unbraid.confounded.start.rounds import exact_network, from_effects, with_unsteady
from unbraid.confounded.start.targets import candidate_targets
from unbraid.limits import MAX_COVARIANCE_WORK
from unbraid.numerics.fdr import q_values
from unbraid.numerics.misfit import Grade, grade

CLUSTERED = 0.5  # how much wells or guides may add to the variance of independent rows


@dataclass(frozen=True, kw_only=True)
class NetworkEstimate:
    """Contexts are named by their places in the experiment. Arrays by context follow `observed`."""

    targets: dict[int, Ints]  # for each inferred target: itself, and then its rivals
    q_values: dict[int, float]  # that a context left its targets as they were
    observed: Observed  # the contexts that were fitted
    acted: Bools  # those of them that did something to their targets, and the control
    network: Network
    solution: NetworkSolution
    goodness: NetworkGoodness
    standings: EdgeStandings
    totals: Totals
    new_equations: NewEquations

    @property
    def is_trusted(self) -> bool:
        """Without a graph that fits, whatever the model misses is taken up by confounders."""
        fitted = self.goodness.of(self.acted)
        return self.acted.sum() > 1 and grade(*fitted) in (Grade.WELL, Grade.CLOSELY)


def estimate_network(observed: Observed, options: NetworkOptions) -> NetworkEstimate:
    """A context with no target, the control apart, is one whose target is to be inferred."""
    # 1. Which contexts have a target, and which moved it.
    shifts = shifts_of(observed)
    inferred = candidate_targets(shifts, options.fdr)
    hit, doubted = np.copy(shifts.hit), np.zeros(shifts.size, dtype=bool)
    for k, (target, *rivals) in inferred.items():
        hit[k, target] = True
        doubted[target] |= bool(rivals)
    tested, shifts = replace(observed, hit=hit), replace(shifts, hit=hit)
    q = q_values(moved_p_values(tested, shifts))
    moved = (q < options.fdr) | (np.arange(len(hit)) == shifts.control)
    # A transcript that stays as it was does not show that its guide failed.
    kept = moved | hit.any(axis=1) & shifts.are_counts
    observed, shifts = tested.of_contexts(kept), shifts.of_contexts(kept)

    # 2. The mean effects give the graph, the confounders' moves and the misfit.
    count = 0 if options.method == "tensor" else options.n_confounders
    network = from_effects(shifts, count, options.cycles)

    # 3. Each context's covariance sharpens that, if it follows the same equations.
    solution, data = None, None
    if options.method == "tensor":
        solution = by_tensor(observed, options)
    elif (data := _moments(observed, shifts, network)) is not None:
        solution, network = _by_likelihood(data, observed, shifts, network, options)
    if solution is None:
        network = with_unsteady(network, shifts, options.cycles)
        solution = of_network(network, observed)

    # 4. How well it fits, and what of it is settled.
    fit, goodness = _tested_fit(solution, network, data, observed)
    standings = judged(solution, network, options.cycles, doubted, bool(goodness.rejected.any()))
    return NetworkEstimate(
        targets={int(tested.contexts[k]): found for k, found in inferred.items()},
        q_values=dict(zip(tested.contexts.tolist(), q.tolist(), strict=True)),
        observed=observed,
        acted=moved[kept] | (network.moves * shifts.hit).any(axis=1),
        network=network,
        solution=solution,
        goodness=goodness,
        standings=standings,
        totals=totals_of(shifts, network, solution, standings.identified),
        new_equations=new_equations(network, shifts, solution, fit),
    )


def _moments(observed: Observed, shifts: Shifts, network: Network) -> Standardised | None:
    """Each context's covariance, if its rows are independent and free of counting noise, and if
    that does not cost far more than the effects."""
    work = (len(observed.contexts) + shifts.size) * shifts.size**2
    if not observed.whole.like_covariances or work > MAX_COVARIANCE_WORK:
        return None
    by_rows = np.maximum(observed.variances / shifts.scale**2, shifts.spread)
    # The likelihood is as sharp as the residuals' noise, which may be a small part of a variance.
    between = (shifts.variance * shifts.counts[:, None] - by_rows) / network.residuals.noise
    if np.median(between) > CLUSTERED and not observed.whole.units_agree:
        return None
    return standardised(observed.counts, observed.means, observed.covariances(), observed.hit)


def _by_likelihood(
    data: Standardised,
    observed: Observed,
    shifts: Shifts,
    network: Network,
    options: NetworkOptions,
) -> tuple[NetworkSolution | None, Network]:
    """The solution, and the network that it started from. There is none if edges alone cannot
    explain the moments as well as those are known, or are a longer account than `network`.
    """
    if (exact := exact_network(network, shifts, options.n_confounders, options.cycles)) is None:
        return None, network
    starts = first_graphs(exact.B, shifts, data, options.cycles)
    free = without_confounders(starts, data, options.cycles)
    # The rows' tails can only excuse a misfit, so they are read only if there is one.
    within = (of_moments(free, tails).is_within_sampling for tails in (None, observed.summarize))
    if not any(within):
        return None, network
    fits = sharpened(free, options.n_confounders, options.cycles, observed.summarize)
    return beyond_covariances(of_sharpened(fits, observed), observed, options), exact


def _tested_fit(
    solution: NetworkSolution, network: Network, data: Standardised | None, observed: Observed
) -> tuple[NetworkFit | None, NetworkGoodness]:
    """Covariances that did not choose the graph can still test it, and show each context's gain."""
    if solution.fit is not None:
        return solution.fit, of_moments(solution.fit, observed.summarize)
    if data is None:
        return None, of_effects(network)
    spreads = standardised(data.counts, 0 * data.means, data.covariances, data.hit)
    fit = around(rescaled(solution.B, solution.scale, data.scale), spreads)
    fit = replace(fit, data=replace(spreads, scale=data.scale))
    return fit, of_effects(network).with_covariances(of_moments(fit, observed.summarize))
