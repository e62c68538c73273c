"""Experiments on which the likelihood, left to itself, would claim too much or get stuck."""

from dataclasses import replace

import numpy as np
import pytest

import unbraid as ub
from unbraid.confounded.search import descent
from unbraid.metrics import confounded_errors
from unbraid.simulate import confounded


def fitted(truth, rows=1000):
    return ub.fit_confounded(truth.sample(rows).experiment())


def true_weights(edges, truth):
    pairs = zip(edges["cause"], edges["effect"], strict=True)
    return np.array([truth.adjacency.loc[pair] for pair in pairs])


def test_intervals_cover_when_a_clamped_feature_had_no_causes():
    scores = []
    for seed in range(15):
        edges = fitted(truth := confounded(10, 0, seed=seed)).edges
        scores.extend((edges["weight"] - true_weights(edges, truth)) / edges["std_error"])
    assert np.mean(np.abs(scores) < 1.96) > 0.9


@pytest.mark.parametrize("interventions", ["do", "stochastic"])
@pytest.mark.parametrize("seed", range(4))
def test_exact_covariances_and_cumulants_need_no_means(interventions, seed):
    truth = confounded(interventions=interventions, shift=0.0, seed=seed)
    assert max(confounded_errors(ub.fit_confounded(truth.exact()), truth)) < 1e-5


def test_edges_that_no_intervention_reaches_do_not_become_confounders():
    model = fitted(confounded(60, 3, n_intervened=8, seed=0), rows=500)
    assert len(model.confounders) == 3


def test_feedback_that_was_not_allowed_gives_no_false_findings():
    poor = 0
    for seed in range(8):
        model = fitted(truth := confounded(cycles=True, seed=seed))
        assert true_weights(model.edges.query("identified"), truth).all()
        if "fits poorly" in model.verdict:
            poor += 1
            assert not model.confounders["identified"].any()
            assert "Neither their number nor their loadings" in " ".join(model.cautions)
    assert poor


@pytest.mark.parametrize("seed", [10_002, 10_012, 10_016])
def test_a_dense_graph_is_not_taken_for_misfit(seed):
    truth = confounded(degree=6, seed=seed)
    assert confounded_errors(fitted(truth), truth).shd == 0


@pytest.mark.parametrize(
    ("size", "count", "models"), [(6, 1, 6), (10, 3, 6), (30, 0, 2), (30, 3, 2)]
)
def test_misfit_becomes_neither_confounders_nor_findings(size, count, models):
    counts, true, false = [], 0, 0
    for seed in range(models):
        truth = confounded(size, count, seed=seed)
        model = ub.fit_confounded(ub.simulate.misfit(truth.sample(500), seed).experiment())
        assert model.misfit > 0.1
        counts.append(len(model.confounders))
        true += ub.metrics.edge_counts(model, truth, leads=True).true
        false += ub.metrics.edge_counts(model, truth).false
        assert ub.metrics.edge_counts(model, truth, leads=True).false <= 6
    assert max(counts) <= count + 1
    assert np.mean(counts) == pytest.approx(count, abs=0.7)
    assert false == 0
    assert true > 0 or count == 0


def drifting(truth, rows, seed=0):
    """An experiment in which each context also moves each confounder by N(0, 1)."""
    rng, table = np.random.default_rng(seed), truth.sample(rows, seed).table
    moves = [truth.response(hit)[1] @ rng.standard_normal(3) for hit in truth.targets.values()]
    table.iloc[rows:, 1:] += np.repeat(moves, rows, axis=0)
    return ub.read(table, context="context", control="control")


