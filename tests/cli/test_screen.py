from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import unbraid as ub
from unbraid.base.outputs import MODEL_FILES

DATA = "cells.h5ad --context context --control control"
TRUTH = ub.simulate.cells("own genes", n_latents=2, n_features=200, guides=2, n_inert=1)


@pytest.fixture
def cells(run):
    TRUTH.write("cells.h5ad", 150)
    return anndata.read_h5ad("cells.h5ad")


def files_in(folder):
    paths = Path(folder).rglob("*")
    return {path.relative_to(folder).as_posix() for path in paths if path.is_file()}


def test_the_parts_are_those_of_the_separate_functions(run, cells):
    Path("sets.gmt").write_text("\t".join(["first programme", "-", *TRUTH.features[:5]]))
    run(f"screen {DATA} --gene-sets sets.gmt --annotate -o out")
    models = {f"{kind}/{name}" for kind in ("latent", "confounded") for name in MODEL_FILES}
    others = {"report.html", "effects.csv", "effects_by_context.csv", "annotated.h5ad"}
    assert files_in("out") == (models | others) - {"confounded/enrichment.csv"}
    assert set(pd.read_csv("out/latent/enrichment.csv")["gene_set"]) == {"first programme"}

    experiment = ub.read(cells, **TRUTH.reading)
    pd.testing.assert_frame_equal(
        pd.read_csv("out/effects.csv"), ub.effects(experiment).table(), check_dtype=False
    )
    for kind in ("confounded", "latent"):
        alone, saved = getattr(ub, f"fit_{kind}")(experiment), ub.load(f"out/{kind}/model.json")
        assert_allclose(saved.adjacency, alone.adjacency, atol=1e-6)
    assert ub.metrics.grouping_accuracy(saved, TRUTH) == 1
    annotated = anndata.read_h5ad("out/annotated.h5ad")
    assert (annotated.X != cells.X).nnz == 0
    assert_allclose(annotated.obsm["X_unbraid"], saved.transform(cells), atol=1e-6)
    assert annotated.uns["unbraid_confounded"]["kind"] == "confounded"


def test_a_part_that_cannot_run_says_why_and_leaves_no_earlier_files(run, cells):
    run(f"screen {DATA} -o out")
    Path("out/confounded/notes.txt").touch()
    cells.obs["context"] = cells.obs["context"].str.replace("gene", "sg")
    cells.write_h5ad("cells.h5ad")
    printed = " ".join(run(f"screen {DATA} --format parquet -o out").stdout.split())
    assert "Not run. No context aims at a feature that was measured" in printed
    assert "with --targets" in printed
    assert "that was measured. Say what each aims at" in Path("out/report.html").read_text("utf-8")
    assert {name for name in files_in("out") if not name.startswith("latent/")} == {
        "report.html",
        "effects.parquet",
        "effects_by_context.csv",
        "confounded/notes.txt",
    }


def test_the_others_run_without_the_latent_model(cells):
    found = ub.screen(ub.read(cells, **TRUTH.reading), n_latents=300)
    assert (found.latent, list(found.skipped)) == (None, ["latent"])
    assert found.confounded.control == found.effects.control == "control"


def test_a_control_that_is_not_named_is_found_for_all_parts():
    rows = ub.simulate.latent(n_latents=4, shift=3).sample(500)
    assert ub.screen(ub.read(rows.table, context="context")).effects.control == "control"


def test_effects_feed_the_other_commands(run, cells):
    run(f"effects {DATA} -o out")
    assert files_in("out") == {"effects.csv", "effects_by_context.csv"}
    run("screen out/effects.csv --context context --normalize counts -o again")
    assert ub.metrics.grouping_accuracy(ub.load("again/latent/model.json"), TRUTH) == 1
    assert_allclose(*(pd.read_csv(f"{k}/effects.csv")["estimate"] for k in ("out", "again")))


def test_names_in_the_table_of_effects_stay_text(run):
    values = np.random.default_rng(0).normal(size=(40, 2))
    pd.DataFrame(values, columns=["@x", "y"]).assign(k=["=1+1", "c"] * 20).to_csv("t.csv")
    run("effects t.csv --context k --control c -o out")
    assert pd.read_csv("out/effects.csv").iloc[0, :2].tolist() == ["'=1+1", "'@x"]


def test_only_an_h5ad_can_be_annotated(run):
    assert "needs one .h5ad" in run("screen t.csv --annotate -o out", status=2).stderr
