import csv
import errno
from itertools import count
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import unbraid as ub
from tests.report.models import AWKWARD, effects_of, latent_model, names, random_weights
from unbraid.model.export import write_results, write_screen_report
from unbraid.report.spreadsheet import write_table

FILES = {
    *("model.json", "edges.csv", "contexts.csv", "loadings.csv", "top_features.csv"),
    *("graph.svg", "graph.graphml", "report.html"),
}
FIRST, SECOND = latent_model(random_weights(2, 1)), latent_model(random_weights(3, 1))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def cells(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def test_every_file_tells_the_same_graph(any_model, tmp_path):
    write_results(any_model, tmp_path / "new")
    assert set(contents(tmp_path / "new")) == FILES
    expected = {(a, b): w for a, b, w in any_model.edges[["cause", "effect", "weight"]].to_numpy()}
    graph = nx.read_graphml(tmp_path / "new/graph.graphml")
    assert list(graph) == any_model.nodes
    assert nx.get_edge_attributes(graph, "weight") == expected
    _, *rows = cells(tmp_path / "new/edges.csv")
    assert {(a.lstrip("'"), b.lstrip("'")): float(w) for a, b, w, *_ in rows} == expected
    assert len(ub.load(tmp_path / "new/model.json").edges) == len(expected)
    assert cells(tmp_path / "new/contexts.csv")[1][:2] == ["ctrl", "2000"]
    assert len(cells(tmp_path / "new/loadings.csv")) == 1 + len(any_model.features)


def test_formulas_become_text_and_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    plain = [*(label for label in AWKWARD if label != "=1+1"), "-1", "a,b", "a\r=1", "NT-1"]
    index = pd.Index(formulas + plain, name="=name")
    frame = pd.DataFrame({"-x": -0.5, "kind": pd.Categorical(index)}, index=index)
    write_table(frame, tmp_path / "table.csv")
    header, *rows = cells(tmp_path / "table.csv")
    assert header == ["'=name", "'-x", "kind"]
    assert rows == [[text, "-0.5", text] for text in [f"'{text}" for text in formulas] + plain]
    assert list(frame.columns) == ["-x", "kind"]
    assert list(frame["kind"]) == formulas + plain


@pytest.mark.parametrize(("label", "start"), [("a", b"name"), ("β", b"\xef\xbb\xbfname")])
def test_only_text_beyond_ascii_gets_the_mark_that_excel_needs(label, start, tmp_path):
    write_table(pd.DataFrame({"name": [label, None], "x": [np.nan, 1]}), tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_bytes().startswith(start)
    assert cells(tmp_path / "table.csv")[1:] == [[label, ""], ["", "1.0"]]


def test_a_full_disk_leaves_earlier_results_whole(tmp_path, monkeypatch):
    write_results(FIRST, tmp_path)
    before, write_text = contents(tmp_path), Path.write_text

    def fill_up(path, text, **options):
        write_text(path, text[:100], **options)
        if path.suffix == ".html":
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_up)
    with pytest.raises(OSError, match="No space"):
        write_results(SECOND, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("moves_done", [1, 8, 9, 16])
def test_an_interrupt_while_files_move_is_undone(moves_done, tmp_path, monkeypatch):
    write_results(FIRST, tmp_path)
    before, move, moves = contents(tmp_path), Path.replace, count(1)

    def interrupted(source, target):
        move(source, target)
        if tmp_path in (source.parent, target.parent) and next(moves) == moves_done:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_results(SECOND, tmp_path)
    assert contents(tmp_path) == before


def test_a_second_run_replaces_its_own_files_only(tmp_path):
    write_results(FIRST, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    write_results(SECOND, tmp_path)
    assert set(contents(tmp_path)) == {*FILES, "notes.txt"}
    assert ub.load(tmp_path / "model.json").nodes == SECOND.nodes


def test_the_table_of_top_features_ranks_them_as_the_report_does(tmp_path):
    write_results(SECOND, tmp_path)
    table = pd.read_csv(tmp_path / "top_features.csv").query("latent == 'z0'")
    assert list(table["feature"]) == list(SECOND.findings().top_features("z0", 100).index)
    np.testing.assert_allclose(table["direct"] + table["indirect"], table["total"])
    assert table["indirect"].all()


def test_a_run_without_gene_sets_leaves_no_earlier_enrichment(tmp_path):
    write_results(FIRST, tmp_path, gene_sets={"set": FIRST.features[:3]})
    assert cells(tmp_path / "enrichment.csv")[1][1] == "set"
    write_results(SECOND, tmp_path)
    assert set(contents(tmp_path)) == FILES


def test_a_large_screen_can_be_mailed_and_says_what_it_keeps(tmp_path):
    model = latent_model(random_weights(20, 0.1), features=names("gene", 2000), guides=15)
    write_screen_report(tmp_path / "a.html", effects=effects_of(model), latent=model, confounded="")
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert len(page) < 12e6  # which leaves room for a network, and for thousands of contexts
    assert "This screen is large" in page
    assert all(f'"{name}"' in page for name in (model.features[-1], model.contexts.index[-1]))


def test_a_folder_in_the_way_is_refused_and_kept(tmp_path):
    (tmp_path / "report.html").mkdir()
    with pytest.raises(ub.InputError, match="is a folder"):
        write_results(FIRST, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]
