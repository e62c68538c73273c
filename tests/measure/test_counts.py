import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import ndtr
from statsmodels.genmod.families import Poisson
from statsmodels.genmod.generalized_linear_model import GLM

import unbraid as ub
from benchmarks.effects import designed
from tests.screens import in_small_blocks, reported
from unbraid.measure.dispersion import signed_roots


def draw(logs, rng, depth=1.0, shape=8.0):
    depth = depth * rng.lognormal(0, 0.4, len(logs))
    return rng.poisson(depth[:, None] * np.exp(logs) * rng.gamma(shape, 1 / shape, logs.shape))


def poisson_fit(counts, design, depth):
    return GLM(counts, design.astype(float), Poisson(), exposure=depth).fit().params / np.log(2)


@pytest.mark.parametrize("streamed", [False, True])
def test_estimates_are_those_of_a_poisson_regression(streamed, monkeypatch):
    if streamed:
        in_small_blocks(monkeypatch)
    rng = np.random.default_rng(0)
    label, depth = rng.integers(4, size=800), rng.lognormal(7, 0.5, 800)
    # Only a few controls link the lanes, which makes plain proportional fitting crawl.
    lane = np.where(label == 0, rng.integers(3, size=800), label - 1)
    kept = (label > 0) | (rng.random(800) < 0.15)
    number = rng.normal(size=800) + label
    design = np.c_[np.eye(4)[label][:, 1:], np.eye(3)[lane], number]
    slopes = rng.normal(0, 0.4, (7, 4))
    slopes[0, 0] = np.log(50)
    counts = rng.poisson(depth[:, None] / 30 * np.exp(design @ slopes))[kept]
    reading = {"context": label, "depth": depth, "batch": lane, "covariates": number}
    found = ub.effects(ub.read(counts, control=0, **{k: v[kept] for k, v in reading.items()}))
    literal = [poisson_fit(gene, design[kept], depth[kept])[:3] for gene in counts.T]
    assert_allclose(found.estimate.T, literal, atol=0.02)


def test_guides_are_one_joint_regression():
    rng = np.random.default_rng(0)
    guides = pd.DataFrame(rng.random((2000, 12)) < 0.25).add_prefix("guide")
    guides["guide1"] = guides["guide0"] ^ (rng.random(2000) < 0.1)
    slopes, depth = np.zeros((12, 3)), rng.lognormal(0, 0.4, 2000)
    slopes[0], slopes[5, 2] = [-1.5, np.log(50), 0.5], -2
    counts = rng.poisson(8 * depth[:, None] * np.exp(guides.to_numpy() @ slopes))
    found = ub.effects(ub.read(sparse.csr_array(counts), guides=guides, depth=depth))
    literal = [poisson_fit(gene, np.c_[guides, np.ones(2000)], depth)[:12] for gene in counts.T]
    assert_allclose(found.estimate.loc[guides.columns].T, literal, atol=0.01)
    assert (found.q_value.loc["guide1"] > 0.05).all()


@pytest.mark.parametrize(("share", "fold"), [(0.44, 0.02), (0.01, 50)])
def test_one_dominant_gene_moves_no_other(share, fold):
    rng, label = np.random.default_rng(0), np.arange(4000) % 2
    logs = np.tile(rng.normal(1, 1, 60), (4000, 1))
    logs[:, 0] = np.log(np.exp(logs[0, 1:]).sum() * share / (1 - share)) + label * np.log(fold)
    logs[:, 0] += rng.normal(0, 0.7, 4000)
    experiment = ub.read(draw(logs, rng), context=label, control=0, normalize="counts")
    found = ub.effects(experiment)
    assert list(found.q_value.columns[found.q_value.iloc[0] < 0.01]) == ["x0"]
    assert found.estimate.iloc[0, 0] == pytest.approx(np.log2(fold), abs=0.1)
    # Nor does it, through each row's depth, make the others vary together.
    others = experiment.covariances()[:, 1:, 1:]
    assert np.abs(others[:, *np.triu_indices(59, 1)].mean(axis=1)).max() < 0.003


def test_a_panel_with_a_given_depth_may_move_as_a_whole():
    rng, label = np.random.default_rng(0), np.arange(2000) % 2
    depth = rng.lognormal(8, 0.4, 2000)
    counts = rng.poisson(np.outer(depth / (1 + label), np.full(8, 1e-3)))
    found = ub.effects(ub.read(counts, context=label, control=0, depth=depth))
    assert_allclose(found.estimate, -1, atol=0.15)


