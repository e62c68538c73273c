"""The causal order, from which features change under each intervention."""

import numpy as np
from scipy.special import ndtri

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.numerics.closure import transitive_closure

FALSE_CHANGE = 0.01  # the chance of any false change, over all contexts and features
EXACT_ERROR = 1e-9  # stands in for the standard error of exact moments, in standard deviations


def change_sizes(
    means: Floats, covariances: Floats, cumulants: Floats, counts: Floats
) -> tuple[Floats, Floats]:
    """Z-scores of changes from context 0: of each feature (K, n) and covariance (K, n, n).

    A feature's is the larger of those of its mean and its variance.
    """
    variances = np.einsum("kii->ki", covariances)
    products = variances[:, :, None] * variances[:, None, :]
    spreads = np.maximum(np.einsum("kiijj->kij", cumulants) + products + covariances**2, 0)
    second = _z_scores(covariances, spreads / counts[:, None, None], products[0])
    first = _z_scores(means, variances / counts[:, None], variances[0])
    return np.maximum(first, np.einsum("kii->ki", second)), second


def is_change(sizes: Floats) -> Bools:
    """Bonferroni's test, allowing two two-sided tests an entry."""
    return sizes > -ndtri(FALSE_CHANGE / (4 * sizes.size))


def causal_order(sizes: Floats, targets: Ints) -> tuple[Ints, Bools]:
    """The features, causes first, and whether the row is an ancestor of the column.

    The next in order is the feature that those still to come change least. Features without an
    intervention go last, since nothing shows what they cause.
    """
    n = sizes.shape[1]
    evidence = np.zeros((n, n))
    np.maximum.at(evidence, targets, sizes)
    np.fill_diagonal(evidence, 0.0)
    waiting, order = np.unique(targets).tolist(), []
    while waiting:
        order.append(waiting.pop(int(evidence[np.ix_(waiting, waiting)].max(axis=0).argmin())))
    order += np.setdiff1d(np.arange(n), targets).tolist()
    position = np.argsort(order)
    return np.array(order), transitive_closure(is_change(evidence) & (position[:, None] < position))


def _z_scores(values: Floats, variances: Floats, scale: Floats) -> Floats:
    floor = EXACT_ERROR**2 * np.where(scale > 0, scale, 1.0)
    return np.abs(values[1:] - values[0]) / np.sqrt(variances[1:] + variances[0] + floor)
