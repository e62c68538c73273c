"""Figures for a paper, as matplotlib objects.

Each function returns a `Figure`: a new one, unknown to pyplot, or the one that holds `ax`. A new
one is at most 7.2 inches wide, with text of 7 points or more; only a large graph is wider.
A latent may be named by any context that mainly hits it.

Examples:
    >>> import unbraid as ub
    >>> truth = ub.simulate.latent(n_latents=3, n_features=5, density=1.0, shift=2, seed=0)
    >>> model = ub.fit_latent(truth.sample(500, seed=0).experiment())
    >>> ub.plot.heatmap(model).axes[0].get_xlabel()
    'Latent'
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unbraid.base.errors import InputError, listing
from unbraid.base.findings import DETECTED, Findings
from unbraid.base.names import find, suggestion, text
from unbraid.base.plaintext import shortened
from unbraid.experiment.effects import Effects
from unbraid.experiment.membership import membership
from unbraid.experiment.options import names as as_names
from unbraid.model.base import Model
from unbraid.report import axes
from unbraid.report.charts import MOST_FIT_ROWS, worst_fitted
from unbraid.report.drawing import ACCENT, SMALL_FONT_SIZE
from unbraid.report.figure import POINTS_AN_INCH, to_figure
from unbraid.report.graph import MARGIN, graph_drawing
from unbraid.report.maps import HeatMap, edge_map, model_map
from unbraid.report.sentences import title

__all__ = ["adjacency", "fit", "graph", "heatmap", "scores", "top_features", "volcano"]

Names = str | Sequence[str] | None

_MOST_ROWS = 55  # that one printed page holds
_MOST_COLUMNS = 40
_MOST_BOXES = 12  # contexts whose scores are drawn, unless they are named
_PANELS_A_ROW = 3
_NO_CONTEXTS = (
    "Cannot find the rows' contexts. Give a DataFrame or an AnnData and name its column in "
    "`context`, or give a label for each row."
)


def graph(model: Model, *, highlight: Collection[str] = (), ax: Axes | None = None) -> Figure:
    """The causal graph. `highlight` names the nodes that are associated with survival."""
    page, least_scale = axes.PAGE_WIDTH * POINTS_AN_INCH, axes.TEXT / SMALL_FONT_SIZE
    room = axes.inches(ax)[0] * POINTS_AN_INCH if ax else page
    wrap_at = room / least_scale - 2 * MARGIN
    drawing = graph_drawing(model.findings(), _nodes_named(model, highlight), wrap_at)
    return to_figure(drawing, ax, float(np.clip(page / drawing.width, least_scale, 1)))


def top_features(
    model: Model, *, names: Names = None, n: int = 8, ax: Axes | None = None
) -> Figure:
    """The `n` features that each latent or confounder moves most, or each of those in `names`."""
    if n < 1:
        raise InputError(f"`n` is the number of features to show, so at least 1, not {n}.")
    findings = model.findings()
    if not (chosen := _hidden_named(model, findings, names)):
        return _none_found(findings, ax)
    tops = {name: findings.top_features(name, n) for name in chosen}
    height = 1.1 * axes.LINE * min(n, len(findings.total)) + 0.8
    figure, places = axes.panels(len(chosen), _PANELS_A_ROW, height, ax, _width(len(chosen)))
    ends = np.concatenate([[0.0], *tops.values()])
    for place, (name, top) in zip(places, tops.items(), strict=True):
        heading = title(findings, shortened(name, 20))
        if findings.joins_hidden and (push := findings.push(name)):
            verb = "raised" if push > 0 else "lowered"
            heading += f"\n{verb} by {shortened(findings.hits[name][0], 20)}"
        axes.bars(place, top, "SD per rise of 1 SD", heading)
        place.set_xlim(1.05 * ends.min(), 1.05 * ends.max())
    return figure


def heatmap(
    model: Model, *, rows: Names = None, columns: Names = None, ax: Axes | None = None
) -> Figure:
    """Each context's shift in each latent, or the total effects of a confounded model.

    `rows` and `columns` choose what is drawn, and its order. By default it is the largest effects.
    """
    whole = model_map(model.findings(), every_context=rows is not None)
    return _heat_map(model, whole if rows is None else replace(whole, notes=()), rows, columns, ax)


def adjacency(
    model: Model, *, rows: Names = None, columns: Names = None, ax: Axes | None = None
) -> Figure:
    """The identified edges as a heat map in which row causes column."""
    return _heat_map(model, edge_map(model.findings()), rows, columns, ax)


def fit(model: Model, *, rows: Names = None, ax: Axes | None = None) -> Figure:
    """The share of each context's change that is explained, worst first, and its effect size."""
    findings = model.findings()
    table, say = worst_fitted(findings), findings.vocabulary.say
    if table.empty:
        return axes.message(say("No context had an effect to explain."), ax)
    shown = table.head(axes.room_for_labels(ax, MOST_FIT_ROWS)[0])
    if rows is not None:
        shown = table.loc[_chosen(rows, list(table.index), "context with an effect")]
    cut = rows is None and len(shown) < len(table)
    figure, [place] = axes.panels(1, 1, 1.1 * axes.LINE * len(shown) + 0.8, ax, axes.PAGE_WIDTH / 2)
    heading = f"The {len(shown)} worst fitted of {len(table):,}" if cut else ""
    axes.bars(place, 100 * shown["fit"], "Share of its change explained (%)", heading, ACCENT)
    axes.right_labels(place, [f"{size:.2g}" for size in shown["effect_size"]], "Effect size (SD)")
    place.set_xlim(0, 100)
    return figure


