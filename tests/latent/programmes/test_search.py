import numpy as np
import pytest
from scipy.stats import norm

from tests.latent.programmes.effects import FEATURES, SIZE, Effects
from unbraid.latent.programmes import search
from unbraid.latent.programmes.nesting import Profiles, fit_family
from unbraid.numerics.shrinkage import Posterior, scale_grid

SEEDS = pytest.mark.parametrize("seed", range(3))
DIAMOND = {(0, 1): 0.7, (0, 2): -0.5, (1, 3): 0.6, (2, 3): 0.5, (3, 4): -0.6, (1, 4): 0.3}


@SEEDS
def test_nested_gene_sets_give_the_graph_and_the_direct_loadings(seed):
    screen = Effects(6, DIAMOND, seed).with_guides().fit()
    assert screen.graph() == screen.graph(identified=False) == set(DIAMOND)
    for fitted, j in zip(screen.found.solution.mixing.T, screen.planted, strict=True):
        assert abs(np.corrcoef(fitted, screen.direct[j])[0, 1]) > 0.98


def test_the_likelihood_is_that_of_a_literal_mixture():
    rng = np.random.default_rng(0)
    child = np.where(np.arange(200) < 30, rng.normal(size=200), 0)
    values = np.array([0.6 * child + np.roll(child, 50), child]) + 0.1 * rng.normal(size=(2, 200))
    variance = np.full((2, 200), 0.01)
    scales = scale_grid(values, variance)
    profiles = Profiles(values, variance, np.ones(200), scales, np.ones((200, 1)), None)
    known = Posterior(np.array([child, child]), np.zeros((2, 200)), np.zeros((2, 200)))
    family = fit_family(profiles, 0, (1,), known, 0.1)
    noise = 0.01 + (0.1 * family.weights[0] * child) ** 2
    each = norm.pdf(family.residual, scale=np.sqrt(noise + scales[:, None] ** 2))
    literal = np.log(family.shares.mean(axis=1) @ each * np.sqrt(2 * np.pi)).sum()
    assert family.log_likelihood == pytest.approx(literal, abs=0.5)
    assert family.weights[0] == pytest.approx(0.6, abs=0.05)


def test_programmes_that_only_share_features_make_no_finding_and_few_leads():
    leads, shared = 0, int(0.6 * SIZE)
    for seed in range(8):
        screen = Effects(4, {(2, 3): 0.5}, seed)
        screen.direct[1, :shared] = screen.direct[0, :shared] * screen.rng.uniform(0.7, 1.4, shared)
        assert screen.with_guides().fit().graph() == {(2, 3)}
        leads += len(screen.graph(identified=False)) - 1
    assert leads <= 2


@SEEDS
def test_dense_loadings_give_latents_and_no_edge(seed):
    screen = Effects(3, {(0, 1): 0.8, (1, 2): 0.8}, seed)
    screen.direct = 0.3 * screen.rng.normal(size=(3, FEATURES))
    screen.with_guides().fit()
    assert (screen.size, screen.graph(identified=False)) == (3, set())


@SEEDS
def test_precise_effects_that_are_not_linear_give_no_shortcut(seed):
    chain = {(0, 1): 0.7, (1, 2): 0.7, (2, 3): 0.7}
    screen = Effects(4, chain, seed).with_guides()
    screen.rows = [np.log1p(0.75 * np.expm1(1.3 * row)) for row in screen.rows]
    assert screen.fit(error=0.001, control_error=0.0005).graph(identified=False) == set(chain)


def test_the_chance_state_of_a_context_s_rows_is_no_edge():
    """Every latent varies between rows, so each context has a little of each."""
    false = 0
    for seed in range(5):
        screen = Effects(5, seed=seed).with_guides(guides=1)
        screen.rows = [
            row + 0.06 * screen.rng.normal(size=5) @ screen.direct for row in screen.rows
        ]
        false += len(screen.fit().graph(identified=False))
    assert false == 0


def test_a_child_of_which_three_quarters_follow_is_a_lead_and_not_a_finding():
    screen = Effects(2, {(0, 1): 0.7})
    screen.direct[1, SIZE + 12 :] = 0
    passed_on = np.r_[0, 0, 0, np.linspace(0.7, 1.3, 9)]
    screen.direct[0, SIZE : SIZE + 12] = 0.7 * (passed_on - 1) * screen.direct[1, SIZE : SIZE + 12]
    screen.with_guides().fit()
    assert (screen.graph(), screen.graph(identified=False)) == (set(), {(0, 1)})


