import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import unbraid as ub
from benchmarks import effects as benchmark
from tests.screens import counts, measurements, reported


@pytest.fixture(scope="module")
def screen():
    truth = ub.simulate.cells(
        "own genes", seed=0, n_features=200, n_latents=2, guides=1, n_inert=2, guides_per_gene=2
    )
    return truth, truth.sample(seed=0)


@pytest.fixture
def real(public_data, monkeypatch):
    monkeypatch.setattr(benchmark, "DATA", public_data)
    return benchmark


def test_the_tables_agree_with_each_other(screen):
    found = ub.effects(screen[1].experiment())
    table = found.table()
    assert found.control not in found.estimate.index
    assert_allclose(table["q_value"], stats.false_discovery_control(table["p_value"]))
    assert (table["shrunk"].abs() <= table["estimate"].abs()).all()
    wide = table.pivot(index="context", columns="feature", values="std_error")
    assert_allclose(wide.loc[found.estimate.index, found.estimate.columns], found.std_error)
    pd.testing.assert_frame_equal(pd.concat(found.tables()), table)


def test_the_table_by_context_shows_knock_downs_and_agreement(screen):
    truth, cells = screen
    table = ub.effects(cells.experiment()).contexts
    own = [truth.log_fold_changes.loc[k, truth.targets[k][0]] for k in table.index]
    assert_allclose(table["knock_down"], 1 - 2 ** np.array(own), atol=0.08)
    assert (table["guide_agreement"] > 0.8).all()
    hits = np.array([bool(truth.hits[k]) for k in table.index])
    assert table["features_moved"][hits].min() > 5 > table["features_moved"][~hits].max()


def test_every_feature_has_an_effect_and_not_only_the_most_variable(screen):
    whole, few = (ub.effects(screen[1].experiment(**x)) for x in ({}, {"n_variable": 10}))
    pd.testing.assert_frame_equal(few.table(), whole.table())
    assert "most variable" not in reported(few)
    named = ub.effects(screen[1].experiment(features=list(whole.estimate.columns[:3])))
    assert_allclose(named.estimate, whole.estimate.iloc[:, :3])


def test_dask_gives_the_same():
    frame = counts()
    values, reading = frame.iloc[:, :-1].to_numpy(), {"context": frame["label"], "control": "ctrl"}
    reading["covariates"] = np.random.default_rng(0).normal(size=len(frame))
    lazy, here = (ub.effects(ub.read(x, **reading)) for x in (da.from_array(values, 70), values))
    pd.testing.assert_frame_equal(lazy.table(), here.table(), rtol=1e-6)


def test_no_matrix_of_features_by_features_is_formed():
    rng = np.random.default_rng(0)
    values = sparse.csr_array(rng.poisson(0.3, (60, 3000)))
    tracemalloc.start()
    ub.effects(ub.read(values, context=np.arange(60) % 3, control=0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000**2 / 4


def test_plain_values_keep_their_units():
    frame = measurements(600)
    found = ub.effects(ub.read(frame, context="label", control="ctrl"))
    means = frame.groupby("label").mean()
    assert_allclose(found.estimate, (means - means.loc["ctrl"]).drop("ctrl"))
    scaled = ub.effects(ub.read(frame.assign(a=frame["a"] * 1e6), context="label", control="ctrl"))
    assert_allclose(scaled.shrunk / [1e6, 1, 1], found.shrunk)


def test_a_control_is_needed():
    with pytest.raises(ub.InputError, match="Name it with `control`"):
        ub.effects(ub.read(measurements(), context="label"))


def test_intervals_cover_the_truth():
    inside, moved = benchmark.covered(0, n_features=300, n_inert=4, n_cells=200)
    assert 0.93 < inside.mean() < 0.97
    assert inside[moved].mean() > 0.92


def test_effects_can_be_given(screen):
    found = ub.effects(screen[1].experiment())
    estimate = found.estimate.copy()
    estimate.iloc[0, 0] = np.nan
    given = ub.Experiment.from_effects(estimate, found.std_error.iloc[::-1, ::-1], log2=True)
    again = ub.effects(given)
    assert_allclose(again.estimate, estimate)
    assert_allclose(again.std_error, found.std_error.where(estimate.notna()))
    assert "1 pair with no estimate" in reported(given)
    with pytest.raises(ub.InputError, match="made from effects"):
        given.covariances()


def test_the_controls_part_of_given_errors_is_recovered():
    noise = np.random.default_rng(0).normal(size=(21, 500))
    estimate = pd.DataFrame(noise[1:] - noise[0])
    contrasts = ub.Experiment.from_effects(estimate, 0 * estimate + np.sqrt(2)).contrasts
    assert_allclose(contrasts.variance, 1, atol=0.15)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.T, "same contexts"),
        (lambda x: x - 1, "must be positive"),
        (lambda x: x.to_numpy(), "as a DataFrame"),
        (lambda x: x.assign(u="high"), "not numeric"),
        (lambda x: x.set_axis(["a", "a"]), "more than one 'a'"),
    ],
)
def test_bad_effects_get_a_message(change, message):
    table = pd.DataFrame(1.0, ["a", "b"], ["u", "v", "w"])
    with pytest.raises(ub.InputError, match=message):
        ub.Experiment.from_effects(table, change(table))


@pytest.mark.parametrize("name", ["papalexi", "tap-seq", "gasperini"])
def test_p_values_are_uniform_among_real_controls(real, name):
    for p_values in (real.random_splits(name, 100, 2), real.guide_against_guides(name, False, 1)):
        shares = real.tail_shares(p_values)
        assert 0.03 < shares[0.05] < 0.07
        assert shares[0.001] < 0.003


def test_thinned_cells_have_no_latent(real):
    assert not any(ub.fit_latent(real.thinned(seed)).nodes for seed in range(3))


@pytest.mark.parametrize("through_guides", [False, True])
def test_gasperinis_promoters_are_found(real, through_guides):
    assert (real.gasperini_controls(through_guides)[0] < 0.05).sum() >= 8


def test_the_globin_enhancer_moves_globins(real):
    genes = set(real.hs2_genes())
    assert "HBE1" in genes
    assert len(genes - set(real.GLOBINS)) <= 3


def test_shrinkage_halves_the_error_on_held_out_cells(real):
    shrunk, raw = real.held_out_errors(0, least_mean=0.1)
    assert 0 < shrunk < raw / 2


def test_a_given_error_that_is_small_by_chance_is_not_trusted_by_the_fits():
    rng = np.random.default_rng(0)
    estimate = pd.DataFrame(rng.normal(size=(20, 500)))
    errors = pd.DataFrame(np.sqrt(rng.chisquare(4, (20, 500)) / 4))
    given = ub.Experiment.from_effects(estimate, errors)
    assert np.abs(given.contrasts.z_scores).max() < 5 < np.abs(estimate / errors).max(axis=None)


@pytest.mark.parametrize("limit", ["MAX_GUIDES", "MAX_EFFECTS"])
def test_sizes_past_a_limit_are_refused(limit, monkeypatch):
    monkeypatch.setattr(f"unbraid.limits.{limit}", 2)
    frame = counts()
    guides = pd.get_dummies(frame.pop("label")).drop(columns="ctrl")
    with pytest.raises(ub.InputError, match="past the limit of 2 "):
        ub.effects(ub.read(frame, guides=guides, n_variable=3))
