"""For each step of the start and the search, a case that goes wrong without it."""

import numpy as np
import pytest

import unbraid as ub
from tests.latent.cases import counts, from_moments, shd
from unbraid.latent.likelihood import optimum


def simulated(rows, seed, protocol="shrink", **options):
    truth = ub.simulate.latent(protocol, seed=seed, **options)
    return truth, truth.sample_moments(rows, seed + 1000)


@pytest.fixture
def work(monkeypatch):
    """The solver's iterations and edges in each fit, and the links in each information."""
    done, minimize, information = (
        {"steps": [], "edges": [], "links": []},
        optimum.minimize,
        optimum.link_information,
    )

    def counting_steps(*arguments, **options):
        found = minimize(*arguments, **options)
        done["steps"].append(found.iterations)
        done["edges"].append(found.point.edges.sum())
        return found

    def counting_links(fisher, links, rough):
        done["links"].append(len(links) - (0 if rough is None else rough.sum()))
        return information(fisher, links, rough)

    monkeypatch.setattr(optimum, "minimize", counting_steps)
    monkeypatch.setattr(optimum, "link_information", counting_links)
    return done


@pytest.mark.parametrize("seed", [25, 27], ids=["promotion", "reversal"])
def test_a_wrong_first_order_is_mended(seed):
    assert shd(*simulated(300, seed, n_latents=7, density=0.4)) == 0


def test_a_complete_graph_is_ordered_and_kept():
    assert shd(*simulated(1000, 1, n_latents=24, density=1, shift=2)) <= 12


def test_a_dense_graph_converges_in_few_steps_with_sound_errors(work):
    truth, experiment = simulated(1000, 2, n_latents=50, n_features=50, density=0.25, shift=2)
    model = ub.fit_latent(experiment)
    assert ub.metrics.latent_errors(model, truth).shd <= 3
    assert model.edges["std_error"].max() < 0.1
    assert work["steps"][0] < 100


@pytest.mark.parametrize(
    ("seed", "most"), [(5, 1), (6, 0)], ids=["ordered after its parts", "taken out of a group"]
)
def test_a_double_hit_with_no_label_takes_no_latent(seed, most):
    truth, experiment = simulated(300, seed, density=0.4, shift=2, n_double=4, guides=2)
    model = ub.fit_latent(experiment)
    assert ub.metrics.grouping_accuracy(model, truth) == 1
    assert ub.metrics.latent_errors(model, truth).shd <= most


def test_a_double_hit_that_noise_leaves_something_new_takes_no_latent():
    truth = ub.simulate.latent(seed=3, n_double=3)
    assert ub.metrics.latent_errors(ub.fit_latent(truth.sample_moments(20_000, 3)), truth).shd == 0


def test_a_single_target_close_to_the_span_of_others_keeps_its_latent():
    means = 3 * np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0.25]])
    assert len(ub.fit_latent(from_moments([np.eye(3)] * 4, means, 100_000)).nodes) == 3


def test_guides_that_nearly_agree_are_never_two_latents():
    means = 3 * np.array([[0, 0, 0], [1, 0, 0], [1, 0.3, 0], [0, 0, 1]])
    model = ub.fit_latent(from_moments([np.eye(3)] * 4, means, 100_000))
    assert len(model.nodes) == 2
    assert model.targets["guide1"] == model.targets["guide2"]


def test_faint_latents_with_no_edges_get_no_leads():
    false = 0
    for seed in range(5):
        truth = ub.simulate.latent(density=0, shift=1, n_features=30, noise=0.3, seed=seed)
        model = ub.fit_latent(truth.sample_moments(80, seed + 1000, n_control=1000))
        assert len(model.nodes) >= 4
        false += counts(model, truth, leads=True)[1]
    assert false == 0


def test_huge_oblique_shifts_cost_few_steps(work):
    rng = np.random.default_rng(0)
    means = np.vstack([np.zeros(30), 20 * rng.normal(size=(12, 30))])
    covariances = [np.cov(rng.normal(size=(30, 1000))) for _ in means]
    assert len(ub.fit_latent(from_moments(covariances, means, 1000)).nodes) == 12
    assert sum(work["steps"]) < 150
    assert sum(work["links"]) < 66


