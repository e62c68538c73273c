import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import unbraid as ub
from benchmarks.literal import literal_fit, rank_one_score
from unbraid.latent.paper.projection import (
    iterative_difference_projection,
    partial_order,
    precision_matrices,
    rank_two_scores,
)
from unbraid.latent.paper.rank_one import bordered_is_rank_one
from unbraid.numerics.closure import transitive_closure

protocols = st.sampled_from(["shrink", "grow"])
densities = st.sampled_from([0.0, 0.2, 0.5, 1.0])
seeds = st.integers(0, 10_000)


def precisions(truth, n=None):
    experiment = truth.exact() if n is None else truth.sample_moments(n)
    return precision_matrices(experiment.covariances())


def among(square, rows):
    return square[..., rows, :][..., rows]


@pytest.mark.parametrize("case", range(11))
def test_matches_the_authors_results(public_data, case):
    results = np.load(public_data / "authors-results" / "projection.npz")
    fit = iterative_difference_projection(results[f"case{case}_precisions"], gamma=0.99)
    assert_allclose(fit.H[fit.targets], results[f"case{case}_H"], atol=1e-9)
    assert_allclose(among(fit.B0, fit.targets), results[f"case{case}_B0"], atol=1e-9)


@given(
    protocols,
    st.integers(1, 16),
    st.integers(0, 5),
    densities,
    st.sampled_from([100, 2500, 10**6]),
    st.sampled_from([0.6, 0.99, 0.9999]),
    seeds,
)
def test_matches_the_literal_algorithm(protocol, d, spare, density, n, gamma, seed):
    truth = ub.simulate.latent(
        protocol, n_latents=d, n_features=d + spare, density=density, seed=seed
    )
    data = precisions(truth, n)
    fit, literal = iterative_difference_projection(data, gamma=gamma), literal_fit(data, gamma)
    assert_array_equal(fit.targets, literal.targets)
    assert_array_equal(among(fit.ancestors, fit.order.targets), literal.ancestors)
    for name in ("H", "B0", "Bk"):
        assert_allclose(getattr(fit, name), getattr(literal, name), rtol=1e-6, atol=1e-6)


@given(protocols, st.sampled_from([1, 2, 3, 8, 20]), st.integers(0, 10), densities, seeds)
def test_exact_moments_give_the_model(protocol, d, spare, density, seed):
    truth = ub.simulate.latent(
        protocol, n_latents=d, n_features=d + spare, density=density, seed=seed
    )
    fit = iterative_difference_projection(precisions(truth), exact=True)
    hit = list(truth.targets.values())
    assert_allclose(fit.H[fit.targets], truth.H[hit], atol=1e-6)
    assert_allclose(among(fit.B0, fit.targets), among(truth.B0, hit), atol=1e-6)
    matrices = np.array(list(truth.Bk.values()))
    assert_allclose(among(fit.Bk, fit.targets), among(matrices, hit), atol=1e-6)


@given(protocols, st.integers(2, 20), densities, seeds)
def test_soft_interventions_give_the_ancestry_and_q(protocol, d, density, seed):
    truth = ub.simulate.latent(
        protocol, n_latents=d, density=density, interventions="soft", seed=seed
    )
    order, hit = partial_order(precisions(truth), exact=True), list(truth.targets.values())
    ancestors = transitive_closure(truth.adjacency != 0)
    assert_array_equal(among(order.ancestors, order.targets), among(ancestors, hit))
    _, Q = ub.theory.partial_order_rq(truth.H, ancestors)
    assert_allclose(np.abs(np.sum(order.Q[order.targets] * Q[hit], axis=1)), 1)


@given(st.sampled_from([0.4, 0.7, 0.95]), seeds)
def test_the_bordered_test_agrees_with_eigenvalues(gamma, seed):
    rng = np.random.default_rng(seed)
    values, edges = rng.standard_cauchy(4), rng.standard_cauchy((60, 5)) / 3
    matrices = np.tile(np.diag([*values, 0.0]), (60, 1, 1))
    matrices[:, -1] = matrices[:, :, -1] = edges
    expected = [rank_one_score(matrix) > gamma for matrix in matrices]
    assert_array_equal(bordered_is_rank_one(values, edges[:, :-1], edges[:, -1], gamma), expected)


def test_precisions_are_pseudoinverses():
    covariances = ub.simulate.latent().exact().covariances()
    assert_allclose(precision_matrices(covariances), np.linalg.pinv(covariances, 1e-10), atol=1e-8)


def test_rank_two_scores_tell_one_target_from_two():
    truth = ub.simulate.latent(density=1, n_double=2, n_inert=1)
    double = np.array([len(hit) == 2 for hit in truth.hits.values()])
    scores = rank_two_scores(precisions(truth))
    assert_allclose(scores[~double], 1)
    assert (scores[double] < 1 - 1e-6).all()


@pytest.mark.parametrize("exact", [False, True])
def test_more_contexts_than_directions_are_refused(exact):
    with pytest.raises(ub.InputError, match="fewer contexts"):
        iterative_difference_projection(precisions(ub.simulate.latent(guides=3)), exact=exact)


@pytest.mark.parametrize("exact", [False, True])
def test_repeated_and_inert_contexts_give_finite_estimates(exact):
    data = precisions(ub.simulate.latent(n_features=5))[[0, 1, 1, 0, 2]]
    assert np.isfinite(iterative_difference_projection(data, exact=exact).Bk).all()


def test_contexts_are_taken_in_the_order_of_their_numbers():
    truth = ub.simulate.latent("grow", n_latents=9, seed=0)
    table = truth.sample(200, seed=1).table

    def total(labels):
        renamed = table["context"].astype(str).replace(dict(zip(truth.Bk, labels, strict=True)))
        experiment = ub.read(table.assign(context=renamed), context="context", control="control")
        model = ub.fit_latent(experiment, method="projection", n_latents=9)
        return model.unmixing.abs().to_numpy().sum()

    rising = [f"g{(9 - k) * 10**k}" for k in range(9)]  # as text, they fall
    assert total(rising) == pytest.approx(total([f"g{k}" for k in range(9)]))
    assert total(rising) != pytest.approx(total(rising[::-1]))
