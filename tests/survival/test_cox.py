import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

from unbraid.survival.cox import fit_cox
from unbraid.survival.figures import kaplan_meier


def cohort(seed, n=120, effect=0.6, ticks=None):
    """Three predictors, of which the first acts. `ticks` rounds the times, which makes ties."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, 3))
    death, leaving = rng.exponential(np.exp(-effect * x[:, 0])), rng.exponential(2, n)
    time = np.minimum(death, leaving)
    return x, time if ticks is None else np.ceil(time * ticks), death <= leaving


@given(st.integers(0, 10_000), st.sampled_from([None, 1, 10]), st.sampled_from([0.0, 0.6, 2.5]))
def test_agrees_with_statsmodels(seed, ticks, effect):
    x, time, event = cohort(seed, effect=effect, ticks=ticks)
    expected = PHReg(time, x, status=event, ties="efron").fit()
    fit = fit_cox(x[None, :, :2], x[:, 2:], time, event)
    np.testing.assert_allclose(fit.coefficients[0], expected.params[:2], atol=1e-8)
    np.testing.assert_allclose(fit.errors[0], expected.bse[:2], atol=1e-8)


def test_a_batch_equals_its_designs_one_by_one(monkeypatch):
    monkeypatch.setattr("unbraid.survival.cox.BLOCK_VALUES", 250)
    x, time, event = cohort(0, ticks=5)
    together = fit_cox(x.T[..., None], x[:, :0], time, event)
    for j in range(3):
        alone = PHReg(time, x[:, [j]], status=event, ties="efron").fit()
        assert together.coefficients[j, 0] == pytest.approx(alone.params[0], abs=1e-8)


def test_units_only_rescale_the_coefficient():
    x, time, event = cohort(1)
    plain = fit_cox(x[None], x[:, :0], time, event)
    scaled = fit_cox(1e6 + 1000 * x[None], x[:, :0], time, event)
    np.testing.assert_allclose(1000 * scaled.coefficients, plain.coefficients, rtol=1e-7)


def test_a_wild_outlier_does_not_derail_the_search():
    x, time, event = cohort(2)
    x[np.where(event, time, np.inf).argmin(), 0] = 40
    expected = PHReg(time, x[:, :1], status=event, ties="efron").fit(method="bfgs", gtol=1e-9)
    fit = fit_cox(x[None, :, :1], x[:, :0], time, event)
    assert fit.coefficients[0, 0] == pytest.approx(expected.params[0], abs=1e-5)


def test_no_finite_fit_is_nan_and_spares_the_others():
    x, time, event = cohort(3)
    designs = np.array([x[:, 0], np.ones(len(x)), ~event, -time, -np.argsort(np.argsort(time))])
    fit = fit_cox(designs[..., None], x[:, :0], time, event)
    assert np.isnan(fit.coefficients[:, 0]).tolist() == [False, True, True, True, True]
    assert np.isnan(fit_cox(x[None, :, :1], 2 * x[:, :1], time, event).errors).all()


def test_kaplan_meier_agrees_with_statsmodels():
    _, time, event = cohort(4, ticks=10)
    (times, survival, _, _), expected = kaplan_meier(time, event), SurvfuncRight(time, event)
    at_events = np.isin(times, expected.surv_times)
    np.testing.assert_allclose(survival[at_events], expected.surv_prob, atol=1e-12)


def test_kaplan_meier_interval_agrees_with_lifelines():
    lifelines = pytest.importorskip("lifelines")
    _, time, event = cohort(5, ticks=10)
    times, _, low, high = kaplan_meier(time, event)
    expected = lifelines.KaplanMeierFitter().fit(pd.Series(time), event).confidence_interval_
    np.testing.assert_allclose(np.c_[low, high], expected.loc[times], atol=1e-9)
