"""Total effects: what a context on one feature does to each other, along all paths."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Bools, Floats
from unbraid.confounded.detect.counts import as_knocked_out, straightened
from unbraid.confounded.detect.shifts import PLAIN, Shifts, rescaled
from unbraid.confounded.result.solution import NetworkSolution
from unbraid.confounded.start.network import Network
from unbraid.numerics.closure import total_effects, transitive_closure

LISTED = 3.0  # standard errors, which keep about all that a q-value of 0.05 would


@dataclass(frozen=True)
class Totals:
    """(causes, n) each, in the units of `Shifts`; NaN where the contexts do not show it."""

    weights: Floats  # for each unit that the cause moves
    errors: Floats
    scores: Floats
    changes: Floats  # under the cause's contexts, as measured; NaN if they come from the graph
    change_errors: Floats

    def most_significant(self, most: int) -> tuple[Bools, int]:
        """The entries to list, and how many there are in all. Past `most`, only plain ones are."""
        known = ~np.isnan(self.scores)
        if (count := int(known.sum())) <= most:
            return known, count
        sizes = np.abs(self.scores)
        return sizes > max(np.partition(sizes[known], -most)[-most], LISTED), count


def totals_of(
    shifts: Shifts, network: Network, solution: NetworkSolution, settled: Bools
) -> Totals:
    """From the means wherever a context shifted one target, and else from `settled` edges."""
    B, errors = (
        rescaled(part, solution.scale, shifts.scale) for part in (solution.B, solution.errors)
    )
    found = _with_paths(_from_means(shifts, network), shifts, B * solution.edges, errors, settled)
    found.scores[np.arange(len(shifts.causes)), shifts.causes] = np.nan  # a cause on itself
    return found


def _from_means(shifts: Shifts, network: Network) -> Totals:
    """Ratios of mean effects, with the contexts on a cause alone as instruments. They use no graph.

    A ratio to a move of few standard errors has no honest interval, so those causes are left NaN.
    """
    causes, control, knocked = shifts.causes, shifts.control, network.knocked
    linear = as_knocked_out(straightened(shifts, network.direct.responding), knocked)
    moves = (linear.estimate * shifts.alone)[:, causes].T
    measured = (
        np.any(np.abs(linear.z_scores[:, causes]) * shifts.alone[:, causes] > PLAIN, axis=0)
        | knocked[causes]
    )
    precisions = shifts.alone[:, causes].T / shifts.by_chance * measured[:, None]

    def pooled(shares: Floats, table: Shifts) -> tuple[Floats, Floats]:
        rows = sparse.csr_array(shares)
        shared = np.outer(shares.sum(axis=1) ** 2, table.variance[control])
        return rows @ table.estimate, rows.power(2) @ table.variance + shared

    def over(shares: Floats, totals: Floats) -> Floats:
        return shares / np.where(measured, totals, 1.0)[:, None]

    changes, change_variances = pooled(over(precisions, precisions.sum(axis=1)), shifts)
    weights, variances = pooled(over(precisions * moves, np.vecdot(precisions, moves**2)), linear)
    own = np.sqrt(variances[np.arange(len(causes)), causes] * ~knocked[causes])[:, None] * weights
    together = np.zeros(1)
    if shifts.covariance is not None:
        together = shifts.covariance[causes] / np.sqrt(
            np.outer(shifts.spread[causes], shifts.spread)
        )
    errors = np.sqrt(np.maximum(variances + own**2 - 2 * together * own * np.sqrt(variances), 0))
    scores = weights / np.sqrt(variances + np.finfo(float).tiny)
    found = weights, errors, scores, changes, np.sqrt(change_variances)
    return Totals(*(np.where(measured[:, None], part, np.nan) for part in found))


def _with_paths(found: Totals, shifts: Shifts, B: Floats, errors: Floats, settled: Bools) -> Totals:
    """`found`, and for the other causes the sums over the graph's paths, where every entry that
    could lie on such a path is `settled`. The edges' `errors` are taken as independent.
    """
    missing = np.flatnonzero(np.isnan(found.weights[:, 0]))
    if not len(missing):
        return found
    G, (heads, tails) = total_effects(B), np.nonzero(B)
    weights, spreads = found.weights.copy(), found.errors.copy()
    reach = transitive_closure(B.T != 0) | np.eye(len(B), dtype=bool)
    for row, cause in zip(missing, shifts.causes[missing].tolist(), strict=True):
        unknown = reach[~settled[:, reach[cause]].all(axis=1)].any(axis=0)
        totals = G[:, cause] / G[cause, cause] * reach[cause]
        head, tail = heads[reach[cause, tails]], tails[reach[cause, tails]]
        slopes = (G[:, head] - np.outer(totals, G[cause, head])) * totals[tail]
        weights[row] = np.where(unknown, np.nan, totals)
        spreads[row] = np.sqrt(slopes**2 @ errors[head, tail] ** 2) * reach[cause]
    scores = np.where(
        np.isnan(found.scores), weights / (spreads + np.finfo(float).tiny ** 0.5), found.scores
    )
    return Totals(weights, spreads, scores, found.changes, found.change_errors)
