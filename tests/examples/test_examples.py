import gzip
import re

import anndata
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import io, sparse

import unbraid as ub
from examples import kras, light_tunnel, papalexi

VARIANTS = ["G12V", "G13R", "Q61H", "AG59GV"]


def run(example, *arguments):
    return (
        CliRunner().invoke(example.main, list(map(str, arguments)), catch_exceptions=False).stdout
    )


def test_light_tunnel(public_data, tmp_path):
    archive = public_data / "light-tunnel" / "lt_interventions_standard_v1.zip"
    found = dict(re.findall(r"(red|blue): (\S+)", run(light_tunnel, archive, "-o", tmp_path)))
    assert float(found["red"]) >= 0.89
    assert float(found["blue"]) >= 0.89
    assert ub.load(tmp_path / "model.json").features == light_tunnel.SENSORS


def test_papalexi(public_data, tmp_path):
    printed = run(papalexi, public_data / "papalexi" / "cells.csv.gz", "-o", tmp_path)
    assert "IFNGR1" in printed.splitlines()[-1]
    assert "STAT1" in (tmp_path / "report.html").read_text(encoding="utf-8")
    scores = anndata.read_h5ad(tmp_path / "annotated.h5ad").obsm["X_unbraid"]
    assert scores.shape == (20_729, len(ub.load(tmp_path / "latent" / "model.json").nodes))


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    """Small files in the layout of GSE161824 and of Xena. The hazard follows G12V's latent."""
    folder, rng = tmp_path_factory.mktemp("downloads"), np.random.default_rng(0)
    truth = ub.simulate.latent(n_latents=4, n_features=12, density=0.3, shift=2, noise=0.1)
    symbols = [f"GENE{i}" for i in range(12)]
    cells = truth.sample(400, seed=1, n_control=1000).table
    variant = cells.pop("context").map(
        {"control": "WT", **dict(zip(truth.Bk, VARIANTS, strict=True))}
    )
    variant[:150] = np.resize(["K88K", "unassigned", "multiple"], 150)
    barcodes = pd.Series([f"AAAC{i}-0" for i in range(len(cells))])

    stem = folder / kras.SCREEN
    with gzip.open(f"{stem}.processed.matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, sparse.coo_matrix(cells))
    barcodes.to_csv(f"{stem}.processed.cells.csv.gz", header=False, index=False)
    pd.Series(symbols).to_csv(f"{stem}.processed.genes.csv.gz", header=False, index=False)
    labels = pd.DataFrame({"cell": [*barcodes, "TTTT-1"], "batch": 0, "variant": [*variant, "WT"]})
    labels[::-1].to_csv(f"{stem}.variants2cell.csv.gz", sep="\t", index=False)

    cohort = truth.sample(1, seed=2, n_control=200)
    latent = cohort.latents.iloc[:200, truth.targets[next(iter(truth.Bk))]]
    patients = pd.Series([f"TCGA-05-{i:04}" for i in range(200)])
    outcomes = pd.DataFrame(
        {
            "sample": patients + "-01A",
            "OS": (np.arange(200) % 4 > 0).astype(int),
            "_PATIENT": patients,
            "OS.time": np.ceil(900 * rng.exponential(np.exp(-latent / latent.std()))),
        }
    )
    outcomes = pd.concat([outcomes, outcomes[:20].assign(sample=patients[:20] + "-11A")])
    outcomes.to_csv(folder / "TCGA-LUAD.survival.tsv", sep="\t", index=False)
    ids = [f"ENSG{i:011}" for i in range(12)]
    values = 5 + np.r_[cohort.table.iloc[:200, 1:], rng.standard_normal((20, 12))]
    fpkm = pd.DataFrame(values.T, [f"{i}.7" for i in ids], outcomes["sample"])
    fpkm.to_csv(folder / "TCGA-LUAD.htseq_fpkm.tsv.gz", sep="\t", index_label="Ensembl_ID")
    pd.DataFrame({"name": symbols, "id": ids}).to_csv(folder / "map.csv", index=False)
    (folder / "set.gmt").write_text("\t".join(["proliferation", "", *symbols[1:], "OTHER"]))
    return folder


@pytest.mark.parametrize("paper", [[], ["--paper"]])
def test_kras(downloads, tmp_path, paper):
    genes = ["--gene-map", downloads / "map.csv", "--genes", downloads / "set.gmt", "--n-genes", 10]
    printed = run(kras, downloads, *genes, *paper, "-o", tmp_path)
    assert "200 patients, 150 events" in printed
    model = ub.load(tmp_path / "model.json")
    assert sorted(model.nodes) == sorted(model.targets) == sorted(VARIANTS)
    assert len(model.features) == 10
    assert "GENE0" not in model.features
    found = pd.read_csv(tmp_path / "survival.csv", index_col="latent")
    assert found.loc["G12V", "associated"]
