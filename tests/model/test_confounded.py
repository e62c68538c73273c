from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import unbraid as ub


@pytest.mark.parametrize("kind", ["do", "stochastic", "knock-down", "shift"])
def test_predictions_for_pairs_never_run_match_the_truth(kind):
    truth = ub.simulate.confounded(6, 2, interventions=kind, cycles=True, seed=1)
    model = ub.fit_confounded(truth.exact(), cycles=True)
    for pair in [(), *combinations(truth.features, 2)]:
        mean, D, E = truth.response(pair)
        predicted = model.predict(pair)
        np.testing.assert_allclose(predicted.mean, mean, atol=1e-4)
        np.testing.assert_allclose(predicted.covariance, D @ D.T + E @ E.T, atol=1e-3)


def test_setting_a_feature_is_a_clamp_whatever_the_contexts_were():
    truth = ub.simulate.confounded(6, 2, interventions="shift")
    model = ub.fit_confounded(truth.exact())
    mean, D, E = replace(truth, interventions="do").response(["x2"])
    predicted = model.predict("x2", do={"x2": mean[1]})
    np.testing.assert_allclose(predicted.mean, mean, atol=1e-5)
    np.testing.assert_allclose(predicted.covariance, D @ D.T + E @ E.T, atol=1e-4)
    np.testing.assert_allclose(model.sample(5, do={"x2": 3.0})["x2"], 3.0, atol=1e-6)


def test_score_is_the_mean_gain_in_log_density():
    truth = ub.simulate.confounded(5, 1, interventions="knock-down")
    model, held_out = ub.fit_confounded(truth.sample(500).experiment()), truth.sample(200, seed=1)

    def density(rows, contexts):
        return multivariate_normal(*vars(model.predict(contexts)).values()).logpdf(rows)

    groups = held_out.table.set_index("context").groupby("context")
    gain = np.mean([density(rows, label) - density(rows, ()) for label, rows in groups])
    assert model.score(held_out.experiment()) == pytest.approx(gain)
    assert gain > 1


def test_a_clamp_has_a_finite_score():
    truth = ub.simulate.confounded(5, 1)
    model = ub.fit_confounded(truth.sample(500).experiment())
    assert 0 < model.score(truth.sample(200, seed=1).experiment()) < 20


def test_scores_follow_the_confounders_as_closely_as_their_reliability_says():
    rows = ub.simulate.confounded().sample(2000)
    model, control = ub.fit_confounded(rows.experiment()), rows.table["context"] == "control"
    scores = model.transform(rows.table[control].drop(columns="context"))
    expected = np.sqrt(model.confounders["reliability"]).mean()
    assert ub.metrics.mcc(scores, rows.latents[control]) == pytest.approx(expected, abs=0.01)
    covariance = np.cov(rows.table[control][model.features].T, scores.T)[:10, 10:]
    np.testing.assert_allclose(model.cross_covariance(), covariance, atol=0.4)
