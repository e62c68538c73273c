"""Poisson regression for every gene at once: `E[x] = depth * rate * exp(design @ coefficients)`.

The likelihood needs only the sums by context and covariate, so no row is read again. It is
maximised by Newton's method. Each step is solved by conjugate gradients, with the Hessian that even
rates would give, which all genes share, as the preconditioner.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Floats, runs
from unbraid.measure.regression import Regression
from unbraid.measure.terms import Csr

# Each context and level is given this many counts at the gene's overall rate. That keeps a zero sum
# finite, and leaves it near no change where next to nothing was expected.
PRIOR_COUNTS = 0.5
SETTLED = 0.1  # squared length of a step, in standard errors, that leaves a negligible next one
MAX_STEPS = 100
LONGEST_STEP = 1.5  # rise in any row's log rate, up to which a step is sure to gain
SOLVED = 0.003  # share of a step's gain below which a conjugate gradient is the last
MAX_GRADIENTS = 50
SHARE_ROUNDS = 3
STRAIGHT = 0.003  # root mean square change in log depth that is not worth another round
TINY = 1e-200
CELLS_AT_ONCE = 2_000_000  # patterns x genes that are fitted at once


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
    by_gene = _runs(coefficients.shape[1], len(used))
    return np.hstack([depths @ np.exp(matrix @ coefficients[:, genes]) for genes in by_gene])


def _runs(n_genes: int, n_patterns: int) -> Iterator[slice]:
    return runs(n_genes, CELLS_AT_ONCE // n_patterns + 1)


@dataclass(frozen=True, eq=False)
class _Problem:
    """The prior counts are rows of the design, so that nothing else need know of them."""

    regression: Regression
    matrix: Csr
    prior: Floats  # what the added rows add to the sums
    blocks: list[tuple[slice, Csr]]  # in each of which a row has one entry

    @classmethod
    def of(cls, regression: Regression) -> "_Problem":
        """A slope gets a row on either side of the mean, or a rare gene's could be infinite."""
        each = sparse.eye_array(regression.matrix.shape[1], format="csr")
        added = sparse.vstack([each, -each[regression.numeric]], format="csr")
        matrix = sparse.vstack([regression.matrix, added], format="csr")
        blocks = [(span, matrix[:, span]) for span in (regression.common, *regression.factors)]
        return cls(regression, matrix, PRIOR_COUNTS * added.sum(axis=0), blocks)

    def improve(self, found: Floats, sums: Floats, overall: Floats) -> None:
        """`found`, which is relative to the `overall` rates, is brought to the optimum."""
        going, real = np.arange(len(overall)), len(self.regression.weights)
        for _ in range(MAX_STEPS):
            observed = sums[:, going] + self.prior[:, None]
            expected = np.exp(self.matrix @ found[:, going])
            expected[:real] *= np.outer(self.regression.weights, overall[going])
            expected[real:] *= PRIOR_COUNTS
            # These have exact steps, which reach a silenced or fiftyfold rate at once.
            for span, block in self.blocks:
                ratios = observed[span] / (block.T @ expected)
                found[span, going] += np.log(ratios)
                expected *= block @ (ratios - 1) + 1
            gradient = observed - self.matrix.T @ expected
            step = self._newton_step(gradient, expected)
            rise = (self.matrix @ step).max(axis=0)
            found[:, going] += step / np.maximum(rise / LONGEST_STEP, 1)
            if not len(going := going[np.vecdot(gradient.T, step.T) > SETTLED]):
                break

    def _newton_step(self, gradient: Floats, expected: Floats) -> Floats:
        step, gained = np.zeros(gradient.shape), np.zeros(gradient.shape[1])
        going, residual = np.arange(len(gained)), gradient
        direction = self.regression.solve(residual)
        size = np.vecdot(residual.T, direction.T)
        for _ in range(MAX_GRADIENTS):
            curved = self.matrix.T @ (expected * (self.matrix @ direction))
            length = size / (np.vecdot(direction.T, curved.T) + TINY)
            step[:, going] += length * direction
            gained[going] += length * size
            residual = residual - length * curved
            solved = self.regression.solve(residual)
            before, size = size + TINY, np.vecdot(residual.T, solved.T)
            direction = solved + size / before * direction
            left = length * size > SOLVED * np.maximum(gained[going], SETTLED / 10)
            if not left.any():
                break
            if not left.all():
                going, size, expected = going[left], size[left], expected[:, left]
                residual, direction = residual[:, left], direction[:, left]
        return step
