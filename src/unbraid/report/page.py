"""The report: one HTML file that needs no network, and its short form for notebooks."""

import os
import platform
import re
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from unbraid.base.errors import counted
from unbraid.base.files import atomic
from unbraid.base.findings import DETECTED, Findings
from unbraid.base.plaintext import some_names
from unbraid.base.version import __version__
from unbraid.report.charts import feature_panels, fit_chart
from unbraid.report.graph import MOST_LABELLED, graph_svg
from unbraid.report.heatmap import MOST_COLUMNS, edge_map, heat_map
from unbraid.report.svg import to_svg
from unbraid.report.tables import table

MOST_FINDINGS = 6  # of each kind, so that the opening stays on the first screen
TOP_FEATURES = 8
CLEAR_SHIFT = 0.25  # standard deviations; a context that moves the mean less may act on the spread
LIBRARIES = ("numpy", "scipy", "pandas")  # those that a fit's numbers depend on


def write_report(findings: Findings, path: str | os.PathLike[str]) -> None:
    """Write the report atomically."""
    page = report_html(findings, graph_svg(findings))
    with atomic(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def report_html(findings: Findings, graph: str) -> str:
    """The whole page, around the SVG of the model's graph."""
    panels = feature_panels(findings, TOP_FEATURES)
    tangled = (
        findings.edges["identified"].sum() > MOST_LABELLED and len(findings.nodes) <= MOST_COLUMNS
    )
    return _render(
        "report.html",
        **_opening(findings),
        graph=graph,
        panels=[to_svg(panel, f"Top features of {name}") for name, panel in panels.items()],
        heat_map=[to_svg(panel, "Heat map of effects") for panel in heat_map(findings)],
        edge_map=[to_svg(panel, "Heat map of edges") for panel in edge_map(findings)]
        if tangled
        else [],
        fit_chart=to_svg(fit_chart(findings), "Fit of each context"),
        tables={
            name: table(frame, [*findings.inert, *findings.untested])
            for name, frame in _frames(findings).items()
        },
        too_few_rows=findings.untested,
        detected=DETECTED,
        settings=_settings(findings),
    )


def notebook_view(findings: Findings) -> str:
    """The report's opening and its graph, with no script and no style that reaches the notebook."""
    return _render("notebook.html", **_opening(findings), graph=graph_svg(findings))


def _render(name: str, **values: Any) -> str:
    return _templates().get_template(name).render(values)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("unbraid.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(some_names=some_names, counted=counted, prose=_prose)
    return templates


def _prose(text: str) -> Markup:
    """Escape a message, and set the `names` in it as code."""
    return Markup(re.sub(r"(?<!\S)`([\w.=]+)`", r"<code>\1</code>", str(escape(text))))


def _opening(findings: Findings) -> dict[str, Any]:
    """What the first screen says."""
    latent = findings.joins_hidden
    hits = findings.hits if latent else {}
    tops = {name: findings.notable_features(name, 4) for name in findings.hidden.index}
    hidden = [
        {
            "name": name,
            "contexts": hits.get(name, []),
            "rising": list(top.index[top > 0]),
            "falling": list(top.index[top < 0]),
            "moved": _direction(findings, name, hits.get(name, [])),
            "identified": findings.hidden["identified"][name],
        }
        for name, top in tops.items()
    ]
    edges = findings.edges
    return {
        "model": findings,
        "latent": latent,
        "noun": findings.hidden_noun,
        "ancestry": findings.ancestry,
        "description": findings.description,
        "limits": findings.cautions,
        "hidden": hidden,
        "identified_edges": edges[edges["identified"].to_numpy(bool)].to_dict("records"),
        "effects": findings.total_effects,
        "inert": findings.inert,
        "most": MOST_FINDINGS,
    }


def _direction(findings: Findings, name: str, labels: Sequence[str]) -> str:
    """What the contexts do to their latent's mean, if they agree."""
    if findings.shifts is not None and labels:
        shifts = findings.shifts[name].reindex(labels)
        if (shifts > CLEAR_SHIFT).all():
            return "raised"
        if (shifts < -CLEAR_SHIFT).all():
            return "lowered"
    return "hit"


def _frames(findings: Findings) -> dict[str, pd.DataFrame]:
    contexts = findings.contexts.rename_axis("context").reset_index()
    order = (
        {findings.control: 0}
        | dict.fromkeys(findings.inert, 2)
        | dict.fromkeys(findings.untested, 3)
    )
    ranked = contexts.assign(rank=[order.get(label, 1) for label in contexts["context"]])
    ranked = ranked.sort_values(["rank", "effect_size"], ascending=[True, False], kind="stable")
    frames = {
        "contexts": ranked.drop(columns="rank"),
        "edges": findings.edges.drop(columns="strength"),
        "hidden": findings.hidden.rename_axis(findings.hidden_noun).reset_index(),
    }
    if findings.total_effects is not None:
        frames["total_effects"] = findings.total_effects.drop(columns="strength")
    return frames


def _settings(findings: Findings) -> dict[str, dict[str, str]]:
    """The options as Python would take them, and the versions in use."""
    versions = {"unbraid": __version__, "Python": platform.python_version()}
    return {
        **{
            step: {name: repr(value) for name, value in values.items()}
            for step, values in findings.settings.items()
        },
        "versions": versions | {name: version(name) for name in LIBRARIES},
    }
