import re
from dataclasses import replace
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.report.models import AWKWARD, confounded_model, latent_model, random_weights
from unbraid import InputError
from unbraid.report import graph
from unbraid.report.drawing import FAINT, HIGHLIGHT, NEGATIVE, POSITIVE
from unbraid.report.layout import NODE_HEIGHT, lay_out

CHAIN = np.array([[0, 2.0, 0], [0, 0, -0.2], [0, 0, 0]])


def graph_svg(model, highlight=()):
    return graph.graph_svg(model.findings(), highlight)


def words(svg):
    return [text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def group(svg, title):
    groups = ElementTree.fromstring(svg).iterfind(".//{*}g")
    return next(g for g in groups if g.findtext("{*}title", "").startswith(title))


def n_lines(svg):
    return len(set(re.findall(r'data-nodes="(\d+ \d+)"', svg)))


def test_an_edge_runs_from_its_cause_to_its_effect():
    svg = graph_svg(latent_model(CHAIN, ["c", "a", "b"]))
    left = {k: float(re.findall(r"[\d.]+", group(svg, f"{k}:").get("transform"))[0]) for k in "ab"}
    shaft, head = (
        np.array(re.findall(r"([\d.]+),", path.get("d")), dtype=float)
        for path in group(svg, "a → b").iterfind("{*}path")
    )
    assert left["a"] < shaft[0] < shaft[-1]
    assert head == pytest.approx(left["b"], abs=5)


def test_sign_and_strength_are_visible():
    svg = graph_svg(latent_model(CHAIN))
    strong, weak = (group(svg, title).find("{*}path") for title in ("z0 → z1", "z1 → z2"))
    assert (strong.get("stroke"), weak.get("stroke")) == (POSITIVE, NEGATIVE)
    assert float(strong.get("stroke-width")) > float(weak.get("stroke-width"))


def test_what_is_unidentified_does_not_look_like_a_finding():
    svg = graph_svg(latent_model(CHAIN, unhit=["z2"]))
    line = group(svg, "z1 → z2").find("{*}path")
    assert line.get("stroke") == FAINT
    assert line.get("stroke-dasharray")
    assert group(svg, "z2:").find(".//{*}rect").get("stroke-dasharray")
    assert not group(svg, "z0 → z1").find("{*}path").get("stroke-dasharray")
    assert {"a lead: not a finding", "latent that no context hits"} <= set(words(svg))


def test_contexts_are_boxed_over_their_target_and_the_rest_are_named():
    svg = graph_svg(latent_model(CHAIN, guides=2))
    shown = [text.text for text in group(svg, "z1:").iterfind("{*}text")]
    assert shown == ["z1", "latent", "z1", "↓", "z1 g1", "↓"]
    assert "(no detectable effect): inert0, inert1" in svg


def test_ancestry_is_labelled_and_has_no_sign():
    svg = graph_svg(latent_model(CHAIN, soft=True))
    assert any(word.startswith("ancestry") for word in words(svg))
    assert POSITIVE not in svg
    assert f'stroke="{NEGATIVE}"' not in svg


def test_long_ancestry_keeps_the_links_that_imply_the_rest():
    svg = graph_svg(latent_model(random_weights(30, 1), soft=True))
    assert n_lines(svg) == 29
    assert "406 ancestry links" in svg


def test_confounders_are_nodes_of_their_own():
    model = confounded_model(np.zeros((3, 3)), 1)
    loadings = model.loadings.assign(**{"confounder 0": [0.9, -0.8, 0.01]})
    svg = graph_svg(replace(model, confounder_loadings=loadings))
    assert group(svg, "confounder 0: confounder") is not None
    assert set(re.findall(r"confounder 0 → (\w+)", svg)) == {"x0", "x1"}


def test_a_confounder_that_is_not_identified_is_counted_and_not_drawn():
    model = confounded_model(np.zeros((3, 3)), 2)
    svg = graph_svg(replace(model, confounders=model.confounders.assign(identified=[True, False])))
    assert "confounder 0" in svg
    assert "confounder 1" not in svg
    assert "Not drawn: 1 unidentified confounder." in svg


def test_highlight_and_frequency():
    model = latent_model(CHAIN)
    svg = graph_svg(replace(model, edges=model.edges.assign(frequency=[1.0, 0.35])), ["z1"])
    fills = [group(svg, f"z{k}:").find(".//{*}rect").get("fill") for k in range(3)]
    assert [fill == HIGHLIGHT for fill in fills] == [False, True, False]
    assert any(word.endswith("35%") for word in words(svg))
    with pytest.raises(InputError, match="'z9'"):
        graph_svg(model, ["z9"])


def test_labels_stay_text(awkward):
    assert set(AWKWARD) <= set(words(graph_svg(awkward)))


def test_a_control_character_does_not_break_the_file():
    assert "a b" in words(graph_svg(latent_model(CHAIN, ["a\x0bb", "c", "d"])))


def test_a_sparse_graph_of_83_latents_is_drawn_whole():
    model = latent_model(random_weights(83, 0.04))
    assert n_lines(graph_svg(model)) == len(model.edges)


@pytest.mark.parametrize("build", [latent_model, lambda weights: confounded_model(weights, 0)])
def test_a_dense_graph_says_what_it_leaves_out(build):
    model = build(0.2 * random_weights(83, 0.75))
    svg = graph_svg(model)
    assert f"Only the {n_lines(svg)} strongest of {len(model.edges):,} edges" in svg


@given(st.sets(st.permutations(range(8)).map(lambda k: tuple(k[:2])), min_size=1, max_size=30))
def test_nodes_never_overlap_and_edges_meet_them_even_with_cycles(pairs):
    pairs = sorted(pairs)
    sizes = {node: (40 + 9 * node, NODE_HEIGHT + 28 * (node % 3)) for p in pairs for node in p}
    layout = lay_out(sizes, pairs, (40, 7))
    low = {node: np.array(layout.corners[node]) for node in sizes}
    high = {node: low[node] + sizes[node] for node in sizes}
    for a, b in combinations(sizes, 2):
        assert (high[a] <= low[b]).any() or (high[b] <= low[a]).any()
    for pair, curve in zip(pairs, layout.curves, strict=True):
        for node, (x, y) in zip(pair, curve[[0, -1]], strict=True):
            assert min(abs(x - low[node][0]), abs(x - high[node][0])) < 3
            assert high[node][1] - NODE_HEIGHT <= y <= high[node][1]