def with_hubs(truth, seed=0):
    """Three features without causes each act on a quarter of the others."""
    rng, B = np.random.default_rng(seed), truth.B.copy()
    hubs = np.flatnonzero(~B.any(axis=1))[:3]
    for hub in hubs:
        heads = rng.choice(np.setdiff1d(np.arange(len(B)), hubs), len(B) // 4, replace=False)
        B[heads, hub] = rng.uniform(0.25, 1, len(heads)) * rng.choice([-1, 1], len(heads))
    return replace(truth, B=B)


def test_gaussian_contexts_may_move_the_confounders():
    counts = []
    for seed in range(6):
        model = ub.fit_confounded(drifting(truth := confounded(30, seed=seed), 500, seed))
        counts.append(ub.metrics.edge_counts(model, truth))
        assert len(model.confounder_moves) >= 27
        assert model.contexts["gain"].median() < 0.1  # which only covariances show
    true, false, planted = np.sum(counts, axis=0)
    assert true >= 0.9 * planted
    assert false <= 0.02 * true  # as edges, the moves would make hundreds


def test_hubs_are_told_from_confounders_that_contexts_move():
    truth = with_hubs(confounded(100, interventions="knock-down", seed=2), 2)
    model = ub.fit_confounded(drifting(truth, 200, 2))
    true, false, planted = ub.metrics.edge_counts(model, truth)
    assert len(model.confounders) == 3
    assert true >= 0.95 * planted
    assert false <= 2


def test_the_search_gives_up_on_means_that_no_graph_explains(monkeypatch):
    rounds, proposals = [], descent._proposals
    monkeypatch.setattr(descent, "_proposals", lambda *a: rounds.append(1) or proposals(*a))
    rows = confounded(30, 0, seed=501).sample(500, 501)
    ub.fit_confounded(ub.simulate.misfit(rows, 501).experiment())
    assert not rounds
    model = ub.fit_confounded(strayed(confounded(30, n_intervened=6), 500, 0))
    assert model.residual_covariance is None
    assert 0 < len(rounds) <= 6


def test_past_the_size_for_covariances_the_means_give_the_graph(monkeypatch):
    monkeypatch.setattr("unbraid.confounded.estimate.MAX_COVARIANCE_WORK", 0)
    model = fitted(truth := confounded(100, interventions="knock-down", seed=1))
    errors = confounded_errors(model, truth)
    assert model.residual_covariance is None
    assert errors.B < 0.02
    assert errors.A < 0.05
    assert errors.shd <= 3


def test_a_feature_with_many_effects_is_no_confounder():
    truth = confounded(30, 1, degree=0, interventions="shift")
    B = truth.B.copy()
    B[1:20, 0] = 1.5
    model = fitted(truth := replace(truth, B=B))
    assert model.confounder_moves.empty
    assert confounded_errors(model, truth).shd <= 1


def test_a_total_effect_never_restates_an_edge_that_is_not_identified():
    truth = confounded(6, 1, targets={"both": ["x1", "x2"]}, degree=4, seed=1)
    model = ub.fit_confounded(truth.exact(), targets=truth.targets)
    leads = model.edges[~model.edges["identified"]]
    assert len(leads)
    assert leads.merge(model.total_effects, on=["cause", "effect"]).empty


def strayed(truth, rows, seed):
    """An experiment in which each context's means stray by N(0, 0.12^2)."""
    table = truth.sample(rows, seed).table
    shifts = np.random.default_rng(seed).normal(0, 0.12, (len(truth.contexts), len(truth.B)))
    table.iloc[:, 1:] += np.repeat(shifts, rows, axis=0)
    return ub.read(table, context="context", control="control")


@pytest.mark.parametrize(
    ("protocol", "rows", "seed"),
    [
        pytest.param({"degree": 7}, 500, 2, id="means that first look like misfit"),
        pytest.param(
            {"n_features": 8, "n_confounders": 2, "shift": 0.0, "degree": 3.5},
            500,
            37,
            id="steps that go too far",
        ),
        pytest.param({"shift": 0.0}, 1000, 5, id="clamps at the mean"),
        pytest.param({"shift": 0.0, "interventions": "stochastic"}, 1000, 3, id="no shift"),
        pytest.param(
            {"n_features": 7, "n_confounders": 2, "n_intervened": 3}, 1000, 4, id="minima"
        ),
        pytest.param(
            {"n_features": 7, "n_confounders": 2, "n_intervened": 3}, 1000, 7, id="shapes"
        ),
    ],
)
def test_a_graph_that_the_first_start_misses_is_found(protocol, rows, seed):
    truth = confounded(seed=seed, **protocol)
    model = ub.fit_confounded(truth.sample(rows, seed).experiment())
    assert confounded_errors(model, truth).shd <= 1


@pytest.mark.parametrize(
    ("distorted", "size", "seed"), [(strayed, 10, 7), (drifting, 10, 3), (drifting, 30, 8)]
)
def test_an_edge_that_misfit_or_a_misjudged_move_could_make_is_no_finding(distorted, size, seed):
    truth = confounded(size, seed=seed)
    model = ub.fit_confounded(distorted(truth, 500, seed))
    assert ub.metrics.edge_counts(model, truth).false == 0
    assert ub.metrics.edge_counts(model, truth, leads=True).true >= 5


def test_a_clamp_at_its_targets_mean_settles_no_edge():
    """The covariances then give its effects only as one of two roots."""
    edges = fitted(confounded(shift=0.0)).edges
    assert len(edges)
    assert not edges["identified"].any()


def test_one_contexts_move_is_not_told_as_an_edge_to_every_feature():
    truth = confounded(30, degree=0, interventions="shift", n_intervened=1)
    model = ub.fit_confounded(drifting(truth, 1000, seed=3))
    assert (len(model.confounder_moves), len(model.edges)) == (1, 0)


def test_among_few_features_a_targets_own_move_is_not_taken_for_the_confounders():
    right = 0
    for seed in range(3):
        table = confounded(interventions="shift", seed=seed).sample(500).table
        table["context"] = table["context"].str.upper()
        experiment = ub.read(table, context="context", control="CONTROL")
        targets = ub.fit_confounded(experiment, infer_targets=True).targets
        right += sum(found == (label.lower(),) for label, found in targets.items())
    assert right >= 27


@pytest.mark.parametrize("seed", [0, 3])
def test_an_effect_that_only_one_context_has_is_no_finding(seed):
    table = (truth := confounded(12, seed=seed)).sample(1000).table
    odd = table["context"] == "x1"
    table.loc[odd, "x2"] += 0.5 * (table.loc[odd, "x3"] - table.loc[odd, "x3"].mean())
    model = ub.fit_confounded(ub.read(table, context="context", control="control"))
    true, false, planted = ub.metrics.edge_counts(model, truth)
    assert true >= 0.8 * planted
    assert false == 0


@pytest.mark.parametrize("seed", [1, 4])
def test_contexts_that_hide_a_confounder_do_not_blur_its_loadings(seed):
    truth = confounded(6, 2, seed=seed)
    model = ub.fit_confounded(truth.sample(500, seed).experiment())
    assert confounded_errors(model, truth).A < 0.034


def test_a_search_among_many_pairs_with_few_rows_finds_no_edge_by_chance():
    for seed in range(3):
        assert fitted(confounded(45, 1, degree=0, n_intervened=3, seed=seed), 30).edges.empty
