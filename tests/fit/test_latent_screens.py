"""`fit_latent` on simulated count screens, where gene sets speak."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import unbraid as ub

SMALL = {"n_latents": 4, "density": 0.5, "n_features": 400, "guides": 2, "n_inert": 4}


@cache
def screen(variant="plain", **changes):
    truth = ub.simulate.cells(variant, seed=0, **SMALL | changes)
    cells = truth.sample(seed=0)
    return truth, cells, ub.fit_latent(cells.experiment())


def assert_recovered(model, truth):
    found = ub.metrics.edge_counts(model, truth)
    assert found.planted >= 2
    assert (found.true, found.false) == (found.planted, 0)
    assert ub.metrics.grouping_accuracy(model, truth) == 1


def as_table(cells, truth):
    table = pd.DataFrame(cells.counts.toarray(), columns=truth.features)
    return table.assign(label=np.asarray(cells.labels))


@pytest.mark.parametrize("variant", ["plain", "pure shifts", "own genes"])
def test_the_graph_is_found_whatever_the_cut(variant):
    truth, _, model = screen(variant)
    assert_recovered(model, truth)


def test_covariances_add_evidence_only_where_there_is_a_cut():
    assert "both" in set(screen()[2].edges["evidence"])
    assert set(screen("pure shifts")[2].edges["evidence"]) == {"gene sets"}


def test_weights_have_the_planted_sign_and_size():
    truth, _, model = screen()
    at = [truth.hits[name][0] for name in model.nodes]
    planted = np.asarray(truth.adjacency)[np.ix_(at, at)]
    assert np.abs(model.adjacency.to_numpy() - planted).max() < 0.15


def test_a_cut_is_estimated_and_perfect_asserts_it():
    def kept(model):
        weights = model.weights[model.mechanisms["latent"]].to_numpy().T
        return np.sum(model.mechanism_weights.to_numpy() * weights) / np.sum(weights**2)

    _, cells, shifted = screen("pure shifts")
    assert kept(shifted) > 0.75
    assert kept(screen()[2]) < 0.5
    assert kept(ub.fit_latent(cells.experiment(), interventions="perfect")) == 0


def test_own_features_are_measured_apart():
    truth, _, model = screen("own genes")
    inert = [label for label, hit in truth.hits.items() if not hit]
    assert set(model.contexts["status"][inert]) == {"own feature only"}
    assert {model.targets[label] for label in inert} == {None}
    for label in truth.hits:
        change = (model.predict([label]).mean - model.mean)[label] / np.log(2)
        assert change == pytest.approx(truth.log_fold_changes.loc[label, label], abs=0.45)


def test_doubles_hit_their_parts_latents_and_are_predicted():
    truth, _, model = screen("doubles", n_double=4)
    assert_recovered(model, truth)
    doubles = [label for label in truth.hits if "+" in label]
    assert set(model.contexts["status"][doubles]) == {"several targets"}
    assert sorted(model.combinations.index) == sorted(doubles)
    assert model.combinations["from_predict"].max() < 0.5


def test_doubles_without_their_parts_are_said_to_be_unsettled():
    truth, cells, _ = screen("doubles", n_double=4)
    table = as_table(cells, truth)
    table = table[table["label"].str.contains("+", regex=False) | (table["label"] == truth.control)]
    model = ub.fit_latent(ub.read(table, context="label", control=truth.control, separator="+"))
    assert model.nodes
    assert not model.edges["identified"].any()
    assert "never run alone" in " ".join(model.cautions)


def test_pooled_guides_fit():
    truth, cells, model = screen("pooled", n_cells=4000, guide_rate=0.1)
    assert_recovered(model, truth)
    found = model.responders(cells.to_anndata())
    active = [k for k, hit in enumerate(truth.hits.values()) if hit]
    assert roc_auc_score(cells.acting[:, active].sum(axis=1) > 0, found) > 0.95


def test_responders_are_told_from_cells_that_escape(tmp_path):
    truth, cells, model = screen()
    model.save(tmp_path / "model.json")
    found = ub.load(tmp_path / "model.json").responders(cells.to_anndata()).to_numpy()
    acting = np.array([bool(truth.hits.get(label)) for label in cells.labels])
    assert roc_auc_score(np.asarray(cells.responds)[acting], found[acting]) > 0.9
    assert found[acting].mean() == pytest.approx(
        np.asarray(cells.responds)[acting].mean(), abs=0.08
    )
    assert not found[~acting].any()
    assert (model.contexts["responding"] - pd.Series(truth.responding)).abs().mean() < 0.09


def test_every_row_of_a_gaussian_experiment_responds():
    rows = ub.simulate.latent(n_latents=3, n_features=6, shift=3, seed=0).sample(1000)
    model = ub.fit_latent(rows.experiment())
    assert model.contexts["responding"].dropna().between(0.9, 1).sum() == 3


def test_responders_need_the_labels():
    truth, cells, _ = screen()
    table = as_table(cells, truth)
    counts, labels = table.drop(columns="label"), table["label"].to_numpy()
    model = ub.fit_latent(ub.read(counts, context=labels, control=truth.control))
    with pytest.raises(ub.InputError, match="give `context` here"):
        model.responders(counts)
    shouted = model.responders(counts, context=np.char.upper(labels.astype(str)))
    assert shouted.equals(model.responders(table, context="label"))
    assert shouted.max() > 0.99


def test_outputs_agree_in_sign():
    _, cells, model = screen("own genes")
    means = model.transform(cells.to_anndata()).groupby(np.asarray(cells.labels)).mean()
    for label, name in model.targets.items():
        if name is not None:
            predicted = model.readout.loc[name] @ (model.predict([label]).mean - model.mean)
            assert max(model.shifts.loc[label, name], means.loc[label, name], predicted) < 0


def test_effects_alone_give_the_graph_and_say_what_needs_rows():
    truth, cells, _ = screen("own genes")
    effects = ub.effects(cells.experiment())
    gaps = np.random.default_rng(0).random(effects.estimate.shape) < 0.1
    model = ub.fit_latent(
        ub.Experiment.from_effects(effects.estimate.mask(gaps), effects.std_error)
    )
    assert_recovered(model, truth)
    for needs_rows in (model.transform, model.responders):
        with pytest.raises(ub.InputError, match="rows"):
            needs_rows(cells.to_anndata())


def test_gaps_in_effects_do_not_shrink_a_shift():
    effects = ub.effects(screen()[1].experiment())
    gaps = np.random.default_rng(0).random(effects.estimate.shape) < 0.25
    ratios = []
    for estimate in (effects.estimate, effects.estimate.mask(gaps)):
        model = ub.fit_latent(ub.Experiment.from_effects(estimate, effects.std_error))
        for name in model.nodes:
            predicted = model.readout.loc[name] @ (model.predict([name]).mean - model.mean)
            ratios.append(model.shifts.loc[name, name] / predicted)
    assert ratios == pytest.approx([1] * 8, abs=0.1)


def test_normalised_values_and_an_unnamed_control_give_the_graph():
    truth, cells, _ = screen("pure shifts")
    table = as_table(cells, truth)
    counts = table.drop(columns="label")
    values = np.log1p(counts.div(counts.sum(axis=1), axis=0) * 3000).assign(label=table["label"])
    model = ub.fit_latent(ub.read(values, context="label"))
    assert model.control == truth.control
    assert_recovered(model, truth)


def test_a_few_junk_cells_change_nothing():
    truth, cells, _ = screen()
    table, rng = as_table(cells, truth), np.random.default_rng(0)
    junk = rng.choice(len(table), len(table) // 500, replace=False)
    table.iloc[junk, :-1] = rng.poisson(3 * rng.lognormal(0, 1.5, (len(junk), len(truth.features))))
    assert_recovered(ub.fit_latent(ub.read(table, context="label", control=truth.control)), truth)


def test_dense_loadings_give_latents_and_say_that_gene_sets_abstain():
    truth = ub.simulate.cells("pure shifts", seed=0, **SMALL | {"n_features": 150})
    truth = replace(truth, G=np.random.default_rng(0).normal(0, 0.15, truth.G.shape))
    model = ub.fit_latent(truth.sample(seed=0).experiment())
    assert (ub.metrics.grouping_accuracy(model, truth), len(model.edges)) == (1, 0)
    assert "gene sets cannot show its causes" in " ".join(model.cautions)


def test_latents_that_are_single_features_are_left_to_covariances():
    rng, size = np.random.default_rng(0), 26

    def rows(target):
        values = rng.normal(size=(400, size)) + 3 * (np.arange(size) == target)
        values[:, 1] += 0.8 * values[:, 0] * (target != 1)
        return values

    data = {"control": rows(-1)} | {f"drug {j}": rows(j) for j in range(size)}
    model = ub.fit_latent(ub.read(data, control="control"))
    assert model.edges[["cause", "effect"]].to_numpy().tolist() == [["drug 0", "drug 1"]]


def test_a_programme_that_is_left_out_is_named_and_not_taken_for_single_features():
    _, cells, whole = screen()
    model = ub.fit_latent(cells.experiment(), n_latents=2)
    dropped = whole.contexts["target"].notna() & model.contexts["target"].isna()
    assert model.contexts["status"][dropped].tolist() == ["latent left out"] * 4
    assert (model.contexts["q_value"][dropped] < 0.01).all()
    assert len(model.feature_effects) == len(whole.feature_effects)
    assert dropped.idxmax() in " ".join(model.cautions)


def test_effects_say_when_they_show_fewer_latents_than_were_asked_for():
    effects = ub.effects(screen()[1].experiment())
    experiment = ub.Experiment.from_effects(effects.estimate, effects.std_error)
    assert "only 4 programmes" in " ".join(ub.fit_latent(experiment, n_latents=6).cautions)


def test_fewer_latents_keep_the_strongest_and_refits_agree():
    _, cells, model = screen()
    assert len(ub.fit_latent(cells.experiment(), n_latents=2).nodes) == 2
    refitted = ub.fit_latent(cells.experiment(), bootstrap=2)
    assert refitted.edges["frequency"].mean() > 0.8
    assert refitted.nodes == model.nodes


def test_more_latents_than_programmes_are_marked_as_not_targeted():
    truth, cells, _ = screen("own genes")
    model = ub.fit_latent(cells.experiment(), n_latents=6)
    assert sorted(model.latents.index[~model.latents["intervened"]]) == [
        "not targeted",
        "not targeted 2",
    ]
    assert_recovered(model, truth)


def test_few_cells_for_their_genes_do_not_all_seem_to_respond():
    truth, _, model = screen(n_features=1000, n_cells=100)
    assert (model.contexts["responding"] - pd.Series(truth.responding)).mean() < 0.11
