"""Each kernel on the input that one of its guards is for: a tie, a singular matrix, an outlier."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import unbraid as ub
from tests.confounded.models import in_standard_units, moments_of
from unbraid.confounded.detect.shifts import shifts_of
from unbraid.confounded.likelihood.objective import evaluate
from unbraid.confounded.likelihood.optimum import (
    FINE,
    NetworkFit,
    around,
    free_entries,
    refine,
    unrestricted,
)
from unbraid.confounded.likelihood.standardised import standardised
from unbraid.confounded.observed import Observed
from unbraid.confounded.result.goodness import of_moments
from unbraid.confounded.search import descent, sharpen
from unbraid.confounded.search.indicators import with_indicators
from unbraid.confounded.search.rotation import separate
from unbraid.confounded.search.scores import scores_of
from unbraid.confounded.search.search import settle, with_confounders
from unbraid.confounded.search.tails import fragile
from unbraid.confounded.start.confounders import residuals_of
from unbraid.confounded.start.rounds import from_effects
from unbraid.simulate import confounded


def at_truth(truth, rows=1000):
    experiment, data, at = in_standard_units(truth, rows)
    return experiment, refine(at, truth.B != 0, data)


def shifted(values, size):
    """Contexts of `size` rows. All but the control raise the last feature by 3."""
    table = pd.DataFrame(values).add_prefix("x")
    table["context"] = [f"c{row // size:03}" for row in range(len(table))]
    table.iloc[size:, -2] += 3
    targets = dict.fromkeys(table["context"][size:], table.columns[-2])
    return ub.read(table, context="context", control="c000", targets=targets, normalize="none")


def with_edges(experiment, *edges):
    """The fit of these (cause, effect) pairs, with no confounder."""
    data = moments_of(experiment, experiment.targets)
    graph = np.zeros((data.size, data.size), dtype=bool)
    for cause, effect in edges:
        graph[effect, cause] = True
    start = with_confounders(around(0.0 * graph, data), 0)
    return refine(start.at, graph, data, FINE)


def shifts_from(experiment):
    hit, (K, n) = moments_of(experiment, experiment.targets).hit, experiment.means.shape
    return shifts_of(
        Observed(whole=experiment, contexts=np.arange(K), features=np.arange(n), hit=hit)
    )


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def test_rounding_in_vast_information_does_not_make_unidentified_weights_indefinite():
    truth = confounded(6, 1, n_intervened=2, shift=1e4, interventions="shift")
    _, data, at = in_standard_units(truth)
    at, graph = unrestricted(at.B, data), ~np.eye(6, dtype=bool)
    matrix = NetworkFit(data, at, graph, evaluate(at, data)).information.matrix(
        free_entries(graph, at)
    )
    sd = np.sqrt(matrix.diagonal())
    assert np.linalg.eigvalsh(matrix / np.outer(sd, sd)).min() > 1e-12


def test_a_confounder_that_has_vanished_changes_no_error_and_no_other_score():
    fit = at_truth(confounded(6, 1))[1]
    wider = replace(fit, at=replace(fit.at, A=np.c_[fit.at.A, np.zeros(6)]))
    np.testing.assert_allclose(wider.edge_errors(), fit.edge_errors())
    readouts = [scores_of(one, one.at.A).readouts[:, 0] for one in (wider, fit)]
    np.testing.assert_allclose(*readouts, atol=1e-12)


def test_the_imputed_covariance_is_positive_far_from_a_fit():
    fit = at_truth(confounded(6, 2, interventions="shift"), 300)[1]
    at = replace(fit.at, d=100 * fit.at.d)
    assert np.linalg.eigvalsh(replace(fit, at=at, found=evaluate(at, fit.data)).imputed).min() > 0


def test_a_noise_variance_that_starts_far_too_small_does_not_overflow():
    fit = at_truth(confounded(6, 1))[1]
    for share in (1e-4, 1e-6):
        start = replace(fit.at, d=fit.at.d * [share, 1, 1, 1, 1, 1])
        with np.errstate(over="raise"):
            assert refine(start, fit.graph, fit.data, FINE).criterion < fit.criterion + 0.5


def test_a_residual_that_the_graph_explains_wholly_keeps_some_noise():
    shifts = shifts_from(shifted(normal(200, 5), 100))
    copied, B = np.ix_(*[[0, 0, 2, 3, 4]] * 2), np.zeros((5, 5))
    B[1, 0] = 1.0
    found = residuals_of(replace(shifts, covariance=shifts.covariance[copied]), B, 1, None)
    assert (found.noise > 0).all()


def test_the_ridge_steadies_hardly_more_rows_than_features_and_fades_with_more():
    for rows, within in [(6, 4.0), (5000, 0.1)]:
        data = moments_of(experiment := shifted(normal(2 * rows, 10), rows), experiment.targets)
        precision = np.linalg.inv(np.tensordot(data.shares, data.covariances, 1))
        assert np.abs(np.linalg.eigvalsh(precision) - 1).max() < within


def test_units_and_the_order_of_rows_leave_the_moments_the_same_to_the_bit():
    values = normal(400, 4)
    changed = np.r_[values[199::-1], values[:199:-1]] * [7.3, 0.01, 1e3, 1] + [100, 0, -5, 0]
    one, other = (moments_of(e, e.targets) for e in (shifted(values, 200), shifted(changed, 200)))
    np.testing.assert_array_equal(one.means, other.means)
    np.testing.assert_array_equal(one.covariances, other.covariances)


def test_of_equivalent_graphs_the_one_whose_causes_are_least_predictable_wins():
    values = normal(2000, 4)
    values[:, :3] = values[:, :3].cumsum(axis=1)
    experiment = shifted(values, 1000)
    chain, fork = with_edges(experiment, (0, 1), (1, 2)), with_edges(experiment, (1, 0), (1, 2))
    assert chain.found.value == pytest.approx(fork.found.value, abs=1e-6)
    assert chain.criterion < fork.criterion - descent.GAIN


def test_between_features_that_are_exactly_alike_the_order_of_columns_does_not_choose():
    values = normal(2, 200, 3) @ [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]]
    table = pd.DataFrame(np.hstack([values, values[:, :, [1, 0, 2]]]).reshape(-1, 3))
    table = table.set_axis([*"abt"], axis=1).assign(context=np.repeat(["control", "t"], 400))
    table.loc[400:, "t"] += 3
    one, other = (
        ub.fit_confounded(ub.read(own, context="context"), n_confounders=0).edges
        for own in (table, table[[*"bat", "context"]])
    )
    assert len(one) == 1
    assert one["cause"].item() == other["cause"].item()


@pytest.mark.parametrize(("gain", "rounds"), [(1.0, 1), (1000.0, descent.MAX_ROUNDS)])
def test_a_descent_that_only_trades_edges_stops(monkeypatch, gain, rounds):
    def traded(fit):
        return SimpleNamespace(
            data=fit.data, at=fit.at, graph=~fit.graph, criterion=fit.criterion - gain
        )

    monkeypatch.setattr(descent, "_proposals", lambda *_: [()])
    monkeypatch.setattr(descent, "_refit", traded)
    start = at_truth(confounded(6, 1))[1]
    assert start.criterion - descent.descend(start, False).criterion == pytest.approx(rounds * gain)


def test_confounders_that_stood_in_for_missing_edges_go_once_those_are_found():
    fit = at_truth(confounded(10, 1))[1]
    found = settle(with_confounders(around(0 * fit.at.B, fit.data), 1), True, False)
    assert found.at.A.shape[1] == 1
    np.testing.assert_array_equal(found.graph, fit.graph)


@pytest.mark.parametrize("count", [2, 0])
def test_the_reported_weights_are_within_a_fiftieth_of_an_error_of_the_optimum(count):
    fit = at_truth(confounded(8, 2, seed=1))[1]
    free = refine(unrestricted(fit.at.B, fit.data), fit.graph, fit.data)
    found = sharpen.sharpened(free, count, False, None).best
    best = refine(found.at, found.graph, found.data, (1e-9, 500))
    assert (np.abs(found.at.B - best.at.B) <= 0.02 * best.edge_errors()).all()


def test_an_indicator_that_follows_a_features_noise_is_overruled(monkeypatch):
    experiment, fit = at_truth(confounded(6, 1, n_intervened=3, interventions="shift"))
    data = fit.data
    reader = np.vstack([np.eye(6), fit.found.P[data.hit.any(axis=0).argmin()] @ fit.at.W])
    covariances = reader @ data.covariances @ reader.T + np.diag([0] * 6 + [0.01])
    means, hit = (np.pad(part, ((0, 0), (0, 1))) for part in (data.means, data.hit))
    misleading = replace(standardised(data.counts, means, covariances, hit), indicators=1)
    monkeypatch.setattr(sharpen, "with_indicators", lambda *_: misleading)
    free = refine(unrestricted(fit.at.B, data), fit.graph, data)
    found = sharpen.sharpened(free, 1, False, experiment.summarize)
    assert found.factor.criterion < fit.criterion + 1


def test_contexts_too_small_to_measure_an_indicator_leave_the_covariances_positive():
    truth = confounded(5, 1, n_intervened=3, seed=1)
    table = truth.sample(1000).table
    table = table[(table["context"] == "control") | (table.groupby("context").cumcount() < 12)]
    experiment = ub.read(table, context="context", control="control")
    data = moments_of(experiment, truth.targets)
    free = around(truth.B * data.scale / data.scale[:, None], data)
    fit = with_confounders(replace(free, graph=truth.B != 0), 1)
    assert np.linalg.eigvalsh(with_indicators(fit, experiment.summarize).covariances).min() > 0


@pytest.mark.parametrize("seed", [1, 5])
def test_a_wild_newton_step_on_weak_scores_leaves_the_cumulants_rotation(seed):
    truth = confounded(6, 2, laws=["exponential"], interventions="shift", seed=seed)
    experiment, data, at = in_standard_units(replace(truth, noise_sd=4 * truth.noise_sd), 200)
    fit = NetworkFit(data, at, truth.B != 0, evaluate(at, data))
    assert ub.metrics.loadings_error(separate(fit, experiment.summarize, None).A, at.A) < 0.25


def test_among_gaussian_rows_no_edge_is_fragile_however_wide_its_error():
    experiment = shifted(normal(2000, 3), 1000)
    assert not fragile(with_edges(experiment, (0, 1)), experiment.summarize).any()


def test_an_edge_that_one_row_makes_is_fragile_however_far_that_row_lies():
    values = normal(2000, 3)
    values[0, :2] = 300
    experiment = shifted(values, 1000)
    assert fragile(with_edges(experiment, (0, 1)), experiment.summarize)[1, 0]


def test_the_test_of_fit_holds_its_level_when_the_tails_lie_in_one_feature():
    values = normal(200 * 500, 16)
    values[:, 0] **= 3
    experiment = shifted(values, 500)
    p_values = of_moments(with_edges(experiment), experiment.summarize).left.p_values
    assert p_values.min() > 0.01 / len(p_values)


def test_an_edges_p_value_allows_for_residuals_that_are_wider_than_stated():
    truth = confounded(20, 0, interventions="shift")
    network = from_effects(shifts_from(truth.sample(200).experiment()), 0, False)
    found, at = network.equations, np.nonzero(network.B)
    # The same effects, with errors said to be a third of what they are.
    sure = replace(
        network,
        direct=replace(network.direct, variance=network.direct.variance / 9),
        equations=replace(found, scores=9 * found.scores),
        misfit=network.misfit / 3,
        bend=network.bend / 3,
    )
    assert (sure.p_values(*at) >= network.p_values(*at) ** 1.5).all()
