import numpy as np
from numpy.testing import assert_allclose
from sklearn.decomposition import FactorAnalysis

from unbraid.numerics.factors import factor_analysis


def test_finds_the_number_of_factors_and_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 3)) @ rng.normal(size=(3, 20))
    rows += rng.normal(size=rows.shape) * rng.uniform(0.5, 2, 20)
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    correlation = rows.T @ rows / len(rows)
    found = factor_analysis(correlation, 1 / np.diag(np.linalg.inv(correlation)), len(rows), 0, 10)
    reference = FactorAnalysis(3, tol=1e-8, svd_method="lapack").fit(rows)
    assert (found.axes.shape[1], found.complete) == (3, True)
    assert_allclose(found.noise, reference.noise_variance_, rtol=5e-3)


def test_noise_has_no_factors():
    correlation = np.corrcoef(np.random.default_rng(1).normal(size=(50, 400)))
    assert factor_analysis(correlation, np.ones(50), 400, 0, 10).axes.shape[1] == 0
