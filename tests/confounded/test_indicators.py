import numpy as np

import unbraid as ub
from tests.confounded.models import in_standard_units
from unbraid.confounded.likelihood.optimum import refine
from unbraid.confounded.search.indicators import with_indicators


def widened(rows, **options):
    truth = ub.simulate.confounded(n_intervened=3, **options)
    experiment, data, at = in_standard_units(truth, rows)
    return at, with_indicators(refine(at, truth.B != 0, data), experiment.summarize)


def test_indicators_follow_the_true_loadings_and_none_of_the_noise():
    at, wider = widened(20_000)
    assert wider.indicators == 3
    with_residuals = at.W @ wider.covariances[wider.control, :10, 10:] * wider.scale[10:]
    assert ub.metrics.loadings_error(with_residuals, at.A) < 0.04
    assert np.linalg.eigvalsh(wider.covariances).min() > 0


def test_gaussian_confounders_have_no_indicator():
    assert widened(1000, laws=["gaussian"])[1].indicators == 0
