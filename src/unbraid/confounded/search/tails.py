"""Edges that only a few extreme rows support, as when two rare genes happen to share a cell."""

from functools import partial

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.confounded.likelihood.optimum import NetworkFit, edge_charges
from unbraid.numerics.fourth import Summarize, by_context

# A smaller inflation of an edge's variance leaves the search's choice as it was. That keeps edges
# which the likelihood needs although, among near-equivalent ones, their own errors are wide.
HEAVY = 1.2


def fragile(fit: NetworkFit, summarize: Summarize) -> Bools:
    """The edges that no longer pay their charge once their test allows for the rows' tails.

    An edge's score is a sum of products, of the cause's noise and of the effect's noise without
    the edge. Its variance is taken from those products, and not from a Gaussian's.
    """
    data, (effects, causes) = fit.data, np.nonzero(fit.graph)
    P, weights = fit.found.P, fit.at.B[fit.graph]
    noise = P @ fit.at.W / P.diagonal()[:, None] / data.scale
    ends = np.unique(np.concatenate([effects, causes]), return_inverse=True)
    sums = partial(_sums, noise[ends[0]], ends[1].reshape(2, -1), weights, len(data.counts))
    effect, cause, product, fourth = summarize(sums)
    gaussian = (1 / data.counts) @ (effect * cause + 2 * product**2)
    inflation = fourth.sum(axis=0) / np.maximum(gaussian, np.finfo(float).tiny)
    wald = (weights / fit.edge_errors()[fit.graph]) ** 2
    # Unlike Wald's statistic, the score's cannot exceed the number of rows.
    score = wald / (1 + wald / data.rows)
    weak = np.zeros_like(fit.graph)
    weak[fit.graph] = (inflation > HEAVY) & (score < inflation * edge_charges(data)[causes])
    return weak


def _sums(
    noise: Floats, ends: Ints, weights: Floats, n_contexts: int, rows: Floats, contexts: Ints
) -> tuple[Floats, ...]:
    """(K, edges) sums of `u^2`, `v^2`, `u v` and `(u v)^2`: the effect's noise and the cause's."""
    sums = np.zeros((4, n_contexts, len(weights)))
    for k, own in by_context(rows, contexts):
        u, v = (noise @ own.T)[ends]
        u += weights[:, None] * v
        sums[:3, k] = np.vecdot(u, u), np.vecdot(v, v), np.vecdot(u, v)
        u *= v
        sums[3, k] = np.vecdot(u, u)
    return tuple(sums)
