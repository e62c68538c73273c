"""The report in a browser, used as someone who was mailed it would."""

import csv
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread

from tests.report.models import (
    AWKWARD,
    confounded_model,
    effects_of,
    latent_model,
    measured,
    random_weights,
)
from unbraid.base.omission import Omission
from unbraid.model.export import write_screen_report

DESKTOP, PHONE = {"width": 1200, "height": 900}, {"width": 390, "height": 800}
SMALLEST_TEXT = """texts => Math.min(...texts.map(text => {
    const {a, b} = text.getScreenCTM();
    return Math.hypot(a, b) * text.getAttribute("font-size");
}))"""
SCREEN = measured(latent_model(random_weights(12, 0.2), guides=2), counts=True)


@pytest.fixture(scope="module")
def tab():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path).new_page()


@pytest.fixture
def show(tab, tmp_path):
    """Open a report, and afterwards check that it raised nothing and fetched nothing."""
    path, requests, faults = tmp_path / "report.html", [], []
    listeners = {
        "request": lambda request: requests.append(request.url),
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
    }

    def open_report(model=None, size=DESKTOP, **options):
        model.report(path, **options) if model else write_screen_report(path, **options)
        tab.set_viewport_size(size)
        tab.goto(path.as_uri())
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_report
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert {url.split("#")[0] for url in requests} == {path.as_uri()}
    assert faults == []


def column(page, within, position):
    return page.locator(f"{within} tbody td:nth-child({position})").all_text_contents()


def look_up(page, name, kind):
    page.fill("#look-up input", name)
    page.locator("#matches a", has=page.locator(f"small:text-is('{kind}')")).first.click()
    page.wait_for_selector(f"#view .kind:text-is('{kind}')")


def saved(page, button):
    with page.expect_download() as download:
        page.locator(button).first.click()
    return download.value.path()


