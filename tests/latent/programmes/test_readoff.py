import numpy as np
import pytest

from tests.latent.programmes.effects import FEATURES, Effects
from unbraid.latent.programmes.cuts import UNHIT, Cuts, find_cuts, measure_change
from unbraid.latent.programmes.noise import shared_noise
from unbraid.latent.programmes.readoff import _mechanisms, noise_terms


def test_rough_loadings_are_read_out_as_sharply_as_the_rows_allow():
    screen = Effects(1)
    within = screen.varying(screen.total)
    noise = shared_noise(within.pooled, within.rows, 5)
    rough = screen.direct + 0.1 * screen.rng.normal(size=(1, FEATURES))
    (read,) = noise_terms(rough, np.full(rough.shape, 0.01), noise, within.pooled).unmixing
    reliability = (read @ screen.direct[0]) ** 2 / (read @ within.pooled @ read)
    best = 1 - 1 / (1 + screen.direct[0] @ screen.direct[0])
    assert reliability > 0.9 * best


def test_a_change_of_variance_that_leaks_into_another_read_out_is_no_cut():
    rng, contexts = np.random.default_rng(0), np.repeat([0, 1, 2], 100_000)
    rows = rng.normal(size=(len(contexts), 2))
    rows[contexts == 2, 1] *= 2
    change = measure_change(
        lambda function, basis: function(rows @ basis, contexts),
        np.array([[1, 0.03], [0, 1]]),
        np.array([UNHIT, 0, 1]),
    )
    cuts = find_cuts(change, np.ones(2), np.array([[0, 0], [0.5, 0]]))
    assert abs(cuts.taken[1, 0]) < 3 * cuts.errors[1, 0]


def test_a_programme_that_is_silent_in_the_control_still_has_a_scale():
    screen = Effects(1).with_guides()
    solution = screen.fit(within=screen.varying(np.zeros((1, FEATURES)))).found.solution
    assert solution.reliability() == pytest.approx([0.1], abs=0.02)


def test_a_clamped_latent_keeps_a_positive_variance():
    one, none = np.ones(1), np.zeros((1, 1))
    (new,) = _mechanisms(none, one, one, one[None], Cuts(one, -1.1 * one, none, none))
    assert 0 < new.variance < 0.1
