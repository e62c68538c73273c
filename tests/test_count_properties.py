"""Seeded properties of count screens under every design: an answer, or a clear refusal."""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import unbraid as ub
from tests.fits import assert_finite

seeds = st.integers(0, 10_000)


def simulated(seed, cells=60):
    """Counts of 40 genes, and labels that name the genes which their guides lower."""
    sizes = {"n_latents": 2, "density": 1, "n_features": 40, "guides": 2, "n_inert": 1}
    truth = ub.simulate.cells("own genes", **sizes, depth=400, control_ratio=3, seed=seed)
    sample = truth.sample(cells, seed)
    counts = pd.DataFrame(sample.counts.toarray().astype(int), columns=list(truth.features))
    return counts, sample.labels.astype(str)


def pooled(labels, rng):
    calls = pd.get_dummies(labels).drop(columns="control")
    return calls | (rng.random(calls.shape) < 0.1)


def twins(labels, rng):
    calls = pooled(labels, rng)
    return calls.assign(twin=calls.iloc[:, 0])


def doubles(labels, rng):
    first, second = sorted(set(labels) - {"control"})[:2]
    return labels.mask((labels == first) & (rng.random(len(labels)) < 0.5), f"{first}+{second}")


def control_guides(labels, rng):
    return labels.mask(
        labels == "control", [f"control {n}" for n in rng.integers(3, size=len(labels))]
    )


# From each row's label to the options of `read`.
DESIGNS = {
    "labels": lambda k, rng: {},
    "no control": lambda k, rng: {"control": None},
    "control guides": lambda k, rng: {"context": control_guides(k, rng), "control": "control*"},
    "doubles": lambda k, rng: {"context": doubles(k, rng)},
    "batches": lambda k, rng: {"batch": rng.integers(3, size=len(k))},
    "a batch of one row": lambda k, rng: {"batch": (np.arange(len(k)) == 0).astype(int)},
    "covariates": lambda k, rng: {"covariates": rng.lognormal(0, 2, (len(k), 2))},
    "a repeated covariate": lambda k, rng: {"covariates": rng.random((len(k), 1)) * [1, -2]},
    "depth": lambda k, rng: {"depth": rng.integers(500, 5000, len(k))},
    "wells": lambda k, rng: {"replicate": k + rng.choice([" a", " b"], len(k))},
    "donors": lambda k, rng: {"replicate": rng.integers(2, size=len(k))},
    "pooled": lambda k, rng: {"context": None, "control": None, "guides": pooled(k, rng)},
    "twin guides": lambda k, rng: {"context": None, "control": None, "guides": twins(k, rng)},
}
FAULTS = {
    "none": lambda x, k: x,
    "a copied gene": lambda x, k: x.assign(copy=x.iloc[:, 0]),
    "a single count": lambda x, k: x.assign(rare=(x.index == 3).astype(int)),
    "a gene absent from the control": lambda x, k: x.assign(new=x.max(axis=1) * (k == k.max())),
    "silenced genes": lambda x, k: x.mask(np.equal.outer(k.to_numpy(), x.columns.to_numpy()), 0),
    "a dominant gene": lambda x, k: x.assign(globin=50 * x.sum(axis=1)),
    "empty cells": lambda x, k: x.mul(x.index % 7 > 0, axis=0),
    "an empty context": lambda x, k: x.mul(k != k.max(), axis=0),
    "a huge cell": lambda x, k: x.mul(np.where(x.index == 5, 10**5, 1), axis=0),
    "a burst": lambda x, k: x.assign(burst=np.where(x.index == 5, 10**6, x.iloc[:, 1])),
    "nearly all zeros": lambda x, k: x // 60,
    "identical cells": lambda x, k: x.groupby(k).transform("first"),
    "two genes": lambda x, k: x[x.mean().nlargest(2).index],
}


def read(counts, labels, **options):
    return ub.read(
        counts, **{"context": labels, "control": "control", "normalize": "counts"} | options
    )


def run_everything(design, fault, seed, cells, route="counts"):
    """Returns the results, or None if the reading or every part was refused."""
    counts, labels = simulated(seed, cells)
    counts = FAULTS[fault](counts, labels)
    options = DESIGNS[design](labels, np.random.default_rng(seed))
    try:
        if route == "values":
            counts, options = np.log1p(counts), options | {"normalize": "none", "depth": None}
        experiment = read(counts, labels, **options)
        if route == "results":
            experiment = ub.read(ub.effects(experiment).table(), context="context")
        found = ub.screen(experiment)
    except ub.InputError:
        return None
    with suppress(ub.InputError):
        ub.check(experiment)
    if found.effects is not None:
        assert not np.isinf(found.effects.estimate.to_numpy()).any()
        assert found.effects.p_value.stack().dropna().between(0, 1).all()
    for model in found.models:
        assert_finite(model)
        assert np.isfinite(model.edges["weight"].to_numpy(float)).all()
        if experiment.has_rows:
            assert np.isfinite(model.predict().covariance.to_numpy()).all()
            rows = counts if options.get("depth") is None else counts.assign(depth=options["depth"])
            assert not np.isinf(model.transform(rows, check=False).to_numpy()).any()
    with tempfile.TemporaryDirectory() as folder:
        found.write(folder)
        for model in found.models:
            assert str(ub.load(Path(folder, model.kind, "model.json"))) == str(model)
    return found


@pytest.mark.parametrize("design", DESIGNS)
@settings(max_examples=2)
@given(
    fault=st.sampled_from(list(FAULTS)),
    seed=seeds,
    cells=st.sampled_from([60, 11]),
    route=st.sampled_from(["counts", "values", "results"]),
)
def test_any_design_gives_finite_numbers_or_a_refusal(design, fault, seed, cells, route):
    found = run_everything(design, fault, seed, cells, route)
    if fault == "none" and cells == 60 and design not in ("a repeated covariate", "twin guides"):
        assert found.effects is not None
        assert found.latent is not None


@pytest.mark.parametrize("fault", FAULTS)
@settings(max_examples=1)
@given(seed=seeds)
def test_degenerate_counts_give_finite_numbers(fault, seed):
    assert run_everything("labels", fault, seed, 60).effects is not None


@settings(max_examples=3)
@given(seed=seeds)
def test_the_order_of_cells_and_genes_changes_nothing(seed):
    counts, labels = simulated(seed, 150)
    shuffled = counts.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    found, expected = (ub.screen(read(x, labels[x.index])) for x in (shuffled, counts))
    assert_allclose(found.effects.estimate[counts.columns], expected.effects.estimate, atol=1e-4)
    assert found.latent.targets == expected.latent.targets
    for model, other in zip(found.models, expected.models, strict=True):
        assert_allclose(model.adjacency.loc[other.nodes, other.nodes], other.adjacency, atol=0.01)
