"""Poisson regression for every gene at once: `E[x] = depth * rate * exp(design @ coefficients)`.

The likelihood needs only the sums by context and covariate, so no row is read again. A sweep fits
the contexts and each categorical covariate in turn (iterative proportional fitting), and then takes
the step in all coefficients that would be Newton's if rates were even. Sweeps are extrapolated.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Floats
from unbraid.measure.regression import Regression
from unbraid.measure.terms import Csr

# Each context and level is given this many counts at the gene's overall rate. That keeps a zero sum
# finite, and leaves it near no change where next to nothing was expected.
PRIOR_COUNTS = 0.5
SETTLED = 1e-3  # squared length of a sweep's step, in standard errors
MAX_SWEEPS = 200
LONGEST_STEP = 2.0  # in any row's log rate, for the steps that are not exact
LINEAR_STEP = 0.5  # sweeps are extrapolated once no coefficient moves by more
MOST_EXTRAPOLATION = 50.0
SHARE_ROUNDS = 3
STRAIGHT = 0.003  # root mean square change in log depth that is not worth another round
TINY = 1e-200
HELD_CELLS = 2_000_000  # patterns x genes that are fitted at once


def fit_rates(regression: Regression, sums: Floats, start: Floats | None = None) -> Floats:
    """(K + Q, p) coefficients of the log rate, from `matrix.T @ counts`."""
    overall = np.maximum(regression.overall(sums), PRIOR_COUNTS) / regression.weights.sum()
    if regression.layout.baseline is None and len(sums) == regression.layout.n_contexts:
        coefficients = (sums + PRIOR_COUNTS) / (regression.totals[:, 1:2] * overall + PRIOR_COUNTS)
        np.log(coefficients, out=coefficients)
    else:
        problem, coefficients = _Problem.of(regression), np.zeros(sums.shape)
        if start is not None:
            coefficients += start
            coefficients[regression.common] -= np.log(overall)
        for genes in _runs(len(overall), problem.matrix.shape[0]):
            problem.improve(coefficients[:, genes], sums[:, genes], overall[genes])
    coefficients[regression.common] += np.log(overall)
    regression.centre(coefficients, logs=True)
    return coefficients


def fit_shares(
    regression: Regression, sums: Floats, weights: Floats, start: Floats
) -> tuple[Regression, Floats]:
    """Refit with each row's rates scaled so that `rates @ weights` is 1, as its depth makes them.

    A depth that is measured from the counts curves along a numeric covariate that moves many genes.
    """
    refitted, coefficients, used = regression, start, np.flatnonzero(weights)
    factors = np.ones(len(regression.weights))
    for _ in range(SHARE_ROUNDS):
        totals = np.zeros(len(regression.weights))
        for genes in _runs(len(used), len(totals)):
            totals += (
                np.exp(regression.matrix @ coefficients[:, used[genes]]) @ weights[used[genes]]
            )
        bend, factors = np.log(totals * factors), 1 / totals
        if np.average(bend**2, weights=regression.weights) < STRAIGHT**2:
            break
        refitted = replace(regression, patterns=regression.patterns.deepened(factors))
        coefficients = fit_rates(refitted, sums, coefficients)
    return refitted, coefficients


def expected_sums(regression: Regression, coefficients: Floats, groups: Csr) -> Floats:
    """The fitted counts, summed over `groups` of the patterns."""
    used = np.flatnonzero(np.diff(groups.indptr))
    matrix, depths = regression.matrix[used], (groups[used] * regression.weights[used, None]).T
    runs = _runs(coefficients.shape[1], len(used))
    return np.hstack([depths @ np.exp(matrix @ coefficients[:, genes]) for genes in runs])


def _runs(n_genes: int, n_patterns: int) -> Iterator[slice]:
    step = HELD_CELLS // n_patterns + 1
    return (slice(start, start + step) for start in range(0, n_genes, step))


@dataclass(frozen=True, eq=False)
class _Problem:
    """The prior counts are rows of the design, so that nothing else need know of them."""

    regression: Regression
    matrix: Csr
    prior: Floats  # of the added rows
    blocks: list[tuple[slice, Csr]]  # the contexts, then each categorical covariate

    @classmethod
    def of(cls, regression: Regression) -> "_Problem":
        width, numeric = regression.matrix.shape[1], regression.numeric
        matrix = sparse.vstack([regression.matrix, sparse.eye_array(width)], format="csr")
        spans = [slice(0, regression.layout.n_contexts), *regression.factors]
        blocks = [(span, matrix[:, span]) for span in spans]
        priors = np.full(width, PRIOR_COUNTS)
        priors[numeric] = 0.0
        return cls(regression, matrix, priors, blocks)

    def improve(self, found: Floats, sums: Floats, overall: Floats) -> None:
        """`found`, which is relative to the `overall` rates, is brought to the optimum."""
        observed = sums + self.prior[:, None]
        going, gram = np.arange(len(overall)), self.regression.gram
        last_end, last_step = np.zeros((2, *sums.shape))
        for sweep in range(MAX_SWEEPS):
            end = self._sweep(found[:, going], observed[:, going], overall[going])
            step = end - found[:, going]
            change = step - last_step[:, going]
            weighted = gram @ change
            squares = np.maximum((weighted * change).sum(axis=0), np.finfo(float).tiny)
            back = np.clip((weighted * step).sum(axis=0) / squares, -MOST_EXTRAPOLATION, 0.5)
            moved = end - last_end[:, going]
            back *= (sweep > 0) & (np.abs(moved).max(axis=0) < LINEAR_STEP)
            back /= np.maximum(np.abs(back * moved).max(axis=0) / LONGEST_STEP, 1)
            found[:, going] = end - back * moved
            last_end[:, going], last_step[:, going] = end, step
            length = ((gram @ step) * step).sum(axis=0) * overall[going] * (1 - back) ** 2
            if not len(going := going[length > SETTLED]):
                break

    def _sweep(self, start: Floats, observed: Floats, overall: Floats) -> Floats:
        regression, end = self.regression, start.copy()
        expected = np.exp(self.matrix @ start)
        expected[: -len(start)] *= np.outer(regression.weights, overall)
        expected[-len(start) :] *= self.prior[:, None]
        for span, block in self.blocks:
            step = np.log(observed[span] / (block.T @ expected))
            if span.start == 0 and regression.layout.baseline is not None:
                step = regression.solve_contexts(regression.totals[:, 1:2] * step)
                step /= np.maximum(np.abs(step).max(axis=0) / LONGEST_STEP, 1)
            end[span] += step
            expected *= np.exp(block @ step)
        gradient = observed - self.matrix.T @ expected
        direction = regression.solve(gradient)
        change = self.matrix @ direction
        largest = np.maximum(change.max(axis=0), -change.min(axis=0)) + TINY
        curvature = np.einsum("ij,ij,ij->j", change, change, expected) + TINY
        length = (gradient * direction).sum(axis=0) / curvature
        return end + direction * np.minimum(length, LONGEST_STEP / largest)
