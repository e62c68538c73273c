from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

import unbraid as ub
from tests.confounded.models import SEVERAL, in_standard_units
from unbraid.confounded.likelihood.objective import evaluate
from unbraid.confounded.likelihood.optimum import FINE, around, moved, refine, unrestricted

KINDS = ["do", "stochastic", "knock-down", "shift"]


def literal_context(at, mean, covariance, hit, gain):
    """One context's negative log-likelihood from its own structural equations, less a constant."""
    Psi, kept = at.Psi, ~hit
    regression = Psi[hit][:, kept] @ np.linalg.inv(Psi[kept][:, kept])
    W = at.W.copy()
    W[hit] = np.eye(len(W))[hit] - gain[:, None] * (at.B[hit] + regression @ at.W[kept])
    offset = W[kept] @ mean - at.mu[kept]
    scatter = W[kept] @ covariance @ W[kept].T + np.outer(offset, offset)
    others = np.linalg.slogdet(Psi[kept][:, kept])[1]
    others += np.trace(np.linalg.solve(Psi[kept][:, kept], scatter))
    own = np.linalg.slogdet(W[hit] @ covariance @ W[hit].T)[1] + hit.sum()
    return (others + own) / 2 - np.linalg.slogdet(W)[1]


def test_value_matches_each_context_written_out_with_its_gains_searched():
    truth = ub.simulate.confounded(6, 1, interventions="knock-down", cycles=True, targets=SEVERAL)
    _, data, at = in_standard_units(truth, 300)
    total = 0.0
    for share, *context in zip(data.shares, data.means, data.covariances, data.hit, strict=True):
        gain = np.full(context[2].sum(), 0.5)
        if len(gain):
            bounds = [(0, 1)] * len(gain)
            gain = minimize(lambda g, c=context: literal_context(at, *c, g), gain, bounds=bounds).x
        total += share * literal_context(at, *context, gain)
    assert evaluate(at, data).value == pytest.approx(total, abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("targets", [None, SEVERAL])
def test_gradient_matches_finite_differences(kind, targets):
    truth = ub.simulate.confounded(6, 2, interventions=kind, cycles=True, targets=targets, seed=2)
    _, data, at = in_standard_units(truth, 300)
    found, rng = evaluate(at, data), np.random.default_rng(0)
    slopes = {"B": found.by_B, "mu": found.by_mu, "A": 2 * found.by_Psi @ at.A}
    for name, slope in (slopes | {"d": found.by_Psi.diagonal()}).items():
        step = 1e-7 * rng.standard_normal(slope.shape)
        up, down = (replace(at, **{name: getattr(at, name) + way * step}) for way in (1, -1))
        change = (evaluate(up, data).value - evaluate(down, data).value) / 2
        assert change == pytest.approx(np.vdot(slope, step), rel=5e-3)


@pytest.mark.parametrize(("kind", "gain"), list(zip(KINDS, [0, 0, 0.4, 1], strict=True)))
def test_the_truth_is_stationary_and_has_its_own_gains(kind, gain):
    truth = ub.simulate.confounded(6, 2, interventions=kind, cycles=True, targets=SEVERAL)
    _, data, at = in_standard_units(truth)
    found = evaluate(at, data)
    assert np.abs(found.by_B[~np.eye(6, dtype=bool)]).max() < 1e-4
    assert np.abs(found.by_Psi).max() < 1e-3
    for hit in found.hits:
        np.testing.assert_allclose(hit.gain, gain, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_standard_errors_match_the_curvature_of_the_profile_likelihood(kind):
    truth = ub.simulate.confounded(interventions=kind, seed=3)
    _, data, at = in_standard_units(truth, 1000)
    fit = refine(at, truth.B != 0, data, FINE)
    errors = fit.edge_errors()[fit.graph]
    for (effect, cause), error in list(zip(np.argwhere(fit.graph), errors, strict=True))[:4]:
        B, graph = fit.at.B.copy(), fit.graph.copy()
        B[effect, cause] += 3 * error
        graph[effect, cause] = False
        held = refine(replace(fit.at, B=B), graph, data, FINE)
        distance = np.sqrt(2 * data.rows * (held.found.value - fit.found.value))
        assert distance == pytest.approx(3, rel=0.08)


def optimum(rows=1000, **protocol):
    truth = ub.simulate.confounded(**protocol)
    _, data, at = in_standard_units(truth, rows)
    return refine(at, truth.B != 0, data, FINE)


@pytest.mark.parametrize(
    "protocol",
    [
        {"n_confounders": 0, "n_intervened": 1, "seed": 2},
        {"n_confounders": 1, "interventions": "knock-down", "shift": 0.5, "seed": 3},
    ],
)
def test_errors_that_rest_on_covariances_match_the_profile_likelihood(protocol):
    fit = optimum(50_000, n_features=5, **protocol)
    for effect, cause in np.argwhere(fit.graph):
        B, graph = fit.at.B.copy(), fit.graph.copy()
        B[effect, cause] += 2 * fit.edge_errors()[effect, cause]
        graph[effect, cause] = False
        held = refine(replace(fit.at, B=B), graph, fit.data, FINE)
        distance = np.sqrt(2 * fit.data.rows * (held.found.value - fit.found.value))
        assert 0.9 < distance / 2 < 1.04


def test_the_score_does_not_blame_edges_for_loadings_that_are_off():
    fit = optimum()
    at = replace(fit.at, A=fit.at.A + 0.003 * np.random.default_rng(0).standard_normal((10, 3)))
    off = replace(fit, at=at, found=evaluate(at, fit.data))
    profiled, plain = off.score()[:, :10][fit.graph], off.found.by_B[fit.graph]
    assert np.linalg.norm(profiled) < 0.3 * np.linalg.norm(plain)


def test_the_loadings_absorb_a_change_of_weights_as_a_refit_would():
    fit, step = optimum(), np.zeros((10, 21))
    step[:, :10] = 0.01 * fit.graph
    rises = [
        evaluate(moved(fit.at, step, A), fit.data).value - fit.found.value
        for A in (fit.information.absorbed(step), 0 * fit.at.A)
    ]
    assert 0 < rises[0] < 0.8 * rises[1]


def test_a_fit_without_confounders_imputes_the_covariance_that_they_make():
    fit = optimum()
    at = replace(fit.at, A=fit.at.A[:, :0], d=fit.at.Psi.diagonal())
    bare = replace(fit, at=at, found=evaluate(at, fit.data))
    assert ub.metrics.relative_error(bare.imputed, fit.at.Psi) < 0.3


def test_a_context_that_reverses_a_mechanism_has_gain_0():
    truth = ub.simulate.confounded(6, 1, degree=0, interventions="shift")
    table = truth.sample(500).table
    table.loc[table["context"] == "x1", "x1"] *= -1
    model = ub.fit_confounded(ub.read(table, context="context", control="control"))
    assert model.contexts.loc["x1", "gain"] == 0


def test_a_noise_variance_that_the_data_would_put_at_0_stays_off_it():
    truth = ub.simulate.confounded(6, 1, degree=0, interventions="shift")
    _, data, at = in_standard_units(replace(truth, noise_sd=np.array([1e-3, *[1.0] * 5])), 100)
    assert refine(at, truth.B != 0, data, FINE).at.d.min() > 1e-4


def test_a_weight_that_nothing_identifies_is_drawn_to_0():
    truth = ub.simulate.confounded(4, 1, degree=0, targets={"x4": "x4"})
    data, B = in_standard_units(truth, 300)[1], np.zeros((4, 4))
    B[1, 0] = 3.0
    start, fit = around(B, data), refine(unrestricted(B, data), B != 0, data, FINE)
    assert abs(fit.at.B[1, 0]) < 1.5
    assert fit.criterion < replace(start, graph=B != 0).criterion - 5
