"""Edges that only a few extreme rows support, as when two rare genes happen to share a cell."""

from functools import partial

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.confounded.likelihood.optimum import NetworkFit, edge_charges
from unbraid.numerics.fourth import Summarize, form_sums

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
    noise = (P @ fit.at.W / P.diagonal()[:, None] / data.scale).T
    ends = np.unique(np.concatenate([effects, causes]), return_inverse=True)
    forms = partial(_products, noise[:, ends[0]], ends[1].reshape(2, -1), weights)
    sums, squares = form_sums(summarize, forms, len(data.counts))
    (effect, cause, product), fourth = np.split(sums, 3, axis=1), np.split(squares, 3, axis=1)[2]
    gaussian = (1 / data.counts) @ (effect * cause + 2 * product**2)
    inflation = fourth.sum(axis=0) / np.maximum(gaussian, np.finfo(float).tiny)
    wald = (weights / fit.edge_errors()[fit.graph]) ** 2
    # Unlike Wald's statistic, the score's cannot exceed the number of rows.
    score = wald / (1 + wald / data.rows)
    weak = np.zeros_like(fit.graph)
    weak[fit.graph] = (inflation > HEAVY) & (score < inflation * edge_charges(data)[causes])
    return weak


def _products(noise: Floats, ends: Ints, weights: Floats, context: int, rows: Floats) -> Floats:
    """(rows, 3 edges): `u^2`, `v^2` and `u v`, for the effect's noise `u` and the cause's `v`."""
    own = (rows @ noise).T
    v = own[ends[1]]
    u = own[ends[0]] + weights[:, None] * v
    return np.vstack([u * u, v * v, u * v]).T
