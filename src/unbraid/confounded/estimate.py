"""The default estimator from end to end, and the record that both methods fill in."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.confounded.likelihood.optimum import FINE, NetworkFit, refine
from unbraid.confounded.search.indicators import with_indicators
from unbraid.confounded.search.rotation import Confounders, separate
from unbraid.confounded.search.search import (
    explore,
    first_minimum,
    with_confounders,
    without_confounders,
)
from unbraid.confounded.search.tails import fragile
from unbraid.confounded.standardised import Standardised
from unbraid.confounded.start.start import factored, most_confounders, unrestricted
from unbraid.numerics.fourth import Summarize

# In standard errors of the fit that uses the interventions alone: how far from 0 it must put an
# edge to bear it out, and how far from the edge's reported weight it may be.
BORNE_OUT = 3.0
AGREEMENT = 4.0
# Where some features have no intervention, confounders and edges mimic each other and leave many
# local minima. With more features than this, the confounders are measured too well for that.
EXPLORED_FEATURES = 40
# Indicators assume Gaussian noise. They lose their say if their graph is worse for the features
# alone by this much in the criterion, about four edges.
OVERRULED = 60.0


@dataclass(frozen=True, kw_only=True)
class NetworkEstimate:
    """In standard units. `fit` holds `B` and `Psi`; square arrays are laid out as `B`."""

    fit: NetworkFit
    confounders: Confounders
    edges: Bools
    borne_out: Bools  # edges that do not lean on the confounders being few
    edge_covariance: Floats | None  # in row order
    explained: bool = True  # whether the confounders account for the residuals' correlations


def by_likelihood(
    data: Standardised,
    count: int | None,
    cycles: bool,
    summarize: Summarize | None,
    cumulants: Floats | None,
) -> NetworkEstimate:
    """`B` comes from the better of two fits, so a wrong `count` of confounders does not harm it."""
    free = without_confounders(data, cycles)
    count = None if count is None else min(count, most_confounders(data.size))
    factor = _best_with_confounders(free, count, cycles, summarize)
    explained = factor.criterion <= free.criterion
    fit = factor if explained else free
    graph = fit.graph
    if summarize is not None and graph.any():
        graph = graph & ~fragile(fit, summarize)
    fit = refine(replace(fit.at, B=fit.at.B * graph), graph, data, FINE)
    if explained:
        factor, free = fit, refine(unrestricted(fit.at.B, data), graph, data)
    else:
        start = factored(fit.at, fit.imputed, factor.at.A.shape[1], data.rows)
        factor, free = refine(start, np.zeros_like(graph), data, FINE), fit
    return NetworkEstimate(
        fit=fit,
        confounders=separate(factor, summarize, cumulants),
        edges=fit.graph,
        borne_out=_borne_out(fit, free),
        edge_covariance=fit.edge_covariance(),
        explained=explained,
    )


def around(B: Floats, data: Standardised) -> NetworkFit:
    """The best `mu` and unrestricted `Psi` for a `B` that was found some other way."""
    return refine(unrestricted(B, data), np.zeros(B.shape, dtype=bool), data)


def path_errors(estimate: NetworkEstimate, cause: int) -> Floats:
    """(n,) standard errors of the total effects of `cause` that the fitted graph implies."""
    G = estimate.fit.found.G
    if estimate.edge_covariance is None:
        return np.full(len(G), np.nan)
    heads, tails = np.nonzero(estimate.edges)
    effects = G[:, cause] / G[cause, cause]
    slopes = (G[:, heads] - np.outer(effects, G[cause, heads])) * effects[tails]
    return np.sqrt(np.sum(slopes @ estimate.edge_covariance * slopes, axis=1).clip(0))


def _best_with_confounders(
    free: NetworkFit, count: int | None, cycles: bool, summarize: Summarize | None
) -> NetworkFit:
    data, first = free.data, first_minimum(free, count, cycles)
    if data.hit.any(axis=0).all() or not data.groups or data.size > EXPLORED_FEATURES:
        return first
    wider = data if summarize is None else with_indicators(first, summarize)
    if wider.indicators:
        m = wider.indicators if count is None else count
        starts = [with_confounders(_carried(fit, wider), m) for fit in (free, first)]
        found = explore(starts, count is None, cycles)
        guided = with_confounders(_carried(found, data), found.at.A.shape[1])
        if guided.criterion < first.criterion + OVERRULED:
            return guided
    return explore([first], count is None, cycles)


def _carried(fit: NetworkFit, data: Standardised) -> NetworkFit:
    """The graph of `fit` with `Psi` unrestricted, on `data` with or without indicators."""
    B = np.pad(fit.at.B, (0, data.size))[: data.size, : data.size]
    return replace(around(B, data), graph=B != 0)


def _borne_out(fit: NetworkFit, free: NetworkFit) -> Bools:
    errors = np.zeros(fit.graph.shape)
    errors[free.graph] = np.sqrt(free.edge_covariance().diagonal())
    agrees = np.abs(free.at.B - fit.at.B) <= AGREEMENT * errors
    return agrees & (np.abs(free.at.B) > BORNE_OUT * errors)
