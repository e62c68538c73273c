"""Networks from tables of effects, which are written down and need no rows."""

import numpy as np
import pandas as pd

import unbraid as ub
from unbraid.metrics import edge_counts
from unbraid.simulate import confounded


def given(truth, effects, error=0.01, seed=0, **options):
    noisy = effects + error * np.random.default_rng(seed).standard_normal(effects.shape)
    table = pd.DataFrame(noisy, truth.features, truth.features)
    return ub.Experiment.from_effects(table, 0 * table + error, **options)


def bent(truth, bend, seed=0):
    """What an edge passes on from another context's move strays by a share `bend`."""
    size, rng = len(truth.B), np.random.default_rng(seed)
    weights = truth.B * (1 + bend * rng.standard_normal((size,) * 3) * (1 - np.eye(size))[:, None])
    return -2 * np.linalg.inv(np.eye(size) - weights)[range(size), :, range(size)]


def test_edges_that_bend_make_no_shortcuts():
    counts = []
    for seed in range(4):
        truth = confounded(25, 0, degree=3, seed=seed)
        model = ub.fit_confounded(given(truth, bent(truth, 0.15, seed), seed=seed))
        counts.append(edge_counts(model, truth, leads=True))
    true, false, planted = np.sum(counts, axis=0)
    assert true >= 0.9 * planted
    assert false <= 0.15 * planted


def test_no_finding_has_a_weight_that_could_be_0():
    truth = confounded(25, 0, degree=3)
    edges = ub.fit_confounded(given(truth, bent(truth, 1.0))).edges
    unsure = edges["weight"].abs() < 2 * edges["std_error"]
    assert unsure.any()
    assert not edges["identified"][unsure].any()


def test_the_effects_of_one_hub_are_no_confounder():
    truth = confounded(30, 0, degree=0)
    truth.B[1:15, 0] = 0.8
    model = ub.fit_confounded(given(truth, bent(truth, 0.0), 0.05))
    assert model.confounders.empty
    assert edge_counts(model, truth).true == 14


def test_an_edge_that_was_left_out_for_closing_a_loop_is_not_said_to_be_absent():
    truth = confounded(8, 0, degree=0)
    truth.B[1, 0], truth.B[0, 1], truth.B[2, 1] = 0.8, 0.4, 0.7
    model = ub.fit_confounded(given(truth, bent(truth, 0.0)))
    assert model.adjacency.loc["x2", "x1"] == 0
    assert not model.identified.loc["x2", "x1"]
    assert model.identified.loc["x2", "x3"]


def test_a_rare_genes_larger_but_vague_change_does_not_make_it_the_target():
    estimate = pd.DataFrame([[-1.0, -1.15, 0, 0]], ["drug"], list("abcd"))
    error = pd.DataFrame([[0.02, 0.15, 0.05, 0.05]], ["drug"], list("abcd"))
    model = ub.fit_confounded(
        ub.Experiment.from_effects(estimate, error, log2=True), infer_targets=True
    )
    assert model.targets == {"drug": ("a",)}
