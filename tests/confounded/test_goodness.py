import numpy as np
import pytest

from unbraid.confounded.result.goodness import NetworkGoodness
from unbraid.numerics.misfit import Departure


def departure(means, covariances):
    """Of one context with exact moments of 4 features."""
    return Departure(
        np.array([[means], [covariances]]), np.full((2, 1), 1e-9), np.array([[4], [10]])
    )


def test_means_that_edges_were_fitted_to_are_explained_only_as_far_as_the_weights_hold():
    goodness = NetworkGoodness(departure(0.0, 0.0), departure(9.0, 1.0), bend=0.5)
    assert goodness.explained.item() == pytest.approx(0.75)


def test_a_large_shift_that_is_explained_does_not_hide_covariances_that_are_not():
    goodness = NetworkGoodness(departure(0.0, 0.9), departure(100.0, 1.0))
    assert goodness.explained.item() == pytest.approx(0.1, abs=0.01)
