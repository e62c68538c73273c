"""Experiments on which the likelihood, left to itself, would claim too much or get stuck."""

import numpy as np
import pytest

import unbraid as ub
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
