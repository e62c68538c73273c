import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import unbraid as ub

PAIR = {0: np.eye(2), 1: 2 * np.eye(2)}


def test_counts_means_and_control_come_as_people_have_them():
    means = pd.DataFrame({"x1": [4.0, 2.0], "x0": [3.0, 1.0]}, index=[1, 0])
    experiment = ub.Experiment.from_moments(PAIR, counts=50, means=means, control=[0])
    assert_array_equal(experiment.counts, [50, 50])
    assert_array_equal(experiment.means, [[1, 2], [3, 4]])
    assert experiment.control == "0"


@pytest.mark.parametrize("options", [{"counts": [5, 6]}, {"means": 0.0}, {"control": [0, 1]}])
def test_other_forms_are_refused_by_name(options):
    with pytest.raises(ub.InputError, match=next(iter(options))):
        ub.Experiment.from_moments(PAIR, **options)


@pytest.mark.parametrize("rank", [3, 10])
@pytest.mark.parametrize("stored", [np.float32, lambda matrix: matrix.round(6)])
def test_rounding_adds_no_direction(rank, stored):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(10, rank)))[0]
    matrix = axes * np.linspace(1, 5, rank) @ axes.T
    for build, expected in [
        (ub.Experiment.from_moments, matrix),
        (ub.Experiment.from_precisions, np.linalg.pinv(matrix, 1e-10)),
    ]:
        (covariance,) = build({"a": stored(matrix)}).covariances()
        assert np.linalg.matrix_rank(covariance) == rank
        assert_allclose(covariance, expected, atol=1e-5)
