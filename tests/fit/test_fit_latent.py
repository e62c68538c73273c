"""The latent model against known truths. Accuracy over many models is in benchmarks/latent.py."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import unbraid as ub
from unbraid.limits import MAX_LATENTS
from unbraid.numerics.closure import transitive_closure

METHODS = ["likelihood", "projection"]


def fitted(truth, n=2500, **options):
    return ub.fit_latent(truth.sample_moments(n, seed=1000), **options)


def standardised_weights(truth):
    spread = np.linalg.norm(np.linalg.inv(truth.B0), axis=1)
    return truth.adjacency * spread[:, None] / spread


def aligned_weights(model, truth):
    names = ub.metrics.match_latents(model, truth)
    return model.adjacency.loc[names, names].to_numpy()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("protocol", ["shrink", "grow"])
@pytest.mark.parametrize(
    ("size", "density"), [(1, 0), (2, 1), (5, 0), (5, 0.75), (20, 0.15), (20, 1)]
)
def test_exact_moments_give_every_matrix(method, protocol, size, density):
    truth = ub.simulate.latent(protocol, n_latents=size, n_features=size + 4, density=density)
    model = ub.fit_latent(truth.exact(), method=method)
    names, found = ub.metrics.match_latents(model, truth), model.paper_matrices()
    assert_allclose(found.H.loc[names], truth.H, atol=1e-6)
    assert_allclose(found.B0.loc[names, names], truth.B0, atol=1e-6)
    assert not np.tril(found.B0, -1).any()
    for label, matrix in truth.Bk.items():
        assert_allclose(found.Bk[label].loc[names, names], matrix, atol=1e-6)
    assert ub.metrics.latent_errors(model, truth).shd == 0


@pytest.mark.parametrize("case", range(11))
def test_projection_returns_what_the_authors_code_does(case, public_data):
    saved = np.load(public_data / "authors-results" / "projection.npz")
    precisions = dict(enumerate(saved[f"case{case}_precisions"]))
    model = ub.fit_latent(ub.Experiment.from_precisions(precisions, control=0), method="projection")
    names, found = (
        [model.targets[str(k)] for k in range(1, len(precisions))],
        model.paper_matrices(),
    )
    assert_allclose(found.H.loc[names], saved[f"case{case}_H"], atol=1e-6)
    assert_allclose(found.B0.loc[names, names], saved[f"case{case}_B0"], atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(4))
def test_soft_interventions_give_the_ancestry(method, seed):
    truth = ub.simulate.latent(n_latents=7, density=0.3, interventions="soft", seed=seed)
    model = ub.fit_latent(truth.exact(), method=method, interventions="soft")
    closure = transitive_closure(truth.adjacency != 0)
    assert ((aligned_weights(model, truth) != 0) == closure).all()
    names = ub.metrics.match_latents(model, truth)
    assert model.latents.loc[names, "identified"].tolist() == (~closure.any(axis=0)).tolist()
    assert "ancestry" in str(model)


@pytest.mark.parametrize("method", METHODS)
def test_repeated_and_inert_contexts_are_told_apart(method):
    truth = ub.simulate.latent(guides=2, n_inert=2)
    assert ub.metrics.same_grouping(ub.fit_latent(truth.exact(), method=method), truth)


def test_the_members_agree_with_each_other():
    truth = ub.simulate.latent(shift=2)
    sample = truth.sample(5000, seed=1)
    model = ub.fit_latent(sample.experiment())
    control = sample.table[sample.table["context"] == truth.control][truth.features]
    system = np.diag(model.noise_variance**-0.5) @ (np.eye(5) - model.adjacency.to_numpy().T)
    assert_allclose(np.diag(np.linalg.inv(system.T @ system)), 1)
    assert_allclose(model.transform(control).var(), 1, atol=0.06)
    assert_allclose(model.unmixing @ model.mixing, np.eye(5), atol=1e-9)
    standardised = model.mixing.div(control.std(), axis=0)
    assert (standardised.max() > -standardised.min()).all()
    assert set(model.to_networkx().edges) == set(
        zip(model.edges["cause"], model.edges["effect"], strict=True)
    )
    assert "fits well" in model.verdict


def test_a_screen_is_grouped_and_recovered():
    truth = ub.simulate.latent("screen")
    sample = truth.sample(300, seed=1)
    model = ub.fit_latent(sample.experiment())
    assert ub.metrics.same_grouping(model, truth)
    assert ub.metrics.mcc(model.transform(sample.table), sample.latents) > 0.97
    assert ub.metrics.latent_errors(model, truth).shd <= 1


def test_intervals_cover_the_weights():
    scores = []
    for seed in range(40):
        truth = ub.simulate.latent(shift=1, seed=seed)
        model = ub.fit_latent(truth.sample_moments(2500, seed=1000 + seed))
        names, weights = ub.metrics.match_latents(model, truth), standardised_weights(truth)
        for edge in model.edges.itertuples():
            if weight := weights[names.index(edge.cause), names.index(edge.effect)]:
                scores.append((abs(edge.weight) - abs(weight)) / edge.std_error)
    assert 0.85 < np.std(scores) < 1.15


@pytest.mark.parametrize(("n_features", "shift"), [(10, 2), (30, 0), (100, 2)])
def test_measurement_noise_neither_weakens_nor_adds_edges(n_features, shift):
    truth = ub.simulate.latent(n_features=n_features, density=0.6, noise=0.7, shift=shift)
    model = fitted(truth, 100_000)
    assert_allclose(abs(aligned_weights(model, truth)), abs(standardised_weights(truth)), atol=0.03)
    assert ub.metrics.latent_errors(model, truth).shd == 0
    assert (model.contexts["status"] != "several targets").all()


def test_clamped_targets_give_the_same_graph():
    truth = ub.simulate.latent(shift=2)
    stronger = {k: np.where(np.isin(np.arange(5), hit), 1e6, 1) for k, hit in truth.hits.items()}
    truth = replace(
        truth,
        Bk={k: stronger[k][:, None] * matrix for k, matrix in truth.Bk.items()},
        intercepts={k: stronger[k] * vector for k, vector in truth.intercepts.items()},
    )
    weights = abs(aligned_weights(fitted(truth), truth))
    assert_allclose(weights, abs(standardised_weights(truth)), atol=0.06)


@pytest.mark.parametrize(
    "options", [{}, {"shift": 2}, {"density": 0}, {"n_latents": 2, "density": 1}]
)
def test_the_control_is_found(options):
    truth = ub.simulate.latent(**options)
    model = ub.fit_latent(replace(truth.sample_moments(2500, seed=1), control=None))
    assert model.control == truth.control


def test_two_contexts_leave_the_control_ambiguous():
    experiment = ub.simulate.latent(n_latents=1).sample_moments(2500)
    assert "ambiguous" in ub.fit_latent(replace(experiment, control=None)).cautions[0]


@pytest.mark.parametrize("shift", [0, 2])
def test_double_hits_are_reported_and_leave_the_graph_alone(shift):
    truth = ub.simulate.latent(n_double=2, shift=shift)
    model = fitted(truth)
    names = ub.metrics.match_latents(model, truth)
    for label, hit in truth.hits.items():
        row = model.contexts.loc[label]
        assert row["status"] == ("several targets" if len(hit) == 2 else "fitted")
        assert {row["target"], row["other_targets"]} - {""} == {names[node] for node in hit}
    assert ub.metrics.latent_errors(model, truth).shd == 0


def test_an_unhit_parent_is_found_and_its_edges_are_marked():
    truth = ub.simulate.latent(n_latents=4, density=1, shift=2)
    root = next(label for label, node in truth.targets.items() if node == 3)
    truth = replace(truth, Bk={k: matrix for k, matrix in truth.Bk.items() if k != root})
    model = fitted(truth)
    assert model.latents["intervened"].sum() == len(model.nodes) - 1 == 3
    assert not model.edges["identified"].any()
    assert "No context hits" in str(model)


def test_contexts_may_have_fewer_rows_than_latents():
    truth = ub.simulate.latent(n_latents=12, density=0.1, shift=5)
    sample = truth.sample(10, seed=1, n_control=2000)
    model = ub.fit_latent(sample.experiment())
    assert ub.metrics.same_grouping(model, truth)
    assert ub.metrics.mcc(model.transform(sample.table), sample.latents) > 0.9


def test_one_changed_variance_among_many_is_detected():
    truth = ub.simulate.latent(n_latents=60, n_features=60, density=0, n_unhit=55)
    assert ub.metrics.same_grouping(ub.fit_latent(truth.sample(800, seed=1).experiment()), truth)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.normal(size=(n, 50)),
        lambda rng, n: rng.standard_t(3, (n, 8)),
        lambda rng, n: rng.lognormal(size=(n, 1)) * rng.poisson(0.3, (n, 20)),
        lambda rng, n: (rng.random((n, 10)) < 0.03).astype(float),
    ],
    ids=["wide", "heavy tails", "zero-inflated", "rare features"],
)
def test_noise_does_not_become_a_latent(draw):
    rng, found = np.random.default_rng(0), 0
    for _ in range(40):
        data = {k: draw(rng, 30 if k else 600) for k in range(8)}
        found += bool(ub.fit_latent(ub.read(data, control=0)).nodes)
    assert found <= 2


def test_latents_that_are_forced_are_not_called_findings():
    rng = np.random.default_rng(0)
    experiment = ub.read({k: rng.normal(size=(200, 6)) for k in "abcd"}, control="a")
    empty, forced = ub.fit_latent(experiment), ub.fit_latent(experiment, n_latents=3)
    assert (empty.nodes, empty.score(experiment)) == ([], 0)
    assert set(empty.targets.values()) == {None}
    assert len(forced.nodes) == 3
    assert not forced.latents["identified"].any()
    assert "0 of 3 contexts" in forced.headline()


@pytest.mark.parametrize("n_latents", [2, 5, 8])
def test_n_latents_overrides(n_latents):
    model = fitted(ub.simulate.latent(noise=0.2, shift=2, guides=2), n_latents=n_latents)
    assert len(model.nodes) == n_latents
    assert model.latents["intervened"].sum() == min(n_latents, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "tensor"}, "`method`"),
        ({"interventions": "hard"}, "`interventions`"),
        ({"n_latents": 0}, "`n_latents`"),
        ({"n_latents": 6}, "vary in 5 directions"),
        ({"fdr": 1}, "`fdr`"),
        ({"seed": None}, "`seed`"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ub.InputError, match=message):
        ub.fit_latent(ub.simulate.latent().exact(), **options)


def test_too_many_latents_are_refused():
    size = MAX_LATENTS + 10
    rng = np.random.default_rng(0)
    data = {k: rng.normal(size=(12, size)) + 50 * np.eye(size)[k] for k in range(size)}
    with pytest.raises(ub.InputError, match="the limit is"):
        ub.fit_latent(ub.read(data, control=0))
