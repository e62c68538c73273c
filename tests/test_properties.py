"""Seeded properties of the whole path from rows to a model."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import unbraid as ub
from tests.containers import read_in
from tests.fits import Case, assert_finite, assert_same
from tests.screens import assert_moments, in_small_blocks

both = pytest.mark.parametrize("kind", ["latent", "confounded"])
seeds = st.integers(0, 10_000)
few = settings(max_examples=6)


def simulated(kind, seed, rows=400):
    if kind == "latent":
        truth = ub.simulate.latent(n_latents=3, n_features=5, shift=2, seed=seed)
    else:
        truth = ub.simulate.confounded(5, 1, seed=seed)
    table = truth.sample(rows, seed=seed).table.rename(columns={"context": "label"})
    return Case(kind, table.replace({"label": {truth.control: "control"}}))


@both
@few
@given(seed=seeds)
def test_units_and_order_change_nothing(kind, seed):
    case, rng = simulated(kind, seed), np.random.default_rng(seed)
    scales = 10 ** rng.uniform(-4, 4, 5)
    table = (case.table[case.features] + rng.normal(0, 1e4, 5)) * scales
    table = table.join(case.table["label"]).sample(frac=1, random_state=rng)
    table = table.sample(frac=1, axis=1, random_state=rng)
    model = case.fit(table)
    assert_same(model, case.model)
    scores = case.model.transform(case.table)
    assert_allclose(model.transform(table).sort_index()[scores.columns], scores, atol=1e-2)


@both
@settings(max_examples=3)
@given(seed=seeds)
def test_in_memory_streamed_and_dask_agree(kind, seed):
    case = simulated(kind, seed, rows=100)
    clean = case.model
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        in_small_blocks(patch)
        for container in ("Parquet", "Dask array"):
            experiment = read_in(container, case.table, Path(folder), control="control")
            assert_moments(experiment, case.table)
            assert_same(case.fit_experiment(experiment), clean)


@both
@few
@given(seed=seeds)
def test_saving_then_loading_is_the_identity(kind, seed):
    case = simulated(kind, seed)
    with tempfile.TemporaryDirectory() as folder:
        case.model.save(first := Path(folder, "first.json"))
        loaded = ub.load(first)
        loaded.save(second := Path(folder, "second.json"))
        assert first.read_bytes() == second.read_bytes()
    assert loaded.preparation == case.model.preparation
    pd.testing.assert_frame_equal(loaded.edges, case.model.edges)
    assert_allclose(loaded.transform(case.table), case.model.transform(case.table), atol=1e-12)


DEGENERATE = {
    "a copied column": lambda x, k: x.assign(copy=x.iloc[:, 0]),
    "a sum of columns": lambda x, k: x.assign(total=x.sum(axis=1)),
    "rank one": lambda x, k: x.mul(0).add(x.iloc[:, 0], axis=0),
    "a constant context": lambda x, k: x.mask(k == k.iloc[-1], 1.0, axis=0),
    "a column constant in the control": lambda x, k: x.assign(
        y=x.iloc[:, 0] ** 2 * (k != "control")
    ),
    "a single nonzero": lambda x, k: x.assign(rare=np.arange(len(x)) == 3).astype(float),
    "binary values": lambda x, k: (x > 0) + 0.5,
    "an outlier": lambda x, k: x.mul(np.where(np.arange(len(x)) == 5, 1e6, 1), axis=0),
}


@both
@pytest.mark.parametrize("fault", DEGENERATE)
@settings(max_examples=3)
@given(seed=seeds, rows=st.sampled_from([12, 200]))
def test_degenerate_data_gives_finite_numbers(kind, fault, seed, rows):
    case = simulated(kind, seed, rows)
    labels = case.table["label"]
    table = DEGENERATE[fault](case.table[case.features], labels).join(labels)
    model = case.fit(table, normalize="none")
    assert_finite(model)
    assert np.isfinite(model.transform(table).to_numpy()).all()
