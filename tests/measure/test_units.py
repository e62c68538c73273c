import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import unbraid as ub
from tests.screens import reported
from unbraid.measure.units import normal_scores


def scores_of(experiment):
    return np.delete(experiment.contrasts.z_scores, experiment.contrasts.control, axis=0)


def rows_with(offsets, counts, rng):
    noise = rng.normal(size=offsets.shape)
    return rng.poisson(3 * np.exp(0.3 * (offsets + noise))) if counts else offsets + noise


@pytest.mark.parametrize("counts", [True, False])
def test_wells_count_as_independent_and_not_their_rows(counts):
    rng, well = np.random.default_rng(0), np.repeat(np.arange(24), 60)
    values = rows_with(rng.normal(0, 0.7, (24, 150))[well], counts, rng)
    reading = {"context": well // 4, "control": 0, "normalize": "counts" if counts else "none"}
    assert np.mean(scores_of(ub.read(values, **reading)) ** 2) > 4
    assert "take rows as independent" in reported(ub.read(values, **reading))
    assert 0.8 < np.mean(scores_of(ub.read(values, replicate=well, **reading)) ** 2) < 1.2


@pytest.mark.parametrize("counts", [True, False])
def test_a_donors_own_shift_costs_nothing_and_its_response_does(counts):
    rng, (donor, label) = np.random.default_rng(0), np.divmod(np.arange(2000) % 20, 5)
    shifts, responses = rng.normal(0, 1.5, (4, 150))[donor], rng.normal(0, 0.4, (4, 5, 150))
    reading = {"context": label, "control": 0, "normalize": "counts" if counts else "none"}
    plain, shifted, varied = (
        ub.read(rows_with(offsets, counts, rng), replicate=donor, **reading)
        for offsets in (0 * shifts, shifts, shifts + responses[donor, label])
    )
    assert shifted.contrasts.std_error.mean() < 1.15 * plain.contrasts.std_error.mean()
    assert 0.8 < np.mean(scores_of(varied) ** 2) < 1.2


def test_control_guides_show_the_variance_between_guides():
    rng, guide = np.random.default_rng(0), np.repeat(np.arange(16), 100)
    values = rows_with(rng.normal(0, 0.5, (16, 600))[guide], True, rng)
    labels = [f"NT{k}" if k < 8 else f"g{k}" for k in guide]
    experiment = ub.read(values, context=labels, control="NT*", normalize="counts")
    assert 0.8 < np.mean(scores_of(experiment) ** 2) < 1.2
    assert "between 8 control labels" in reported(experiment)


def test_two_control_guides_do_not_hide_clear_effects():
    guide = np.repeat(np.arange(6), 150)
    labels = [f"NT{k}" if k < 2 else f"g{k}" for k in guide]
    rates = 4 - 2 * (guide[:, None] == np.arange(2, 102))
    for seed in range(15):
        counts = np.random.default_rng(seed).poisson(rates)
        found = ub.effects(ub.read(counts, context=labels, control="NT*", normalize="counts"))
        assert (np.diag(found.q_value) < 0.01).all()


def test_one_feature_that_wells_move_is_not_drawn_to_the_rest():
    rng, well = np.random.default_rng(0), np.repeat(np.arange(24), 60)
    values = rng.normal(size=(len(well), 400))
    values[:, 0] += rng.normal(size=24)[well]
    error = ub.read(values, context=well // 4, control=0, replicate=well).contrasts.std_error
    assert error[1, 0] > 0.45
    assert np.median(error[1]) == pytest.approx(np.sqrt(2 / 240), rel=0.1)


def test_one_well_a_context_is_refused():
    label = np.arange(90) % 3
    with pytest.raises(ub.InputError, match="`replicate` leaves nothing"):
        ub.read(np.random.default_rng(0).normal(size=(90, 3)), context=label, replicate=label)


@pytest.mark.parametrize("degrees", [1, 2, 5, 30, 1e6])
def test_normal_scores_have_students_tails(degrees):
    t = np.array([-12, -3, -0.5, 0, 1, 2, 6])
    exact = np.sign(t) * stats.norm.isf(stats.t.sf(np.abs(t), degrees))
    assert_allclose(normal_scores(t, degrees), exact, atol=0.05 / degrees + 1e-6)


def test_the_offsets_of_wells_add_to_no_covariance():
    rng, well = np.random.default_rng(0), np.repeat(np.arange(8), 200)
    values = rng.normal(size=(1600, 3)) + 2 * rng.normal(size=(8, 3))[well]
    experiment = ub.read(values, context=well // 4, control=0, replicate=well)
    assert_allclose(experiment.covariances(), [np.eye(3)] * 2, atol=0.15)
