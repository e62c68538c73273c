"""What a count is a share of: a row's depth, and the offset that puts most genes at no change.

A plain total would let one dominant gene move all the others. So genes count towards the depth by
how steady they are, and whatever common shift is left in a context is taken out of its means.
"""

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints, runs
from unbraid.measure.terms import CACHED_CELLS
from unbraid.rows.survey import Columns

N_REFERENCE = 1_000  # the most expressed genes hold nearly all that is known of a common shift
BIWEIGHT = 3.5  # robust standard deviations beyond which a gene has no say in the offset
ROUNDS = 6
SMALL_CHANGE = 0.05  # in log rate: below it a gene counts as unmoved, however well it is measured
MAD_TO_SD = 1.4826


def depth_weights(facts: Columns, counted: Bools) -> Floats:
    """For each column, its mean over its variance, at most 1. The mean depth is then 1.

    These are the weights of the likelihood's own estimate of depth, for a negative binomial.
    """
    mean = facts.total[counted] / facts.rows
    variance = facts.squares[counted] / facts.rows - mean**2
    steady = np.divide(mean, variance, out=np.ones(len(mean)), where=variance > mean)
    weights = np.zeros(len(counted))
    weights[counted] = steady / (steady @ mean)
    return weights


def precisions(facts: Columns, genes: Ints) -> Floats:
    """For each column, 1 over its variance among `genes`, and 0 elsewhere."""
    mean, found = facts.total[genes] / facts.rows, np.zeros(len(facts.total))
    found[genes] = 1 / np.maximum(
        facts.squares[genes] / facts.rows - mean**2, np.maximum(mean, 1e-9)
    )
    return found


def reference_genes(weights: Floats, totals: Floats) -> Ints:
    """The columns that hold most of the depth. Equals are all taken, so order does not matter."""
    usable = np.flatnonzero((weights > 0) & (totals > 0))
    least = np.sort(totals[usable])[-N_REFERENCE:].min(initial=np.inf)
    return usable[totals[usable] >= least]


def offsets(changes: Floats, variance: Floats) -> Floats:
    """(K,) the change that most genes share, from (K, r) log fold changes: Tukey's biweight."""
    found = np.zeros(len(changes))
    step = max(CACHED_CELLS // changes.shape[1], 1)
    for rows in runs(len(changes), step):
        found[rows] = _biweight(changes[rows], variance[rows] + (SMALL_CHANGE / 5) ** 2)
    return found


def _biweight(changes: Floats, variance: Floats) -> Floats:
    precision = 1 / variance
    root = np.sqrt(precision)
    order = np.argsort(changes, axis=1)
    running = np.take_along_axis(root, order, axis=1).cumsum(axis=1)
    middle = (running < running[:, -1:] / 2).sum(axis=1, keepdims=True)
    centre = np.take_along_axis(changes, np.take_along_axis(order, middle, axis=1), axis=1)
    spread = MAD_TO_SD * np.median(np.abs(changes - centre) * root, axis=1, keepdims=True)
    precision /= (BIWEIGHT * np.maximum(spread, 1)) ** 2
    for _ in range(ROUNDS):
        gap = changes - centre
        weights = np.maximum(1 - gap**2 * precision, 0) ** 2 * precision
        centre += np.vecdot(weights, gap)[:, None] / weights.sum(axis=1, keepdims=True)
    return centre[:, 0]


def unmoved(changes: Floats, variance: Floats) -> Floats:
    """(r,) from 0 to 1: how well each gene keeps still across contexts, beside the other genes."""
    noise = variance.mean(axis=0)
    moved = np.maximum(np.square(changes).mean(axis=0) - noise, 0)
    return 1 / (1 + moved / (np.quantile(moved, 0.25) + noise + SMALL_CHANGE**2))