def volcano(
    results: Effects | Model, context: str, *, label: int | Names = 10, ax: Axes | None = None
) -> Figure:
    """One context's effect on each feature, against its significance.

    `results` is what `unbraid.effects` gives, or a model. `label` names the features to label, or
    says how many of the clearest.
    """
    name, table, unit = _effects_of(results, context)
    if isinstance(label, int):
        passing = table[table["q_value"] <= DETECTED]
        named = list(
            passing.index[np.lexsort([-passing["estimate"].abs(), passing["q_value"]])][:label]
        )
    else:
        named = _chosen(label, list(table.index), "feature")
    figure, [place] = axes.panels(1, 1, 3.0, ax, axes.PAGE_WIDTH / 2)
    axes.volcano(place, table, named, DETECTED, unit, f"{shortened(name)} against the control")
    return figure


def scores(
    model: Model,
    data: Any,
    *,
    context: Any = None,
    names: Names = None,
    rows: Names = None,
    ax: Axes | None = None,
    **options: Any,
) -> Figure:
    """The scores of the rows of `data` on each hidden variable in `names`, as a box a context.

    By default the boxes are the model's contexts, from the labels or guides of the fit. `context`
    is another column of `data`, or a label for each row. `rows` chooses the contexts. `options` are
    those of `model.transform`.
    """
    findings = model.findings()
    if not (chosen := _hidden_named(model, findings, names)):
        return _none_found(findings, ax)
    values = model.transform(data, **options)
    groups = _groups(model, data, context, len(values), options)
    wanted = None if rows is None else _chosen(rows, list(map(str, groups)), "context")
    boxes = []
    for name in chosen:
        column = values[name].to_numpy()
        by_label = {str(label): column[at] for label, at in groups.items()}
        medians = pd.Series({label: np.nanmedian(group) for label, group in by_label.items()})
        others = medians.drop(model.control, errors="ignore")
        moved = others[others.abs().nlargest(_MOST_BOXES).index].sort_values()
        shown = wanted or [*medians.index.intersection([model.control]), *moved.index]
        boxes.append({label: by_label[label] for label in shown})
    height = 1.1 * axes.LINE * len(boxes[0]) + 0.6
    figure, places = axes.panels(len(chosen), _PANELS_A_ROW, height, ax, _width(len(chosen)))
    for place, name, shown_groups in zip(places, chosen, boxes, strict=True):
        axes.boxes(place, shown_groups, f"{title(findings, shortened(name, 18))} score")
    return figure


