import numpy as np

from unbraid.numerics.central import most_central


def test_the_context_that_moves_nothing_is_taken_whatever_the_units():
    means = np.vstack([np.diag([1.0, 500.0, 2.0]), [0.0, 20.0, 0.0]])
    variances = np.array([1.0, 1e4, 1.0])
    assert most_central(means, variances) == 3
    assert most_central(means, variances, np.array([True, True, True, False])) == 0