def test_covariances_are_those_of_the_log_rates_at_any_depth():
    rng, label = np.random.default_rng(0), np.arange(30_000) % 2
    loadings = rng.normal(0, 0.25, 40)
    loadings -= loadings.mean()
    logs = np.outer(rng.normal(size=len(label)), loadings)
    counts = draw(logs, rng, np.where(label, 0.6, 2.0), shape=20)
    experiment = ub.read(counts, context=label, control=0, normalize="counts")
    expected = np.outer(loadings, loadings) + np.eye(40) / 20
    for covariance in (*experiment.covariances(), experiment.pooled):
        error = covariance - np.diag(experiment.counting_variance) - expected
        assert abs(np.trace(error)) / 40 < 0.015  # the shallow context's Poisson part is 1.5
        assert abs(error.mean()) < 0.003
        assert np.sqrt(np.mean(error**2)) < 0.025
    assert_allclose(experiment.variances, np.einsum("kii->ki", experiment.covariances()))


def test_covariances_along_a_basis_are_the_same_when_they_take_a_pass(monkeypatch):
    basis = np.random.default_rng(0).normal(size=(200, 3))
    kept = designed("wells", True, 0).of_features(range(20))
    in_small_blocks(monkeypatch)
    monkeypatch.setattr("unbraid.measure.measurement.DENSE_CELLS", 100_000)
    monkeypatch.setattr("unbraid.sources.matrices.BLOCK_VALUES", 200_000)
    streamed = designed("wells", True, 0).of_features(range(20))
    expected = (basis[:20].T @ kept.covariances() @ basis[:20])[[4, 1]]
    assert_allclose(streamed.covariances(basis[:20], [4, 1]), expected, rtol=1e-6)


