"""Counts on which covariances alone would mislead: few genes, dense loadings, and the options."""

from dataclasses import replace

import numpy as np
import pytest

import unbraid as ub
from tests.fit.panels import CHAIN, activated, panel
from unbraid.numerics.closure import transitive_closure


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
    truth, experiment = panel(60, dense=True, cut=1, cells=4000)
    model = ub.fit_latent(experiment)
    assert counts(model, truth, leads=False) == (2, 0)
    findings = model.edges[model.edges["identified"]]
    assert set(findings["evidence"]) == {"covariance"}
    assert findings["weight"].abs().between(0.3, 0.75).all()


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


def test_own_genes_that_move_in_responding_cells_do_not_hide_a_cut():
    truth = activated(36, dense=True, cut=1, n_inert=0, seed=1)
    model = ub.fit_latent(truth.sample(3000).experiment(normalize="counts"))
    assert counts(model, truth) == (2, 0)


def test_an_edge_from_a_programme_that_only_seems_dense_is_weighed_against_its_reverse():
    sizes = {"n_latents": 4, "density": 0.5, "guides": 2, "n_inert": 4, "depth": 800}
    truth = ub.simulate.cells("pure shifts", n_features=40, seed=2, **sizes)
    rng, loadings = np.random.default_rng(2), np.zeros((40, 4))
    for j in range(4):
        loadings[8 * j : 8 * j + 8, j] = rng.uniform(0.25, 0.5, 8) * rng.choice([1, 1, -1], 8)
    truth = replace(truth, G=loadings)
    findings = ub.fit_latent(truth.sample(seed=2).experiment()).edges.query("identified")
    assert len(findings) >= 2
    assert (findings["cause"].map(truth.hits) < findings["effect"].map(truth.hits)).all()


def test_a_latent_rises_under_a_context_that_raises_its_own_gene():
    model = ub.fit_latent(activated(80).sample().experiment())
    assert [model.shifts.loc[name, name] > 0 for name in model.nodes] == [True] * 3


def test_a_context_of_a_few_cells_founds_no_programme():
    rng, labels = np.random.default_rng(0), np.repeat(["control", "inert", "few"], [500, 200, 8])
    cells = rng.poisson(np.where(np.outer(labels == "few", np.arange(60) < 10), 30, 3))
    model = ub.fit_latent(ub.read(cells, context=labels, control="control", normalize="counts"))
    assert (model.nodes, model.contexts.loc["few", "status"]) == ([], "too few rows")


def test_wells_that_differ_along_a_programme_make_none():
    rng, wells = np.random.default_rng(0), np.repeat(np.arange(120), 30)
    states = 0.15 * rng.normal(size=120)[wells] + 0.1 * rng.normal(size=len(wells))
    cells = rng.poisson(np.exp(np.outer(states, rng.normal(size=200))))
    experiment = ub.read(cells, context=wells // 3, replicate=wells, control=0, normalize="counts")
    assert ub.fit_latent(experiment).nodes == []


def test_a_double_s_own_genes_are_no_departure_from_its_parts():
    experiment = activated(80, n_double=2).sample().experiment()
    assert ub.fit_latent(experiment).combinations["from_predict"].max() < 0.5


@pytest.mark.parametrize("genes", [2, 3])
@pytest.mark.parametrize("guides", [1, 2, 5])
def test_a_latent_for_each_guide_of_a_tiny_panel_is_fitted_or_refused(genes, guides):
    labels = np.repeat(["control", *(f"x{k}" for k in range(guides))], 50)
    for seed in range(4):
        cells = np.random.default_rng(seed).poisson(5, (len(labels), genes))
        experiment = ub.read(cells, context=labels, control="control", normalize="counts")
        try:
            model = ub.fit_latent(experiment, n_latents=guides)
        except ub.InputError as error:
            if "`n_latents`" not in str(error):
                raise
        else:
            assert np.isfinite(model.unmixing.to_numpy()).all()
