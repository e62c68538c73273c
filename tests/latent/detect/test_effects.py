"""The tests for an effect hold their level on awkward rows, and still have power."""

import numpy as np
import pytest

import unbraid as ub
from tests.latent.detect.draws import drawn, normal, scaled, scope_of
from unbraid.latent.detect import effects
from unbraid.latent.detect.screening import lots, screen


def rejected(experiment):
    """The share of contexts with a p-value under 0.01."""
    return np.mean(screen(scope_of(experiment), 1e-30).p_values[1:] < 0.01)


def rejected_outside(experiment):
    return np.mean(scope_of(experiment).workspace.outside_p_values[1:] < 0.01)


def with_rare_features(rng, n):
    values = rng.normal(size=(n, 30))
    values[:, :5] = (rng.random((n, 5)) < 0.01) + 0.02 * values[:, :5]
    return values


def in_batches(width, controls):
    """Each context has a batch, with a spread and some control rows of its own."""
    rng, batch = np.random.default_rng(0), np.repeat(np.arange(12), 400 + controls)
    labels = (batch + 1) * np.tile(np.arange(400 + controls) >= controls, 12)
    values = rng.normal(size=(len(batch), width)) * rng.lognormal(0, 0.4, (12, 1))[batch]
    return ub.read(values, context=labels, batch=batch, control=0)


@pytest.mark.parametrize(
    ("draw", "rows"),
    [(with_rare_features, 150), (scaled(30, 0.3), 150), (normal(30), 20)],
    ids=["rare features", "heavy tails", "few rows"],
)
def test_the_largest_root_holds_its_level(draw, rows):
    assert rejected(drawn(draw, 60, rows, 1000)) < 0.04


def test_outlying_rows_do_not_hide_a_change_of_variance():
    times = np.r_[2.5, np.ones(7)]
    assert rejected(drawn(lambda rng, n: rng.standard_t(3, (n, 8)), 10, 200, 3000, times)) > 0.8


@pytest.mark.parametrize(("width", "controls"), [(6, 60), (26, 400)])
def test_the_error_in_a_batch_s_spread_is_no_effect(width, controls):
    assert rejected(in_batches(width, controls)) < 0.1


def test_the_spread_of_products_among_many_dimensions_is_near_the_measured_one(monkeypatch):
    scope = scope_of(drawn(scaled(20, 0.9), 1, 100, 20_000))
    measured = effects._product_spectrum(20_000, next(lots(scope)).tails)
    monkeypatch.setattr(effects, "MEASURED_WIDTH", 0)
    rough = effects._product_spectrum(20_000, next(lots(scope)).tails)
    assert rough == pytest.approx(measured, rel=0.15)


def test_a_faint_shift_beyond_the_factors_is_seen():
    def draw(rng, n):
        return rng.normal(size=(n, 200)) + rng.normal(size=(n, 1))

    assert rejected(drawn(draw, 5, 50, 2000, plus=np.resize([0.15, -0.15], 200))) == 1


def test_it_is_seen_with_fewer_rows_than_features():
    assert rejected_outside(drawn(normal(800), 30, 10, 30, plus=0.14)) > 0.6


def test_a_stray_value_or_a_wider_spread_is_no_shift_beyond_the_factors():
    rare = drawn(lambda rng, n: 1.0 * (rng.random((n, 200)) < 0.01), 200, 10, 500)
    assert rejected_outside(rare) < 0.06
    assert rejected_outside(drawn(normal(200), 40, 20, 5000, times=2)) < 0.06


def test_shallower_counts_are_no_effect():
    rng, labels = np.random.default_rng(0), np.arange(6000) % 4
    rates = rng.lognormal(0, 1, 30) * rng.lognormal(0, 0.4, (6000, 1)) * rng.gamma(3, 1, (6000, 30))
    counts = rng.poisson(rates * np.where(labels, 0.07, 0.35)[:, None])
    assert ub.check(ub.read(counts, context=labels, control=0))["q_value"].min() > 0.01


def test_effect_sizes_are_net_of_sampling():
    sizes = ub.check(drawn(normal(8), 20, 40, 4000, plus=np.eye(8)[0]))["effect_size"]
    assert sizes.mean() == pytest.approx(1, abs=0.1)


def test_the_far_tail_holds_with_fewer_rows_than_dimensions():
    lot = next(lots(scope_of(drawn(normal(32), 6000, 10, 20_000))))
    counts = lot.moments.counts
    p_values = effects.covariance_p_values(counts, lot.tails, effects.lumpiness(counts, lot.tails))
    assert np.mean(p_values[1:] < 0.001) < 0.002
