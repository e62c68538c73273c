"""Interventions that cut their target from its causes only in part."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import unbraid as ub
from tests.latent.cases import counts
from unbraid.latent.result.identification import identified
from unbraid.latent.result.solution import Edge, Mechanism, no_latents


def test_shortcuts_around_a_partial_cut_are_leads():
    truth = ub.simulate.chain(0.3)
    experiment = truth.sample_moments(20_000, seed=1)
    model = ub.fit_latent(experiment)
    assert counts(model, truth) == (3, 0)
    leads = model.edges[~model.edges["identified"]]
    assert len(leads) >= 2
    assert leads["reason"].str.contains("longer path through guide").all()
    assert set(model.edges["evidence"]) == {"covariance"}
    assert ub.fit_latent(experiment, interventions="perfect").edges["identified"].all()


def test_guides_of_different_strength_share_a_latent_and_each_keeps_its_share():
    truth = ub.simulate.chain([0, 0.4, 0.7])
    model = ub.fit_latent(truth.sample_moments(20_000, seed=1))
    assert ub.metrics.same_grouping(model, truth)
    assert counts(model, truth, leads=True) == (3, 0)
    last = model.nodes[-1]
    kept = model.mechanism_weights[model.mechanisms["latent"] == last] / model.weights[last]
    assert_allclose(sorted(kept[model.nodes[-2]]), [0, 0.4, 0.7], atol=0.04)
    assert "fits well" in model.verdict


def test_an_edge_around_a_latent_that_is_only_shifted_is_a_lead():
    truth = ub.simulate.chain(0.0)
    label = next(label for label, node in truth.targets.items() if node == 2)
    truth = replace(truth, Bk={**truth.Bk, label: truth.B0})
    model = ub.fit_latent(truth.sample_moments(5000, seed=1))
    assert counts(model, truth, leads=True) == (2, 1)
    assert counts(model, truth) == (1, 0)
    assert model.edges["reason"].str.contains("may not cut it at all").any()


def judged(weights, z_score=np.inf, doubtful=False):
    size = len(weights)
    solution = replace(
        no_latents(np.zeros(size), np.eye(size)),
        weights=weights,
        variances=np.ones(size),
        mechanisms=[Mechanism(k, k, 2.0, 0.5, np.zeros(size)) for k in range(size)],
        edges=[Edge(j, i, weights[i, j], z_score=z_score) for i, j in np.argwhere(weights)],
    )
    doubts = np.full((size, size), doubtful)
    return identified(solution, np.arange(size), doubts, "auto", np.zeros(size, bool)).edges


@given(st.integers(0, 1000))
def test_an_edge_is_a_finding_just_if_no_partial_cuts_turn_its_sign(seed):
    rng, identity = np.random.default_rng(seed), np.eye(5)
    sizes = rng.choice([-1, 0, 1], (5, 5)) * rng.uniform(0.3, 1, (5, 5))
    weights = np.tril(sizes, -1)
    seen = np.linalg.inv(identity - weights) - identity
    turned = np.zeros((5, 5), bool)
    for cuts in product([1, 1e-3], repeat=5):
        true = identity - np.linalg.inv(identity + seen / np.array(cuts)[:, None])
        turned |= true * weights < 0
    assert all(edge.identified != turned[edge.effect, edge.cause] for edge in judged(weights))


@pytest.mark.parametrize(
    ("doubt", "words"), [({"z_score": 3.0}, "noise could give"), ({"doubtful": True}, "reverse")]
)
def test_an_edge_whose_existence_or_direction_is_in_doubt_is_a_lead(doubt, words):
    for edge in judged(np.eye(5, k=-1), **doubt):
        assert not edge.identified
        assert words in edge.reason
