"""Counts on which covariances alone would mislead: few genes, dense loadings, and the options."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import unbraid as ub
from unbraid.numerics.closure import transitive_closure

CHAIN = np.diag([0.7, -0.7], 1)


@cache
def panel(genes=20, *, dense=False, cut=0.0, cells=400, seed=0, **changes):
    """Three latents in a line, each on every gene or on a quarter of its own."""
    sizes = {"n_latents": 3, "guides": 2, "n_inert": 1, "control_ratio": 2, "depth": 20 * genes}
    truth = ub.simulate.cells(n_features=genes, cut=cut, seed=seed, **sizes | changes)
    rng = np.random.default_rng(seed)
    own = np.arange(genes)[:, None] // (genes // 4) == np.arange(3)
    loadings = own * rng.uniform(0.25, 0.5, own.shape) * rng.choice([1, 1, -1], own.shape)
    truth = replace(
        truth,
        G=rng.normal(0, 0.3, own.shape) if dense else loadings,
        weights=CHAIN,
        noise_sd=np.sqrt([1, 0.51, 0.51]),
    )
    return truth, truth.sample(cells, seed=seed).experiment(normalize="counts")


def counts(model, truth, leads=True):
    return tuple(ub.metrics.edge_counts(model, truth, leads=leads))[:2]


@pytest.mark.parametrize("cut", [0, 1])
def test_a_few_genes_give_the_graph_and_no_further_latent(cut):
    truth, experiment = panel(cut=cut)
    model = ub.fit_latent(experiment)
    assert (len(model.nodes), counts(model, truth)) == (3, (2, 0))


@pytest.mark.parametrize("seed", range(3))
def test_cells_that_escape_a_pure_shift_are_no_cut(seed):
    truth, experiment = panel(dense=True, cells=6000, depth=100, seed=seed)
    model = ub.fit_latent(experiment)
    assert (len(model.nodes), counts(model, truth)) == (3, (0, 0))


def test_cuts_give_the_edges_of_dense_programmes_as_lower_bounds():
    truth, experiment = panel(60, dense=True, cut=1, cells=1500)
    model = ub.fit_latent(experiment)
    assert counts(model, truth, leads=False) == (2, 0)
    findings = model.edges[model.edges["identified"]]
    assert set(findings["evidence"]) == {"covariance"}
    assert findings["weight"].abs().between(0.3, 0.75).all()
    assert not model.mechanism_weights.any(axis=None)


def test_six_genes_give_the_latents_and_are_too_few_to_tell_a_cut():
    truth, experiment = panel(6, dense=True, cells=6000)
    model = ub.fit_latent(experiment)
    assert (len(model.nodes), counts(model, truth)) == (3, (0, 0))


def test_soft_interventions_give_the_ancestry_and_total_effects():
    truth, experiment = panel(80)
    direct, model = (ub.fit_latent(experiment, interventions=kind) for kind in ("auto", "soft"))
    names = sorted(model.nodes, key=truth.hits.get)
    total = model.adjacency.loc[names, names].to_numpy()
    assert ((total != 0) == transitive_closure(CHAIN != 0)).all()
    steps = direct.adjacency.loc[names, names].to_numpy()
    assert total == pytest.approx(steps + steps @ steps)
    assert model.edges["identified"].all()
    assert model.latents.loc[names, "identified"].tolist() == [True, False, False]


def test_a_latent_for_each_context_gives_the_graph_and_marks_an_inert_one():
    truth, experiment = panel(80, guides=1)
    model = ub.fit_latent(experiment, n_latents=4)
    assert counts(model, truth) == counts(model, truth, leads=False) == (2, 0)
    assert model.targets == {label: label for label in truth.hits}
    assert model.latents["identified"].to_dict() == {k: bool(v) for k, v in truth.hits.items()}


def test_copies_that_are_forced_apart_make_no_finding():
    model = ub.fit_latent(panel(80)[1], n_latents=7)
    assert len(model.nodes) == 7
    assert not model.edges["identified"].any()
    assert not model.latents["identified"].any()
    assert "no programme of its own" in " ".join(model.cautions)
