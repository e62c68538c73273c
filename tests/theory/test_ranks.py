from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import unbraid as ub
from unbraid.numerics.closure import transitive_closure

seeds = st.integers(0, 10_000)


@given(seeds)
def test_the_decomposition_meets_its_definition_in_any_labelling(seed):
    truth = ub.simulate.latent(n_latents=7, density=0.3, seed=seed)
    order = np.random.default_rng(seed).permutation(7)
    matrix, graph = truth.H[order], truth.adjacency[np.ix_(order, order)]
    R, Q = ub.theory.partial_order_rq(matrix, graph)
    ancestors = transitive_closure(graph != 0)
    assert_allclose(R @ Q, matrix, atol=1e-12)
    assert_allclose(np.diag(Q @ Q.T), 1)
    assert_allclose((Q @ Q.T)[ancestors], 0, atol=1e-12)
    assert (np.diag(R) > 0).all()
    assert not R[~ancestors.T & ~np.eye(7, dtype=bool)].any()


def test_a_total_order_gives_the_usual_rq():
    matrix = ub.simulate.latent().H
    R, _ = ub.theory.partial_order_rq(matrix, np.eye(5, k=-1))
    usual = scipy.linalg.rq(matrix, mode="economic")[0]
    assert_allclose(R, usual * np.sign(np.diag(usual)), atol=1e-12)


@given(seeds)
def test_ranks_give_the_dimension_the_sources_and_the_groups(seed):
    truth = ub.simulate.latent(n_latents=4, density=0.5, guides=2, n_inert=1, seed=seed)
    exact = truth.exact()
    assert ub.theory.latent_dimension(exact) == 4
    ranks = ub.theory.difference_ranks(exact)["control"]
    for label, node in truth.targets.items():
        assert ranks[label] == (0 if node is None else 1 + truth.adjacency[:, node].any())
    groups = [[k for k, hit in truth.targets.items() if hit == node] for node in range(4)]
    assert sorted(ub.theory.same_target_groups(exact)) == sorted(groups)


@given(seeds)
def test_the_control_has_the_least_deviation(seed):
    scores = ub.theory.deviation_scores(ub.simulate.latent(density=0.5, seed=seed).exact())
    assert scores["control"] == scores.min()


def test_a_star_ties_the_control_with_its_source():
    control = np.eye(4)
    control[:3, 3] = [0.5, -0.7, 0.9]
    changed = {
        f"on{i}": np.where(np.arange(4)[:, None] == i, 2 * np.eye(4), control) for i in range(4)
    }
    star = ub.simulate.LatentTruth(H=np.eye(4), B0=control, Bk=changed)
    scores = ub.theory.deviation_scores(star.exact())
    assert scores.to_dict() == {"control": 7, "on0": 10, "on1": 10, "on2": 10, "on3": 7}


def test_samples_need_a_tolerance():
    truth = ub.simulate.latent(n_latents=3, density=1)
    sampled = truth.sample_moments(10**8)
    assert ub.theory.difference_ranks(sampled, 1e-3).equals(
        ub.theory.difference_ranks(truth.exact())
    )
    with pytest.raises(ub.InputError, match="tolerance"):
        ub.theory.difference_ranks(sampled)


def test_bad_input_is_named():
    with pytest.raises(ub.InputError, match="cycle"):
        ub.theory.partial_order_rq(np.eye(2), [[0, 1], [1, 0]])
    with pytest.raises(ub.InputError, match="independent"):
        ub.theory.partial_order_rq(np.ones((2, 3)), np.zeros((2, 2)))
    with pytest.raises(ub.InputError, match="control"):
        ub.theory.same_target_groups(replace(ub.simulate.latent().exact(), control=None))
