import numpy as np
import pandas as pd
import pytest

import unbraid as ub
from tests.latent.detect.draws import drawn, normal, scope_of
from unbraid import limits
from unbraid.latent.detect import workspace


def width(experiment, control="0"):
    return scope_of(experiment, control).workspace.basis.shape[1]


def test_contexts_that_are_too_small_to_fit_change_nothing():
    truth = ub.simulate.latent(shift=2, noise=1.5, density=0.6, n_features=60)
    table = truth.sample(300, seed=1).table
    singles = table.sample(1500, random_state=0).assign(context=[f"x{i}" for i in range(1500)])
    few, more = (
        ub.fit_latent(ub.read(rows, context="context", control="control"))
        for rows in (table, pd.concat([table, singles]))
    )
    assert more.feature_noise.to_numpy() == pytest.approx(few.feature_noise.to_numpy())
    assert more.contexts.loc["x0", "status"] == "too few rows"


def test_wells_that_differ_add_no_dimension():
    rng, wells = np.random.default_rng(0), np.repeat(np.arange(80), 20)
    values = rng.normal(size=(1600, 100)) + 0.5 * rng.normal(size=(80, 100))[wells]
    assert width(ub.read(values, context=wells // 4, replicate=wells, control=0)) <= 2


def test_thousands_of_inert_contexts_add_no_dimension():
    assert width(drawn(normal(60), 2000, 10, 2000)) == 0


def test_a_subspace_is_noiseless_unless_few_rows_make_it():
    def flat(rng, n):
        return rng.normal(size=(n, 40)) @ rng.normal(size=(40, 200))

    assert scope_of(drawn(flat, 3, 200, 500)).workspace.is_noiseless
    assert not scope_of(drawn(normal(200), 3, 10, 30)).workspace.is_noiseless


def test_independent_features_are_kept_if_each_may_have_a_context():
    assert width(drawn(normal(40), 40, 200, 200)) == 40


def test_the_rounding_of_a_saved_file_is_no_dimension():
    table = ub.simulate.latent(shift=2).sample(2500, seed=1).table.round(5)
    assert width(ub.read(table, context="context", control="control"), "control") == 5


def test_very_unequal_noise_is_told_from_factors():
    rng = np.random.default_rng(0)
    spread, loadings = rng.lognormal(0, 1.5, 200) / 2, rng.normal(size=(5, 200))

    def draw(rng, n):
        return rng.normal(size=(n, 5)) @ loadings + rng.normal(size=(n, 200)) * spread

    found = scope_of(drawn(draw, 3, 300, 1000)).workspace
    assert found.feature_noise == pytest.approx(spread**2, rel=0.25)


def test_noise_from_too_few_factors_is_not_trusted():
    for seed in range(3):
        truth = ub.simulate.latent(
            n_features=7, n_latents=2, density=1, n_nuisance=5, noise=0.2, seed=seed
        )
        assert len(ub.fit_latent(truth.sample_moments(20_000, seed)).nodes) == 2


def test_too_many_shifts_are_refused_before_factors_are_sought(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LATENTS", 6)
    monkeypatch.setattr(workspace, "MAX_LATENTS", 6)
    monkeypatch.setattr(workspace, "factor_analysis", None)
    shifts = np.repeat(3 * np.eye(8, 20), 50, axis=0)
    with pytest.raises(ub.InputError, match="the limit is 6"):
        scope_of(drawn(normal(20), 8, 50, 500, plus=shifts))
