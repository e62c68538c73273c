from dataclasses import replace
from functools import partial
from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import unbraid as ub
from unbraid.confounded.paper.align import solve_response
from unbraid.confounded.paper.cumulants import (
    check_size,
    fourth_cumulants,
    fourth_moment_sums,
    whitened,
)
from unbraid.confounded.paper.fit import fit_tensor
from unbraid.confounded.paper.refine import Coupled, misfit
from unbraid.metrics import loadings_error, relative_error


def arrays(truth, n=None):
    experiment = truth.exact() if n is None else truth.sample(n).experiment()
    covariances, cumulants = experiment.covariances(), experiment.cumulants
    if n is not None:
        (sums,) = experiment.summarize(partial(fourth_moment_sums, n_contexts=len(covariances)))
        cumulants = fourth_cumulants(sums, experiment.counts, covariances)
    order = [experiment.contexts.index(label) for label in truth.contexts]
    targets = np.array([truth.features.index(name) for (name,) in truth.targets.values()])
    moments = (experiment.means, covariances, cumulants, experiment.counts)
    return *(moment[order] for moment in moments), targets


def assert_recovers(fit, truth):
    assert_allclose(fit.B, truth.B, atol=1e-5)
    assert loadings_error(fit.A, truth.A) < 1e-5
    assert_allclose(np.sort(fit.kurtosis), np.sort(truth.kurtosis), rtol=1e-4)


@given(
    size=st.sampled_from([(2, 1), (3, 1), (5, 2), (7, 3)]),
    kind=st.sampled_from(["do", "stochastic", "knock-down"]),
    seed=st.integers(0, 10_000),
)
def test_exact_cumulants_give_the_model(size, kind, seed):
    truth = ub.simulate.confounded(*size, interventions=kind, seed=seed)
    fit = fit_tensor(*arrays(truth))
    assert_recovers(fit, truth)
    assert not np.linalg.matrix_power(fit.B != 0, len(fit.B)).any()  # no cycle, even by rounding


@pytest.mark.parametrize("decomposition", ["als", "dense-als", "power"])
@pytest.mark.parametrize("joint", [False, True])
def test_each_variant_is_exact_without_means(decomposition, joint):
    truth = ub.simulate.confounded(8, 3, shift=0, seed=1)
    assert_recovers(fit_tensor(*arrays(truth), decomposition=decomposition, joint=joint), truth)


def test_few_interventions_give_their_total_effects():
    truth = ub.simulate.confounded(7, 2, targets={"a": "x2", "b": "x2", "c": "x5"}, seed=2)
    fit = fit_tensor(*arrays(truth))
    assert np.flatnonzero(fit.solved).tolist() == [1, 4]
    found, real = (np.linalg.inv(np.eye(7) - B)[:, [1, 4]] for B in (fit.B, truth.B))
    assert_allclose(found, real, atol=1e-6)


def test_a_feature_that_no_confounder_reaches_is_not_solved():
    truth = ub.simulate.confounded(6, 2, seed=3)
    source = np.flatnonzero(~truth.B.any(axis=1))[0]
    truth = replace(truth, A=truth.A * (np.arange(6) != source)[:, None])
    assert np.flatnonzero(~fit_tensor(*arrays(truth)).solved).tolist() == [source]


def test_samples_give_the_rank_and_refinement_helps():
    ranks, errors = [], []
    for seed in range(5):
        truth = ub.simulate.confounded(10, 3, seed=seed)
        data = arrays(truth, 10_000)
        fits = fit_tensor(*data), fit_tensor(*data, joint=False)
        ranks.append(fits[0].A.shape[1])
        errors.append([relative_error(fit.B, truth.B) for fit in fits])
    joint, separate = np.median(errors, axis=0)
    assert ranks == [3] * 5
    assert joint < min(0.2, separate)


def test_the_penalty_holds_columns_to_the_controls():
    data = arrays(ub.simulate.confounded(6, 2))
    free, held = fit_tensor(*data), fit_tensor(*data, matching_penalty=1e4)
    assert np.linalg.norm(held.B) < 0.1 * np.linalg.norm(free.B)


