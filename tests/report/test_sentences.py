"""A latent's sign is a convention. What the report says of the features must not depend on it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.report.models import confounded_model, latent_model, measured
from unbraid.base.vocabulary import SINGLE_CELL
from unbraid.report.evidence import evidence
from unbraid.report.sentences import about_edge, about_hidden, reason


def pathway(weight, signs=(1, 1)):
    """JAK2 acts on IRF1. Each knockout lowers its own programme, which `signs` may turn over."""
    model = latent_model(np.array([[0, weight], [0, 0]]), ["JAK2", "IRF1"], list("abcde"))
    mixing = pd.DataFrame({"JAK2": [3, -2, 0, 0, 0], "IRF1": [0, 0, 1, 0.9, -0.7]}, list("abcde"))
    model = replace(
        model,
        mixing=mixing * signs,
        readout=pd.DataFrame(np.linalg.pinv(mixing * signs), model.nodes, model.features),
        shifts=model.shifts * signs,
        weights=model.weights * np.prod(signs),
        edges=model.edges.assign(weight=model.edges["weight"] * np.prod(signs)),
    )
    return measured(model, counts=True).findings()


def said(findings, **changes):
    return about_edge(findings, findings.edges.iloc[0].to_dict() | changes)


@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1), (-1, -1)])
def test_sentences_say_what_a_knockout_does_to_genes(signs):
    findings = pathway(0.8, signs)
    assert about_hidden(findings, "IRF1") == "Perturbing IRF1 lowers c, d, and raises e."
    assert said(findings) == (
        "Perturbing JAK2, through the IRF1 programme, lowers c, d, and raises e. "
        "That is what perturbing IRF1 does."
    )
    assert "raises c, d, and lowers e. That is the opposite" in said(pathway(-0.8, signs))


@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1)])
@pytest.mark.parametrize("weight", [0.8, -0.8])
def test_the_evidence_of_a_true_edge_lies_on_its_line(weight, signs):
    findings = pathway(weight, signs)
    genes, contexts = evidence(findings, findings.edges.to_dict("records")[0])
    assert [point[0] for point in genes["points"]] == ["c", "d", "e"]
    assert np.sign(genes["slope"]) == np.sign(weight)
    for _, _, x, y, *_ in genes["points"]:
        assert y == pytest.approx(genes["slope"] * x, abs=0.2)
    points = {role: (x, y) for _, role, x, y, *_ in contexts["points"]}
    assert points["cause"][1] == pytest.approx(contexts["slope"] * points["cause"][0], abs=0.2)
    assert points["effect"][0] == pytest.approx(0, abs=0.2)


def test_a_score_that_borrows_from_its_effect_does_not_look_like_a_reversed_edge():
    model, blur = latent_model(np.array([[0, 0.8], [0, 0]])), np.array([[0.6, 0.3], [0.2, 0.5]])
    blurred = replace(
        measured(model),
        readout=pd.DataFrame(blur @ model.readout.to_numpy(), model.nodes, model.features),
        shifts=(model.shifts @ blur.T).set_axis(model.nodes, axis="columns"),
    ).findings()
    *_, contexts = evidence(blurred, blurred.edges.to_dict("records")[0])
    [x] = [x for _, role, x, *_ in contexts["points"] if role == "effect"]
    assert abs(x) < 0.15 < 0.5 < abs((model.shifts @ blur.T).loc["z1"].iloc[0])
    assert abs(blurred.shifts.mean.loc["z1", "z0"]) < 0.15


def test_a_reason_calls_each_programme_one():
    said = reason(pathway(0.8), {"reason": "JAK2 moves the features of IRF1, and not IRF10."})
    assert said == "The JAK2 programme moves the genes of the IRF1 programme, and not IRF10."


def test_a_lead_is_not_stated_as_a_fact():
    assert said(pathway(0.8), identified=False).startswith("If it is real: perturbing JAK2")


def test_an_edge_that_other_paths_outweigh_says_so():
    assert said(pathway(0.8), total=-0.2).endswith("in total the change is the other way.")


def test_a_knock_down_lowers_what_its_target_raises():
    model = confounded_model(np.array([[0, 0.5], [0, 0]]), 0)
    lowered = replace(model, mechanisms=model.mechanisms.assign(intercept=-2.0))
    assert said(lowered.findings()) == "Lowering x0 directly lowers x1."
    assert said(model.findings()) == "Raising x0 directly raises x1."


def test_the_reader_s_words_spare_names_and_code():
    say = SINGLE_CELL.sparing(["latent 2"]).say
    assert say("A context's rows, 'row 1', `context` and latent 2 grow. Latents too.") == (
        "A perturbation's cells, 'row 1', `context` and latent 2 grow. Programmes too."
    )
