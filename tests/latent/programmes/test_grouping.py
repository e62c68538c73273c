import numpy as np
import pytest

from tests.latent.programmes.effects import FEATURES, SIZE, Effects
from unbraid import InputError, limits
from unbraid.latent.programmes import grouping
from unbraid.latent.programmes.detect import programme_p_values

FAR = FEATURES - 1  # features from here down belong to no programme
SEEDS = pytest.mark.parametrize("seed", range(3))


def strays(count, size=1.0):
    return {FAR - i: size for i in range(count)}


@SEEDS
def test_guides_of_any_strength_share_a_latent(seed):
    screen = Effects(2, {(0, 1): 0.6}, seed).with_guides()
    weak, reverse = screen.add({1: -0.25}), screen.add({0: 0.5})
    screen.fit()
    assert (screen.size, screen.hit_by(weak), screen.hit_by(reverse)) == (2, [1], [0])


@SEEDS
def test_effects_that_are_not_linear_do_not_split_a_precise_group(seed):
    screen = Effects(2, {(0, 1): 0.6}, seed).with_guides()
    screen.rows[1] = np.log1p(0.6 * np.expm1(2 * screen.rows[1]))
    assert screen.fit(error=0.002, control_error=0.001).size == 2


@SEEDS
def test_an_own_feature_is_no_programme_even_with_weak_strays(seed):
    screen = Effects(1, seed=seed).with_guides()
    alone = screen.add(own=FAR - 9, extra=strays(2, 0.3))
    inside = screen.add({0: -1}, own=3)
    found = screen.fit().found
    assert (screen.size, screen.hit_by(alone), screen.hit_by(inside)) == (1, [], [0])
    assert found.own_moved[[alone, inside]].all()
    assert found.apart[[alone, inside], [FAR - 9, 3]] == pytest.approx(-1.5, abs=0.2)


@SEEDS
@pytest.mark.parametrize("strength", [0.5, 1.2])
def test_a_few_off_target_features_do_not_split_a_guide_from_its_group(seed, strength):
    screen = Effects(2, seed=seed).with_guides()
    guide = screen.add({0: -strength}, extra=strays(5, -1.5))
    screen.fit()
    assert (screen.size, screen.hit_by(guide)) == (2, [0])
    assert np.abs(screen.found.solution.mixing[-5:]).max() < 0.1
    assert set(np.flatnonzero(screen.found.apart[guide])) >= set(strays(5))


@SEEDS
def test_a_few_features_that_several_guides_share_are_a_programme(seed):
    screen = Effects(2, {(0, 1): 0.8}, seed)
    screen.direct[0, 5:] = 0
    screen.direct[0, :5] = 1.0
    assert screen.with_guides().fit().graph() == {(0, 1)}


@SEEDS
def test_two_latents_are_never_copies(seed):
    screen = Effects(1, seed=seed).with_guides()
    for _ in range(2):
        screen.add({0: -1}, extra=strays(30, 0.1))
    assert screen.fit(error=0.005, control_error=0.002).size == 1


@SEEDS
def test_a_guide_on_several_programmes_gets_none_of_its_own(seed):
    screen = Effects(4, {(0, 1): 0.5}, seed).with_guides(guides=1)
    both, three = screen.add({1: -1.2, 2: -1}), screen.add({0: -1, 2: 0.8, 3: -1})
    screen.fit()
    assert (screen.size, screen.hit_by(both), screen.hit_by(three)) == (4, [1, 2], [0, 2, 3])
    assert screen.graph() == {(0, 1)}


@SEEDS
def test_a_double_is_its_parts_even_where_it_departs_from_them(seed):
    screen = Effects(2, seed=seed).with_guides(guides=1)
    double = screen.add({0: -1, 1: -1}, extra=strays(SIZE, 0.5), parts=(1, 2))
    assert (screen.fit().size, screen.hit_by(double)) == (2, [0, 1])


