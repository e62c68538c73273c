import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri
from statsmodels.regression.linear_model import OLS

import unbraid as ub
from tests.screens import assert_moments, in_small_blocks, measurements, reported
from unbraid.measure.terms import scatters_by

FEATURES = ["a", "b", "c"]


@pytest.mark.parametrize("streamed", [False, True])
def test_shifts_are_those_of_least_squares_in_an_unbalanced_design(streamed, monkeypatch):
    if streamed:
        in_small_blocks(monkeypatch)
    frame, rng = measurements(300), np.random.default_rng(1)
    day = np.where(
        (frame["label"] == "ctrl") & (rng.random(300) < 0.7), 0, rng.integers(3, size=300)
    )
    frame[FEATURES] += (
        np.outer(day**2 + 4 * (frame["label"] == "ctrl"), frame[FEATURES].std()) + 1e6
    )
    days = pd.get_dummies(day, dtype=float).to_numpy()[:, 1:]
    design = np.c_[days, pd.get_dummies(frame["label"], dtype=float)]
    shifts = days @ np.linalg.lstsq(design, frame[FEATURES] - 1e6)[0][:2]
    experiment = ub.read(frame.assign(day=day), context="label", batch="day")
    frame[FEATURES] -= shifts - shifts.mean(axis=0)
    assert_moments(experiment, frame, 1e-6)


def test_contexts_that_no_batch_links_to_the_control_are_left_out():
    frame = measurements()
    frame["day"] = np.where(frame["label"] == "Müller", "late", "early")
    experiment = ub.read(frame, context="label", control="ctrl", batch="day")
    assert_moments(experiment, frame[frame["day"] == "early"].drop(columns="day"))
    assert "cannot be told apart for 'Müller'" in reported(experiment)
    with pytest.raises(ub.InputError, match="cannot be told apart"):
        ub.read(frame, context="label", control="Müller", batch="day")


def test_rows_with_no_batch_are_counted():
    frame = measurements()
    experiment = ub.read(frame, context="label", batch=[None] * 5 + ["one"] * 55)
    assert_moments(experiment, frame.iloc[5:])
    assert "5 rows with no batch" in reported(experiment)


def test_numeric_covariates_and_errors_are_those_of_least_squares():
    rng = np.random.default_rng(0)
    label, day = rng.integers(3, size=900), rng.integers(4, size=900)
    dose = rng.normal(size=900) + 3 * label
    values = rng.normal(size=(900, 2)) + np.outer(dose + day**2, [1, -2]) + label[:, None] / 4
    found = ub.effects(ub.read(values, context=label, control=0, covariates=dose, batch=day))
    design = np.c_[np.eye(3)[label][:, 1:], np.eye(4)[day], dose]
    literal = OLS(values[:, 0], design).fit()
    assert_allclose(found.estimate["x0"], literal.params[:2])
    assert_allclose(found.std_error["x0"], literal.bse[:2], rtol=0.03)
    assert_allclose(ndtri(found.p_value["x0"] / 2), ndtri(literal.pvalues[:2] / 2), rtol=0.03)


def test_guides_are_one_joint_regression():
    rng = np.random.default_rng(0)
    guides = pd.DataFrame(rng.random((1500, 5)) < 0.3, columns=list("abcde"))
    guides["b"] = guides["a"] ^ (rng.random(1500) < 0.1)
    values = rng.normal(size=(1500, 2)) + guides[["a"]].to_numpy()
    found = ub.effects(ub.read(values, guides=guides))
    literal = OLS(values[:, 0], np.c_[guides, np.ones(1500)].astype(float)).fit()
    assert_allclose(found.estimate["x0"], literal.params[:5], atol=1e-7)
    assert_allclose(found.std_error["x0"], literal.bse[:5], rtol=0.1)  # each has its own variance


def test_guides_that_come_only_together_are_named():
    rng = np.random.default_rng(0)
    guides = pd.DataFrame(rng.random((300, 2)) < 0.3, columns=["a", "c"]).assign(b=lambda x: x["a"])
    found = ub.effects(ub.read(rng.normal(size=(300, 2)) + 3 * guides[["a"]].values, guides=guides))
    assert "come only together: 'a', 'b'" in reported(found)
    assert (found.p_value.loc[["a", "b"]] > 0.5).all(axis=None)


@pytest.mark.parametrize("alone", [True, False])
def test_a_covariate_that_cannot_be_told_from_the_contexts_is_named(alone):
    frame, rng = measurements(), np.random.default_rng(0)
    frame["age"], frame["size"] = rng.normal(size=(2, len(frame)))
    frame["dose"] = 0.37 * (frame["label"] == "Müller") + (0 if alone else frame["age"])
    blamed = "'dose'" if alone else "'age', 'dose'"
    with pytest.raises(ub.InputError, match=f"covariate {blamed} cannot .* contexts 'Müller':"):
        ub.read(frame, context="label", control="ctrl", covariates=["size", "age", "dose"])


