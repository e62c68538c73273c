"""The report's figures as matplotlib objects.

Each function returns a `Figure`: a new one, unknown to pyplot, or the one that holds `ax`.
A latent may be named by any context that mainly hits it.
"""

from collections.abc import Collection, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unbraid.base.errors import InputError, listing
from unbraid.model.base import Model
from unbraid.report.charts import feature_panels, fit_chart
from unbraid.report.drawing import flow, padded, paragraph, stack
from unbraid.report.figure import to_figure
from unbraid.report.graph import graph_drawing
from unbraid.report.heatmap import edge_map, heat_map

__all__ = ["adjacency", "fit", "graph", "heatmap", "top_features"]

_MARGIN = 14.0
_PANELS_WIDTH = 980.0  # four panels a row


def graph(model: Model, *, highlight: Collection[str] = (), ax: Axes | None = None) -> Figure:
    """The causal graph. `highlight` names the nodes that are associated with survival."""
    return to_figure(graph_drawing(model.findings(), _nodes_named(model, highlight)), ax)


def top_features(
    model: Model, *, names: str | Sequence[str] | None = None, n: int = 8, ax: Axes | None = None
) -> Figure:
    """The `n` features that each latent or confounder moves most, or each of those in `names`."""
    if n < 1:
        raise InputError(f"`n` is the number of features to show, so at least 1, not {n}.")
    panels, noun = feature_panels(model.findings(), n), model.hidden_noun
    chosen = list(panels) if names is None else _nodes_named(model, names)
    if unknown := [name for name in chosen if name not in panels]:
        raise InputError(f"No {noun} is named {listing(unknown)}. The model has {listing(panels)}.")
    meaning = f"Change in the feature as the {noun} rises by one, both in standard deviations."
    note = meaning if panels else f"No {noun} was found."
    grid = flow((panels[name] for name in chosen), _PANELS_WIDTH, (32, 20))
    return to_figure(padded(stack([grid, paragraph(note, _PANELS_WIDTH)], 12), _MARGIN), ax)


def heatmap(model: Model, *, ax: Axes | None = None) -> Figure:
    """Each context's shift in each latent, or the total effects of a confounded model."""
    return to_figure(padded(stack(heat_map(model.findings()), 14), _MARGIN), ax)


def adjacency(model: Model, *, ax: Axes | None = None) -> Figure:
    """The identified edges as a heat map in which row causes column."""
    return to_figure(padded(stack(edge_map(model.findings()), 14), _MARGIN), ax)


def fit(model: Model, *, ax: Axes | None = None) -> Figure:
    """Each context's effect size and the share of its change that is explained, worst first."""
    return to_figure(padded(fit_chart(model.findings()), _MARGIN), ax)


def _nodes_named(model: Model, names: str | Collection[str]) -> list[str]:
    """Contexts that share a latent give it one of their names, and users know it by any."""
    targets = model.contexts["target"].dropna().to_dict()
    listed = [names] if isinstance(names, str) else names
    found = (name if name in model.nodes else targets.get(name) or name for name in listed)
    return list(dict.fromkeys(found))
