"""Which estimator is given values that are not counts."""

import numpy as np
import pytest

import unbraid as ub
from unbraid.fit.latent import by_programmes
from unbraid.latent.programmes import estimate


def pair(loadings):
    """One latent causes another, and a context cuts and shifts each."""
    rng = np.random.default_rng(0)

    def rows(hit):
        latents = rng.normal(size=(1500, 2)) * (1 - 0.5 * (np.arange(2) == hit))
        latents += 3 * (np.arange(2) == hit)
        latents[:, 1] += 0.8 * latents[:, 0] * (hit != 1)
        return latents @ loadings + 0.3 * rng.normal(size=(1500, loadings.shape[1]))

    return ub.read({"none": rows(-1), "cause": rows(0), "effect": rows(1)}, control="none")


def edges(model):
    return model.edges[["cause", "effect", "evidence"]].to_numpy().tolist()


def test_dense_effects_go_straight_to_covariances(monkeypatch):
    monkeypatch.setattr(by_programmes, "estimate_programmes", None)
    model = ub.fit_latent(pair(np.random.default_rng(1).normal(size=(2, 40))))
    assert edges(model) == [["cause", "effect", "covariance"]]


def test_uneven_effects_that_hold_no_gene_set_go_there_too():
    rng = np.random.default_rng(1)
    loadings = rng.choice([-1, 1], (2, 120)) * rng.uniform(0.5, 1.5, (2, 120))
    loadings *= np.resize([0.1, 0.02, 0.02, 0.02, 0.02], 120)
    assert edges(ub.fit_latent(pair(loadings))) == [["cause", "effect", "covariance"]]


@pytest.mark.parametrize("options", [{}, {"interventions": "soft"}, {"n_latents": 2}])
def test_sparse_effects_go_to_gene_sets_whatever_the_options(options):
    loadings = 1.0 * (np.arange(60) // 8 == np.c_[:2])
    assert edges(ub.fit_latent(pair(loadings), **options)) == [["cause", "effect", "both"]]


def test_among_few_features_a_change_of_variance_is_seen_beside_a_sparse_shift():
    data = dict(enumerate(np.random.default_rng(0).normal(size=(3, 500, 15))))
    data[1][:, :3] += 2
    data[2][:, 5] *= 2
    assert ub.fit_latent(ub.read(data, control=0)).nodes == ["1", "2"]


def test_too_many_programmes_for_their_features_are_not_searched(monkeypatch):
    monkeypatch.setattr(estimate, "find_graph", None)
    rng = np.random.default_rng(0)
    shifts = [3 * (rng.permutation(30) < 4) for _ in range(14)]
    data = {k: rng.normal(size=(300, 30)) + shift for k, shift in enumerate([0, *shifts])}
    assert estimate.are_sparse((experiment := ub.read(data, control=0)).contrasts, 0.01)
    assert len(ub.fit_latent(experiment).nodes) == 14


def test_contexts_that_aim_at_most_features_are_left_to_covariances():
    rng = np.random.default_rng(0)
    data = {k: rng.normal(size=(200, 26)) + 3 * (np.arange(26) == k) for k in range(27)}
    features = ub.read(data, control=26).features
    experiment = ub.read(data, control=26, targets={str(k): features[k] for k in range(26)})
    assert len(ub.fit_latent(experiment).nodes) == 26


def test_the_projection_method_takes_every_feature_and_the_contexts_in_natural_order():
    truth = ub.simulate.latent(n_latents=11, n_features=60, noise=0.001, density=0.1)
    table = truth.sample(4000, seed=1).table
    plain = table.assign(context=table["context"].str.replace(r"0(\d)", r"\1", regex=True))
    padded, natural = (
        ub.fit_latent(ub.read(rows, context="context", control="control"), method="projection")
        for rows in (table, plain)
    )
    assert not padded.feature_noise.any()
    assert np.sort(natural.unmixing, axis=0) == pytest.approx(
        np.sort(padded.unmixing, axis=0), rel=1e-3
    )
