"""From the graph of the mean effects to the likelihood's best graph and confounders."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid.base.arrays import Bools
from unbraid.confounded.likelihood.optimum import FINE, NetworkFit, around, refine, unrestricted
from unbraid.confounded.likelihood.standardised import Standardised
from unbraid.confounded.search.indicators import with_indicators
from unbraid.confounded.search.search import explore, factor_start, first_minimum, with_confounders
from unbraid.confounded.search.tails import fragile
from unbraid.confounded.start.confounders import most_confounders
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


@dataclass(frozen=True)
class Sharpened:
    """Two fits of one graph."""

    factor: NetworkFit  # with confounders and independent noise
    free: NetworkFit  # with `Psi` unrestricted, so from the interventions alone
    explained: bool  # whether the confounders account for the residuals' correlations

    @property
    def best(self) -> NetworkFit:
        """`B` comes from this one, so a wrong number of confounders does not harm it."""
        return self.factor if self.explained else self.free

    def borne_out(self) -> Bools:
        errors, B = self.free.edge_errors(), self.free.at.B
        return (np.abs(B - self.best.at.B) <= AGREEMENT * errors) & (np.abs(B) > BORNE_OUT * errors)


def sharpened(
    free: NetworkFit, count: int | None, cycles: bool, summarize: Summarize | None
) -> Sharpened:
    """`free` is the best graph with `Psi` unrestricted."""
    data = free.data
    count = None if count is None else min(count, most_confounders(data.size))
    factor = _best_with_confounders(free, count, cycles, summarize)
    explained = factor.criterion <= free.criterion
    fit = factor if explained else free
    graph = fit.graph
    if summarize is not None and graph.any():
        graph = graph & ~fragile(fit, summarize)
    fit = refine(replace(fit.at, B=fit.at.B * graph), graph, data, FINE)
    if explained:
        if (graph != free.graph).any():
            free = refine(unrestricted(fit.at.B, data), graph, data)
        return Sharpened(fit, free, True)
    start = factor_start(fit, factor.at.A.shape[1])
    return Sharpened(refine(start, np.zeros_like(graph), data, FINE), fit, False)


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
