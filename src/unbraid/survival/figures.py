"""The forest plot and the Kaplan-Meier curves, made without pyplot."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, MaxNLocator, NullLocator, PercentFormatter
from scipy import stats

from unbraid.base.arrays import Bools, Floats
from unbraid.base.errors import counted
from unbraid.base.plaintext import shortened
from unbraid.report.figure import NotebookFigure

RED, BLUE, DARK, GREY = "#c0392b", "#2166ac", "#333333", "#999999"
PANELS_A_ROW = 3
MOST_FOREST_ROWS = 100  # a longer picture is a worse table
WIDE_RATIO = 8  # hazard ratios that span more than this factor get ticks at powers of two

# Labels come from users, so a dollar sign in one must not start a formula.
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False, "fontsize": 9}


def forest_plot(latents: pd.DataFrame, genes: pd.DataFrame, fdr: float, cohort: str) -> Figure:
    table = latents.head(MOST_FOREST_ROWS)
    genes = genes.loc[table["top_gene"]]
    figure = NotebookFigure((8.5, 1.5 + 0.36 * len(table)), layout="constrained")
    ax = figure.add_subplot()
    rows, found = np.arange(len(table)), table["associated"].to_numpy()
    ax.axvline(1, color=GREY, linewidth=0.8)
    _intervals(ax, table[found], rows[found], RED, "s", f"q < {fdr:g}")
    _intervals(ax, table[~found], rows[~found], DARK, "s", "not associated")
    _intervals(ax, genes, rows + 0.3, GREY, ".", "top gene alone")
    ax.set(xscale="log", ylim=(len(table) - 0.3, -0.7))
    ax.set_yticks(rows, [shortened(name) for name in table.index], **_LITERAL)
    ax.tick_params(labelsize=9, left=False)
    _ratio_ticks(ax)
    ax.spines[["top", "left", "right"]].set_visible(False)
    ax.set_xlabel("Hazard ratio for one standard deviation, with 95% interval", fontsize=9)
    columns = {
        "q": ["-" if np.isnan(q) else f"{q:.2g}" for q in table["q_value"]],
        "Share carried": [f"{share:.0%}" for share in table["share"]],
        "Top gene": [shortened(gene, 16) for gene in table["top_gene"]],
    }
    for offset, (title, cells) in zip((10, 58, 140), columns.items(), strict=True):
        for row, text in [(-0.9, title), *enumerate(cells)]:
            ax.annotate(
                text,
                (1, row),
                (offset, 0),
                xycoords=ax.get_yaxis_transform(),
                textcoords="offset points",
                annotation_clip=False,
                va="center",
                weight="bold" if row < 0 else "normal",
                **_LITERAL,
            )
    cut = f"; the strongest {len(table)}" if len(table) < len(latents) else ""
    ax.set_title(cohort + cut, loc="left", fontsize=10)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure


def kaplan_meier_plot(
    latents: pd.DataFrame, scores: pd.DataFrame, outcomes: pd.DataFrame, time_label: str
) -> Figure:
    """A panel for each row of `latents`."""
    names = list(latents.index)
    columns = max(1, min(len(names), PANELS_A_ROW))
    rows = max(1, -(-len(names) // columns))
    figure = NotebookFigure((0.4 + 3.6 * columns, 3.2 * rows), layout="constrained")
    for position, name in enumerate(names):
        ax = figure.add_subplot(rows, columns, position + 1)
        high = scores[name] > scores[name].median()
        _curve(ax, outcomes[high], RED, "Above median")
        _curve(ax, outcomes[~high], BLUE, "Below median")
        q_value, share = (latents[column][name] for column in ("q_value", "share"))
        title = f"{shortened(name)}\nCox q = {q_value:.2g}; share carried {share:.0%}"
        ax.set_title(title, loc="left", **_LITERAL)
        ax.set_xlabel(shortened(time_label), **_LITERAL)
        ax.set_ylabel("Without the event" if position % columns == 0 else "", fontsize=9)
        ax.set(xlim=(0, None), ylim=(0, 1.02))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.tick_params(labelsize=9)
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(frameon=False, fontsize=8, loc="best", handlelength=1.2)
    return figure


def save_svg(figure: Figure, path: Path) -> None:
    """Text stays text, and the same figure gives the same bytes."""
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "unbraid"}):
        figure.savefig(path, metadata={"Date": None})


def _intervals(ax: Axes, table: pd.DataFrame, rows: Any, colour: str, mark: str, what: str) -> None:
    if len(table):
        ax.hlines(rows, table["low"], table["high"], color=colour, lw=0.8 if mark == "." else 1.6)
        ax.plot(table["hazard_ratio"], rows, mark, color=colour, markersize=5, label=what)


def _ratio_ticks(ax: Axes) -> None:
    low, high = ax.get_xlim()
    if high / low > WIDE_RATIO:
        ticks = 2 ** np.asarray(MaxNLocator(7, integer=True).tick_values(*np.log2([low, high])))
    else:
        ticks = np.asarray(MaxNLocator(9, steps=[1, 2, 2.5, 5]).tick_values(low, high))
    ax.set_xticks([tick for tick in ticks if low <= tick <= high])
    ax.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    ax.xaxis.set_minor_locator(NullLocator())


def _curve(ax: Axes, outcomes: pd.DataFrame, colour: str, label: str) -> None:
    time, event = outcomes["time"].to_numpy(), outcomes["event"].to_numpy()
    if not len(time):
        return
    times, survival, low, high = kaplan_meier(time, event)
    ax.fill_between(times, low, high, step="post", color=colour, alpha=0.13, linewidth=0)
    size = f"{label}: {len(time):,} ({counted(int(event.sum()), 'event')})"
    ax.step(times, survival, where="post", color=colour, linewidth=1.4, label=size)
    censored = 1 + np.flatnonzero(np.isin(times[1:], time[~event]))
    ax.plot(times[censored], survival[censored], "|", color=colour, ms=4, mew=0.5)


def kaplan_meier(time: Floats, event: Bools) -> Floats:
    """Rows of time, survival, and its 95% interval on the log(-log) scale, from time 0 on."""
    curve: Any = stats.ecdf(stats.CensoredData.right_censored(time, ~event)).sf
    with warnings.catch_warnings():
        # The interval is undefined where survival is 0 or 1, and is drawn there with no width.
        warnings.simplefilter("ignore", RuntimeWarning)
        interval = curve.confidence_interval(method="log-log")
    steps = np.array([curve.probabilities, interval.low.probabilities, interval.high.probabilities])
    steps = np.where(np.isnan(steps), curve.probabilities, steps)
    return np.column_stack([[0, 1, 1, 1], np.vstack([curve.quantiles, steps])])
