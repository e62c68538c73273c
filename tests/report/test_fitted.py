"""The exports of models as the fits really return them."""

import json
import re

import anndata as ad
import networkx as nx
import pandas as pd
import pytest

import unbraid as ub
from unbraid.model.export import write_results

LATENT = ub.simulate.latent("shrink", n_latents=3, n_features=5, density=1.0, shift=2, seed=0)
CONFOUNDED = ub.simulate.confounded(n_features=5, n_confounders=1, seed=0)


@pytest.mark.parametrize(
    ("truth", "fit", "options"),
    [
        (LATENT, ub.fit_latent, {"bootstrap": 2}),
        (LATENT, ub.fit_latent, {"method": "projection"}),
        (LATENT, ub.fit_latent, {"interventions": "soft"}),
        (CONFOUNDED, ub.fit_confounded, {"bootstrap": 2}),
        (CONFOUNDED, ub.fit_confounded, {"method": "tensor", "n_confounders": 1}),
    ],
    ids=["latent", "projection", "soft", "confounded", "tensor"],
)
def test_a_fit_and_its_saved_copy_export_alike(truth, fit, options, tmp_path):
    rows = truth.sample(1000, seed=0)
    model = fit(rows.experiment(), **options)
    write_results(model, tmp_path / "fitted")
    write_results(ub.load(tmp_path / "fitted/model.json"), tmp_path / "loaded")
    for path in (tmp_path / "fitted").iterdir():
        assert path.read_bytes() == (tmp_path / "loaded" / path.name).read_bytes(), path.name
    assert set(nx.read_graphml(tmp_path / "fitted/graph.graphml").edges) == set(
        zip(model.edges["cause"], model.edges["effect"], strict=True)
    )
    table = rows.table.drop(columns="context").rename(index=str)
    obs, var = (pd.DataFrame(index=axis.astype(object)) for axis in table.axes)
    cells = ad.AnnData(table.to_numpy(), obs=obs, var=var)
    model.annotate(cells)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    stored = ad.read_h5ad(tmp_path / "cells.h5ad").uns["unbraid"]["contexts"]
    assert list(stored["status"]) == list(model.contexts["status"])


def stored_in(report):
    page = report.read_text(encoding="utf-8")
    return json.loads(re.search(r'<script id="data".*?>(.*?)</script>', page)[1])


def test_every_number_in_a_screen_s_report_has_a_meaning(tmp_path):
    truth = ub.simulate.cells("own genes", n_latents=2, n_features=200, guides=2, n_inert=2)
    found = ub.screen(truth.sample().experiment())
    found.report(tmp_path / "report.html", gene_sets={"all": found.latent.features})
    tables = stored_in(tmp_path / "report.html")["tables"]
    assert tables["latent-feature_effects"]["length"] >= 4
    numbers = ("number", "signed", "share", "probability", "count", "flag")
    unexplained = [
        (key, column["name"])
        for key, table in tables.items()
        for column in table["columns"]
        if column["form"] in numbers and not column["meaning"]
    ]
    assert unexplained == []


def test_a_model_of_given_effects_reports_them_and_no_rows(tmp_path):
    truth = ub.simulate.cells(n_latents=2, n_features=200, guides=2, n_inert=2)
    effects = ub.effects(truth.sample().experiment())
    estimate = effects.estimate.copy()
    estimate.iloc[0, 0] = float("nan")
    model = ub.fit_latent(ub.Experiment.from_effects(estimate, effects.std_error, log2=True))
    model.report(tmp_path / "report.html")
    assert "from given effects" in str(model)
    kept = model.measured.grid("estimate", estimate.index, estimate.columns)
    assert kept == pytest.approx(estimate.to_numpy(), rel=1e-3, nan_ok=True)


def test_exact_moments_are_called_exact():
    model = ub.fit_latent(LATENT.exact())
    assert "from exact moments" in str(model)
    assert "from exact moments" in model._repr_html_()


def test_interferon_genes_lead_the_jak2_latent(public_data):
    cells = pd.read_csv(public_data / "papalexi/cells.csv.gz").drop(columns=["grna", "grna_frac"])
    model = ub.fit_latent(
        ub.read(cells, context="target", control="non-targeting", batch="bio_rep")
    )
    top = model.findings().top_features(model.targets["JAK2"], 4)
    assert set(top.index) == {"STAT1", "PSMB9", "UBE2L6", "JAK2"}
    assert (top > 0).all()
