"""Corrections to a count screen's effects, on effects whose answer is known."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import unbraid as ub
from unbraid.confounded.detect.counts import KNOCKOUT, as_knocked_out, knockouts, straightened
from unbraid.confounded.detect.shifts import shifts_of
from unbraid.confounded.observed import Observed


@cache
def measured():
    """The truth, and the shifts of a control and a context on each of the first 4 genes."""
    truth = ub.simulate.network(n_genes=4, n_bystanders=40, degree=0, n_confounders=1)
    truth = replace(truth, A=4 * truth.A, levels=truth.levels.clip(1), n_cells=1000)
    experiment = truth.sample().experiment()
    hit = np.equal.outer(experiment.contexts, experiment.features)
    return truth, shifts_of(
        Observed(whole=experiment, contexts=np.arange(5), features=np.arange(44), hit=hit)
    )


def with_effects(own, others=()):
    """Each target's own log fold change, and what it does to one other gene."""
    shifts = measured()[1]
    effects, (k, t) = np.zeros(shifts.hit.shape), np.nonzero(shifts.hit)
    effects[k, t], effects[k[: len(others)], 10] = own, others
    return replace(shifts, estimate=effects, variance=np.full(effects.shape, 1e-4))


def test_the_covariance_is_that_of_log_rates():
    truth, shifts = measured()
    rates = np.exp(truth.A[4:] @ np.random.default_rng(0).laplace(0, 0.5**0.5, (1, 20_000)))
    strong = 4 + np.argsort(-rates.std(axis=1) * (np.abs(truth.A[4:, 0]) < 0.7))[:4]
    own = (shifts.spread - shifts.counting)[strong]
    assert np.median(own / (truth.A[strong, 0] ** 2 + 0.25**2)) == pytest.approx(1, abs=0.15)


def test_straightening_scales_a_variance_by_its_squared_slope():
    share = np.full(5, 0.8)
    at, near = (straightened(with_effects(own), share) for own in (-1.0, -1.001))
    slopes = (at.estimate - near.estimate)[at.hit] / 0.001
    np.testing.assert_allclose(at.variance[at.hit], 1e-4 * slopes**2, rtol=0.01)


def test_a_fall_by_all_that_the_responding_cells_had_stays_in_bounds():
    found = straightened(with_effects(np.log(0.2)), np.full(5, 0.8))
    assert (found.estimate[found.hit] > -3).all()


def test_where_most_weak_targets_are_knockouts_so_are_the_rest():
    shifts = with_effects(-0.3, [-1, -1, -1, -0.2])
    assert knockouts(shifts, shifts)[:4].all()
    shifts = with_effects(-0.3, [-1, -0.2, -0.2, -0.2])
    assert knockouts(shifts, shifts)[:4].tolist() == [True, False, False, False]


@pytest.mark.parametrize("way", [-1, 1])
def test_a_target_that_hardly_moves_goes_the_way_of_the_others(way):
    shifts = with_effects([0, way, way, way])
    found = as_knocked_out(shifts, np.arange(44) == 0)
    assert found.estimate[shifts.hit][0] == pytest.approx(way * KNOCKOUT)
