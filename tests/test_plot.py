import io
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import unbraid as ub
from tests.report.models import (
    AWKWARD,
    awkward_model,
    confounded_model,
    effects_of,
    latent_model,
    random_weights,
)
from unbraid.report.graph import graph_svg

MODEL = awkward_model()
LARGE = latent_model(random_weights(60, 0.03), guides=2)
EMPTY = [latent_model(np.zeros((0, 0))), confounded_model(np.zeros((2, 2)), 0)]
OF_A_MODEL = ["graph", "top_features", "heatmap", "adjacency", "fit"]


def svg_words(svg):
    return [text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def words(figure):
    picture = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture, format="svg")
    return set(svg_words(picture.getvalue()))


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize(
    "draw",
    [
        ub.plot.graph,
        ub.plot.heatmap,
        ub.plot.fit,
        lambda model: ub.plot.top_features(model, names="$x$", n=9),
        lambda model: ub.plot.volcano(model, "$x$", label=AWKWARD),
    ],
)
def test_labels_are_drawn_as_typed(draw):
    assert set(AWKWARD) <= words(draw(MODEL))


@pytest.mark.parametrize("name", OF_A_MODEL)
@pytest.mark.parametrize("model", EMPTY, ids=["latent", "confounded"])
def test_an_empty_model_gives_a_figure(name, model):
    assert words(getattr(ub.plot, name)(model))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: ub.plot.graph(latent_model(random_weights(9, 0.1))),
        lambda: ub.plot.heatmap(LARGE),
        lambda: ub.plot.heatmap(LARGE, ax=Figure((3.5, 3), layout="constrained").subplots()),
        lambda: ub.plot.fit(LARGE),
        lambda: ub.plot.top_features(LARGE, names=LARGE.nodes[:4]),
    ],
)
def test_text_is_seven_points_on_a_journal_s_page(draw):
    figure = draw()
    figure.draw_without_rendering()
    assert figure.get_figwidth() <= 7.2001
    assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) > 6.999
    for ax in figure.axes[:1] if figure.axes[0].axison else []:
        boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_the_graph_is_the_report_s():
    drawn = [text.get_text() for text in ub.plot.graph(MODEL, highlight=["$x$"]).axes[0].texts]
    assert drawn == svg_words(graph_svg(MODEL.findings(), ["$x$"]))


def test_a_heat_map_holds_the_shifts_of_the_rows_that_were_chosen():
    figure = Figure()
    ax = figure.subplots()
    assert (
        ub.plot.heatmap(LARGE, rows=["z5", "inert0", "z2"], columns=["z2", "z5 g1"], ax=ax)
        is figure
    )
    assert row_names(ax) == ["z5", "inert0", "z2"]
    shown = ax.images[0].get_array()
    assert (shown[0, 1], shown[2, 0]) == (
        LARGE.shifts.loc["z5", "z5"],
        LARGE.shifts.loc["z2", "z2"],
    )
    assert shown.mask[1].all()
    with pytest.raises(ub.InputError, match="No context is named 'z99'"):
        ub.plot.heatmap(LARGE, rows=["z99"])


def test_bars_are_the_top_features_of_chosen_latents():
    [ax] = ub.plot.top_features(LARGE, names="z1 g1", n=2).axes
    top = LARGE.findings().top_features("z1", 2)
    assert dict(zip(row_names(ax), [bar.get_width() for bar in ax.patches], strict=True)) == dict(
        top
    )
    assert ax.get_title() == "z1 latent\nlowered by z1"
    with pytest.raises(ub.InputError, match="No latent is named 'z7'"):
        ub.plot.top_features(MODEL, names=["z7"])


def test_a_volcano_sets_each_effect_against_its_q_value():
    effects = effects_of(MODEL, error=1.0)
    [ax] = ub.plot.volcano(effects, "<b>", label=1).axes
    expected = [effects.estimate.loc["<b>"], -np.log10(effects.q_value.loc["<b>"])]
    np.testing.assert_allclose(ax.collections[0].get_offsets().T, expected)
    assert [text.get_text() for text in ax.texts] == [expected[0].abs().idxmax()]
    with pytest.raises(ub.InputError, match=r"unbraid\.effects"):
        ub.plot.volcano(LARGE, "z1")


def test_scores_are_boxed_by_context():
    model = latent_model(random_weights(2, 0))
    cells = model.sample(300).assign(guide=["z1", "ctrl", "z0"] * 100)
    cells.loc[cells["guide"] == "z0", model.features] -= 5 * model.mixing["z0"]
    [ax] = ub.plot.scores(model, cells, names="z0").axes
    assert row_names(ax) == ["ctrl", "z0", "z1"]
    quartiles = model.transform(cells)["z0"][cells["guide"] == "z0"].quantile([0.25, 0.75])
    assert ax.patches[1].get_path().get_extents().intervalx == pytest.approx(quartiles)
    with pytest.raises(ub.InputError, match="contexts"):
        ub.plot.scores(model, cells.drop(columns="guide"))


def test_pooled_controls_share_one_box():
    rows = ub.simulate.latent(n_latents=1, n_features=4, shift=2, seed=0).sample(200, seed=0)
    labels = rows.table["context"].astype(str)
    guides = np.where(labels == rows.control, np.resize(["NT1", "NT2"], len(labels)), "hit")
    cells = rows.table.assign(context=guides)
    model = ub.fit_latent(ub.read(cells, context="context", control="NT*"))
    assert row_names(ub.plot.scores(model, cells).axes[0]) == [model.control, "hit"]


def test_pyplot_is_never_loaded(request):
    script = (
        "import sys, unbraid; from tests.report.models import *;"
        "unbraid.plot.heatmap(latent_model(random_weights(2, 1)))._repr_png_();"
        "print('matplotlib.pyplot' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=request.config.rootpath)
    assert printed.strip() == b"False"
