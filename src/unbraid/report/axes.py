"""Bars, heat maps and scatter plots on real matplotlib axes, at the sizes that journals print."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.transforms import Affine2D, Bbox

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError
from unbraid.base.plaintext import shortened
from unbraid.report.drawing import (
    ACCENT,
    ACCENT_WASH,
    FAINT,
    INK,
    MUTED,
    NEGATIVE,
    PAPER,
    POSITIVE,
    text_width,
)
from unbraid.report.figure import POINTS_AN_INCH, NotebookFigure
from unbraid.report.maps import HeatMap

PAGE_WIDTH = 7.2  # inches: two columns of a journal
TEXT = 7.0  # points: the least that journals accept
TITLE = 8.0
LINE = 0.125  # inches for one label at that size
NUMBERED_CELL = 0.33  # inches: the narrowest cell that holds a number
GAP = 5.0  # points between a dot and its label
SMALLEST_Q = 1e-300

_AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}  # a name may hold a $
_DIVERGING = LinearSegmentedColormap.from_list("unbraid", [NEGATIVE, PAPER, POSITIVE])


def panels(
    n: int, columns: int, height: float, ax: Axes | None, width: float = PAGE_WIDTH
) -> tuple[Figure, list[Axes]]:
    """`n` axes, each `height` inches high, on a new figure or in the place of `ax`."""
    columns = min(columns, n)
    rows = -(-n // columns)
    if ax is None:
        figure: Figure = NotebookFigure(
            (width, rows * height), facecolor=PAPER, layout="constrained"
        )
        grid = figure.add_gridspec(rows, columns)
        return figure, [figure.add_subplot(grid[k]) for k in range(n)]
    figure = ax.figure.figure
    if n == 1:
        return figure, [ax]
    if not (place := ax.get_subplotspec()):
        raise InputError("Several panels need an `ax` from a grid. Or choose one with `names`.")
    ax.set_visible(False)
    spacing = {} if figure.get_layout_engine() else {"wspace": 0.8, "hspace": 0.8}
    inner = place.subgridspec(rows, columns, **spacing)
    return figure, [ax.figure.add_subplot(inner[k]) for k in range(n)]


def room_for_labels(ax: Axes | None, rows: int, columns: int = 0) -> list[int]:
    """How many labels fit down the side of `ax` and along it. Without one, those given."""
    if ax is None:
        return [rows, columns]
    return [max(int(length / LINE), 1) for length in inches(ax)[::-1]]


def inches(ax: Axes) -> tuple[float, float]:
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


def message(text: str, ax: Axes | None) -> Figure:
    """In place of a figure with nothing to show."""
    figure, [ax] = panels(1, 1, 0.5, ax)
    ax.set_axis_off()
    ax.text(0, 0.5, text, fontsize=TITLE, color=MUTED, **_AS_TYPED)
    return figure


def bars(ax: Axes, values: pd.Series, label: str, title: str = "", colour: str = "") -> None:
    """A bar a name, from the top. Without `colour`, red is up and blue is down."""
    numbers = values.to_numpy(float)
    ax.barh(
        range(len(values)),
        numbers,
        0.7,
        color=colour or [POSITIVE if x > 0 else NEGATIVE for x in numbers],
    )
    ax.axvline(0, color=INK, linewidth=0.6)
    _name_rows(ax, values.index)
    _finish(ax, label, title=title)


def right_labels(ax: Axes, labels: Sequence[str], title: str) -> None:
    """A second column of text for the rows of `bars`."""
    side = ax.secondary_yaxis("right")
    side.set_ticks(range(len(labels)), labels)
    side.set_ylabel(title, fontsize=TEXT)
    side.tick_params(labelsize=TEXT, length=0)
    side.spines[:].set_visible(False)


def boxes(ax: Axes, groups: Mapping[str, Floats], label: str) -> None:
    """Quartiles, with whiskers at the 5th and 95th percentiles."""
    statistics = [
        dict(zip(("whislo", "q1", "med", "q3", "whishi"), quantiles, strict=True))
        for quantiles in (np.nanpercentile(v, [5, 25, 50, 75, 95]) for v in groups.values())
    ]
    thin = {"linewidth": 0.6, "color": ACCENT}
    ax.bxp(
        statistics,
        range(len(groups)),
        widths=0.65,
        orientation="horizontal",
        patch_artist=True,
        showfliers=False,
        showcaps=False,
        boxprops={"facecolor": ACCENT_WASH, "edgecolor": ACCENT, "linewidth": 0.6},
        whiskerprops=thin,
        medianprops={"linewidth": 1.2, "color": INK},
    )
    ax.axvline(0, color=FAINT, linewidth=0.6, zorder=0)
    _name_rows(ax, groups)
    _finish(ax, label)


def volcano(
    ax: Axes, effects: pd.DataFrame, named: Sequence[str], level: float, label: str, title: str
) -> None:
    """`effects` has a row a feature, with `estimate` and `q_value`."""
    x = effects["estimate"]
    y = pd.Series(-np.log10(np.maximum(effects["q_value"], SMALLEST_Q)), effects.index)
    colours = np.where(effects["q_value"] <= level, np.where(x > 0, POSITIVE, NEGATIVE), FAINT)
    ax.scatter(x, y, s=7, c=colours.tolist(), linewidths=0)
    ax.axhline(-np.log10(level), color=FAINT, linewidth=0.6, linestyle="--")
    reach = 1.1 * np.abs(x).max() or 1.0
    ax.set_xlim(-reach, reach)
    _finish(ax, label, "\N{MINUS SIGN}log10 q", title)
    ax.set_ylim(top=1.15 * ax.get_ylim()[1])
    _label_points(ax, {name: (x[name], y[name]) for name in sorted(named, key=lambda k: -y[k])})


def _label_points(ax: Axes, points: Mapping[str, tuple[float, float]]) -> None:
    """Each label takes the nearest clear place, outwards if it can, on a thin line if it is far."""
    to_points = ax.transData + Affine2D().scale(POINTS_AN_INCH / ax.figure.dpi)
    spots = {name: to_points.transform(point) for name, point in points.items()}
    taken = [Bbox.from_bounds(x - 2, y - 2, 4, 4) for x, y in spots.values()]
    (left, bottom), (right, _) = to_points.transform([(x, 0) for x in ax.get_xlim()])
    for name, (x, y) in spots.items():
        width, outwards = text_width(shortened(name), TEXT), 1 if points[name][0] > 0 else -1
        side = outwards if left < x + outwards * (width + GAP) < right else -outwards
        level = Bbox.from_bounds(x + GAP * side - width * (side < 0), y - TEXT / 2, width, TEXT)
        lifts = (way * step for step in count(0, 2) for way in (1, -1) if y + way * step >= bottom)
        lift = next(k for k in lifts if not level.translated(0, k).count_overlaps(taken))
        taken.append(level.translated(0, lift))
        line = {
            "arrowstyle": "-",
            "color": FAINT,
            "linewidth": 0.4,
            "shrinkA": 0,
            "relpos": (side < 0, 0.5),
        }
        ax.annotate(
            shortened(name),
            points[name],
            (GAP * side, lift),
            textcoords="offset points",
            fontsize=TEXT,
            ha="left" if side > 0 else "right",
            va="center",
            arrowprops=line if lift else None,
            **_AS_TYPED,
        )


def heat_map(shown: HeatMap, ax: Axes | None) -> Figure:
    values, say = shown.values, shown.vocabulary.say
    rows, columns = ([shortened(name) for name in axis] for axis in values.axes)
    margins = [
        max(text_width(name, TEXT) for name in names) / POINTS_AN_INCH for names in (rows, columns)
    ]
    width = min(PAGE_WIDTH, max(3.5, margins[0] + 1.2 + 0.55 * len(columns)))
    cell = (inches(ax)[0] if ax else width - margins[0] - 1.2) / len(columns)
    upright = margins[1] > cell
    height = (
        max(LINE * 1.15 * len(rows), 1.0)
        + (margins[1] if upright else LINE)
        + 0.45
        + LINE * len(shown.notes)
    )
    figure, [ax] = panels(1, 1, height, ax, width)

    numbers, limit = values.to_numpy(float), shown.limit
    image = ax.imshow(
        numbers, cmap=_DIVERGING, vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
    )
    scale = ax.figure.colorbar(image, ax=ax, fraction=0.04, pad=0.02, aspect=25, extend="both")
    scale.set_label(shown.unit, fontsize=TEXT)
    scale.ax.tick_params(labelsize=TEXT, length=2)
    for i, j in np.argwhere(~np.isnan(numbers)).tolist() if cell >= NUMBERED_CELL else []:
        colour = PAPER if abs(numbers[i, j]) > 0.7 * limit else INK
        text = f"{numbers[i, j]:+.1f}".replace("-", "\N{MINUS SIGN}")
        ax.text(j, i, text, color=colour, fontsize=TEXT, ha="center", va="center")
    for label, name in shown.framed:
        if label in values.index and name in values.columns:
            corner = (
                values.columns.tolist().index(name) - 0.5,
                values.index.tolist().index(label) - 0.5,
            )
            ax.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor=INK, linewidth=0.6))
    ax.set_xticks(range(len(columns)), columns, rotation=90 * upright, **_AS_TYPED)
    _name_rows(ax, values.index)
    down, across = (say(kind).capitalize() for kind in shown.kinds)
    if down == across:
        down, across = f"{down} (cause)", f"{across} (effect)"
    letters = int((inches(ax)[0] + 0.5) * POINTS_AN_INCH / (0.55 * TEXT))
    _finish(ax, "\n".join([across, *textwrap.wrap(" ".join(shown.notes), letters)]), down)
    ax.spines[:].set(visible=True, color=FAINT)
    return figure


def _name_rows(ax: Axes, names: Iterable[str]) -> None:
    labels = [shortened(name) for name in names]
    ax.set_yticks(range(len(labels)), labels, **_AS_TYPED)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def _finish(ax: Axes, across: str, down: str = "", title: str = "") -> None:
    ax.set_xlabel(across, fontsize=TEXT, **_AS_TYPED)
    ax.set_ylabel(down, fontsize=TEXT, **_AS_TYPED)
    ax.set_title(title, fontsize=TITLE, **_AS_TYPED)
    ax.tick_params(labelsize=TEXT, width=0.6)
    ax.xaxis.get_offset_text().set_fontsize(TEXT)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_linewidth(0.6)
