from dataclasses import replace

import numpy as np
import pytest

import unbraid as ub
from tests.confounded.models import in_standard_units
from unbraid.confounded.likelihood.optimum import refine
from unbraid.confounded.search.search import _neighbours, explore, settle, with_confounders
from unbraid.confounded.search.sharpen import Sharpened


def true_fit(**protocol):
    truth = ub.simulate.confounded(**protocol)
    _, data, at = in_standard_units(truth, 1000)
    return refine(at, truth.B != 0, data)


@pytest.mark.parametrize("count", [2, 5])
def test_a_start_with_too_few_or_too_many_confounders_is_recounted(count):
    assert settle(with_confounders(true_fit(), count), True, False).at.A.shape[1] == 3


def test_exploring_changes_the_number_of_confounders():
    start = with_confounders(true_fit(n_features=8, n_confounders=1, n_intervened=6), 3)
    assert explore([start], True, False).at.A.shape[1] == 1


def test_an_edge_that_no_intervention_orients_is_turned_round_at_no_cost(monkeypatch):
    truth = ub.simulate.confounded(7, 1, degree=0, targets={"x7": "x7"})
    B = truth.B.copy()
    B[1, 0] = B[2, 1] = B[2, 3] = 0.8
    _, data, at = in_standard_units(replace(truth, B=B), 1000)
    fit = refine(at, B != 0, data)
    monkeypatch.setattr(
        "unbraid.confounded.search.search.refine", lambda *start: refine(*start, (0.0, 0))
    )
    turned = list(_neighbours(fit, False, False))
    assert len(turned) == 3
    for other in turned:
        assert (other.graph & fit.graph.T).any()
        assert other.found.value == pytest.approx(fit.found.value, abs=1e-6)


def test_an_edge_is_borne_out_if_the_interventions_alone_give_it_the_same_clear_weight():
    fit = true_fit()
    at = np.argwhere(fit.graph)
    (faint, other), B = map(tuple, at[:2]), fit.at.B.copy()
    B[faint] = fit.edge_errors()[faint]
    factor = replace(fit, at=replace(fit.at, B=B.copy()))
    B[other] *= 1.5
    borne_out = Sharpened(factor, replace(fit, at=replace(fit.at, B=B)), True).borne_out()
    np.testing.assert_array_equal(np.argwhere(borne_out), at[2:])
