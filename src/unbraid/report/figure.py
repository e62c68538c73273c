"""A drawing as a matplotlib figure, made without pyplot."""

from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path

from unbraid.report.drawing import DASHES, PAPER, Box, Drawing, Line, Mark, Text

POINTS_AN_INCH = 72


class NotebookFigure(Figure):
    """Shows itself in a notebook, which a plain figure does only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        picture = BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def to_figure(drawing: Drawing, ax: Axes | None = None, scale: float = 1.0) -> Figure:
    """Paint on `ax`, scaled to fit it, or on a new figure of `scale` times the drawing's size."""
    if ax is None:
        size = scale * drawing.width / POINTS_AN_INCH, scale * drawing.height / POINTS_AN_INCH
        ax = NotebookFigure(size, facecolor=PAPER).add_axes((0, 0, 1, 1))
    ax.set(xlim=(0, drawing.width), ylim=(drawing.height, 0), aspect="equal")
    ax.set_axis_off()
    figure = ax.figure.figure
    width = ax.get_position().width * ax.figure.bbox.width / figure.dpi * POINTS_AN_INCH
    _paint(ax, drawing, 0.0, 0.0, width / drawing.width)
    return figure


def _paint(ax: Axes, mark: Mark, left: float, top: float, scale: float) -> None:
    # All marks share one z-order, so that they stack in the order given.
    match mark:
        case Drawing():
            for part in mark.marks:
                _paint(ax, part, left + mark.x, top + mark.y, scale)
        case Box():
            box = FancyBboxPatch(
                (left + mark.x, top + mark.y),
                mark.width,
                mark.height,
                f"round,pad=0,rounding_size={mark.radius}",
                facecolor=mark.fill,
                edgecolor=mark.stroke,
                linewidth=scale,
                linestyle=(0, DASHES) if mark.dashed else "-",
            )
            ax.add_artist(box)
        case Line():
            points = np.add([*mark.points, *[mark.points[0]] * mark.filled], (left, top))
            codes = [Path.MOVETO] + [Path.CURVE4] * (len(points) - 1) if mark.curved else None
            line = PathPatch(
                Path(points, codes, closed=mark.filled),
                facecolor=mark.colour if mark.filled else "none",
                edgecolor=mark.colour,
                linewidth=mark.width * scale,
                linestyle=(0, [dash / mark.width for dash in DASHES]) if mark.dashed else "-",
            )
            ax.add_artist(line)
        case Text():
            ax.text(
                left + mark.x,
                top + mark.y,
                mark.text,
                color=mark.colour,
                fontsize=mark.size * scale,
                fontweight="bold" if mark.bold else "normal",
                horizontalalignment=mark.align,
                verticalalignment="center_baseline",
                rotation=90 * mark.upright,
                rotation_mode="anchor",
                parse_math=False,
                usetex=False,
                zorder=1,
            )
