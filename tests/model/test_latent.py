"""What a fitted latent model predicts and scores."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import unbraid as ub

TRUTH = ub.simulate.latent(n_latents=4, n_features=12, shift=2, noise=0.4)
MODEL = ub.fit_latent(TRUTH.exact())


@pytest.mark.parametrize("contexts", [(), *combinations(TRUTH.Bk, 1), *combinations(TRUTH.Bk, 2)])
def test_predicts_combinations_that_were_never_run(contexts):
    mean, covariance = TRUTH.moments(contexts)
    prediction = MODEL.predict(contexts)
    assert_allclose(prediction.mean, mean, atol=1e-4)
    assert_allclose(prediction.covariance, covariance, atol=1e-4)


def test_setting_a_latent_moves_its_descendants_only():
    node = MODEL.nodes[1]
    rows = MODEL.sample(40_000, do={node: 3.0})
    latents = (rows - MODEL.mean) @ MODEL.unmixing.T
    total = np.linalg.inv(np.eye(4) - MODEL.adjacency)[1]
    assert_allclose(latents.mean(), 3 * total, atol=0.03)


def test_score_is_the_gain_in_log_likelihood_of_the_rows():
    sample = TRUTH.sample(300, seed=1)
    gains = [
        multivariate_normal(*TRUTH.moments(label)).logpdf(rows[TRUTH.features])
        - multivariate_normal(*TRUTH.moments()).logpdf(rows[TRUTH.features])
        for label, rows in sample.table.groupby("context")
    ]
    assert MODEL.score(sample.experiment()) == pytest.approx(np.mean(gains), abs=1e-3)


def test_transform_is_the_best_linear_estimate():
    mixing, covariance = MODEL.cross_covariance().to_numpy(), TRUTH.moments()[1]
    assert_allclose(MODEL.readout, np.linalg.solve(covariance, mixing).T, atol=1e-4)


def test_labels_may_be_numbers():
    table = TRUTH.sample(500).table
    model = ub.fit_latent(
        ub.read(table.assign(context=table["context"].factorize()[0]), context="context", control=0)
    )
    assert model.predict([1, 2]).mean.equals(model.predict(["1", "2"]).mean)
    assert model.predict(do={1: 2}).mean.equals(model.predict(do={"1": 2.0}).mean)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODEL.predict("nothing"), "No context is labelled 'nothing'"),
        (lambda: MODEL.predict({"guide1": 1}), "do="),
        (lambda: MODEL.predict(do={"x0": 1}), "Cannot set 'x0'"),
        (lambda: MODEL.predict(do={"guide1": "high"}), "finite number"),
        (lambda: MODEL.sample(["guide1"]), "number of rows"),
        (lambda: MODEL.score({}), "Expected an Experiment"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ub.InputError, match=message):
        call()