def test_a_wrong_first_order_is_turned_round(monkeypatch):
    first_order = search._first_order
    monkeypatch.setattr(search, "_first_order", lambda *given: first_order(*given)[::-1])
    screen = Effects(2, {(0, 1): 0.8})
    screen.direct[0] = 1.0 * (np.arange(FEATURES) < 5)
    assert screen.with_guides().fit().graph() == {(0, 1)}


def test_a_child_that_is_passed_on_roughly_is_still_a_finding():
    screen = Effects(2, {(0, 1): 0.7})
    screen.direct[0] += 0.7 * 0.2 * screen.rng.normal(size=FEATURES) * screen.direct[1]
    assert screen.with_guides().fit(error=0.005, control_error=0.002).graph() == {(0, 1)}


def test_a_path_that_passes_on_slightly_more_than_its_weights_is_no_shortcut():
    chain = {(0, 1): 0.7, (1, 2): 0.9}
    screen = Effects(3, chain | {(0, 2): 0.025}).with_guides()
    assert screen.fit(error=0.001, control_error=0.0005).graph(identified=False) == set(chain)


def test_a_small_shortcut_is_found_where_effects_are_passed_on_exactly():
    edges = {(0, 1): 0.7, (1, 2): 0.9, (0, 2): 0.055}
    screen = Effects(3, edges).with_guides().fit(error=0.001, control_error=0.0005)
    assert screen.graph(identified=False) == set(edges)


@SEEDS
def test_a_parent_that_also_moves_its_child_s_strongest_features_keeps_its_edge(seed):
    screen, strongest = Effects(2, {(0, 1): 0.5}, seed), slice(SIZE, SIZE + 5)
    screen.direct[1, strongest] *= 3
    screen.direct[0, strongest] = -0.5 * screen.direct[1, strongest]
    assert screen.with_guides().fit(error=0.01, control_error=0.005).graph() == {(0, 1)}


def test_a_child_is_tried_though_another_child_holds_most_of_its_features():
    edges = {(0, 1): 0.7, (1, 2): 1.5, (0, 2): -0.5}
    screen = Effects(3, edges)
    screen.direct[1, SIZE + 10 :] = 0
    screen.direct[:2] *= [[1.6], [2.4]]
    assert screen.with_guides().fit(error=0.1).graph(identified=False) == set(edges)


def test_a_programme_whose_children_move_most_features_can_have_a_cause():
    edges = {(0, 1): 0.7, (1, 2): 0.7, (1, 3): 0.7}
    screen = Effects(4, edges)
    screen.direct[:2] *= 2
    screen.direct[2:] = 0
    screen.direct[2, 80:300], screen.direct[3, 300:520] = screen.rng.choice([0.5, -0.5], (2, 220))
    assert screen.with_guides().fit().graph() == set(edges)


def test_errors_cover_the_weights():
    misses = []
    for seed in range(12):
        screen = Effects(2, {(0, 1): 0.5}, seed)
        screen.add({0: -1}), screen.add({1: -1})
        (edge,) = screen.fit().found.solution.edges
        misses.append((edge.weight - 0.5) * edge.z_score / edge.weight)
    assert np.abs(misses).max() < 3


@SEEDS
def test_a_shortcut_that_cancels_a_path_is_found_with_it(seed):
    cancelling = {(0, 1): 0.55, (1, 2): -0.8, (0, 2): 0.44}
    assert Effects(3, cancelling, seed).with_guides().fit().graph() == set(cancelling)


@pytest.mark.parametrize(("misfit", "findings"), [(0.03, 2), (0.24, 1)])
def test_a_weight_that_is_smaller_than_the_misfit_is_a_lead(monkeypatch, misfit, findings):
    monkeypatch.setattr("unbraid.latent.programmes.search.MISFITS", (misfit, misfit))
    screen = Effects(4, {(0, 1): 0.8, (2, 3): 0.15}).with_guides()
    screen.fit(error=0.02, control_error=0.01)
    assert screen.graph(identified=False) == set(screen.edges)
    assert screen.graph() == set(list(screen.edges)[:findings])


def test_gene_sets_are_found_through_two_levels_that_move_most_features():
    chain = {(0, 1): 0.7, (1, 2): 0.9, (2, 3): 0.9}
    screen = Effects(4, chain)
    owners = np.repeat(range(4), [30, 170, 200, 200])
    screen.direct = (owners == np.c_[:4]) * screen.rng.choice([0.5, -0.5], FEATURES)
    screen.direct[0] *= 4
    assert screen.with_guides().fit().graph() == set(chain)


def test_a_few_large_errors_are_no_gene_set():
    values = np.random.default_rng(0).normal(size=(1, 60))
    values[0, :2] = 4
    ones = np.ones((1, 60))
    profiles = Profiles(values, ones, ones[0], scale_grid(values, ones), ones.T, None)
    assert not search.find_graph(profiles).sparse.any()
