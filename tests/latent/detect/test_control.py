"""Finding a control that was not named."""

from dataclasses import replace

import numpy as np
import pytest

import unbraid as ub
from tests.latent.cases import curved
from tests.latent.detect.draws import scope_of
from unbraid.latent.detect import screening


def found(rows=300, controls=None, name="guide095", **options):
    """The control gets a name that sorts among the others."""
    sample = ub.simulate.latent(**options).sample(rows, seed=1, n_control=controls or rows)
    table = sample.table.replace({"control": name})
    return ub.fit_latent(ub.read(table, context="context")).control == name


def test_the_most_central_of_many_contexts_are_examined():
    assert found(2000, n_latents=14, n_features=14, density=0.2, name="z")


def test_the_largest_stands_for_contexts_that_look_alike():
    assert found(controls=400, n_latents=6, guides=3, shift=3, n_inert=10)


def test_contexts_may_have_fewer_rows_than_features():
    assert found(12, n_latents=4, n_features=15, noise=0.3, shift=5, seed=3)


def test_where_memory_is_short_the_most_central_and_the_largest_are_examined(monkeypatch):
    monkeypatch.setattr(screening, "MAX_WORKSPACE_ENTRIES", 4 * 6**2)
    assert found(controls=200, n_latents=6, n_features=6, guides=6, shift=3)
    rng = np.random.default_rng(0)
    hit = {k: np.eye(6)[max(k - 8, 0)] for k in range(11)} | {"none": 0}
    data = {
        k: rng.normal(size=(400 if k == "none" else 300, 6)) * (1 - 0.7 * at) + 4 * at
        for k, at in hit.items()
    }
    assert ub.fit_latent(ub.read(data)).control == "none"


@pytest.mark.parametrize("seed", [1, 6])
def test_a_control_that_misfit_leaves_in_doubt_is_right_or_said_to_be_ambiguous(seed):
    truth = ub.simulate.latent(n_latents=2, density=0.5, shift=3, noise=0.3, seed=seed)
    model = ub.fit_latent(replace(curved(truth, 2500, seed), control=None))
    assert model.control == "control" or "The control is ambiguous" in model.cautions[0]


def test_a_rival_control_is_not_judged_by_the_first_one_s_tails():
    rng = np.random.default_rng(0)
    data = {k: rng.normal(size=(500, 5)) for k in range(4)}
    data[0][:, 0] *= 4
    data[3][:, 1] *= 1.5
    scope = scope_of(ub.read(data, control=0))
    rival = screening.with_control(screening.screen(scope, 1).held, 1)
    assert (screening.effect_p_values(scope, rival)[1:] < 0.001).tolist() == [True, False, True]
