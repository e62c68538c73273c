"""The tutorial's code runs, and its output shows what the page says."""

import re
from collections import Counter
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
PATHWAY = ["IFNGR1", "IFNGR2", "JAK2", "STAT1"]


def pairs(edges):
    return set(zip(edges["cause"], edges["effect"], strict=True))


def between_programmes(model):
    """The pathway's programme is named after its strongest knockout, which may vary."""
    return pairs(model.edges[["cause", "effect"]].replace(model.targets["STAT1"], "STAT1"))


def test_the_tutorial_says_what_its_code_shows(public_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cells.csv.gz").symlink_to(public_data / "papalexi" / "cells.csv.gz")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        exec(block, names)
    found, model, replicates = names["found"], names["model"], names["replicates"].values()
    assert Path("results/report.html").stat().st_size < 5e6

    lost = found.effects.contexts["knock_down"].dropna()
    assert (len(lost), (lost > 0).all()) == (9, True)
    assert list(lost[["STAT1", "TNFRSF14"]]) == pytest.approx([0.8, 0.3], abs=0.05)
    assert found.effects.q_value.loc[["CD86", "ATF2"]].min().min() > 0.01
    assert found.effects.estimate.loc["JAK2", "PSMB9"] == pytest.approx(-1.5, abs=0.15)
    assert sorted(found.effects.estimate["PSMB9"].nsmallest(4).index) == PATHWAY

    for fit in (model, *replicates):
        assert len({fit.targets[label] for label in PATHWAY} - {None}) == 1
        assert all(fit.targets[label] for label in PATHWAY)
        assert (fit.targets["IRF1"], fit.targets["SMAD4"]) == ("IRF1", "SMAD4")
    assert model.targets["JAK2"] == "STAT1"
    assert model.contexts.loc["CMTM6", "status"] == "own feature only"
    assert model.contexts.loc[PATHWAY, "responding"].mean() == pytest.approx(0.8, abs=0.05)

    assert ("STAT1", "IRF1") in pairs(model.edges)
    assert not model.edges["identified"].any()
    chain = {("JAK2", "STAT1"), ("STAT1", "UBE2L6")}
    assert chain <= pairs(found.confounded.edges.query("not identified and weight > 0"))
    recurring = Counter(pair for fit in replicates for pair in between_programmes(fit))
    assert {pair: n for pair, n in recurring.items() if n > 1} == {("STAT1", "IRF1"): 2}