def test_silenced_and_rare_genes_stay_finite_and_near_what_is_known():
    rng, label = np.random.default_rng(0), np.minimum(np.arange(1000) // 40, 5)
    counts = draw(np.zeros((1000, 30)), rng)
    counts[label == 0, 0], counts[:, 1], counts[7] = 0, np.arange(1000) == 999, 0
    experiment = ub.read(counts, context=label, control=5)
    found = ub.effects(experiment)
    assert found.estimate.loc["0", "x0"] < -5
    assert found.q_value.loc["0", "x0"] < 1e-9
    assert found.estimate["x1"].abs().max() < 0.5
    assert np.linalg.eigvalsh(experiment.covariances()).min() > 0
    assert (experiment.variances[:, 0] < 5 * experiment.variances[5, 0]).all()


def test_a_burst_in_one_row_is_no_finding():
    rng, label = np.random.default_rng(0), np.minimum(np.arange(2000) // 100, 1)
    counts = draw(np.zeros((2000, 40)), rng)
    counts[0, 0] = 150
    found = ub.effects(ub.read(counts, context=label, control=1))
    assert found.estimate.iloc[0, 0] > 1
    assert found.p_value.iloc[0, 0] > 0.01
    assert abs(found.shrunk.iloc[0, 0]) < 0.2


def test_bulk_samples_keep_the_level_and_find_a_change():
    rng, label = np.random.default_rng(0), np.arange(12) // 3
    logs = np.tile(rng.normal(5, 1.5, 1500), (12, 1))
    logs[label == 1, :50] += 2
    p = ub.effects(ub.read(draw(logs, rng, shape=20), context=label, control=0)).p_value.to_numpy()
    assert 0.025 < np.mean(p[1:] < 0.05) < 0.07
    assert np.mean(p[1:] < 0.001) < 0.003
    assert np.mean(p[0, :50] < 0.001) > 0.8


def test_a_strong_numeric_covariate_leaves_the_scores_normal():
    scores = np.array(
        [designed("covariate", True, seed).contrasts.z_scores[1:] for seed in (2, 10)]
    )
    assert 0.85 < np.mean(scores**2) < 1.1


@pytest.mark.parametrize("counts", [True, False])
@pytest.mark.parametrize("kind", ["wells", "covariate"])
def test_the_design_makes_no_latent_and_hides_none(kind, counts):
    inert = [designed(kind, counts, seed) for seed in range(4)]
    assert sum(bool(ub.fit_latent(experiment).nodes) for experiment in inert) <= 1
    assert sum((ub.check(experiment)["q_value"] < 0.01).any() for experiment in inert) <= 1
    assert "1" in ub.fit_latent(designed(kind, counts, 0, effect=2.5)).nodes


def test_rows_can_be_scored_about_the_control_and_left_out():
    rng, label = np.random.default_rng(0), np.arange(3000) % 2
    logs = np.outer(label, np.arange(40) < 4) + np.outer(
        np.arange(3000) % 3, rng.normal(0, 0.3, 40)
    )
    experiment = ub.read(draw(logs, rng), context=label, control=0, batch=np.arange(3000) % 3)
    sums, depths = experiment.sum_scores(lambda x, member, d: (member.T @ (x.T * d).T, d @ member))
    assert_allclose(sums[1] / depths[1], np.expm1(experiment.contrasts.estimate[1]), atol=0.12)
    fewer = experiment.without(lambda scores, contexts: (scores[:, 0] > 0) & (contexts == 1))
    assert fewer.counts[0] == 1500 > 1.2 * fewer.counts[1]
    assert fewer.means[1, 0] < experiment.means[1, 0] - 0.3


def test_a_fiftyfold_guide_among_many_rare_ones_is_fitted():
    rng = np.random.default_rng(0)
    guides = pd.DataFrame(rng.random((3000, 300)) < 1 / 30).add_prefix("guide")
    logs = np.outer(guides["guide7"], [4, -4, 0])
    found = ub.effects(ub.read(draw(logs + 1, rng), guides=guides, depth=np.ones(3000)))
    assert_allclose(found.estimate.loc["guide7"] * np.log(2), [4, -4, 0], atol=0.7)
    assert np.mean(found.p_value.drop("guide7") < 0.01) < 0.02


def test_a_depth_of_few_counts_does_not_raise_the_scores():
    rng = np.random.default_rng(0)
    label = np.arange(30_000) % 3
    logs = np.outer(label == 1, np.arange(20) < 5)
    counts = draw(logs, rng, np.where(label == 2, 0.4, 1.0))
    experiment = ub.read(counts, context=label, control=0, normalize="counts")
    (sums,) = experiment.sum_scores(lambda scores, members, _: (members.T @ scores,))
    assert abs(sums[2, :5].mean() / 10_000) < 0.04


@pytest.mark.parametrize("scramble", [False, True])
def test_a_few_junk_rows_are_left_out_and_a_shared_response_is_not(scramble):
    rng, label = np.random.default_rng(0), np.arange(2000) % 4
    clean = draw(np.tile(rng.normal(0, 1.3, 100), (2000, 1)), rng)
    counts, junk = clean.copy(), [0, 1, 5, *range(3, 200, 4)]
    counts[junk] = 30 * (rng.permuted(clean[junk], axis=1) if scramble else clean[junk])
    experiment = ub.read(counts, context=label, control=0)
    assert experiment.counts.tolist() == [499, 498, 500, 500]
    assert "Left out 3 rows whose counts are far" in reported(experiment)
    assert "Left out" not in reported(ub.read(clean, context=label, control=0))


def test_a_programme_that_moves_many_genes_one_way_is_no_change_of_depth():
    rng, label = np.random.default_rng(0), np.arange(8000) % 2
    loadings = 0.3 * (np.arange(40) < 12)
    logs = np.outer(rng.normal(size=8000) - 2 * label, loadings) + 1
    experiment = ub.read(draw(logs, rng), context=label, control=0, normalize="counts")
    assert_allclose(experiment.contrasts.estimate[1], -2 * loadings, atol=0.07)
    # In a depth from all genes, the others would seem to move against the programme.
    assert abs(experiment.pooled[:12, 12:].mean()) < 0.005
    assert experiment.pooled[:12, :12][np.triu_indices(12, 1)].mean() == pytest.approx(
        0.09, abs=0.01
    )


def test_a_zero_sum_has_nearly_its_exact_p_value():
    one, plenty = np.ones(1), 1e6 * np.ones(1)
    z = signed_roots((0 * one, 6 * one, 0 * one), (plenty, plenty, 0 * one))[0]
    assert 0.5 < 2 * ndtr(z) / np.exp(-6) < 2


def test_a_gene_that_is_nearly_silenced_adds_little_noise():
    rng, label = np.random.default_rng(0), np.arange(2000) % 2
    counts = draw(np.outer(label, -5.0 * (np.arange(30) == 0)), rng)
    experiment = ub.read(counts, context=label, control=0)
    (squares,) = experiment.summarize(lambda x, contexts: (np.bincount(contexts, x[:, 0] ** 2),))
    assert squares[1] < 10 * squares[0]  # its counting noise is 150 times the control's