def test_units_and_global_random_state_do_not_matter():
    means, covariances, cumulants, *rest = arrays(ub.simulate.confounded(5, 2, seed=5), 3000)
    state = np.random.get_state()  # noqa: NPY002
    fit, units = (
        fit_tensor(means, covariances, cumulants, *rest),
        2.0 ** np.array([10, 0, -7, 0, 2]),
    )
    square = np.outer(units, units)
    scaled = fit_tensor(
        means * units, covariances * square, cumulants * np.multiply.outer(square, square), *rest
    )
    assert_allclose(scaled.B * units / units[:, None], fit.B, atol=1e-9)
    np.testing.assert_equal(np.random.get_state(), state)  # noqa: NPY002


@pytest.mark.parametrize("rank", [1, 4])
def test_a_wrong_rank_still_gives_finite_estimates(rank):
    for n in (None, 1000):
        fit = fit_tensor(*arrays(ub.simulate.confounded(5, 2), n), n_confounders=rank)
        assert fit.A.shape == (5, rank)
        assert np.isfinite(np.hstack([fit.A, fit.B])).all()


def test_cumulants_follow_their_definition():
    rows = np.random.default_rng(0).exponential(size=(50, 3))
    rows -= rows.mean(axis=0)
    S = rows.T @ rows / 50
    (sums,) = fourth_moment_sums(rows, np.zeros(50, int), n_contexts=1)
    expected = np.einsum("na,nb,nc,nd->abcd", rows, rows, rows, rows) / 50
    for pairing in ("ab,cd", "ac,bd", "ad,bc"):
        expected -= np.einsum(f"{pairing}->abcd", S, S)
    assert_allclose(fourth_cumulants(sums, np.array([50]), S[None])[0], expected, atol=1e-12)


def test_alignment_matches_the_search_over_all_orders_and_signs():
    rng = np.random.default_rng(6)
    C, effects = rng.standard_normal((6, 4)), rng.standard_normal(6)
    D = (C - np.outer(effects, C[0]) + 0.1 * rng.standard_normal(C.shape))[:, [2, 0, 3, 1]]
    D *= [1, -1, -1, 1]
    differences = [
        C - D[:, order] * signs
        for order in permutations(range(4))
        for signs in product([1, -1], repeat=4)
    ]
    solutions = [np.linalg.lstsq(C[:1].T, difference.T) for difference in differences]
    best = min(solutions, key=lambda solution: solution[1].sum())[0][0]
    assert_allclose(solve_response(C, D, 0, np.ones(6, bool), np.zeros((6, 6))), best)


def test_the_joint_gradient_matches_finite_differences():
    _, covariances, cumulants, _, targets = arrays(ub.simulate.confounded(4, 2), 200)
    contexts = [whitened(*pair, np.ones(4)) for pair in zip(cumulants, covariances, strict=True)]
    rng = np.random.default_rng(7)
    point = Coupled(
        rng.random((4, 2)), np.array([1.0, -1]), rng.random((4, 4)), rng.random(4), targets
    )
    objective = partial(misfit, contexts=contexts, weights=rng.random(5), penalty=0.7)
    for name in ("C", "G", "removed"):
        value = getattr(point, name)
        step = 1e-6 * rng.standard_normal(value.shape)
        up, down = (objective(replace(point, **{name: value + s}))[0] for s in (step, -step))
        slope = np.vdot(getattr(objective(point)[1], name), step)
        assert (up - down) / 2 == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ({"laws": ["gaussian"]}, {}, "no non-Gaussian confounder"),
        ({"interventions": "shift"}, {}, "shifts of the mean"),
        ({}, {"n_confounders": 9}, "from 1 to 6"),
        ({}, {"decomposition": "svd"}, "decomposition"),
        ({}, {"matching_penalty": -1}, "matching_penalty"),
    ],
)
def test_what_the_method_cannot_do_is_refused(model, options, cause):
    with pytest.raises(ub.InputError, match=cause):
        fit_tensor(*arrays(ub.simulate.confounded(6, 2, **model), 1000), **options)


def test_large_tensors_are_refused():
    check_size(41, 42)
    with pytest.raises(ub.InputError, match="GB"):
        check_size(300, 301)