@SEEDS
def test_a_latent_that_only_combinations_hit_is_found(seed):
    screen = Effects(3, {(0, 2): 0.6}, seed)
    singles = screen.add({0: -1}), screen.add({1: -1})
    doubles = [screen.add({j: -1, 2: -0.9}, parts=(singles[j], -1)) for j in range(2)]
    screen.fit()
    assert [screen.hit_by(k) for k in doubles] == [[0, 2], [1, 2]]
    assert screen.graph() == {(0, 2)}


def test_a_programme_that_is_not_kept_does_not_leak_into_one_that_is():
    screen = Effects(2)
    screen.add({0: -1.5}), screen.add({1: -0.8}), screen.add({0: -1.5, 1: -0.8})
    found = screen.fit(most=1).found
    assert np.abs(found.solution.mixing[SIZE:]).max() < 0.1
    assert found.beyond.tolist() == [False, False, True, True]


def test_doubles_that_share_a_part_never_run_alone_make_no_finding():
    screen = Effects(3, {(0, 1): 0.9})
    screen.add({0: -1, 2: -1}, parts=(-1, -3)), screen.add({1: -1, 2: -1}, parts=(-2, -3))
    solution = screen.fit().found.solution
    assert [edge.identified for edge in solution.edges] == [False]
    assert not solution.identified.any()


