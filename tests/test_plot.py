import io
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure

import unbraid as ub
from tests.report.models import AWKWARD, confounded_model, latent_model, random_weights
from unbraid.report.graph import graph_svg

MODEL = latent_model(random_weights(9, 0.2), AWKWARD, AWKWARD)
EMPTY = [latent_model(np.zeros((0, 0))), confounded_model(np.zeros((2, 2)), 0)]


def svg_words(svg):
    return [text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@pytest.mark.parametrize("name", ["graph", "top_features", "heatmap", "fit"])
def test_labels_are_drawn_as_typed(name):
    picture = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        getattr(ub.plot, name)(MODEL).savefig(picture, format="svg")
    assert set(AWKWARD) <= set(svg_words(picture.getvalue()))


@pytest.mark.parametrize("name", ub.plot.__all__)
@pytest.mark.parametrize("model", EMPTY, ids=["latent", "confounded"])
def test_an_empty_model_gives_a_figure_that_says_something(name, model):
    figure = getattr(ub.plot, name)(model)
    assert figure.axes[0].texts
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_the_graph_is_the_report_s():
    figure = ub.plot.graph(MODEL, highlight=["$x$"])
    assert [text.get_text() for text in figure.axes[0].texts] == svg_words(
        graph_svg(MODEL.findings(), ["$x$"])
    )


def test_text_shrinks_with_the_axes_it_is_given():
    small, large = Figure((4, 4)), Figure((8, 8))
    for figure in (small, large):
        assert ub.plot.fit(MODEL, ax=figure.subplots()) is figure
    sizes = [figure.axes[0].texts[0].get_fontsize() for figure in (small, large)]
    assert sizes[1] == pytest.approx(2 * sizes[0])


def test_top_features_of_chosen_latents():
    figure = ub.plot.top_features(latent_model(random_weights(3, 1)), names="z1", n=2)
    words = [text.get_text() for text in figure.axes[0].texts]
    assert (words[0], sum(word.startswith("gene") for word in words)) == ("z1", 2)
    with pytest.raises(ub.InputError, match="No latent is named 'z7'"):
        ub.plot.top_features(MODEL, names=["z7"])


def test_pyplot_is_never_loaded(request):
    script = (
        "import sys, unbraid; from tests.report.models import *;"
        "unbraid.plot.heatmap(latent_model(random_weights(2, 1)))._repr_png_();"
        "print('matplotlib.pyplot' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=request.config.rootpath)
    assert printed.strip() == b"False"


def test_a_latent_goes_by_any_context_that_hits_it():
    model = ub.fit_latent(ub.simulate.latent(n_latents=2, guides=2, shift=2, seed=0).exact())
    label, latent = next(hit for hit in model.targets.items() if hit[0] != hit[1])

    def drawn(name):
        figures = ub.plot.top_features(model, names=name), ub.plot.graph(model, highlight=[name])
        return [figure._repr_png_() for figure in figures]

    assert drawn(label) == drawn(latent)
