import numpy as np

import unbraid as ub
from tests.confounded.models import in_standard_units
from unbraid.confounded.likelihood.optimum import refine
from unbraid.confounded.search.indicators import with_indicators
from unbraid.confounded.search.scores import basis_functions, basis_slopes, score_functions


def widened(rows, **options):
    truth = ub.simulate.confounded(n_intervened=3, **options)
    experiment, data, at = in_standard_units(truth, rows)
    return at, with_indicators(refine(at, truth.B != 0, data), experiment.summarize)


def test_indicators_follow_the_true_loadings_and_none_of_the_noise():
    at, wider = widened(20_000, n_features=7, seed=2)
    assert wider.indicators == 3
    with_residuals = at.W @ wider.covariances[wider.control, :7, 7:] * wider.scale[7:]
    assert ub.metrics.loadings_error(with_residuals, at.A) < 0.015
    assert np.linalg.eigvalsh(wider.covariances).min() > 0


def test_gaussian_confounders_have_no_indicator():
    assert widened(1000, laws=["gaussian"])[1].indicators == 0


def test_the_score_function_of_few_gaussian_rows_is_near_a_line():
    basis = basis_functions(np.random.default_rng(0).standard_normal((60, 1)))
    gram, grid = basis @ basis.mT, np.linspace(-3, 3, 13)
    phi = score_functions(gram, basis_slopes(gram, 60))
    np.testing.assert_allclose(phi[0] @ basis_functions(grid[:, None])[0], grid, atol=2.5)
