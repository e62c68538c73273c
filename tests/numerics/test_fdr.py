import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import false_discovery_control

from unbraid.numerics.fdr import q_values, simes


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20), st.integers(0, 5))
def test_agrees_with_scipy_and_counts_unlisted_tests(p_values, unlisted):
    found = q_values(np.array([np.nan, *p_values]), len(p_values) + unlisted)
    expected = false_discovery_control(p_values + [1] * unlisted)[: len(p_values)]
    assert_allclose(found, [np.nan, *np.atleast_1d(expected)], atol=1e-15)


def test_simes_is_the_least_adjusted_p_value_and_can_skip_the_smallest():
    p_values = np.array([0.001, 0.03, 0.035, 0.5, np.nan])
    assert simes(p_values, 5) == np.nanmin(q_values(p_values, 5))
    assert simes(p_values, 5, first=2) == 0.035 * 5 / 3
