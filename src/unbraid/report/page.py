"""The report: one HTML file that needs no network, and its short form for notebooks."""

import os
import platform
import re
from functools import cache
from importlib.metadata import version
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

import unbraid
from unbraid.base.errors import counted
from unbraid.base.files import atomic
from unbraid.base.plaintext import some_names
from unbraid.model import summary
from unbraid.model.base import CONTROL, NO_EFFECT, TOO_FEW_ROWS, Model
from unbraid.model.confounded import ConfoundedModel
from unbraid.model.features import (
    DETECTED,
    detected_effects,
    notable,
    strongest_first,
    top_features,
)
from unbraid.model.kinds import (
    contexts_by_target,
    hidden_noun,
    hidden_table,
    is_ancestry,
)
from unbraid.model.latent import LatentModel
from unbraid.report.charts import feature_panels, fit_chart
from unbraid.report.graph import MOST_LABELLED, graph_svg
from unbraid.report.heatmap import MOST_COLUMNS, edge_map, heat_map
from unbraid.report.svg import to_svg
from unbraid.report.tables import table

MOST_FINDINGS = 6  # of each kind, so that the opening stays on the first screen
TOP_FEATURES = 8
CLEAR_SHIFT = 0.25  # standard deviations; a context that moves the mean less may act on the spread
LIBRARIES = ("numpy", "scipy", "pandas")  # those that a fit's numbers depend on


def write_report(model: Model, path: str | os.PathLike[str]) -> None:
    """Write the report atomically."""
    page = report_html(model, graph_svg(model))
    with atomic(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def report_html(model: Model, graph: str) -> str:
    """The whole page, around the SVG of the model's graph."""
    panels = feature_panels(model, TOP_FEATURES)
    tangled = model.edges["identified"].sum() > MOST_LABELLED and len(model.nodes) <= MOST_COLUMNS
    return _render(
        "report.html",
        **_opening(model),
        graph=graph,
        panels=[to_svg(panel, f"Top features of {name}") for name, panel in panels.items()],
        heat_map=[to_svg(panel, "Heat map of effects") for panel in heat_map(model)],
        edge_map=[to_svg(panel, "Heat map of edges") for panel in edge_map(model)]
        if tangled
        else [],
        fit_chart=to_svg(fit_chart(model), "Fit of each context"),
        tables={name: table(frame) for name, frame in _frames(model).items()},
        too_few_rows=list(model.contexts.index[model.contexts["status"] == TOO_FEW_ROWS]),
        detected=DETECTED,
        settings=_settings(model),
    )


def notebook_view(model: Model) -> str:
    """The report's opening and its graph, with no script and no style that reaches the notebook."""
    return _render("notebook.html", **_opening(model), graph=graph_svg(model))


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


def _opening(model: Model) -> dict[str, Any]:
    """What the first screen says."""
    latent = isinstance(model, LatentModel)
    hits = contexts_by_target(model) if latent else {}
    tops = {name: notable(top) for name, top in top_features(model, 4).items()}
    hidden = [
        {
            "name": name,
            "contexts": hits.get(name, []),
            "rising": list(top.index[top > 0]),
            "falling": list(top.index[top < 0]),
            "moved": _direction(model, name, hits.get(name, [])),
            "identified": hidden_table(model)["identified"][name],
        }
        for name, top in tops.items()
    ]
    edges = strongest_first(model, model.edges)
    return {
        "model": model,
        "latent": latent,
        "noun": hidden_noun(model),
        "ancestry": is_ancestry(model),
        "description": summary.describe(model),
        "limits": summary.limits(model),
        "hidden": hidden,
        "identified_edges": edges[edges["identified"].to_numpy(bool)].to_dict("records"),
        "effects": detected_effects(model) if isinstance(model, ConfoundedModel) else None,
        "inert": list(model.contexts.index[model.contexts["status"] == NO_EFFECT]),
        "most": MOST_FINDINGS,
    }


def _direction(model: Model, name: str, labels: list[str]) -> str:
    """What the contexts do to their latent's mean, if they agree."""
    if isinstance(model, LatentModel) and labels:
        shifts = model.shifts[name].reindex(labels)
        if (shifts > CLEAR_SHIFT).all():
            return "raised"
        if (shifts < -CLEAR_SHIFT).all():
            return "lowered"
    return "hit"


def _frames(model: Model) -> dict[str, pd.DataFrame]:
    contexts = model.contexts.rename_axis("context").reset_index()
    order = {CONTROL: 0, NO_EFFECT: 2, TOO_FEW_ROWS: 3}
    ranked = contexts.assign(rank=[order.get(status, 1) for status in contexts["status"]])
    ranked = ranked.sort_values(["rank", "effect_size"], ascending=[True, False], kind="stable")
    frames = {
        "contexts": ranked.drop(columns="rank"),
        "edges": strongest_first(model, model.edges).drop(columns="strength"),
        "hidden": hidden_table(model).rename_axis(hidden_noun(model)).reset_index(),
    }
    if isinstance(model, ConfoundedModel):
        frames["total_effects"] = detected_effects(model).drop(columns="strength")
    return frames


def _settings(model: Model) -> dict[str, dict[str, str]]:
    """The options as Python would take them, and the versions in use."""
    used = {"normalize": model.preparation.normalize, "control": model.control}
    options = {"read": {**(model.settings.get("read") or {}), **used}, "fit": model.settings["fit"]}
    versions = {"unbraid": unbraid.__version__, "Python": platform.python_version()}
    return {
        **{
            step: {name: repr(value) for name, value in values.items()}
            for step, values in options.items()
        },
        "versions": versions | {name: version(name) for name in LIBRARIES},
    }
