"""The latent model on public data with a known answer."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import unbraid as ub

SENSORS = ["ir_1", "ir_2", "ir_3", "vis_1", "vis_2", "vis_3"]
SCREEN = {"context": "target", "control": "non-targeting", "batch": "bio_rep"}


@pytest.fixture(scope="module")
def tunnel(public_data):
    with zipfile.ZipFile(public_data / "light-tunnel" / "lt_interventions_standard_v1.zip") as file:
        names = [name for name in file.namelist() if name.endswith(".csv")]
        return {name.split("uniform_")[1][:-4]: pd.read_csv(file.open(name)) for name in names}


@pytest.fixture(scope="module")
def cells(public_data):
    return pd.read_csv(public_data / "papalexi" / "cells.csv.gz").drop(
        columns=["grna", "grna_frac"]
    )


def fit_tunnel(tunnel, prefixes):
    chosen = {k: rows for k, rows in tunnel.items() if k.startswith(("reference", *prefixes))}
    return ub.fit_latent(ub.read(chosen, control="reference", features=SENSORS))


def test_the_tunnels_colours_are_grouped_and_its_other_settings_are_inert(tunnel):
    model = fit_tunnel(tunnel, ["red", "blue", "osr_", "v_"])
    found = {label: name for label, name in model.targets.items() if name}
    assert found == {f"{c}_{s}": f"{c}_strong" for c in ("red", "blue") for s in ("mid", "strong")}
    assert len(model.nodes) == 2
    assert model.edges.empty


@pytest.mark.parametrize("strength", ["_mid", "_strong", ""])
def test_each_colour_is_read_as_well_as_a_regression_on_the_truth_can(tunnel, strength):
    model = fit_tunnel(tunnel, [colour + strength for colour in ("red", "green", "blue")])
    rows = tunnel["reference"]
    scores, design = model.transform(rows), rows[SENSORS].assign(constant=1)
    assert len(model.nodes) == 3
    assert model.edges.empty
    for name in model.nodes:
        colour = rows[name.split("_")[0]]
        best = (design @ np.linalg.lstsq(design, colour)[0]).corr(colour)
        assert abs(scores[name].corr(colour)) > best - 0.02


def test_the_interferon_pathway_is_one_latent(cells):
    model = ub.fit_latent(ub.read(cells, **SCREEN))
    targets = model.targets
    assert targets["IFNGR1"] == targets["JAK2"]
    assert (model.contexts.loc[["JAK2", "STAT1", "IRF1", "SMAD4"], "status"] == "fitted").all()
    assert len({targets[gene] for gene in ("JAK2", "IRF1", "SMAD4")}) == 3
    assert not any(targets[gene] for gene in ("CD86", "ATF2", "PDCD1LG2", "ETV7", "CAV1"))


def test_control_cells_split_at_random_have_no_latent(cells):
    control = cells[cells["target"] == "non-targeting"].drop(columns=["target", "bio_rep"])
    rng, found = np.random.default_rng(0), 0
    for _ in range(20):
        split = control.assign(label=rng.integers(8, size=len(control)))
        found += bool(ub.fit_latent(ub.read(split, context="label", control=0)).nodes)
    assert found <= 1
