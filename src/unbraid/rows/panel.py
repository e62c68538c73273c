"""Whether a few columns of whole numbers are a panel of genes, or an instrument's readings.

Means and variances cannot tell: a light sensor too varies by more than its mean. But sequencing
multiplies. A row's depth scales all of its genes, and each gene is skewed in proportion to its
spread. Both are measured within contexts, since shifts between them skew anything.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from unbraid.base.arrays import Floats, Ints
from unbraid.rows.rows import ChosenRows, Piece
from unbraid.sources.source import is_sparse

# Skewness over the coefficient of variation: 2 for a negative binomial, 3 or more for lognormal
# rates, 0 for even noise, and under 1 for a sum of settings that are drawn uniformly.
MIN_RELATIVE_SKEW = 1.25
SKEW_ERRORS = 3  # standard errors above 0, so that a small table is not skewed by chance
MIN_DEPTH_SPREAD = 0.1  # the coefficient of variation that genes share; libraries differ by more
UNSHARED_PAIRS = 0.25  # of genes, in which opposed programmes may hide the depth
MIN_LOG_DEPTH_SKEW = -0.8  # a product's logarithm is about even; a sum's trails off, at under -1


class _Moments(NamedTuple):
    """Contexts x columns. The last column is the logarithm of the total of the others."""

    sizes: Floats  # (contexts,)
    mean: Floats
    variance: Floats
    third: Floats

    @classmethod
    def of(cls, sizes: Floats, sums: list[Floats]) -> "_Moments":
        """Fisher's unbiased k-statistics, of the contexts that have rows enough for them."""
        n = sizes[sizes > 2, None]
        mean, squares, cubes = (power[sizes > 2] / n for power in sums)
        variance = (squares - mean**2) * n / (n - 1)
        third = (cubes - 3 * mean * squares + 2 * mean**3) * n**2 / ((n - 1) * (n - 2))
        return cls(n[:, 0], mean, np.maximum(variance, 0), third)

    def pooled(self, values: Floats) -> Floats:
        return np.asarray(np.average(values, axis=0, weights=self.sizes))


def varies_as_counts(rows: ChosenRows, columns: Ints) -> bool:
    """One pass. A matrix that comes with a table of genes need not show a depth."""
    sizes, *sums, products = rows.fold(partial(_power_sums, columns))
    moments = _Moments.of(sizes, sums)
    if not (len(moments.sizes) and _mostly_skewed(moments)):
        return False
    if rows.source.var is not None:
        return True
    variance, third = moments.pooled(moments.variance)[-1], moments.pooled(moments.third)[-1]
    even = third >= MIN_LOG_DEPTH_SKEW * variance**1.5
    return bool(even and _shared_variance(sizes, sums[0][:, :-1], products) >= MIN_DEPTH_SPREAD**2)


def _mostly_skewed(moments: _Moments) -> bool:
    level = np.maximum(moments.mean, 1)
    variance = moments.pooled(moments.variance / level**2)[:-1]
    third = moments.pooled(moments.third / level**3)[:-1]
    by_chance = SKEW_ERRORS * np.sqrt(6 / moments.sizes.sum()) * variance**1.5
    return bool(np.mean(third > np.maximum(MIN_RELATIVE_SKEW * variance**2, by_chance)) > 0.5)


def _shared_variance(sizes: Floats, totals: Floats, products: Floats) -> float:
    """The covariance, over the product of the means, that most pairs of columns reach."""
    of_means = totals.T @ (totals / np.maximum(sizes, 1)[:, None])
    pairs = np.triu_indices(len(products), 1)
    shared = (products - of_means)[pairs] / np.maximum(of_means[pairs], 1)
    return float(np.quantile(shared, UNSHARED_PAIRS))


def _power_sums(columns: Ints, piece: Piece) -> tuple[Any, ...]:
    """Each context's sums of the powers 0 to 3, and the products of the columns over all."""
    values = piece.values[:, columns]
    values = (values.toarray() if is_sparse(values) else values).astype(float)
    filled = values.any(axis=1)
    values, membership = values[filled], piece.design.membership[filled].astype(float)
    both = np.column_stack([values, np.log(values.sum(axis=1))])
    times = membership @ np.ones(piece.design.size)  # a row may be in several contexts
    sums = (membership.T @ both**power for power in (1, 2, 3))
    return membership.T @ np.ones(len(values)), *sums, (values.T * times) @ values
