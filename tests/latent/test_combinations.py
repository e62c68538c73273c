import numpy as np
import pytest
from numpy.testing import assert_allclose

import unbraid as ub
from tests.latent.cases import counts, read, with_doubles
from unbraid.latent.combinations import undone
from unbraid.numerics.moments import Moments

TRUTH = ub.simulate.latent(density=0.6, shift=2, seed=1)
LABEL = {node: label for label, node in TRUTH.targets.items()}


@pytest.mark.parametrize("protocol", ["shrink", "grow"])
@pytest.mark.parametrize(("part", "other"), [(0, 2), (2, 0)])
def test_undoing_one_part_leaves_exactly_the_other(protocol, part, other):
    truth = ub.simulate.latent(protocol, n_latents=3, n_features=3, density=1, shift=2)
    label, whitening = {node: name for name, node in truth.targets.items()}, truth.B0 @ truth.H

    def exact(*nodes):
        mean, covariance = truth.moments([label[node] for node in nodes])
        return Moments(np.array([1e9]), mean[None], covariance[None]).mapped(whitening, 0 * mean)

    found = undone(exact(part, other), exact(part), np.eye(3)[part])
    assert_allclose(found.means, exact(other).means, atol=1e-3)
    assert_allclose(found.covariances, exact(other).covariances, atol=1e-3)


def test_a_double_hits_its_parts_latents_and_is_predicted_where_it_is_not_additive():
    truth = with_doubles(TRUTH, [(0, 1), (0, 4), (1, 3)])
    model = ub.fit_latent(read(truth.sample(2000, seed=5).table))
    assert set(model.nodes) == set(TRUTH.Bk)
    for label, row in model.combinations.iterrows():
        parts, hit = label.split("+"), model.contexts.loc[label]
        assert {hit["target"], hit["other_targets"]} == set(parts)
        effect = truth.moments(label)[0]
        additive = np.allclose(effect, sum(truth.moments(part)[0] for part in parts))
        assert row["from_predict"] < 0.1
        assert (row["q_value"] > 0.01) == (row["from_sum"] < 0.1) == additive
    assert 0 < (model.combinations["q_value"] < 0.01).sum() < 3 == len(model.combinations)


def test_synergy_is_a_departure_and_no_latent():
    truth = with_doubles(ub.simulate.latent(density=0, shift=2, noise=0.3), [(0, 1)])
    table = truth.sample(1000, seed=5).table
    table.loc[table["context"].str.contains("+", regex=False), "x3"] += 5 * table["x3"].std()
    model = ub.fit_latent(read(table))
    assert len(model.nodes) == 5
    assert (model.combinations[["from_predict", "from_sum"]] > 0.5).all(axis=None)


def test_a_latent_that_is_hit_only_in_combinations_is_found_and_named():
    truth = with_doubles(TRUTH, [(0, 2), (2, 4)], never_alone=2)
    model = ub.fit_latent(read(truth.sample(2000, seed=5).table))
    assert set(model.nodes) == set(TRUTH.Bk)
    assert model.latents["identified"].all()
    assert counts(model, truth, leads=True) == (np.count_nonzero(truth.adjacency), 0)


def test_an_inert_part_that_is_never_run_alone_gets_no_latent():
    table = TRUTH.sample(2000, seed=5).table
    table.loc[(table["context"] == LABEL[1]) & (table.index % 2 == 0), "context"] += "+inert"
    model = ub.fit_latent(read(table))
    assert set(model.nodes) == set(TRUTH.Bk)
    assert model.targets[f"{LABEL[1]}+inert"] == LABEL[1]


def test_parts_that_always_come_together_are_not_identified():
    table = TRUTH.sample(2000, seed=5).table.replace({"context": {LABEL[2]: "a+b"}})
    model = ub.fit_latent(read(table))
    assert model.latents["identified"].to_dict() == {name: name != "a+b" for name in model.nodes}
    touching = (model.edges[["cause", "effect"]] == "a+b").any(axis=1)
    assert touching.any()
    assert not model.edges["identified"][touching].any()


def test_features_that_vary_together_do_not_make_sums_look_like_interactions():
    rng, loadings = np.random.default_rng(0), np.linspace(1, 2, 20)
    sizes = {"control": 0, "a": 2, "b": 3} | {f"x{i}": 0 for i in range(30)}
    sizes |= {f"a+x{i}": 2 for i in range(30)}
    data = {
        label: np.outer(size + rng.normal(size=100), loadings) + 0.3 * rng.normal(size=(100, 20))
        for label, size in sizes.items()
    }
    model = ub.fit_latent(ub.read(data, control="control", separator="+"))
    assert (model.combinations["p_value"] < 0.001).mean() < 0.04