def test_a_guide_too_faint_for_a_programme_joins_one_that_others_show():
    screen = Effects(1).with_guides()
    faint = [screen.add({0: -0.12}) for _ in range(5)]
    within = screen.varying(np.repeat([0, 0.2], FEATURES // 2)[None])
    screen.with_guides(guides=0, inert=40).fit(within=within)
    assert sum(screen.hit_by(k) == [0] for k in faint) >= 4


def test_many_small_scores_along_a_shared_factor_are_a_programme():
    screen = Effects(1)
    screen.direct[0] = 0.5 * screen.rng.choice([1, -1], FEATURES)
    screen.add({0: -0.08})
    assert screen.fit(control_error=0.01, within=screen.varying(0.1 * screen.total)).size == 1


def test_a_change_that_replicates_do_not_bear_out_is_no_programme():
    screen = Effects(2)
    sure, doubted = screen.add({0: -1}), screen.add({1: -1})
    screen.fit(floor=np.array([0, 0, 0.2]))
    assert (screen.size, screen.hit_by(sure), screen.hit_by(doubted)) == (1, [0], [])


@SEEDS
def test_poorly_measured_features_do_not_swamp_the_loadings(seed):
    screen = Effects(1, seed=seed)
    screen.direct[0] = 0
    screen.direct[0, ::10] = screen.rng.choice([-1, 1], 60) * screen.rng.uniform(0.1, 0.4, 60)
    screen.add({0: -1})
    errors = np.where(np.arange(FEATURES) % 5, 0.5, 0.03)
    fitted = screen.fit(errors, errors / 2).found.solution.mixing[:, 0]
    assert abs(np.corrcoef(fitted, screen.direct[0])[0, 1]) > 0.8


def test_noise_makes_no_programme():
    sizes = [Effects(0, seed=seed).with_guides(inert=40).fit().size for seed in range(20)]
    assert sum(sizes) <= 1


def test_a_small_control_gains_from_the_contexts_that_do_nothing():
    screen = Effects(1).with_guides(guides=4, inert=30).fit(control_error=0.2)
    fitted = screen.found.solution.mixing[:, 0]
    assert abs(np.corrcoef(fitted, screen.direct[0])[0, 1]) > 0.98


def test_too_many_programmes_are_refused(monkeypatch):
    assert grouping.MAX_LATENTS == limits.MAX_LATENTS
    monkeypatch.setattr(grouping, "MAX_LATENTS", 3)
    with pytest.raises(InputError, match="4 different programmes"):
        Effects(4).with_guides().fit()


@SEEDS
def test_a_parent_with_many_faint_features_of_its_own_stays_apart_from_its_child(seed):
    screen = Effects(2, {(0, 1): 1.2}, seed).with_guides()
    screen.fit(error=0.1, within=screen.varying(0.3 * screen.total))
    assert (screen.size, screen.graph(identified=False)) == (2, {(0, 1)})


def test_a_feature_that_is_constant_in_one_context_is_not_taken_as_exact():
    screen = Effects(1).with_guides()
    errors = np.full((len(screen.rows), FEATURES), 0.05)
    errors[1, 0] = 0
    strengths = [new.intercept for new in screen.fit(errors, errors[0]).found.solution.mechanisms]
    assert min(strengths) > 0.6


def test_a_context_that_is_said_to_have_an_effect_has_one_to_show():
    screen = Effects(1).with_guides(guides=150, inert=0)
    factors = 0.3 * (np.arange(FEATURES) // 100 == np.c_[1:6])
    faint = [screen.add(extra=enumerate(0.24 * factors[j])) for j in range(5)]
    found = screen.fit(control_error=0.005, within=screen.varying(factors)).found
    shown = [bool(screen.hit_by(k)) or found.apart[k].any() for k in faint]
    assert (found.results.q_values[faint] < 0.01).tolist() == shown


def test_a_quiet_context_s_stray_feature_stays_out_of_the_baseline():
    screen = Effects(1).with_guides()
    guide = screen.add(extra=strays(1, 5.0))
    assert np.flatnonzero(screen.fit().found.apart[:, FAR]).tolist() == [guide]


def test_inert_contexts_that_all_stray_along_a_programme_do_not_join_it():
    screen = Effects(1).with_guides(inert=0)
    inert = [screen.add({0: 0.04 * screen.rng.normal()}) for _ in range(60)]
    screen.fit(within=screen.varying(np.repeat([0, 0.2], FEATURES // 2)[None]))
    assert sum(bool(screen.hit_by(k)) for k in inert) <= 1


def test_two_neighbours_that_share_a_factor_are_no_programme():
    pair = np.arange(50) < 2
    assert programme_p_values(9.0 * pair[None], 0.5 * pair[:, None]) > 0.05


def test_a_precise_double_that_is_not_quite_linear_gets_no_programme():
    screen = Effects(2).with_guides()
    double = screen.add({0: -1, 1: -1})
    screen.rows[double] *= 1 + 0.1 * screen.rng.normal(size=FEATURES)
    screen.fit(error=0.005, control_error=0.002)
    assert (screen.size, screen.hit_by(double)) == (2, [0, 1])


def test_contexts_that_differ_in_most_of_what_they_move_are_not_one_but_for_strays():
    screen = Effects(0).with_guides()
    shared = dict.fromkeys(range(2), 1)
    screen.add(extra=shared | {10: 1.2, 11: 1.2}), screen.add(extra=shared | {12: 1.2, 13: 1.2})
    assert screen.fit().size == 2


def test_a_lone_double_that_is_shorter_than_its_parts_is_still_the_sum():
    screen = Effects(2, {(0, 1): 1.0}).with_guides()
    double = screen.add({0: -1, 1: 1})
    screen.fit()
    assert (screen.size, screen.hit_by(double), screen.graph()) == (2, [0, 1], {(0, 1)})


def test_a_double_on_two_children_does_not_hit_the_parent_that_it_resembles():
    screen = Effects(3, {(0, 1): 1.0, (0, 2): 1.0}).with_guides()
    double = screen.add({1: -1, 2: -1})
    assert (screen.fit().size, screen.hit_by(double)) == (3, [1, 2])


def test_a_single_feature_that_only_a_double_moves_is_reported():
    screen = Effects(1).with_guides()
    double = screen.add({0: -1}, extra=strays(1, 2.0), parts=(1, -1))
    assert screen.fit().found.apart[double, FAR] == pytest.approx(2, abs=0.2)
