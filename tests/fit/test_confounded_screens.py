"""Gene networks from counts and effects. Each test fails without the mechanism that it names."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import unbraid as ub
from unbraid.metrics import edge_counts

SMALL = {"n_genes": 16, "n_bystanders": 100}
NINE = ["CMTM6", "IFNGR2", "JAK2", "NFKBIA", "STAT1", "STAT2", "STAT3", "TNFRSF14", "UBE2L6"]


@cache
def screen(variant="plain", seed=0, **changes):
    truth = ub.simulate.network(variant, seed=seed, **SMALL | changes)
    cells = truth.sample(seed=seed)
    return truth, cells, cells.experiment()


@cache
def fitted(variant="plain", seed=0, **changes):
    truth, _, experiment = screen(variant, seed, **changes)
    return truth, ub.fit_confounded(experiment)


def table_of(truth, cells):
    counts = pd.DataFrame(cells.counts.toarray().astype(int), columns=truth.features)
    return counts.assign(guide=np.asarray(cells.labels))


def read(table, truth):
    return ub.read(table, context="guide", control=truth.control)


def ratios(model, truth):
    pairs = zip(model.edges["cause"], model.edges["effect"], strict=True)
    real = pd.Series([truth.adjacency.loc[pair] for pair in pairs])
    return (model.edges["weight"] / real)[real != 0]


def assert_found(fits, share):
    true, false, planted = np.sum([edge_counts(model, truth) for truth, model in fits], axis=0)
    assert true >= share * planted
    assert false <= 0.05 * (true + false)


@pytest.mark.parametrize("n_cells", [300, 2000])
def test_counts_give_the_edges_and_escaping_cells_do_not_inflate_them(n_cells):
    fits = [fitted(seed=seed, n_cells=n_cells) for seed in range(2)]
    assert_found(fits, 0.92)
    assert pd.concat([ratios(model, truth) for truth, model in fits]).median() == pytest.approx(
        1, abs=0.08
    )
    for _, model in fits:
        assert (len(model.confounders), len(model.confounder_moves)) == (3, 0)
        assert model.noise_variance[:16].median() < 0.15  # the Poisson part is about 0.4


@pytest.mark.parametrize(
    ("variant", "seed", "changes", "missed", "wrong"),
    [
        ("plain", 1, {"degree": 7, "n_bystanders": 5}, 10, 6),  # parents that resemble each other
        ("plain", 2, {"degree": 7, "n_bystanders": 5}, 4, 5),  # most genes move
        ("drift", 701, {}, 3, 3),  # causes with few counts
        ("drift", 704, {}, 2, 2),  # an effect that its other causes hide
        ("plain", 703, {}, 1, 1),  # rare genes
    ],
)
def test_hard_screens_give_their_edges(variant, seed, changes, missed, wrong):
    truth, model = fitted(variant, seed, **{"n_genes": 30, "n_bystanders": 300} | changes)
    assert np.count_nonzero(truth.B) - edge_counts(model, truth).true <= missed
    assert ub.metrics.shd(model.adjacency, truth.adjacency) <= wrong


@pytest.mark.parametrize("count", [None, 0])
@pytest.mark.parametrize("seed", [1, 22])
def test_a_target_that_moves_most_of_a_deep_panel_gets_no_edge_to_the_rest(seed, count):
    truth = ub.simulate.network(n_genes=16, n_bystanders=0, n_confounders=1, seed=seed)
    truth = replace(truth, levels=truth.levels + 3)
    model = ub.fit_confounded(truth.sample(seed=seed).experiment(), n_confounders=count)
    found = edge_counts(model, truth)
    assert found.false == 0
    assert found.true >= 0.9 * found.planted
    intercepts = model.mechanisms["intercept"]
    np.testing.assert_allclose(intercepts, -1.6 * truth.shares, atol=0.25)


def test_with_a_given_depth_a_target_may_move_most_genes_alike():
    truth = ub.simulate.network(n_genes=16, n_bystanders=30, n_confounders=0, degree=0)
    B = truth.B.copy()
    B[1:13, 0] = 0.4
    truth = replace(truth, B=B, levels=truth.levels + 3)
    table, panel = table_of(truth, truth.sample()), list(truth.features[:16])
    table["umis"] = table.iloc[:, 16:46].sum(axis=1)
    experiment = ub.read(table, features=panel, context="guide", depth="umis")
    edges = ub.fit_confounded(experiment, n_confounders=0).edges.query("identified")
    assert set(edges["effect"]) == set(panel[1:13])


def test_intervals_on_counts_cover():
    scores = []
    for truth, model in (fitted(v, seed) for v in ("drift", "off target") for seed in range(2)):
        edges, ratio = model.edges, ratios(model, truth)
        scores += list((edges["weight"] * (1 - 1 / ratio) / edges["std_error"]).dropna())
    assert np.mean(np.abs(scores) < 1.96) >= 0.85


def test_escaping_cells_add_to_the_variance_of_a_target():
    truth, model = fitted(n_cells=2000)
    real = truth.shares * (1 - truth.shares) * 1.6**2
    assert model.mechanisms["added_variance"].mean() == pytest.approx(real.mean(), rel=0.3)


def test_moves_of_the_confounders_are_reported_and_are_no_edges():
    fits = [fitted("drift", seed) for seed in range(3)]
    assert_found(fits, 0.88)
    truth, model = fits[0]
    assert len(model.edges) <= np.count_nonzero(truth.B) + 2
    carried = model.confounder_moves @ model.loadings.T
    real = pd.DataFrame(truth.drifts @ truth.A.T, truth.guides, truth.features).loc[carried.index]
    assert len(carried) >= 15
    assert np.corrcoef(carried.to_numpy().ravel(), real.to_numpy().ravel())[0, 1] > 0.9


def test_predictions_include_the_moves_and_score_on_new_cells():
    truth, model = fitted("drift", 0)
    label, held_out = truth.guides[0], truth.sample(seed=9).experiment()
    predicted = model.predict(label).mean - model.mean
    assert np.corrcoef(predicted, truth.log_fold_changes.loc[label])[0, 1] > 0.9
    assert model.score(held_out) > 1


def test_a_gene_with_many_effects_is_no_confounder():
    truth = screen()[0]
    B = truth.B.copy()
    B[20:60, 0] = 0.8
    truth = replace(truth, B=B)
    model = ub.fit_confounded(truth.sample().experiment())
    assert (model.adjacency.iloc[0, 20:60] != 0).mean() > 0.8
    leads = model.edges[model.edges["effect"].isin(truth.features[20:60])]
    assert not leads["identified"].any()
    assert leads["reason"].str.contains("could carry").all()


def test_what_one_guide_does_and_its_sibling_does_not_is_off_target():
    fits = [fitted("off target", seed) for seed in range(2)]
    assert_found(fits, 0.9)
    for truth, model in fits:
        reported = set(zip(model.off_targets["context"], model.off_targets["feature"], strict=True))
        assert len(reported ^ set(truth.off_targets.items())) <= 1
        assert model.off_targets["change"].median() < -0.5


def knocked_out(**changes):
    """Each target keeps 85% of its transcript."""
    truth, cells, _ = screen(**changes)
    table, rng = table_of(truth, cells), np.random.default_rng(0)
    controls = table[table["guide"] == truth.control]
    for gene in truth.guides:
        table.loc[table["guide"] == gene, gene] = rng.binomial(
            rng.choice(controls[gene], 300), 0.85
        )
    return truth, table


def test_the_assumed_size_of_a_knockout_makes_no_shortcut():
    truth, table = knocked_out(degree=4, seed=2)
    true, false, _ = edge_counts(ub.fit_confounded(read(table, truth)), truth, leads=True)
    assert true >= 25
    assert false == 0


def test_an_edge_beside_a_path_through_a_knockout_is_a_lead():
    truth, table = knocked_out(degree=5)
    edges = ub.fit_confounded(read(table, truth)).edges
    beside = edges[edges["reason"].str.contains("knockout was not measured")]
    assert len(beside)
    assert not beside["identified"].any()


def test_a_knockout_that_leaves_its_transcript_has_edges_that_are_not_inflated():
    truth, table = knocked_out()
    model = ub.fit_confounded(experiment := read(table, truth))
    assert_found([(truth, model)], 0.4)
    assert ratios(model, truth).median() == pytest.approx(1, abs=0.25)
    assert set(model.edges["cause"]) <= set(model.knockouts)
    gene = model.knockouts[0]
    assert (model.predict(gene).mean - model.mean)[gene] == pytest.approx(np.log(0.85), abs=0.2)
    assert any("Cas9" in caution for caution in model.cautions)
    totals, effects = model.total_effects.dropna(subset="change"), ub.effects(experiment).estimate
    assert set(model.knockouts) <= set(totals["cause"])
    pairs = zip(totals["cause"], totals["effect"], strict=True)
    np.testing.assert_allclose(totals["change"], [effects.loc[pair] for pair in pairs], atol=1e-4)


@pytest.mark.parametrize("variant", ["plain", "drift"])
def test_targets_that_were_not_named_are_found(variant):
    truth, cells, _ = screen(variant)
    table = table_of(truth, cells)
    table["guide"] = table["guide"].where(table["guide"] == truth.control, "drug " + table["guide"])
    table.loc[table.index[table["guide"] == truth.control][:300], "guide"] = "inert"
    with pytest.raises(ub.InputError, match="infer_targets"):
        ub.fit_confounded(read(table, truth))
    model = ub.fit_confounded(read(table, truth), infer_targets=True)
    assert model.targets == {f"drug {gene}": (gene,) for gene in truth.guides}
    assert model.contexts.loc["inert", ["target", "rivals"]].isna().all()
    assert model.contexts["rivals"].count() <= 2
    assert_found([(truth, model)], 0.8)


def test_a_target_is_the_feature_that_explains_the_others_and_rivals_make_leads():
    rng, rows = np.random.default_rng(0), {}
    for label, (first, second) in {"none": (0, 0), "one": (2, 0), "two": (0, 2)}.items():
        a = first + rng.standard_normal(500)
        b = second + 0.5 * (a - first) + 2 * first + rng.standard_normal(500)
        rows[label] = pd.DataFrame({"a": a, "b": b, "c": rng.standard_normal(500)})
    model = ub.fit_confounded(ub.read(rows, control="none"), infer_targets=True)
    assert model.targets == {"one": ("a",), "two": ("b",)}
    del rows["two"]
    model = ub.fit_confounded(ub.read(rows, control="none"), infer_targets=True)
    assert model.contexts.loc["one", ["target", "rivals"]].tolist() == ["b", "a"]
    assert len(model.edges)
    assert not model.edges["identified"].any()


@pytest.mark.parametrize("variant", ["plain", "drift"])
def test_effects_alone_give_the_network(variant, tmp_path):
    truth, _, experiment = screen(variant, n_genes=30, n_bystanders=150)
    found = ub.effects(experiment)
    found.std_error.iloc[0, -1] = np.nan
    model = ub.fit_confounded(
        ub.Experiment.from_effects(found.estimate, found.std_error, log2=True)
    )
    assert_found([(truth, model)], 0.75)
    model.save(tmp_path / "model.json")
    pd.testing.assert_frame_equal(ub.load(tmp_path / "model.json").edges, model.edges)


def test_a_pooled_screen_gives_the_network():
    truth, rng = screen()[0], np.random.default_rng(0)
    held = rng.random((5000, 16)) < 0.08
    acting = sparse.csr_array(1.0 * (held & (rng.random(held.shape) < 0.85)))
    counts = truth._draw(slice(0, 5000), sparse.csr_array(1.0 * held), acting, rng)[0]
    guides = pd.DataFrame(held, columns=truth.guides)
    experiment = ub.read(pd.DataFrame(counts, columns=truth.features), guides=guides)
    assert_found([(truth, ub.fit_confounded(experiment))], 0.9)


def test_counts_with_no_network_give_no_finding():
    for seed in range(3):
        model = fitted(seed=seed, degree=0)[1]
        assert len(model.targets) == 16
        assert not model.edges["identified"].any()


def test_a_long_table_of_total_effects_keeps_the_significant_ones(monkeypatch):
    whole = fitted(n_cells=300)[1].total_effects
    monkeypatch.setattr("unbraid.fit.confounded.assembly.MAX_TOTAL_EFFECTS", 500)
    model = ub.fit_confounded(screen(n_cells=300)[2])
    assert len(model.total_effects) < 500 < len(whole)
    assert model.total_effects["q_value"].lt(0.01).sum() == whole["q_value"].lt(0.01).sum() > 0
    assert any("most significant" in omission.message for omission in model.omissions)


@pytest.mark.parametrize("features", [NINE, None])
def test_papalexi_has_the_interferon_pathway(public_data, features):
    table = pd.read_csv(public_data / "papalexi/cells.csv.gz").drop(columns=["grna", "grna_frac"])
    options = {"context": "target", "control": "non-targeting", "batch": "bio_rep"}
    model = ub.fit_confounded(ub.read(table, features=features, **options))
    totals = model.total_effects.set_index(["cause", "effect"])
    for pair in [("JAK2", "STAT1"), ("STAT1", "STAT2"), ("STAT1", "UBE2L6")]:
        assert model.adjacency.loc[pair] > 0
        assert totals.loc[pair, "weight"] > 0 > totals.loc[pair, "change"]
    assert model.identified.loc["STAT1", "UBE2L6"] == (features is not None)
    if features is None:  # and not the genes that only move along with those two
        assert model.edges["cause"].isin(["JAK2", "STAT1"]).mean() > 0.8
    assert totals.loc[("IFNGR2", "JAK2"), "weight"] < 1.5


def test_tap_seq_shows_its_hidden_targets(public_data):
    truth = pd.read_csv(public_data / "tap-seq/truth.csv", index_col=0)
    table = pd.read_csv(public_data / "tap-seq/cells.csv.gz")
    hidden = {name: f"context {k}" for k, name in enumerate(truth.index)} | {"control": "control"}
    table = table.assign(label=table["perturbation"].map(hidden)).dropna(subset="label")
    table = table.drop(columns=["perturbation", "guides", "n_guides", "batch"])
    model = ub.fit_confounded(
        ub.read(table, context="label", control="control"), infer_targets=True
    )
    right = truth["direct_target"] == list(truth.index.map(hidden).map(model.contexts["target"]))
    assert right["HS2"]
    assert right[truth["observed_ratio"] <= 0.6].sum() >= 10
