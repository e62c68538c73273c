"""The causal order, from which features change under each intervention."""

import numpy as np
from scipy.special import ndtri

from unbraid.arrays import Bools, Floats, Ints
from unbraid.numerics.closure import transitive_closure

FALSE_CHANGE = 0.01  # the chance of any false change, over all contexts and features
EXACT_ERROR = 1e-9  # stands in for the standard error of exact moments, in standard deviations


def change_sizes(means: Floats, variances: Floats, cumulants: Floats, counts: Floats) -> Floats:
    """(K, n): the larger z-score of a feature's change in mean or variance from context 0."""
    moments = np.array([means, variances])
    spreads = np.array([variances, np.maximum(cumulants + 2 * variances**2, 0)]) / counts[:, None]
    floor = (EXACT_ERROR * np.array([np.sqrt(variances[:1]), variances[:1]])) ** 2
    errors = np.sqrt(spreads[:, 1:] + spreads[:, :1] + floor)
    changes = np.abs(moments[:, 1:] - moments[:, :1])
    return np.max(changes / np.maximum(errors, np.finfo(float).eps * changes + 1e-300), axis=0)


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
    # Bonferroni, for two two-sided tests an entry.
    changed = evidence > -ndtri(FALSE_CHANGE / (4 * sizes.size))
    return np.array(order), transitive_closure(changed & (position[:, None] < position))