def test_very_long_shifts_cost_no_accuracy():
    truth, experiment = simulated(200, 0, n_latents=6, n_features=12, density=0.4, shift=60)
    assert ub.metrics.latent_errors(ub.fit_latent(experiment), truth).B0 < 0.4


def misfitting(rows, seed, protocol="shrink", scale=1, **options):
    """A larger `scale` makes the shifts smaller beside the features, and the curvature larger."""
    truth = ub.simulate.latent(protocol, seed=seed, **options)
    sample = truth.sample(rows, seed + 10**6)
    sample.table[truth.features] *= scale
    return ub.simulate.misfit(sample, seed + 10**6).experiment()


@pytest.mark.parametrize(
    ("rows", "seed", "options", "most"),
    [
        (500, 1, {"n_latents": 8, "n_features": 24, "density": 0.15}, 60),
        (1000, 10_007, {"n_latents": 10, "n_features": 10, "density": 0.3}, 800),
        (2500, 1, {"n_latents": 10, "n_features": 20, "density": 0.4, "scale": 30}, 100),
        (
            300,
            24,
            {"n_latents": 6, "n_features": 6, "density": 2 / 3, "scale": 3, "noise": 0.3},
            999,
        ),
    ],
    ids=["worth under a row", "too faint for edges", "weighed early", "exploding rereading"],
)
def test_misfit_costs_few_steps(work, rows, seed, options, most):
    assert ub.fit_latent(misfitting(rows, seed, shift=2, **options)).nodes
    assert sum(work["steps"]) < most


def test_no_link_is_scored_where_no_edge_can_be_found(work):
    ub.fit_latent(misfitting(500, 1, n_latents=8, n_features=24, density=0.15, shift=2))
    assert sum(work["links"]) == 0


def test_contexts_that_each_shift_their_own_way_leave_the_workspace_narrow(work):
    model = ub.fit_latent(misfitting(300, 10_002, "screen"))
    assert model.edges.empty
    assert model.feature_noise.gt(0).all()  # a workspace of all the features would leave none
    assert sum(work["steps"]) < 200


def test_reading_the_order_again_frees_few_edges(work):
    options = {"n_latents": 16, "n_features": 40, "density": 0.15, "shift": 2, "noise": 1.0}
    truth = ub.simulate.latent(seed=1, **options)
    assert shd(truth, truth.sample_moments(1000, 5)) <= 3
    assert 60 <= max(work["edges"]) < 16 * 15 / 2


def test_the_order_is_mended_before_overlaps_are_read_as_noise(work):
    ub.fit_latent(simulated(200, 9, n_latents=20, n_features=20, density=0.4, shift=2)[1])
    assert sum(work["steps"]) < 600


def test_obvious_edges_are_added_before_any_is_scored_exactly(work):
    assert shd(*simulated(1000, 0, n_latents=60, n_features=60, density=0.15, shift=2)) <= 2
    *searching, last = work["links"]
    assert len(searching) == 1
    assert searching[0] < last / 2


def test_an_order_that_noise_misled_is_read_again():
    truth = ub.simulate.latent(density=0.5, shift=2, noise=1.0, seed=10_013)
    assert shd(truth, truth.sample(2500, seed=1_010_013).experiment()) == 0


def test_the_noise_of_many_latents_makes_no_hidden_one_and_is_not_reread_in_vain(work):
    shape = {"n_latents": 60, "n_features": 150, "density": 1 / 30, "guides": 1, "n_inert": 0}
    truth = ub.simulate.latent("screen", seed=0, **shape)
    assert len(ub.fit_latent(truth.sample_moments(1000, 1, n_control=8000)).nodes) == 60
    assert sum(edges > 150 for edges in work["edges"]) <= 12


def test_rounding_in_a_dense_graph_does_not_stop_the_solver_short():
    truth = ub.simulate.latent(n_latents=20, density=0.75, seed=10_001)
    assert ub.metrics.latent_errors(ub.fit_latent(truth.exact()), truth).B0 < 2e-7
