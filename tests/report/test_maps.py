import re

import numpy as np

from tests.report.models import confounded_model, latent_model, measured, random_weights
from unbraid.base.vocabulary import GENERAL
from unbraid.report.drawing import NEGATIVE, POSITIVE
from unbraid.report.heatmap import heat_map_panels
from unbraid.report.maps import edge_map, effect_map, model_map
from unbraid.report.svg import to_svg

CHAIN = np.array([[0, 9.0, 0], [0, 0, -9.0], [0, 0, 0]])


def drawn(shown):
    return "".join(to_svg(panel, "") for panel in heat_map_panels(shown))


def cells(shown):
    """The number under the pointer and the colour of each cell that is not blank."""
    found = re.findall(r'<title>(.*?): (.*?)</title><rect [^>]*fill="(.*?)"', drawn(shown))
    return {pair: (float(x.replace("\N{MINUS SIGN}", "-")), fill) for pair, x, fill in found}


def test_a_knockout_moves_its_target_and_what_is_downstream_as_its_shifts_say():
    model = latent_model(CHAIN)
    shown = cells(model_map(model.findings()))
    assert "z1 on z0 latent" not in shown
    assert shown["z1 on z1 latent"] == (round(model.shifts.loc["z1", "z1"], 2), NEGATIVE)
    assert shown["z1 on z2 latent"] == (round(model.shifts.loc["z1", "z2"], 2), POSITIVE)


def test_contexts_with_no_effect_get_no_colour():
    model = measured(latent_model(CHAIN, inert=300))
    model.shifts.loc["inert0"] = 3.0
    assert "inert" not in drawn(model_map(model.findings()))
    assert "Not drawn: 300 contexts" in drawn(model_map(model.findings()))
    assert "inert" not in drawn(effect_map(model.measured, GENERAL, 500, 60))


def test_total_effects_and_edges_read_from_row_to_column():
    findings = confounded_model(CHAIN, 0).findings()
    total, direct = cells(model_map(findings)), cells(edge_map(findings))
    assert (total["x0 on x1"][1], total["x0 on x2"][1]) == (POSITIVE, NEGATIVE)
    assert direct["x0 on x1"][1] == POSITIVE
    assert "x0 on x2" not in direct


def test_a_large_map_keeps_the_strongest_with_their_values_and_says_so():
    shown = model_map(latent_model(random_weights(70, 0), guides=3).findings())
    assert "Only the 180 of 210 contexts" in drawn(shown)
    assert "Only the 60 of 70 latents" in drawn(shown)
    assert min(number for number, _ in cells(shown).values()) < -2.5
