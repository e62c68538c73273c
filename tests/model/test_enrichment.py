from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import fisher_exact

import unbraid as ub
from tests.report.models import confounded_model, latent_model, names

GENES = names("G", 600)


def screen():
    """z0 raises genes 0 to 29 and lowers 30 to 39; z1 raises 100 to 139."""
    mixing = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (600, 2)), GENES, ["z0", "z1"])
    mixing.iloc[:30, 0], mixing.iloc[30:40, 0], mixing.iloc[100:140, 1] = 0.5, -0.5, 0.5
    return replace(latent_model(np.zeros((2, 2)), features=GENES), mixing=mixing)


def test_a_planted_set_is_found_with_fisher_s_p_value():
    table = screen().enrichment({"mine": GENES[20:60], "other": GENES[300:340]})
    best = table.iloc[0]
    assert list(best[["latent", "gene_set", "overlap", "rising", "falling"]]) == [
        "z0",
        "mine",
        20,
        10,
        10,
    ]
    assert set(best["features"].split(", ")) == set(GENES[20:40])
    expected = fisher_exact([[20, 20], [20, 540]], alternative="greater").pvalue
    assert best["p_value"] == pytest.approx(expected, rel=1e-9)
    assert best["q_value"] == pytest.approx(4 * expected, rel=1e-9)
    assert (table["q_value"][1:] == 1).all()


def test_genes_that_were_not_measured_change_nothing():
    sets = {"mine": GENES[20:60]}
    padded = {"mine": [*GENES[20:60], *names("absent", 500)], "none": ["absent"]}
    pd.testing.assert_frame_equal(screen().enrichment(padded), screen().enrichment(sets))


def test_random_sets_hold_the_level():
    rng = np.random.default_rng(0)
    sets = {k: rng.choice(GENES, rng.integers(20, 200), replace=False) for k in range(1000)}
    table = screen().enrichment(sets)
    assert 0.02 < (table["p_value"] < 0.05).mean() < 0.055
    assert table["q_value"].min() > 0.05


def test_a_file_as_windows_saves_it_gives_the_same(tmp_path):
    line = "\t".join(["mine", "a description", *(gene.lower() for gene in GENES[20:60]), ""])
    (tmp_path / "sets.gmt").write_bytes(f"\ufeff{line}\r\n\r\n".encode())
    found = screen().enrichment(tmp_path / "sets.gmt")
    pd.testing.assert_frame_equal(found, screen().enrichment({"mine": GENES[20:60]}))


def test_sets_that_cannot_be_tested_name_the_cause(tmp_path):
    with pytest.raises(ub.InputError, match=r"'ENSG01'.*'G0'"):
        screen().enrichment({"ids": ["ENSG01"]})
    (tmp_path / "sets.gmt").write_text("mine,description,G1,G2\n")
    with pytest.raises(ub.InputError, match="tabs"):
        screen().enrichment(tmp_path / "sets.gmt")


def test_confounders_are_tested_and_an_empty_model_gives_an_empty_table():
    sets = {"set": ["x0", "x1"]}
    assert len(confounded_model(np.zeros((9, 9)), 2).enrichment(sets)["confounder"]) == 2
    assert confounded_model(np.zeros((9, 9)), 0).enrichment(sets).empty
