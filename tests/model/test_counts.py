"""A model of counts on new data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import unbraid as ub

GENES = [f"g{j}" for j in range(60)]
LOADINGS = np.kron(np.eye(2, 5), np.r_[np.full(9, 0.8), np.full(3, -0.8)])


def cells(seed, depth=1.0):
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(0)
    label = rng.choice(["NT", "A", "B"], 3000, p=[0.5, 0.25, 0.25])
    hidden = rng.normal(size=(3000, 2)) - 2 * (label[:, None] == ["A", "B"])
    lane, mito = rng.integers(2, size=3000), rng.normal(size=3000)
    logs = hidden @ LOADINGS + fixed.normal(1, 0.5, 60)
    logs += 0.4 * np.outer(lane + mito, LOADINGS[0] + fixed.normal(0, 0.3, 60))
    sizes = depth * rng.lognormal(0, 0.4, 3000)
    counts = pd.DataFrame(rng.poisson(sizes[:, None] * np.exp(logs)), columns=GENES)
    return counts.assign(
        label=label, lane=np.array(["p", "q"])[lane], mito=mito, size=sizes
    ), hidden


READING = {"context": "label", "control": "NT", "covariates": ["lane", "mito"]}


@pytest.fixture(scope="module", params=[{"ignore": "size"}, {"depth": "size"}], ids=str)
def reading(request):
    return READING | request.param


@pytest.fixture(scope="module")
def model(reading, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    ub.fit_latent(ub.read(cells(0)[0], **reading)).save(path)
    return ub.load(path)


def test_scores_read_log_rates_free_of_covariates(model):
    new, hidden = cells(1)
    scores = model.transform(new)
    assert abs(np.corrcoef(scores["A"], hidden[:, 0])[0, 1]) > 0.94
    assert abs(np.corrcoef(scores["B"], hidden[:, 1])[0, 1]) > 0.94
    assert abs(scores["A"].corr(new["mito"])) < 0.05
    assert abs(model.transform(new.drop(columns=["lane", "mito"]))["A"].corr(new["mito"])) > 0.15


def test_the_mean_of_scores_does_not_depend_on_depth(model):
    deep, shallow = (cells(1, depth)[0] for depth in (1.0, 0.4))
    means = [model.transform(rows).groupby(rows["label"]).mean() for rows in (deep, shallow)]
    assert_allclose(means[0], means[1], atol=0.08)
    assert_allclose(means[0].loc["NT"], 0, atol=0.15)


def test_an_unknown_level_is_said(model):
    with pytest.warns(UserWarning, match="values of 'lane' that the model was not fitted to"):
        model.transform(cells(1)[0].assign(lane="r"))


def test_a_missing_depth_is_refused():
    model = ub.fit_latent(ub.read(cells(0)[0], **READING, depth="size"))
    new = cells(1)[0].drop(columns="size")
    with pytest.raises(ub.InputError, match="depth from 'size'"):
        model.transform(new)
    with pytest.raises(ub.InputError, match="depth from 'size'"):
        model.score(ub.read(new, **READING))


def test_held_out_counts_score_better_with_their_own_labels(model, reading):
    new = cells(1, 0.5)[0]
    swapped = new.assign(label=new["label"].replace({"A": "B", "B": "A"}))
    assert model.score(ub.read(new, **reading)) > 0.3 > 0 > model.score(ub.read(swapped, **reading))


def test_predictions_are_log_rates_and_samples_are_counts(model):
    usual, hit = model.predict(), model.predict("A")
    assert_allclose(hit.mean - usual.mean, -2 * LOADINGS[0], atol=0.35)
    assert np.diag(usual.covariance)[24:].mean() < 0.08  # Poisson noise would add 0.4
    rows = model.sample(4000, "A")[GENES]
    assert all(map(pd.api.types.is_integer_dtype, rows.dtypes))
    assert_allclose(np.log(rows.mean()), hit.mean, atol=0.12)


def test_a_model_reads_its_own_samples(model):
    scores = model.transform(model.sample(2000, "A"))
    assert_allclose(scores.mean(), model.shifts.loc["A"], atol=0.25)


def test_a_burst_of_one_unrelated_gene_hardly_moves_a_score():
    model = ub.fit_latent(ub.read(cells(0)[0], **READING, depth="size"))
    new = cells(1)[0][:200]
    weight = model.readout.abs().max()[GENES[24:]] / np.exp(model.mean[GENES[24:]])
    burst = new.assign(**{weight.idxmax(): 2000})
    assert (model.transform(burst) - model.transform(new)).abs().mean().max() < 0.5


def test_plain_values_lose_their_covariates_too():
    rows = ub.simulate.latent(n_latents=2, n_features=4, shift=2, seed=0).sample(300, seed=0)
    age = np.random.default_rng(0).normal(size=len(rows.table))
    moved = rows.table.assign(age=age)
    moved[rows.table.columns.drop("context")] += 5 * age[:, None]
    model = ub.fit_latent(ub.read(moved, context="context", control=rows.control, covariates="age"))
    assert_allclose(model.transform(moved), model.transform(rows.table), atol=0.6)
