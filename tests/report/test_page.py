import re
import shutil
from dataclasses import replace

import pytest

from tests.report.models import AWKWARD, confounded_model, latent_model, random_weights


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(viewport={"width": 1200, "height": 900})


@pytest.fixture
def show(tab, tmp_path):
    """Open a model's report, and afterwards check that it raised nothing and fetched nothing."""
    path, requests, faults = tmp_path / "report.html", [], []
    listeners = {
        "request": lambda request: requests.append(request.url),
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
    }

    def open_report(model):
        model.report(path)
        tab.goto(path.as_uri())
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_report
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert requests == [path.as_uri()]
    assert faults == []


def column(page, section, position):
    return page.locator(f"#{section} tbody tr:visible td:nth-child({position})").all_inner_texts()


def test_every_kind_of_model_renders(any_model, show):
    page = show(any_model)
    assert page.inner_text("h1") == any_model.headline()
    assert any_model.verdict in page.inner_text(".trust")
    assert sorted(column(page, "contexts", 1)) == sorted(any_model.contexts.index)
    assert len(column(page, "edges", 1)) == len(any_model.edges)
    assert "flat<i>" in page.text_content("#left-out")
    assert "'guide'" in page.inner_text("#settings")
    assert not re.search(r"\b(nan|None|undefined)\b", page.inner_text("body"))


def test_labels_stay_text(awkward, show):
    page = show(awkward)
    for section in ("graph", "features", "contexts"):
        shown = page.locator(f"#{section} :is(text, td)").all_text_contents()
        assert set(AWKWARD) <= set(shown)
    assert awkward.cautions[0] in page.inner_text(".trust")


def test_tables_sort_by_value_with_blanks_last(show):
    model = latent_model(random_weights(6, 0.8))
    page = show(model)
    causes = model.edges.sort_values("weight")["cause"].tolist()
    page.click("#edges th:has-text('Weight')")
    assert column(page, "edges", 1) == causes
    page.click("#edges th:has-text('Weight')")
    assert column(page, "edges", 1) == causes[::-1]
    page.click("#contexts th:has-text('Explained')")
    assert column(page, "contexts", 1)[:6] == list(model.contexts["fit"].sort_values().index[:6])


def test_tables_and_features_are_searched(show):
    page = show(latent_model(random_weights(12, 0.1), guides=2))
    page.fill("#contexts input", "Z11 g1")
    assert column(page, "contexts", 1) == ["z11 g1"]
    assert page.inner_text("#contexts output") == "1 of 27 contexts"
    page.fill("#contexts input", "")
    assert len(column(page, "contexts", 1)) == 27
    page.fill("#features input", "z10")
    assert page.locator("#features svg:visible").count() == 1


def test_pointing_at_a_node_leaves_only_its_neighbours(show):
    weights = random_weights(4, 0)
    weights[0, 1] = weights[1, 2] = weights[2, 3] = 0.5
    page = show(latent_model(weights))
    page.hover("#picture [data-nodes='1'] text")
    faded = page.eval_on_selector_all(".dim", "parts => parts.map(part => part.dataset.nodes)")
    assert set(faded) == {"3", "2 3"}


@pytest.mark.parametrize(
    "build",
    [
        lambda: latent_model(random_weights(83, 0.04), guides=2, inert=33),
        lambda: confounded_model(random_weights(300, 2.5 / 300), 10),
        lambda: latent_model(random_weights(30, 1), soft=True),
    ],
    ids=["83 latents", "300 features", "long chain"],
)
def test_a_large_report_fits_the_window_and_can_be_read(build, show):
    page = show(build())
    assert page.evaluate("document.documentElement.scrollWidth") <= 1200
    smallest = page.eval_on_selector_all(
        "svg text",
        """texts => Math.min(...texts.map(text => {
            const {a, b} = text.getScreenCTM();
            return Math.hypot(a, b) * text.getAttribute("font-size");
        }))""",
    )
    assert smallest >= 8


def test_print_shows_every_row(show):
    page = show(latent_model(random_weights(30, 0.1)))
    hidden = "box => box.scrollHeight - box.clientHeight"
    assert page.eval_on_selector("#contexts .scroll", hidden) > 0
    page.emulate_media(media="print")
    in_print = page.eval_on_selector("#contexts .scroll", hidden)
    page.emulate_media(media="screen")
    assert in_print == 0


def test_the_page_names_no_outside_address(any_model, tmp_path):
    any_model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r"\w+://[^\s\"']+", page)) == {"http://www.w3.org/2000/svg"}


def test_a_notebook_gets_a_fragment_without_scripts(awkward):
    view = replace(awkward, verdict="It fits <badly>.")._repr_html_()
    assert "It fits &lt;badly&gt;." in view
    assert "<svg" in view
    assert "<script" not in view
