from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import unbraid as ub
from tests.latent.problems import laws, random_state, with_exact_moments
from unbraid.latent.likelihood import information, optimum
from unbraid.latent.likelihood.fisher import fisher
from unbraid.latent.likelihood.information import Links, link_information
from unbraid.latent.likelihood.objective import evaluate, free_gradient, geometry
from unbraid.latent.likelihood.optimum import optimise
from unbraid.latent.likelihood.steps import stepped

KINDS = [
    {},
    {"noisy": True},
    {"soft": True},
    {"soft": True, "noisy": True},
    {"noisy": True, "partial": True},
]


def gradient_after(problem, state, step):
    moved = stepped(state, step, soft=problem.soft)
    return free_gradient(moved, evaluate(problem, moved))


def size_of(problem, state):
    return len(free_gradient(state, evaluate(problem, state)))


@pytest.mark.parametrize("kind", KINDS)
def test_objective_is_the_gaussian_likelihood_at_its_best_shifts_and_variances(kind):
    problem, state = random_state(np.random.default_rng(0), **kind)
    origin = -np.linalg.solve(state.whitening, state.offset)
    control, contexts = (
        part.mapped(state.whitening, origin) for part in (problem.baseline, problem.contexts)
    )

    def cost(moments, k, mean, covariance):
        scatter = moments.covariances[k] + np.outer(*[moments.means[k] - mean] * 2)
        sign, size = np.linalg.slogdet(covariance)
        misfit = size + np.trace(np.linalg.solve(covariance, scatter)) if sign > 0 else 1e3
        return moments.counts[k] / problem.rows * misfit / 2

    def literal(free):
        each = enumerate(laws(problem, state, free[:4], free[4:]))
        return sum(cost(contexts, k, *law) for k, law in each)

    best = minimize(literal, np.r_[np.zeros(4), np.full(4, 5.0)], tol=1e-12).fun
    best += cost(control, 0, 0, np.eye(5)) - np.linalg.slogdet(state.whitening)[1]
    assert evaluate(problem, state).value / problem.rows == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_gradient_matches_finite_differences(kind):
    problem, state = random_state(np.random.default_rng(1), **kind)
    slopes = [
        evaluate(problem, stepped(state, step, soft=problem.soft)).value
        - evaluate(problem, stepped(state, -step, soft=problem.soft)).value
        for step in 1e-6 * np.eye(size_of(problem, state))
    ]
    gradient = free_gradient(state, evaluate(problem, state))
    assert_allclose(np.divide(slopes, 2e-6), gradient, atol=1e-7 * np.abs(gradient).max())


@pytest.mark.parametrize("kind", KINDS)
def test_gradient_vanishes_at_the_truth(kind):
    rng = np.random.default_rng(2)
    problem, state = random_state(rng, **kind)
    problem = with_exact_moments(problem, state, rng)
    assert np.abs(free_gradient(state, evaluate(problem, state))).max() < 1e-4 * problem.rows


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("overlaps", [False, True])
def test_link_errors_match_the_inverse_of_a_numerical_hessian(soft, overlaps):
    rng = np.random.default_rng(3)
    problem, state = random_state(rng, soft=soft, width=4)
    # Every edge out of the unhit node but one is dropped, or the model would not be identified.
    edges = state.edges & ((np.arange(4) < 3) | (problem.target == 0)[:, None])
    overlapping = np.zeros((4, 4), bool)
    overlapping[0, 2] = overlaps
    state = replace(state, edges=edges, weights=state.weights * edges, overlapping=overlapping)
    problem = with_exact_moments(problem, state, rng)
    hessian = [
        (gradient_after(problem, state, step) - gradient_after(problem, state, -step)) / 2e-6
        for step in 1e-6 * np.eye(size_of(problem, state))
    ]
    links, at = Links.of(state.edges, state.overlapping), evaluate(problem, state)
    expected = np.diag(np.linalg.inv(hessian))[-len(links) :]
    found = link_information(fisher(problem, state, at), links)
    assert_allclose(np.diag(np.linalg.inv(found)), expected, rtol=0.1)


def test_link_errors_in_a_dense_graph_are_those_of_a_full_solve(monkeypatch):
    asked = []
    monkeypatch.setattr(
        optimum, "link_information", lambda *given: asked.append(given) or link_information(*given)
    )
    truth = ub.simulate.latent(n_latents=40, n_features=40, density=0.3, shift=2, seed=0)
    ub.fit_latent(truth.sample_moments(1000, 1))
    found = np.linalg.inv(link_information(*asked[-1])).diagonal()
    monkeypatch.setattr(information, "SETTLED", 1e-4)
    exact = np.linalg.inv(link_information(*asked[-1])).diagonal()
    assert_allclose(np.sqrt(found), np.sqrt(exact), rtol=0.05)


@pytest.mark.parametrize("reliability", [1.0, 0.1])
def test_a_step_moves_a_readout_by_its_first_order_alone(reliability):
    rng = np.random.default_rng(5)
    problem, state = random_state(rng)
    edges = np.zeros_like(state.edges)
    edges[1, 0] = True
    state = replace(
        state, edges=edges, weights=state.weights * edges, reliability=np.full(4, reliability)
    )
    step = 1e-2 * rng.normal(size=size_of(problem, state))

    def readout(times):
        moved = stepped(state, times * step, soft=False)
        return geometry(problem, moved).readouts[1] @ moved.whitening[:4]

    assert_allclose(readout(1) + readout(-1), 2 * readout(0), atol=1e-7)


def test_the_solver_returns_to_the_truth():
    rng = np.random.default_rng(4)
    problem, truth = random_state(rng)
    problem = with_exact_moments(problem, truth, rng)
    start = stepped(truth, 0.05 * rng.normal(size=size_of(problem, truth)), soft=False)
    assert_allclose(optimise(problem, start, 1e-8).state.weights, truth.weights, atol=2e-3)
