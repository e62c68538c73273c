"""The steps that the paper leaves open, each on an input that needs it."""

from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from unbraid.confounded.paper.align import match_columns, solve_response
from unbraid.confounded.paper.cumulants import (
    cumulant_rank,
    fourth_cumulants,
    fourth_moment_sums,
    whitened,
)
from unbraid.confounded.paper.decompose import _als, decompose
from unbraid.confounded.paper.fit import _in_own_units, _linear_solve, squared_scales
from unbraid.confounded.paper.order import causal_order, change_sizes, is_change
from unbraid.confounded.paper.refine import Coupled, misfit, refine
from unbraid.metrics import loadings_error

C = np.array([[1.0, 0.4], [-0.3, 0.9], [0.6, -0.7]])
EFFECTS = np.array([1.0, 0.5, -0.8])  # of feature 0


def exact(columns, kurtoses):
    cumulant = np.einsum("j,aj,bj,cj,dj->abcd", kurtoses, *[columns] * 4)
    return whitened(cumulant, np.eye(len(columns)), np.ones(len(columns)))


def moments(rows):
    """From (contexts, rows, features): means, covariances, cumulants and counts."""
    means, (K, count, n) = rows.mean(axis=1), rows.shape
    rows, counts = rows - means[:, None], np.full(K, count)
    covariances = rows.mT @ rows / count
    (sums,) = fourth_moment_sums(rows.reshape(-1, n), np.repeat(range(K), count), n_contexts=K)
    return means, covariances, fourth_cumulants(sums, counts, covariances), counts


def sampled(rows):
    _, covariances, cumulants, counts = moments(rows)
    sd = np.ones(rows.shape[2])
    return [whitened(*pair, sd) for pair in zip(cumulants, covariances, strict=True)], counts


def test_alignment_finds_the_best_matching_through_noise_and_a_loading_of_0():
    rng, missed = np.random.default_rng(0), 0
    for _ in range(100):
        control, effects = rng.standard_normal((5, 3)), rng.standard_normal(5)
        control[0, 0], row = 0.0, control[0]
        D = control - np.outer(effects, row) + 0.5 * rng.standard_normal((5, 3))
        D = rng.permutation(D, axis=1)
        each = product(permutations(range(3)), product([1, -1], repeat=3))
        differences = np.array([control - D[:, order] * signs for order, signs in each])
        responses = differences @ row / (row @ row)
        best = np.sum((differences - responses[:, :, None] * row) ** 2, axis=(1, 2)).argmin()
        found = solve_response(control, D, 0, np.ones(5, bool), np.zeros((5, 5)))
        missed += not np.allclose(found, responses[best])
    assert missed <= 2


def test_a_response_is_the_best_one_for_the_matching_that_it_gives():
    rng = np.random.default_rng(0)
    for _ in range(100):
        control, effects = rng.standard_normal((10, 8)), rng.standard_normal(10)
        row = control[0]
        D = control - np.outer(effects, row) + rng.standard_normal((10, 8))
        found = solve_response(control, D, 0, np.ones(10, bool), np.zeros((10, 10)))
        matched = match_columns(control - np.outer(found, row), D)
        assert_allclose(found, (control - matched) @ row / (row @ row))


def test_two_gaussian_features_seldom_show_a_confounder():
    contexts, counts = sampled(np.random.default_rng(0).standard_normal((300, 1000, 2)))
    shown = [cumulant_rank([context], counts[:1]) > 0 for context in contexts]
    assert np.mean(shown) < 0.1


def test_an_outlier_in_the_control_is_no_confounder():
    rows = np.random.default_rng(0).standard_normal((9, 1000, 3))
    rows[0, 0] = 10
    assert cumulant_rank(*sampled(rows)) == 0


@pytest.mark.parametrize("method", ["als", "dense-als", "power"])
def test_columns_that_are_not_orthogonal_are_found_exactly(method):
    columns, signs = decompose(exact(C, [1, -1]), 2, method, 1e-13, np.random.default_rng(0))
    assert loadings_error(columns, C) < 1e-5
    assert sorted(signs) == [-1, 1]


def test_the_strongest_component_comes_first_though_its_kurtosis_is_negative():
    context = exact(np.eye(4), [1, 1, -16, 1])
    for seed in range(10):
        columns, _ = decompose(context, 1, "dense-als", 1e-9, np.random.default_rng(seed))
        assert_allclose(np.abs(columns[:, 0]), [0, 0, 2, 0], atol=1e-6)


