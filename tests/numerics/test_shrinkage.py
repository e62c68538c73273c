import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import norm

from unbraid.numerics import shrinkage


def sparse_rows(share, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(20, 1000)) * (rng.random((20, 1000)) < share)
    variance = rng.uniform(0.1, 0.4, truth.shape) ** 2
    return truth, truth + rng.normal(size=truth.shape) * np.sqrt(variance), variance


def test_the_error_is_close_to_that_of_the_true_prior():
    truth, estimate, variance = sparse_rows(0.05)
    slab = 0.05 * norm.pdf(estimate, scale=np.sqrt(1 + variance))
    spike = 0.95 * norm.pdf(estimate, scale=np.sqrt(variance))
    best = slab / (slab + spike) * estimate / (1 + variance)
    found = shrinkage.shrink(estimate, variance)
    error = np.mean((found.mean - truth) ** 2)
    assert error < 1.05 * np.mean((best - truth) ** 2)
    assert_allclose(found.variance.mean(), error, rtol=0.15)


def test_noise_is_shrunk_to_nothing():
    _, estimate, variance = sparse_rows(0)
    assert np.mean(shrinkage.shrink(estimate, variance).mean ** 2) < 0.003 * variance.mean()


def test_a_missing_entry_gets_the_prior_and_moves_no_other():
    _, estimate, variance = sparse_rows(0.05)
    variance[:, 0] = np.inf
    found = shrinkage.shrink(estimate, variance)
    estimate[:, 0] = 50
    assert_allclose(shrinkage.shrink(estimate, variance).mean, found.mean)
    assert (found.mean[:, 0] == 0).all()
