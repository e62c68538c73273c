"""Total effects: what a context on one feature does to each other, along all paths."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Bools, Floats
from unbraid.confounded.detect.counts import as_knocked_out, knockouts, straightened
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
    causes, knocked = shifts.causes, network.knocked | knockouts(shifts, shifts)
    linear = as_knocked_out(straightened(shifts, network.direct.responding), knocked)
    k, t = np.nonzero(shifts.alone)
    rows, moves, precisions = (
        np.searchsorted(causes, t),
        linear.estimate[k, t],
        1 / shifts.by_chance[k],
    )
    sure = np.abs(moves) > PLAIN * np.sqrt(linear.total_variance[k, t])
    measured = (np.bincount(rows, sure, len(causes)) > 0) | knocked[causes]

    def pooled(table: Shifts, levers: Floats) -> tuple[Floats, Floats]:
        """Each cause's regression of the effects on the `levers`, and its variance."""
        totals = np.bincount(rows, precisions * levers**2)[rows] + np.finfo(np.float32).tiny
        values = table.like_effects(precisions * levers / totals * measured[rows])
        shares = sparse.csr_array((values, (rows, k)), (len(causes), len(shifts.hit)))
        shared = np.outer(shares.sum(axis=1) ** 2, table.variance[table.control])
        return shares @ table.estimate, shares.power(2) @ table.variance + shared

    changes, change_variances = pooled(shifts, np.ones(len(k)))
    weights, variances = pooled(linear, moves)
    own = np.sqrt(variances[np.arange(len(causes)), causes] * ~knocked[causes])[:, None] * weights
    squares = variances + own**2
    if shifts.has_moments:  # the errors of a cause and its effect go together
        sd = np.sqrt(shifts.spread)
        squares -= (
            2 * shifts.covariance[causes] / np.outer(sd[causes], sd) * own * np.sqrt(variances)
        )
    scores = weights / np.sqrt(variances + np.finfo(np.float32).tiny)
    found = weights, np.sqrt(squares.clip(0)), scores, changes, np.sqrt(change_variances)
    return Totals(*(np.where(measured[:, None], part.astype(float), np.nan) for part in found))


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
