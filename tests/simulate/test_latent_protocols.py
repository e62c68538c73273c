from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import unbraid as ub


def test_precisions_are_the_papers():
    truth = ub.simulate.latent(seed=1)
    assert_allclose(truth.H.max(axis=1), 1)
    assert np.abs(truth.H).max() == 1
    assert sorted(truth.targets.values()) == list(range(5))
    for label, matrix in {truth.control: truth.B0, **truth.Bk}.items():
        precision = np.linalg.pinv(truth.moments(label)[1], rcond=1e-10)
        assert_allclose(precision, truth.H.T @ matrix.T @ matrix @ truth.H, atol=1e-8)


@pytest.mark.parametrize(("protocol", "power"), [("shrink", 1), ("grow", -2)])
def test_noise_ranges_and_shifts(protocol, power):
    truth = ub.simulate.latent(protocol, n_latents=30, density=0.2, shift=2, seed=2)
    assert_allclose(np.diag(truth.B0) ** power, 3, atol=1)
    weights = np.abs(truth.adjacency[truth.adjacency != 0])
    assert_allclose(weights, 0.625, atol=0.375)
    assert len(weights) == pytest.approx(0.2 * 435, abs=30)
    for label, node in truth.targets.items():
        assert np.count_nonzero(truth.Bk[label][node]) == 1
        assert 6 <= truth.Bk[label][node, node] ** power <= 8
        moved = truth.H[node] @ truth.moments(label)[0]
        assert abs(moved) * truth.B0[node, node] == pytest.approx(2)


def test_screen():
    truth = ub.simulate.latent("screen", seed=3)
    assert Counter(truth.targets.values()) == {None: 10} | dict.fromkeys(range(10), 3)
    signal = np.trace(truth.G @ np.linalg.inv(truth.B0.T @ truth.B0) @ truth.G.T)
    assert np.sum(truth.nuisance**2) == pytest.approx(2 * signal)
    assert_allclose(truth.noise_sd / np.sqrt(signal / 200), 0.5, atol=0.25)
    sizes = truth.sample(300).table["context"].value_counts()
    assert sizes["control"] == 2000
    assert set(sizes.drop("control")) == {300}


def test_soft_interventions_keep_the_parents():
    truth = ub.simulate.latent(interventions="soft", seed=4)
    for matrix in truth.Bk.values():
        assert np.array_equal(matrix != 0, truth.B0 != 0)


def test_unhit_latents_and_double_contexts():
    truth = ub.simulate.latent(n_unhit=2, n_double=1, n_inert=2)
    assert sorted(map(len, truth.hits.values())) == [0, 0, 1, 1, 1, 2]
    assert len({node for hit in truth.hits.values() for node in hit}) == 3
    assert set(map(len, ub.simulate.latent(targets_per_context=2).hits.values())) == {2}


def test_combined_contexts_cut_every_target_from_its_parents():
    truth = ub.simulate.latent(seed=5)
    covariance = truth.H @ truth.moments(list(truth.Bk))[1] @ truth.H.T
    assert_allclose(covariance, np.diag(np.diag(covariance)), atol=1e-12)


@pytest.mark.parametrize(
    "draw", [lambda t, n: t.sample(n).experiment(), lambda t, n: t.sample_moments(n)]
)
def test_samples_approach_the_exact_moments(draw):
    truth = ub.simulate.latent(n_latents=3, shift=1, noise=0.5, n_nuisance=2, seed=6)
    exact, sampled = truth.exact(), draw(truth, 20_000)
    scale = exact.variances.max()
    assert_allclose(sampled.means, exact.means, atol=0.03 * np.sqrt(scale))
    assert_allclose(sampled.covariances(), exact.covariances(), atol=0.04 * scale)


def test_drawn_moments_vary_as_a_sample_does():
    truth, n = ub.simulate.latent(n_latents=1, n_features=1), 10
    ratios = [truth.sample_moments(n, seed).variances for seed in range(150)]
    chi_square = n * np.array(ratios) / truth.exact().variances
    assert chi_square.mean() == pytest.approx(n - 1, rel=0.08)
    assert chi_square.var() == pytest.approx(2 * (n - 1), rel=0.3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"protocol": "big"}, "no protocol"),
        ({"n_features": 3}, "n_features"),
        ({"n_latents": 0}, "n_latents"),
        ({"density": 2}, "density"),
        ({"shift": float("nan")}, "shift"),
        ({"n_unhit": 9}, "n_unhit"),
        ({"targets_per_context": 6}, "cannot hit"),
        ({"interventions": "hard"}, "interventions"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ub.InputError, match=cause):
        ub.simulate.latent(**options)
