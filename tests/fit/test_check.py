import numpy as np
import pytest

import unbraid as ub
from tests.fit.panels import activated, panel
from tests.latent.cases import from_moments


@pytest.mark.parametrize("shift", [0, 2])
def test_the_single_target_test_holds_its_level(shift):
    p_values = [
        ub.check(ub.simulate.latent(shift=shift, seed=seed).sample_moments(500, seed=1000 + seed))
        for seed in range(80)
    ]
    rejected = np.mean([table["fit_p_value"].dropna() < 0.05 for table in p_values])
    assert 0.02 < rejected < 0.08


def test_heavy_tailed_latents_do_not_look_like_a_second_target():
    rng, rejected = np.random.default_rng(0), []
    for seed in range(40):
        truth = ub.simulate.latent(seed=seed)
        data = {
            label: rng.laplace(size=(1000, 5)) @ np.linalg.inv(matrix).T @ truth.G.T
            for label, matrix in {"control": truth.B0, **truth.Bk}.items()
        }
        rejected.append(ub.check(ub.read(data, control="control"))["fit_p_value"].dropna() < 0.05)
    assert np.mean(rejected) < 0.1


def test_each_kind_of_context_gets_its_status():
    truth = ub.simulate.latent(n_double=1, n_inert=1)
    table = ub.check(truth.exact())
    for label, hit in truth.hits.items():
        expected = ["no detectable effect", "one target", "not one target"][len(hit)]
        assert table.loc[label, "status"] == expected
        if hit:
            assert (table.loc[label, "rank_two_score"] > 1 - 1e-9) == (len(hit) == 1)
    assert table.attrs["fit_p_value"] < 1e-9


def test_it_holds_its_level_with_few_rows():
    truths = [ub.simulate.latent(n_latents=8, shift=2, seed=seed) for seed in range(10)]
    tables = [ub.check(truth.sample_moments(20, seed=seed)) for seed, truth in enumerate(truths)]
    assert np.mean([table["fit_p_value"].dropna() < 0.05 for table in tables]) < 0.1


def test_too_few_rows_for_a_covariance_are_not_tested():
    table = ub.check(from_moments([np.eye(8)] * 2, 9 * np.eye(2, 8), 10))
    assert table.loc["guide1", "status"] == "too few rows to test"


def test_a_mean_that_has_not_moved_costs_no_degrees_of_freedom():
    table = ub.check(from_moments([np.eye(3), np.diag([4, 1.4, 1])], np.zeros((2, 3)), 300))
    assert table.loc["guide1", "status"] == "not one target"


def test_own_genes_a_rough_offset_and_curvature_are_no_second_target():
    for experiment in (
        activated(80).sample(1500).experiment(),
        panel(12, dense=True, cells=20_000, seed=3)[1],
    ):
        assert "not one target" not in set(ub.check(experiment)["status"])


def test_counts_are_told_apart_by_the_programmes_that_they_shift():
    sizes = {"n_latents": 4, "density": 0.5, "n_features": 150, "n_inert": 1, "guides": 2}
    truth = ub.simulate.cells("pure shifts", n_double=3, control_ratio=2, **sizes)
    status = ub.check(truth.sample(2500).experiment())["status"]
    expected = ["no detectable effect", "one target", "not one target"]
    assert status.drop("control").to_dict() == {k: expected[len(v)] for k, v in truth.hits.items()}
