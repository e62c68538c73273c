"""The default estimator from end to end, and the record that both methods fill in."""

from dataclasses import dataclass

import numpy as np

from unbraid.arrays import Bools, Floats
from unbraid.confounded.moments import Moments, Summarize
from unbraid.confounded.refine import Fit, refine
from unbraid.confounded.rotation import Confounders, separate
from unbraid.confounded.search import search
from unbraid.confounded.start import factored, most_confounders, unrestricted

# In standard errors of the fit that uses the interventions alone: how far from 0 it must put an
# edge to bear it out, and how far from the edge's reported weight it may be.
BORNE_OUT = 3.0
AGREEMENT = 4.0


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """In standard units. `fit` holds `B` and `Psi`; square arrays are laid out as `B`."""

    fit: Fit
    confounders: Confounders
    edges: Bools
    borne_out: Bools  # edges that do not lean on the confounders being few
    edge_covariance: Floats | None  # in row order
    explained: bool = True  # whether the confounders account for the residuals' correlations


def by_likelihood(
    data: Moments,
    count: int | None,
    cycles: bool,
    summarize: Summarize | None,
    cumulants: Floats | None,
) -> Estimate:
    """`B` comes from the better of two fits, so a wrong `count` of confounders does not harm it."""
    searched = None if count is None else min(count, most_confounders(data.size))
    free, factor = search(data, searched, cycles)
    explained = factor.criterion <= free.criterion
    if explained and not np.array_equal(free.graph, factor.graph):
        free = refine(unrestricted(factor.at.B, data), factor.graph, data)
    elif not explained:
        start = factored(free.at, free.imputed, factor.at.A.shape[1], data.rows)
        factor = refine(start, np.zeros_like(free.graph), data)
    fit = factor if explained else free
    return Estimate(
        fit=fit,
        confounders=separate(factor, summarize, cumulants),
        edges=fit.graph,
        borne_out=_borne_out(fit, free),
        edge_covariance=fit.edge_covariance(),
        explained=explained,
    )


def around(B: Floats, data: Moments) -> Fit:
    """The best `mu` and unrestricted `Psi` for a `B` that was found some other way."""
    return refine(unrestricted(B, data), np.zeros(B.shape, dtype=bool), data)


def path_errors(estimate: Estimate, cause: int) -> Floats:
    """(n,) standard errors of the total effects of `cause` that the fitted graph implies."""
    G = estimate.fit.found.G
    if estimate.edge_covariance is None:
        return np.full(len(G), np.nan)
    heads, tails = np.nonzero(estimate.edges)
    effects = G[:, cause] / G[cause, cause]
    slopes = (G[:, heads] - np.outer(effects, G[cause, heads])) * effects[tails]
    return np.sqrt(np.sum(slopes @ estimate.edge_covariance * slopes, axis=1).clip(0))


def _borne_out(fit: Fit, free: Fit) -> Bools:
    errors = np.zeros(fit.graph.shape)
    errors[free.graph] = np.sqrt(free.edge_covariance().diagonal())
    agrees = np.abs(free.at.B - fit.at.B) <= AGREEMENT * errors
    return agrees & (np.abs(free.at.B) > BORNE_OUT * errors)