def _heat_map(model: Model, whole: HeatMap, rows: Names, columns: Names, ax: Axes | None) -> Figure:
    if whole.values.empty:
        return axes.message("There is no effect to map.", ax)
    room = axes.room_for_labels(ax, _MOST_ROWS, _MOST_COLUMNS)
    values = whole.values
    for axis, (names, kind) in enumerate(zip((rows, columns), whole.kinds, strict=True)):
        if names is not None:
            known = list(model.contexts.index) if kind == "context" else model.nodes
            wanted = _nodes_named(model, names) if kind == "latent" else names
            values = values.reindex(_chosen(wanted, known, kind), axis=1 if axis else 0)
            room[axis] = values.shape[axis]
    return axes.heat_map(replace(whole, values=values).largest(*room), ax)


def _effects_of(results: Effects | Model, context: str) -> tuple[str, pd.DataFrame, str]:
    """The context's own spelling, its estimates and q-values by feature, and their unit."""
    if not isinstance(results, Model):
        [name] = _chosen([context], list(results.estimate.index), "context")
        table = pd.DataFrame({k: getattr(results, k).loc[name] for k in ("estimate", "q_value")})
        return name, table.dropna(), results.unit
    if not (measured := results.measured) or not measured.complete:
        raise InputError(
            "This model does not hold every effect. Give `unbraid.effects(experiment)`."
        )
    [name] = _chosen([context], measured.contexts, "context")
    numbers = {k: measured.grid(k, [name], measured.features)[0] for k in ("estimate", "q_value")}
    return name, pd.DataFrame(numbers, list(measured.features)).dropna(), measured.unit


def _groups(
    model: Model, data: Any, context: Any, n_rows: int, options: dict[str, Any]
) -> dict[Any, Any]:
    """The rows of each label. By default they are the fit's contexts, with its controls pooled."""
    read_with = model.settings.get("read") or {}
    if context is None:
        table = getattr(data, "obs", data)
        named = read_with.get("context")
        lacking = isinstance(table, pd.DataFrame) and str(named) not in table
        if not read_with.get("guides") and (named is None or lacking):
            raise InputError(_NO_CONTEXTS)
        labels = list(model.contexts.index)
        carried = membership(data, labels, model.preparation, read_with, options).tocsc()
        rows = zip(labels, np.split(carried.indices, carried.indptr[1:-1]), strict=True)
        if not (groups := {label: at for label, at in rows if len(at)}):
            raise InputError(_NO_CONTEXTS)
        return groups
    if isinstance(context, str):
        table = getattr(data, "obs", data)
        if not isinstance(table, pd.DataFrame) or context not in table:
            raise InputError(_NO_CONTEXTS)
        context = table[context]
    if len(context) != n_rows:
        raise InputError(f"`context` has {len(context):,} labels, for {n_rows:,} rows.")
    codes, found = pd.factorize(np.asarray(context, dtype=object))
    given = np.array([*map(text, found), None], dtype=object)[codes]
    return dict(pd.Series(given).groupby(given).indices)


def _hidden_named(model: Model, findings: Findings, names: Names) -> list[str]:
    known = list(findings.hidden.index)
    return known if names is None else _chosen(_nodes_named(model, names), known, model.hidden_noun)


def _chosen(names: Names, known: Sequence[str], noun: str) -> list[str]:
    wanted = as_names(names)
    found = find(wanted, known)
    if unknown := [name for name, at in zip(wanted, found, strict=True) if not at]:
        raise InputError(f"No {noun} is named {listing(unknown)}. {suggestion(unknown[0], known)}")
    if not wanted:
        raise InputError(f"Name at least one {noun}.")
    return list(dict.fromkeys(known[at[0]] for at in found))


def _nodes_named(model: Model, names: str | Collection[str]) -> list[str]:
    """Contexts that share a latent give it one of their names, and users know it by any."""
    targets = model.contexts["target"].dropna().to_dict()
    found = (name if name in model.nodes else targets.get(name, name) for name in as_names(names))
    return list(dict.fromkeys(found))


def _none_found(findings: Findings, ax: Axes | None) -> Figure:
    return axes.message(findings.vocabulary.say(f"No {findings.hidden_noun} was found."), ax)


def _width(n_panels: int) -> float:
    return axes.PAGE_WIDTH * min(n_panels, _PANELS_A_ROW) / _PANELS_A_ROW
