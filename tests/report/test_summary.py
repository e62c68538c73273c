from dataclasses import replace

import numpy as np
import pytest

from tests.report.models import confounded_model, latent_model, random_weights


def test_it_tells_the_fit_what_is_unidentified_and_what_was_left_out():
    model = latent_model(random_weights(3, 1), unhit=["z1"])
    text = str(replace(model, cautions=("Two controls fit alike.",)))
    lines = {line.split("   ")[0].strip(): line for line in text.splitlines()}
    assert "not identified" in lines["z0 -> z1"]
    assert "not identified" not in lines["z0 -> z2"]
    assert "no context" in lines["z1"]
    for part in (
        model.verdict,
        model.omissions[0].message,
        "Two controls",
        "2 of 3 edges",
        "inert1",
    ):
        assert part in text


def test_total_effects_stand_in_where_edges_are_unsettled():
    chain = np.eye(3, k=1)
    assert "x0 -> x2" not in str(confounded_model(chain, 0))
    assert "x0 -> x2" in str(confounded_model(chain, 0, unhit=["x1"])).split("Total effect")[1]


def test_a_total_effect_is_shown_and_ranked_by_the_change_that_was_observed():
    model = confounded_model(np.eye(3, k=1), 0, unhit=["x1"])
    effects = model.total_effects.assign(change=-0.1, change_error=0.01)
    effects.loc[effects.query("cause == 'x0' and effect == 'x2'").index, "change"] = -2.0
    first = str(replace(model, total_effects=effects)).split("Total effect")[1].splitlines()[1]
    assert first.split() == ["x0", "->", "x2", "-2", "±", "0.01"]


def test_soft_edges_are_called_ancestry():
    assert "Ancestry, not direct effects" in str(latent_model(random_weights(3, 1), soft=True))


@pytest.mark.parametrize(
    "model",
    [
        latent_model(random_weights(83, 0.1), guides=2, inert=40),
        confounded_model(random_weights(100, 0.03), 10),
    ],
    ids=["latent", "confounded"],
)
def test_a_large_model_fits_a_screen(model):
    lines = str(model).splitlines()
    assert len(lines) <= 35
    assert max(map(len, lines)) <= 100
    assert f"  and {len(model.edges) - 8} more in `edges`" in lines


def test_an_empty_model_has_no_empty_tables():
    text = str(latent_model(np.zeros((0, 0))))
    assert "no latent and no graph" in text
    assert "Weight" not in text
