"""Inputs as users bring them, from reading to a fitted model of each kind."""

import csv
import random
from xml.etree import ElementTree

import anndata as ad
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import unbraid as ub
from tests import fits
from tests.containers import CONTAINERS, annotated, read_in
from tests.fits import assert_finite, assert_same
from tests.screens import reported
from unbraid.model.export import write_results


@pytest.fixture(params=["latent", "confounded"])
def case(request):
    return fits.case(request.param)


def with_rows(case, label, count):
    extra = case.table[case.table["label"] == "control"].head(count).assign(label=label)
    return pd.concat([case.table, extra], ignore_index=True)


def test_a_column_that_is_half_of_another(case):
    model = case.fit(case.table.assign(half=case.table[case.features[0]] / 2))
    assert_finite(model)
    assert len(model.edges)


def test_columns_that_sum_to_one_in_single_precision(case):
    shares = np.exp(case.table[case.features] / case.table[case.features].std() / 4)
    shares = shares.div(shares.sum(axis=1), axis=0).astype(np.float32)
    assert_finite(case.fit(shares.join(case.table["label"])))


def test_twenty_rows_of_fifty_features(case):
    table = case.table.groupby("label").head(20).reset_index(drop=True)
    noise = np.random.default_rng(0).normal(size=(len(table), 45))
    assert_finite(case.fit(table.join(pd.DataFrame(noise).add_prefix("noise"))))


def test_a_gene_that_is_zero_everywhere_is_dropped_and_reported(case):
    model = case.fit(case.table.assign(silent=0))
    assert_same(model, case.model)
    assert "'silent'" in reported(model)


def test_a_gene_that_is_zero_only_in_its_knockout_is_kept(case):
    gene = np.random.default_rng(0).gamma(9, size=len(case.table) + 500)
    table = with_rows(case, "gene", 500)
    model = case.fit(table.assign(gene=np.where(table["label"] == "gene", 0, gene)))
    assert_finite(model)
    assert "gene" in model.features
    assert model.contexts.loc["gene", "status"] == "fitted"


@pytest.mark.parametrize(("scale", "offset"), [([1000, 1, 1, 1, 1], 0), (0.01, 0), (1, 1e6)])
def test_units_do_not_matter(case, scale, offset):
    table = (case.table[case.features] * scale + offset).join(case.table["label"])
    assert_same(case.fit(table), case.model)


def test_order_does_not_matter(case):
    shuffled = case.table.sample(frac=1, random_state=0).iloc[:, ::-1]
    assert_same(case.fit(shuffled), case.model)
    backwards = {k: rows[case.features] for k, rows in list(case.table.groupby("label"))[::-1]}
    assert_same(case.fit(backwards, context=None), case.model)


def test_two_runs_are_identical_and_leave_global_random_state_alone(case, tmp_path):
    def state():
        _, words, *rest = np.random.get_state()  # noqa: NPY002
        return random.getstate(), words.tolist(), rest

    before = state()
    for name in "ab":
        case.fit(case.table).save(tmp_path / name)
    assert state() == before
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_every_view_says_that_a_causes_b(case, tmp_path):
    rng, rows = np.random.default_rng(0), {}
    for label in ("control", "a", "b"):
        a = rng.normal(3, 0.5, 2000) if label == "a" else rng.normal(size=2000)
        b = rng.normal(3, 0.5, 2000) if label == "b" else 2 * a + rng.normal(size=2000)
        rows[label] = pd.DataFrame({"a": a, "b": b})
    model = case.fit(rows, context=None)
    write_results(model, tmp_path)
    assert model.edges[["cause", "effect"]].to_numpy().tolist() == [["a", "b"]]
    assert model.adjacency.loc["a", "b"] > 0 == model.adjacency.loc["b", "a"]
    assert list(model.to_networkx().edges) == [("a", "b")]
    assert ("a", "b") in nx.read_graphml(tmp_path / "graph.graphml").edges
    assert ("b", "a") not in nx.read_graphml(tmp_path / "graph.graphml").edges
    picture = " ".join(ElementTree.parse(tmp_path / "graph.svg").getroot().itertext())
    assert "a \N{RIGHTWARDS ARROW} b" in picture
    assert "b \N{RIGHTWARDS ARROW} a" not in picture


@pytest.mark.parametrize("container", [c for c in CONTAINERS if not c.startswith("Cell Ranger")])
def test_every_container_gives_the_same_model(case, container, tmp_path):
    table = case.table.rename(index="cell{}".format)
    experiment = read_in(container, table, tmp_path, control="control")
    assert_same(case.fit_experiment(experiment), case.model)