@pytest.mark.parametrize("kurtosis", [0, 1])
def test_components_that_the_tensor_lacks_come_out_as_0(kurtosis):
    context = exact(np.eye(3), [kurtosis, 0, 0])
    columns, _ = decompose(context, 2, "als", 1e-9, np.random.default_rng(0))
    assert_allclose(np.sum(columns**4, axis=1), [kurtosis, 0, 0], atol=1e-6)


def test_factors_that_end_with_opposite_signs_do_not_cancel():
    tensor = exact(np.eye(2), [1, 0]).tensor()
    weights, _ = _als(tensor, -np.ones(1), np.eye(2)[:, :1], 1e-9)
    assert_allclose(weights, 1)


def test_heavy_tails_and_many_tests_make_no_change():
    rows = np.random.default_rng(0).standard_normal((20, 10_000, 3)) ** 3
    assert not is_change(change_sizes(*moments(rows))[0]).any()


def test_rounding_in_exact_moments_is_no_change():
    means, covariances = np.array([[0, 0], [1e-14, 1e-3]]), np.array([np.eye(2)] * 2)
    sizes, _ = change_sizes(means, covariances, np.zeros((2,) * 5), np.full(2, np.inf))
    assert is_change(sizes).tolist() == [[False, True]]


def test_ancestors_include_paths_that_cancel_and_exclude_the_weakest_link_of_a_loop():
    order, ancestors = causal_order(np.array([[0, 50, 0], [0, 0, 50], [9, 0, 0]]), np.arange(3))
    assert order.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(ancestors, np.triu(np.ones((3, 3), bool), 1))


def solved(removed, *, cut=True, variance=1.0):
    """From one context that removes this share of feature 0's mechanism."""
    parts = [(C, np.ones(2)), (C - removed * np.outer(EFFECTS, C[0]), np.ones(2))]
    covariances = np.array([np.eye(3), np.diag([variance, 1, 1])])
    ancestors = np.triu(np.ones((3, 3), bool), 1)
    return _linear_solve(parts, covariances, np.array([0]), ancestors, np.array([cut]))


def test_a_knock_down_is_a_weaker_do_unless_it_is_faint_or_changes_no_covariance():
    assert_allclose(solved(0.5)[0].G[:, 0], EFFECTS)
    assert not solved(0.05)[1].any()
    assert not solved(0.5, cut=False)[1].any()


def test_a_clamp_removes_all_of_a_mechanism_whatever_its_noisy_columns_say():
    assert solved(0.9, variance=0.0)[0].removed.tolist() == [1]


def test_a_column_that_the_covariance_does_not_show_has_a_finite_kurtosis():
    assert (squared_scales(C, np.eye(3)) > 0).all()


def test_large_effects_leave_no_rounding_error_against_the_causal_order():
    rng = np.random.default_rng(0)
    G = np.eye(6) + np.tril(3 * rng.standard_normal((6, 6)), -1)
    point = Coupled(rng.standard_normal((6, 1)), np.ones(1), G, np.ones(6), np.arange(6))
    fit = _in_own_units(point, G @ G.T, np.ones(6), np.arange(6), np.ones(6, bool))
    assert not np.triu(fit.B).any()


def test_the_penalty_spares_the_targets_own_row():
    point = Coupled(C, np.ones(2), np.eye(3), np.ones(1), np.array([0]))
    contexts = [exact(columns, [1, 1]) for columns in point.columns()]
    assert misfit(point, contexts, np.ones(2), 5.0)[0] == pytest.approx(0, abs=1e-9)


def test_a_context_of_few_rows_has_little_say_in_the_refinement():
    G = np.c_[EFFECTS, np.eye(3)[:, 1:]]
    truth = Coupled(C, np.ones(2), G, np.ones(2), np.zeros(2, int))
    columns = truth.columns()
    columns[2] = replace(truth, G=np.eye(3)).columns()[2]
    found = refine(
        truth,
        [exact(own, [1, 1]) for own in columns],
        np.array([1e5, 1e5, 10]),
        free_effects=np.eye(3) != G,
        free_removed=np.zeros(2, bool),
        penalty=0.0,
    )
    assert_allclose(found.G, G, atol=0.01)
