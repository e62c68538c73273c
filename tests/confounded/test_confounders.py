import numpy as np

from unbraid.confounded.start.confounders import factored


def test_a_weak_confounder_shows_beside_a_strong_one_where_noise_is_small():
    A = np.random.default_rng(0).standard_normal((10, 2)) * [1, 0.15]
    assert factored(A @ A.T + 0.01 * np.eye(10), None, 1000)[0].shape == (10, 2)


def test_a_confounder_that_is_asked_for_and_absent_starts_faint():
    A, noise = factored(np.eye(6), 2, 1000)
    assert np.linalg.matrix_rank(A) == 2
    np.testing.assert_allclose(A @ A.T + np.diag(noise), np.eye(6), atol=0.05)


def test_a_copied_feature_starts_with_some_noise():
    A = np.random.default_rng(0).standard_normal((6, 1))
    covariance = (A @ A.T + np.eye(6))[np.ix_(*[[0, 0, 1, 2, 3, 4, 5]] * 2)]
    assert (factored(covariance, 1, 3)[1] > 1e-4).all()


def test_features_that_are_all_confounder_start_with_a_thousandth_of_their_variance_as_noise():
    A = np.random.default_rng(0).standard_normal((8, 1))
    covariance = A @ A.T + 1e-8 * np.eye(8)
    assert (factored(covariance, 1, 20)[1] / covariance.diagonal()).min() > 0.999e-3


def test_the_rank_of_a_few_rows_is_not_taken_for_confounders():
    rows = np.random.default_rng(0).standard_normal((6, 3)) @ np.kron(np.eye(3), np.ones(20))
    assert factored(rows.T @ rows / 6 + 0.01 * np.eye(60), None, 6)[0].shape[1] <= 2
