"""Data that the model does not quite fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import wishart

import unbraid as ub
from tests.latent.cases import counts, curved, from_moments, read, with_stray_means


def noisy(seed, **options):
    return ub.simulate.latent(**{"density": 0.4, "shift": 2, "noise": 0.3, "seed": seed} | options)


@pytest.mark.parametrize("seed", range(3))
def test_more_rows_lose_no_edge_and_add_none(seed):
    truth = noisy(seed, n_features=12)
    for rows in (20_000, 20_000_000):
        model = ub.fit_latent(with_stray_means(truth, rows, 0.02, seed + 1000))
        assert counts(model, truth, leads=True) == (np.count_nonzero(truth.adjacency), 0)


@pytest.mark.parametrize("seed", range(2))
def test_curved_features_make_no_latent_and_leave_the_edges(seed):
    truth = noisy(seed, n_features=20)
    model = ub.fit_latent(curved(truth, 2000, seed + 1000))
    assert len(model.nodes) == 5
    assert counts(model, truth, leads=True) == (np.count_nonzero(truth.adjacency), 0)
    assert "fits closely" in model.verdict


@pytest.mark.parametrize(("size", "shift"), [(4, 0), (4, 20), (12, 0), (12, 20)])
def test_unrelated_covariances_do_not_fit(size, shift):
    rng = np.random.default_rng(size)
    covariances = wishart(2 * size, np.eye(size) / (2 * size)).rvs(4, random_state=rng)
    model = ub.fit_latent(from_moments(covariances, shift * rng.normal(size=(4, size)), 2000))
    assert "fits poorly" in model.verdict or "only roughly" in model.verdict


@pytest.mark.parametrize("noise", [0, 0.5])
def test_a_few_junk_rows_change_nothing_and_are_reported(noise):
    truth, rng = noisy(0, noise=noise), np.random.default_rng(0)
    table = truth.sample(2500, seed=1).table
    junk = rng.choice(len(table), 30, replace=False)
    clean = ub.fit_latent(read(table.drop(index=junk)))
    spread = table[truth.features].std().to_numpy()
    table.loc[junk, truth.features] = 20 * spread * rng.normal(size=(30, len(spread)))
    model = ub.fit_latent(read(table))
    assert len(model.edges) > 0
    assert_allclose(model.adjacency.loc[clean.nodes, clean.nodes], clean.adjacency, atol=0.01)
    assert any("junk rows" in omission.message for omission in model.omissions)


def test_a_context_that_widens_its_target_has_no_junk():
    rng = np.random.default_rng(0)
    data = {k: rng.normal(size=(200 if k else 50_000, 4)) for k in range(2)}
    data[1][:, 0] *= 15
    model = ub.fit_latent(ub.read(data, control=0))
    assert model.contexts["rows"].tolist() == [50_000, 200]


def test_shifts_are_mean_scores_and_agree_with_predictions():
    truth = noisy(0, noise=1.0)
    table = truth.sample(2000, seed=1).table
    model = ub.fit_latent(read(table))
    scores = model.transform(table).groupby(table["context"].to_numpy()).mean()
    assert_allclose(model.shifts, scores.loc[model.shifts.index], atol=1e-6)
    for label in truth.Bk:
        predicted = model.readout @ (model.predict(label).mean - model.mean)
        assert_allclose(predicted, model.shifts.loc[label], atol=0.1)