def lines_of(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_every_kind_of_model_renders_and_so_does_every_view(any_model, show):
    page = show(any_model)
    assert page.inner_text("h1") == any_model.headline()
    assert any_model.verdict in page.inner_text(".trust")
    assert sorted(column(page, f"#{any_model.kind}-contexts", 1)) == sorted(
        any_model.contexts.index
    )
    assert len(column(page, f"#{any_model.kind}-edges", 1)) == len(any_model.edges)
    assert "flat<i>" in page.text_content("#left-out")
    assert "'guide'" in page.inner_text("#settings")
    views = page.evaluate(
        """Object.entries(DATA.names).flatMap(([kind, names]) =>
            names.map((name) => element("div", {}, viewOf({kind, name})).innerHTML))"""
    )
    assert len(views) > len(any_model.features) + len(any_model.edges)
    assert not re.search(
        r"\b(nan|NaN|None(?! was)|undefined|null|object)\b",
        " ".join([page.inner_text("body"), *views]),
    )


def test_a_perturbation_shows_its_effects_with_their_errors(show):
    page, effects = show(SCREEN), effects_of(SCREEN).estimate.loc["z3"]
    look_up(page, "Z3", "perturbation")
    lowers, raises = page.inner_text(".lede").split("It raises")
    assert effects.idxmin() in lowers
    assert effects.idxmax() in raises
    assert sorted(column(page, "#view .effects", 1)) == sorted(effects.index)
    assert set(column(page, "#view .effects", 3)) == {"0.050"}
    assert "log2 fold change" in page.inner_text("#view .effects .legend")


def test_a_gene_that_nothing_moves_differs_from_one_that_was_not_measured(show):
    page = show(replace(SCREEN, omissions=(Omission("It never varies.", ("flat",)),)))
    for name, words in {
        "still": "was measured, and none of the 26 perturbations",
        "gene": "was not measured",
        "flat": "It never varies",
        "gene3": "It is lowered by",
    }.items():
        page.fill("#look-up input", name)
        page.press("#look-up input", "Enter")
        page.wait_for_selector(f"#view h1:text-is('{name}')")
        assert words in page.inner_text(".lede")


def test_single_cell_words_and_programmes_that_are_no_genes(show):
    page = show(SCREEN)
    page.evaluate("document.querySelector('#settings').remove()")
    assert not re.search(r"(?i)\b(rows?|features?|contexts?|latents?)\b", page.inner_text("body"))
    assert all(name.endswith(" programme") for name in column(page, "#latent-edges", 1))
    page.click("#latent [data-nodes='1'] text")
    page.wait_for_selector("#view h1:text-is('z1 programme')")


def test_an_edge_has_a_verdict_a_reason_a_sentence_and_its_evidence(show):
    weights = np.array([[0, 0.8, 0.5], [0, 0, 0.8], [0, 0, 0]])
    model = measured(latent_model(weights, unhit=["z2"]), counts=True)
    page = show(replace(model, edges=model.edges.assign(reason="Its contexts <agree>.")))
    assert column(page, "#latent-edges", 3) == ["finding", "lead", "lead"]
    lines = {
        (k["cause"], k["effect"]): k
        for k in lines_of(saved(page, "#latent-edges button:text('CSV')"))
    }
    paths = [float(lines["z0", "z2"][name]) for name in ("direct", "indirect", "total")]
    a = model.adjacency.to_numpy()
    assert paths == pytest.approx([a[0, 2], a[0, 1] * a[1, 2], (a + a @ a)[0, 2]], rel=1e-3)
    page.click("#latent-edges td .finding")
    page.wait_for_selector("#view h1:text-is('z0 programme → z1 programme')")
    assert re.match(r"Perturbing z0, through the z1 programme, \w+ gene", page.inner_text(".lede"))
    assert "finding Its perturbations <agree>." in page.inner_text("#view")
    assert page.locator("#view figure:has(circle)").count() == 2


def test_awkward_names_stay_text_on_the_page_and_in_what_it_saves(awkward, show):
    page = show(awkward, gene_sets={"<i>set": AWKWARD[:2]})
    for section in ("effects", awkward.kind, f"{awkward.kind}-contexts"):
        assert set(AWKWARD) <= set(page.locator(f"#{section} :is(text, td)").all_text_contents())
    assert awkward.cautions[0] in page.inner_text(".trust")
    graph = ElementTree.parse(saved(page, ".graph button:text('SVG')"))
    assert set(AWKWARD) <= {text.text for text in graph.iterfind(".//{*}text")}
    look_up(page, "</svg>&lt;", "feature")
    assert page.inner_text("#view h1") == "</svg>&lt;"
    bars = ElementTree.parse(saved(page, "#view button:text('SVG')"))
    assert set(AWKWARD) <= {text.text for text in bars.iterfind(".//{*}text")}
    lines = lines_of(saved(page, "#view .effects button:text('CSV')"))
    assert {line["context"] for line in lines} >= {"'=1+1", *AWKWARD} - {"=1+1"}


def test_every_figure_and_table_can_be_saved(show):
    page = show(SCREEN)
    assert (
        page.locator("svg:not(figure:has(.save) svg), table:not(.table:has(.save) table)").count()
        == 0
    )
    picture = imread(saved(page, "#effects button:text('PNG')"), format="png")
    assert picture.shape[1] > 2000
    assert (picture[..., 0] - picture[..., 2] > 0.3).any()
    look_up(page, "z3", "perturbation")
    lines = lines_of(saved(page, "#view .effects button:text('CSV')"))
    numbers = {line["feature"]: float(line["estimate"]) for line in lines}
    assert numbers == pytest.approx(effects_of(SCREEN).estimate.loc["z3"].to_dict(), rel=1e-3)


def test_tables_sort_by_value_with_blanks_last(show):
    model = latent_model(random_weights(6, 0.8))
    page = show(model)
    causes = [f"{name} latent" for name in model.edges.sort_values("weight")["cause"]]
    for expected in (causes, causes[::-1]):
        page.click("#latent-edges th:text-is('Direct')")
        assert column(page, "#latent-edges", 1) == expected
    page.click("#latent-contexts th:text-is('Explained')")
    worst = list(model.contexts["fit"].sort_values().index[:6])
    assert column(page, "#latent-contexts", 1)[:6] == worst


def test_a_name_matches_only_itself_and_several_names_match_any(show):
    page = show(SCREEN)
    for typed, expected in {
        "z1": {"z1"},
        "Z11 g1": {"z11 g1"},
        "z1 z2": {"z1", "z2"},
        "z1, z11 g1": {"z1", "z11 g1"},
        "iner": {"inert0", "inert1"},
    }.items():
        page.fill("#effects input", typed)
        assert set(column(page, "#effects", 1)) == expected
    page.fill("#latent-features input", "z1")
    assert page.locator("#latent-features svg:visible").count() == 1


def test_after_back_the_box_and_the_table_agree(show):
    page = show(SCREEN)
    page.fill("#effects input", "z1")
    page.click("#effects td a")
    page.wait_for_selector("#view h1")
    page.go_back()
    page.wait_for_selector("#overview")
    assert (page.input_value("#effects input"), column(page, "#effects", 1)) == ("z1", ["z1"])
    page.goto("about:blank")
    page.go_back()
    shown = len(column(page, "#effects", 1))
    assert (page.input_value("#effects input"), shown) in [("", 26), ("z1", 1)]


def test_pointing_at_a_node_leaves_only_its_neighbours(show):
    page = show(latent_model(0.5 * np.eye(4, k=1)))
    page.hover("#latent [data-nodes='1'] text")
    faded = page.eval_on_selector_all(".dim", "parts => parts.map(part => part.dataset.nodes)")
    assert set(faded) == {"3", "2 3"}


@pytest.mark.parametrize(
    "build",
    [
        lambda: measured(latent_model(random_weights(50, 0.04), guides=2, inert=33)),
        lambda: confounded_model(random_weights(200, 2.5 / 200), 10),
        lambda: latent_model(random_weights(20, 1), soft=True),
    ],
    ids=["50 latents", "200 features", "long chain"],
)
def test_a_large_report_can_be_read_on_a_desktop_and_on_a_phone(build, show):
    page = show(model := build())
    for size, least in ((DESKTOP, 8.4), (PHONE, 9.9)):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        assert page.eval_on_selector_all("#overview svg text", SMALLEST_TEXT) >= least
    look_up(page, model.nodes[3], "context")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not on PATH")
def test_a_printed_table_has_every_row_and_its_headings_on_every_page(show, tmp_path):
    model = latent_model(random_weights(9, 0.1), AWKWARD, inert=150)
    show(model).pdf(path=tmp_path / "report.pdf")
    printed = subprocess.check_output(
        ["pdftotext", "-layout", tmp_path / "report.pdf", "-"]
    ).decode()
    pages = [page for page in printed.split("\f") if re.search(r"inert\d+ +300", page)]
    assert len(pages) >= 3
    assert all("Explained" in page and "Status" in page for page in pages)
    assert len(re.findall(r"inert\d+ +300", printed)) == 150
    assert all(name in printed for name in AWKWARD)


@pytest.mark.parametrize(
    "absent", [(), ("confounded",), ("effects", "latent"), ("effects", "latent", "confounded")]
)
def test_a_screen_shows_each_part_or_why_it_is_absent(absent, show):
    network = confounded_model(random_weights(4, 1), 1, SCREEN.features[:4])
    parts = {"effects": effects_of(SCREEN), "latent": SCREEN, "confounded": network}
    page = show(**parts | {name: f"No <{name}> today." for name in absent})
    for name in parts:
        assert (
            f"No <{name}> today." in page.inner_text(f"#{name}").replace("programme", "latent")
        ) == (name in absent)
        assert bool(page.locator(f"#{name} svg").count()) == (name not in absent)
    if not absent:
        look_up(page, "gene1", "gene")
        titles = page.locator("#view h3").all_inner_texts()
        assert {"Measured effects", "Genes of programmes", "Edges", "Total effects"} <= set(titles)


def test_enriched_sets_are_named(show):
    model = latent_model(np.zeros((2, 2)), features=[f"gene{k}" for k in range(200)])
    leading = model.findings().notable_features("z1", 20).index
    page = show(model, gene_sets={"<the set>": leading, "another": model.features[:1]})
    assert column(page, "[data-table='latent-enrichment']", 2) == ["<the set>"]
    assert page.inner_text("[data-file='z1-top'] figcaption") == "Enriched: <the set>"


def test_the_page_names_no_outside_address_and_no_folder(any_model, tmp_path):
    read = {
        "source": "/home/ann/secret/cells.csv",
        "labels": "C:\\secret\\x.tsv",
        "control": "CD3/CD28",
        "exclude": ["a/b"],
    }
    model = replace(
        any_model,
        settings={**any_model.settings, "read": read},
        omissions=(Omission("/home/ann/secret/cells.csv has an empty line."),),
    )
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r"\w+://[^\s\"']+", page)) == {"http://www.w3.org/2000/svg"}
    assert "secret" not in page
    assert all(name in page for name in ("cells.csv", "x.tsv", "a/b"))


def test_a_notebook_gets_a_fragment_without_scripts(awkward):
    view = replace(awkward, verdict="It fits <badly>.")._repr_html_()
    assert "It fits &lt;badly&gt;." in view
    assert "<svg" in view
    assert "<script" not in view
