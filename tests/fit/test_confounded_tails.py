"""Rows that are far from Gaussian, or not independent."""

import numpy as np
import pandas as pd
import pytest

import unbraid as ub
from unbraid.simulate import confounded


def fit(table, **reading):
    return ub.fit_confounded(
        ub.read(table, context="context", control="control", normalize="none", **reading)
    )


def shifted(values, targets):
    """Equal contexts, each of which raises its target by 3."""
    table = pd.DataFrame(values).add_prefix("x")
    table["context"] = np.repeat(["control", *targets], len(table) // (len(targets) + 1))
    for name in targets:
        table.loc[table["context"] == name, name] += 3
    return table


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("power", [0.7, 1.2])
def test_heavy_tails_are_no_misfit(seed, power):
    values = np.random.default_rng(seed).lognormal(0, power, (3500, 6))
    model = fit(shifted(values, [f"x{j}" for j in range(6)]))
    assert model.residual_covariance is not None
    assert "fits well" in model.verdict


@pytest.mark.parametrize("rare", [False, True])
def test_tails_do_not_make_a_failed_intervention_seem_to_act(rare):
    rng = np.random.default_rng(0)
    values = rng.poisson(0.03, (4000, 12)) * 0.5 if rare else rng.laplace(size=(4000, 12)) ** 3
    table = pd.DataFrame(values).add_prefix("x")
    table["context"] = [*np.repeat(table.columns, 30 if rare else 200), *["control"] * 4000][:4000]
    assert not fit(table).targets


def test_small_contexts_that_missed_the_rare_rows_are_no_misfit():
    for seed in range(18, 24):
        values = np.random.default_rng(seed).lognormal(0, 0.9, (400, 3))
        assert "fits well" in fit(shifted(values, ["x0", "x1", "x2"])).verdict


@pytest.mark.parametrize("seed", range(2))
def test_wells_that_differ_make_no_findings(seed):
    truth = confounded(8, 1, interventions="shift", shift=6.0, seed=seed)
    table = truth.sample(600).table
    table["well"] = np.arange(len(table)) // 100
    wells = np.random.default_rng(seed).normal(0, 0.11, (54, 8))
    table[list(truth.features)] += wells[table["well"]]
    model = fit(table.astype({"well": str}), replicate="well")
    assert ub.metrics.edge_counts(model, truth).false == 0
    assert ub.metrics.edge_counts(model, truth).true >= 0.7 * np.count_nonzero(truth.B)


def test_confounders_with_no_kurtosis_are_told_apart_by_their_skew():
    rng, share = np.random.default_rng(1), (1 - 3**-0.5) / 2
    hidden = ((rng.random((11_000, 3)) < share) - share) / np.sqrt(share * (1 - share))
    A = rng.standard_normal((10, 3))
    values = hidden @ A.T + rng.standard_normal((11_000, 10))
    model = fit(shifted(values, [f"x{j}" for j in range(10)]))
    assert ub.metrics.loadings_error(model.loadings.to_numpy(), A) < 0.05
    # Two values are as flat as a law can be for its skew.
    skewness, kurtosis = model.confounders[["skewness", "kurtosis"]].to_numpy().T
    assert (kurtosis >= skewness**2 - 2 - 1e-9).all()
    np.testing.assert_allclose(kurtosis, 0, atol=0.4)
