from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unbraid as ub
from unbraid import metrics


def test_shd_counts_a_reversal_once():
    truth = np.array([[0, 1, 1], [0, 0, 0], [0, 0, 0]])
    assert metrics.shd(0.3 * truth, truth) == 0
    assert metrics.shd([[0, 0, 0], [2, 0, 1], [0, 0, 0]], truth) == 3
    with pytest.raises(ub.InputError, match="align"):
        metrics.shd(np.eye(2), truth)


def test_mcc_ignores_order_sign_scale_and_offset():
    latents = np.random.default_rng(0).standard_normal((500, 4))
    assert metrics.mcc(5 + latents[:, ::-1] * [2, -1, 3, -4], latents) == pytest.approx(1)
    assert metrics.mcc(latents[:, :3], latents) == pytest.approx(0.75)
    assert metrics.mcc(latents[:, :0], latents) == 0


def test_loadings_are_aligned_and_missing_columns_count():
    loadings = np.array([[3.0, 0], [0, 4], [0, 0]])
    assert metrics.loadings_error(loadings[:, ::-1] * [-1, 1], loadings) == 0
    assert metrics.loadings_error(-loadings[:, 1:], loadings) == pytest.approx(0.6)
    assert metrics.loadings_error(np.c_[[0, 0, 1], loadings], loadings) == pytest.approx(0.2)


@given(st.integers(1, 6), st.sampled_from([0, 0.3, 0.7]), st.integers(0, 10_000))
def test_the_integer_program_matches_enumeration(d, density, seed):
    graph = ub.simulate.latent(n_latents=d, density=density, seed=seed).adjacency
    targets, estimates = np.random.default_rng(seed).integers(d, size=(2, d + 2))
    cause, effect = np.nonzero(graph)
    orders = np.array(list(permutations(range(d))))
    orders = orders[(orders[:, cause] > orders[:, effect]).all(axis=1)]
    best = metrics.best_order(graph, targets, estimates)
    assert best.tolist() in orders.tolist()
    assert np.sum(best[targets] == estimates) == (orders[:, targets] == estimates).sum(axis=1).max()


@pytest.fixture(scope="module")
def fitted():
    truth = ub.simulate.latent(density=1, seed=1)
    return ub.fit_latent(truth.exact(), method="projection"), truth


def test_an_exact_fit_has_no_error(fitted):
    assert metrics.latent_errors(*fitted) == pytest.approx((0, 0, 0), abs=1e-8)
    assert metrics.target_accuracy(*fitted) == 1
    assert metrics.same_grouping(*fitted)


def test_errors_measure_a_known_change(fitted):
    model, truth = fitted
    change = np.zeros((5, 5))
    change[0, 4] = -truth.B0[0, 4]
    other = replace(
        truth,
        H=truth.H + 0.01,
        B0=truth.B0 + change,
        Bk={k: B + change for k, B in truth.Bk.items()},
    )
    expected = (0.01 * np.sqrt(50), abs(change[0, 4]), 1)
    assert metrics.latent_errors(model, other) == pytest.approx(expected)


def test_swapped_targets_are_wrong_in_a_complete_graph(fitted):
    model, truth = fitted
    first, second = list(truth.Bk)[:2]
    swapped = replace(truth, Bk={**truth.Bk, first: truth.Bk[second], second: truth.Bk[first]})
    assert metrics.target_accuracy(model, swapped) == pytest.approx(0.6)
    assert not metrics.same_grouping(model, replace(truth, Bk={**truth.Bk, first: truth.B0}))
    merged = replace(truth, Bk={**truth.Bk, first: truth.Bk[second]})
    assert not metrics.same_grouping(model, merged)


def test_an_empty_model_misses_everything():
    truth = ub.simulate.latent(seed=2)
    inert = replace(truth, Bk=dict.fromkeys(truth.Bk, truth.B0))
    model = ub.fit_latent(inert.exact())
    expected = np.linalg.norm(truth.H), np.linalg.norm(truth.B0), np.count_nonzero(truth.adjacency)
    assert metrics.latent_errors(model, truth) == pytest.approx(expected)
    assert metrics.match_latents(model, truth) == [None] * 5
    assert metrics.target_accuracy(model, truth) == 0
    assert metrics.same_grouping(model, inert)


def test_confounded_errors_are_relative_and_ignore_sign_and_order():
    truth = ub.simulate.confounded(6, 2)
    model = ub.fit_confounded(truth.exact(), method="tensor")
    other = replace(truth, B=2 * truth.B, A=-4 * truth.A[:, ::-1])
    assert metrics.confounded_errors(model, other) == pytest.approx((0.5, 0.75, 0), abs=1e-6)


def test_edges_are_counted_through_the_contexts_that_hit_their_ends():
    truth = ub.simulate.chain(0.0)
    model = ub.fit_latent(truth.exact(), interventions="perfect")
    last, third, second, first = metrics.match_latents(model, truth)
    right, reversed_, shortcut, lead = (
        (first, second),
        (third, second),
        (first, last),
        (third, last),
    )
    edges = pd.DataFrame([right, reversed_, shortcut, lead], columns=["cause", "effect"])
    model = replace(model, edges=edges.assign(identified=[True, True, True, False]))
    assert metrics.edge_counts(model, truth) == (1, 2, 3)
    assert metrics.edge_counts(model, truth, leads=True) == (2, 2, 3)
    assert metrics.grouping_accuracy(model, truth) == 1

    # If the context of `first` is in truth inert, its latent is a fiction, and so are its edges.
    label = next(label for label, name in model.targets.items() if name == first)
    inert = replace(
        truth, Bk=truth.Bk | {label: truth.B0}, intercepts=truth.intercepts | {label: np.zeros(4)}
    )
    assert metrics.edge_counts(model, inert) == (0, 3, 3)
    assert metrics.grouping_accuracy(model, inert) == 0.75


def test_edges_among_features_are_counted_by_name():
    truth = ub.simulate.confounded(6, 1)
    model, planted = ub.fit_confounded(truth.exact()), np.count_nonzero(truth.B)
    assert metrics.edge_counts(model, truth) == (planted, 0, planted)
    assert metrics.edge_counts(model, replace(truth, B=truth.B.T)) == (0, planted, planted)
    with pytest.raises(ub.InputError, match="cannot be compared with a LatentTruth"):
        metrics.edge_counts(model, ub.simulate.chain())
