import numpy as np
import pytest
from numpy.testing import assert_allclose

import unbraid as ub
from tests.latent.cases import from_moments
from unbraid import limits
from unbraid.latent.detect import screening
from unbraid.latent.detect.scope import find_scope


def test_contexts_tested_a_few_at_a_time_give_the_same_model(monkeypatch):
    truth = ub.simulate.latent(shift=2, noise=0.3, n_inert=40)
    experiment = truth.sample(300, seed=1).experiment()
    at_once = ub.fit_latent(experiment)
    monkeypatch.setattr(screening, "MAX_WORKSPACE_ENTRIES", 7 * 10**2)
    in_lots = ub.fit_latent(experiment)
    assert len(at_once.edges) > 0
    assert_allclose(in_lots.adjacency, at_once.adjacency, atol=1e-6)
    assert_allclose(in_lots.contexts["q_value"], at_once.contexts["q_value"], rtol=1e-6)
    held = screening.screen(find_scope(experiment, experiment.contexts.index("control")), 0.01).held
    assert len(held.contexts) <= 8


def test_more_latents_than_the_limit_are_refused_and_not_merged(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LATENTS", 6)
    spreads = [np.diag(np.where(np.arange(7) == k, 0.2, 1)) for k in range(-1, 7)]
    with pytest.raises(ub.InputError, match="at least 7 different directions"):
        ub.fit_latent(from_moments(spreads, np.zeros((8, 7)), 1000))


def test_latents_that_do_not_all_fit_the_workspace_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LATENTS", 59)
    rng, shifts = np.random.default_rng(0), 3 * np.eye(61, 60)
    data = {k: rng.normal(size=(25 if k < 60 else 1000, 60)) + shifts[k] for k in range(61)}
    with pytest.raises(ub.InputError, match="the limit is 59"):
        ub.fit_latent(ub.read(data, control=60), interventions="soft")


def test_too_many_contexts_with_an_effect_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_HELD_ENTRIES", 100)
    with pytest.raises(ub.InputError, match="may have an effect"):
        ub.fit_latent(ub.simulate.latent().exact())


@pytest.mark.parametrize(("shifts", "found"), [([0.22, 0], 0), ([0.22, 0.22], 2)])
def test_a_faint_context_needs_another_that_shares_its_direction(shifts, found):
    means = np.zeros((41, 2))
    means[1:21, 0], means[21:23, 1] = 3, shifts
    model = ub.fit_latent(from_moments([np.eye(2)] * 41, means, 600))
    assert sum(model.targets[f"guide{k}"] is not None for k in (21, 22)) == found


@pytest.mark.parametrize(
    ("unit", "flattest"), [(1e45, 1.0), (1.0, 3e-6)], ids=["huge", "collinear"]
)
def test_tails_are_read_as_precisely_as_the_features_need(unit, flattest):
    rng = np.random.default_rng(0)
    rows = {label: rng.standard_t(5, (300, 12)) for label in ("control", "a", "b")}
    rows["a"] *= 1.15
    mixing = (
        unit * np.geomspace(1, flattest, 12)[:, None] * np.linalg.qr(rng.normal(size=(12, 12)))[0]
    )
    plain, mixed = (
        ub.fit_latent(ub.read({k: x @ matrix for k, x in rows.items()}, control="control"))
        for matrix in (np.eye(12), mixing)
    )
    assert np.allclose(*(m.contexts["q_value"].dropna() for m in (plain, mixed)), rtol=1e-4, atol=0)