def test_two_genes_with_one_name_matter_only_if_used(case):
    table = pd.concat([case.table, *[case.table[case.features[0]].rename("twin")] * 2], axis=1)
    with pytest.raises(ub.InputError, match="named 'twin'"):
        case.fit(table)
    assert_same(case.fit(table, features=case.features), case.model)


def test_missing_labels_are_left_out_and_counted(case, tmp_path):
    extra = case.table.tail(40).assign(label=["", "NA", "NaN", "?"] * 10)
    pd.concat([extra, case.table]).to_csv(tmp_path / "rows.csv", index=False)
    model = case.fit(tmp_path / "rows.csv", missing_label="?")
    assert_same(model, case.model)
    assert "40 rows with a missing label" in reported(model)


def test_numbered_controls_are_listed_and_can_be_pooled(case):
    numbered = np.resize(["NT-1", "NT-2"], len(case.table))
    table = case.table.assign(label=case.table["label"].mask(lambda k: k == "control", numbered))
    with pytest.raises(ub.InputError, match="'NT-1', 'NT-2'"):
        case.fit(table, control="NT")
    model = case.fit(table, control=["NT-1", "NT-2"])
    assert model.contexts.loc[model.control, "rows"] == 500
    assert_allclose(model.adjacency, case.model.adjacency, atol=1e-4)


def test_tiny_contexts_are_left_out_and_listed(case):
    rows = {k: group[case.features] for k, group in with_rows(case, "one", 1).groupby("label")}
    model = case.fit(rows | {"none": np.empty((0, 5))}, context=None)
    assert model.contexts.loc["one", "status"] == "too few rows"
    assert "'none'" in reported(model)
    assert_allclose(model.adjacency, case.model.adjacency, atol=1e-3)


def renamed(case, names):
    """The table with awkward names for its first contexts and features."""
    labels = [label for label in case.table["label"].unique() if label != "control"]
    new = dict(zip(labels, names, strict=False)) | dict(zip(case.features, names, strict=False))
    return case.table.replace({"label": new}).rename(columns=new)


def test_a_label_with_a_slash_survives_an_h5ad(case, tmp_path):
    adata = annotated(renamed(case, ["CD3/CD28"]))
    case.fit(adata).annotate(adata)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    back = ad.read_h5ad(tmp_path / "cells.h5ad")
    assert "CD3/CD28" in back.uns["unbraid"]["contexts"].to_csv()
    assert "CD3/CD28" in ub.read(tmp_path / "cells.h5ad", context="label").contexts


def test_awkward_names_stay_text(case, tmp_path):
    names = ["=1+1", 'a"b', "<b>", "chr1:100-200"]
    model = case.fit(renamed(case, names))
    write_results(model, tmp_path)
    picture = " ".join(ElementTree.parse(tmp_path / "graph.svg").getroot().itertext())
    assert all(name in picture for name in names[:3])
    assert set(names[:3]) <= set(nx.read_graphml(tmp_path / "graph.graphml"))
    assert "&lt;b&gt;" in (tmp_path / "report.html").read_text(encoding="utf-8")
    for table in tmp_path.glob("*.csv"):
        with table.open(encoding="utf-8-sig") as lines:
            assert not any(cell.startswith("=") for row in csv.reader(lines) for cell in row)


def test_a_target_that_is_no_feature_is_reported():
    case = fits.case("confounded")
    model = case.fit(case.table.replace({"label": {case.features[0]: "stranger"}}))
    assert "stranger" in reported(model) + " ".join(model.cautions)
    experiment = ub.read(case.table, context="label", control="control")
    targets = {name: name for name in case.features} | {case.features[0]: "stranger"}
    model = ub.fit_confounded(experiment, targets=targets)
    assert "stranger" in reported(model) + " ".join(model.cautions)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_or_infinity_is_located_or_dropped(case, value, tmp_path):
    table = with_rows(case, "control", 1)
    table.loc[len(case.table), case.features[2]] = value
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    place = rf"rows\.csv, line {len(table) + 1} .*column '{case.features[2]}'"
    with pytest.raises(ub.InputError, match=place):
        case.fit(path)
    model = case.fit(path, drop_nonfinite=True)
    assert_same(model, case.model)
    assert "1 row with a missing or infinite value" in reported(model)


def test_a_spreadsheets_export_with_a_text_column(case, tmp_path):
    content = "Screen\n\n" + case.table.assign(note="ok").to_csv(sep=";", decimal=",")
    (tmp_path / "rows.txt").write_text(content, encoding="utf-8-sig", newline="\r\n")
    model = case.fit(tmp_path / "rows.txt")
    assert_same(model, case.model)
    assert "'note'" in reported(model)