def test_covariates_that_repeat_each_other_do_no_harm():
    frame = measurements().assign(age=np.random.default_rng(0).normal(size=60))
    frame["months"] = 12 * frame["age"]
    once = ub.read(frame, context="label", covariates="age", ignore="months")
    assert_allclose(ub.read(frame, context="label", covariates=["age", "months"]).means, once.means)


@pytest.mark.parametrize("width", [6, 60])
def test_batches_that_differ_in_spread_give_no_latent(width):
    found = []
    for seed in range(6):
        rng, label = np.random.default_rng(seed), np.arange(2400) % 4
        noisy = rng.random(2400) < np.array([0.5, 0.1, 0.9, 1.0])[label]
        values = rng.normal(size=(2400, 2)) @ rng.normal(size=(2, width))
        values += rng.normal(size=values.shape) * (1 + noisy[:, None])
        found += ub.fit_latent(ub.read(values, context=label, control=0, batch=noisy * 1)).nodes
    assert len(found) <= 1


@pytest.mark.parametrize("width", [30, 100])
def test_many_batches_with_few_controls_each_show_only_a_real_change_of_variance(width):
    rng, batch = np.random.default_rng(0), np.repeat(np.arange(12), 460)
    label = (batch + 1) * np.tile(np.arange(460) >= 60, 12)
    values = rng.normal(size=(len(batch), width))
    values[label == 1] += 4 * np.outer(rng.normal(size=400), rng.normal(size=width)) / width**0.5
    values *= rng.lognormal(0, 0.4, (12, 1))[batch]
    experiment = ub.read(values, context=label, batch=batch, control=0)
    q, found = ub.check(experiment)["q_value"], ub.effects(experiment)
    assert list(q.index[q < 0.01]) == ["1"]
    assert ((found.estimate / found.std_error) ** 2).mean(axis=1).max() < 1.7


def test_a_change_of_variance_is_still_found_among_such_batches():
    rng, label = np.random.default_rng(0), np.arange(2400) % 3
    noisy = rng.random(2400) < np.array([0.5, 0.2, 0.9])[label]
    values = rng.normal(size=(2400, 4)) * (1 + noisy[:, None])
    values[label == 1, 0] *= 2
    model = ub.fit_latent(ub.read(values, context=label, control=0, batch=noisy * 1))
    assert model.targets == {"1": "1", "2": None}


def test_a_low_mean_of_a_few_skewed_rows_is_no_finding():
    rng = np.random.default_rng(0)
    values = rng.lognormal(size=(3000, 200)) * (rng.random((3000, 200)) < 0.2)
    label = np.minimum(np.arange(3000) // 30, 40)
    p = ub.effects(ub.read(values, context=label, control=40)).p_value.to_numpy()
    assert np.mean(p < 0.001) < 0.003


def test_a_spread_that_few_rows_link_to_the_control_is_known_to_be_uncertain():
    rng, label = np.random.default_rng(0), np.arange(2400) % 4
    noisy = rng.random(2400) < np.array([0.1, 0.0, 1.0, 1.0])[label]
    values = rng.normal(size=(2400, 20)) * (1 + noisy[:, None])
    values += rng.normal(size=(2400, 2)) @ rng.normal(size=(2, 20))
    table = ub.check(ub.read(values, context=label, control=0, batch=noisy * 1))
    assert table["q_value"].min() > 0.001


@pytest.mark.filterwarnings("error")
def test_a_feature_that_is_zero_in_a_context_and_the_control_has_not_moved():
    label, well = np.arange(60) // 20, np.arange(60) // 10
    values = np.c_[np.random.default_rng(0).normal(size=60), np.zeros(60)]
    values[[45, 55], 1] = 2.5
    found = ub.effects(ub.read(values, context=label, control=0, replicate=well))
    assert found.p_value.loc["1", "x1"] == 1


def test_small_contexts_are_multiplied_once_and_not_in_every_block(monkeypatch):
    in_small_blocks(monkeypatch)
    label, values = np.arange(120) % 20, np.random.default_rng(0).normal(size=(120, 9))
    experiment, calls = ub.read(values, context=label), []
    assert experiment.pooled.shape == (9, 9)
    counted = lambda *arguments: calls.append(1) or scatters_by(*arguments)  # noqa: E731
    monkeypatch.setattr("unbraid.measure.moments.scatters_by", counted)
    literal = [np.cov(values[label == int(experiment.contexts[k])].T, bias=True) for k in (7, 2)]
    assert_allclose(experiment.covariances(None, [7, 2]), literal)
    assert len(calls) == 1
