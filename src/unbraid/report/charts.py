"""Bar charts: top features, and the fit of each context."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from unbraid.base.findings import Findings
from unbraid.base.plaintext import LONGEST_NAME, shortened
from unbraid.report.drawing import (
    ACCENT,
    FAINT,
    FONT_SIZE,
    MUTED,
    NEGATIVE,
    POSITIVE,
    RULE,
    SMALL_FONT_SIZE,
    WASH,
    Box,
    Drawing,
    Line,
    Mark,
    Text,
    paragraph,
    signed,
    stack,
    text_width,
)

ROW = 16.0
PANEL_WIDTH = 216.0
LONGEST_LABEL = 130.0
MOST_FIT_ROWS = 30


def feature_panels(findings: Findings, n: int) -> dict[str, Drawing]:
    """For each hidden variable, bars of its `n` largest responses, all on one scale."""
    tops = {name: findings.top_features(name, n) for name in findings.hidden.index}
    longest = max((abs(top.iloc[0]) for top in tops.values()), default=0.0) or 1.0
    labels = {
        k: _fitted(str(k), LONGEST_LABEL, FONT_SIZE) for top in tops.values() for k in top.index
    }
    left = max((text_width(label) + 4 for label in labels.values()), default=0.0)
    return {name: _feature_panel(name, top, labels, left, longest) for name, top in tops.items()}


def _feature_panel(
    name: str, top: pd.Series, labels: Mapping[Hashable, str], left: float, longest: float
) -> Drawing:
    width = PANEL_WIDTH
    room = width - left - 38
    marks: list[Mark] = [
        Drawing(0, 0, [Text(0, 9, _fitted(name, width, 14), size=13, bold=True)], tip=name),
        Line([(0, 21), (width, 21)], RULE),
    ]
    for k, (feature, value) in enumerate(top.items()):
        row = [
            Text(0, ROW / 2, labels[feature]),
            *_bar(left, room, abs(value) / longest, POSITIVE if value > 0 else NEGATIVE),
            Text(width, ROW / 2, signed(value), MUTED, "right", SMALL_FONT_SIZE),
        ]
        marks.append(Drawing(width, ROW, row, y=26 + k * ROW, tip=str(feature)))
    return Drawing(width, 26 + len(top) * ROW, marks)


def _fitted(name: str, width: float, size: float) -> str:
    tries = (shortened(name, most) for most in range(LONGEST_NAME, 2, -1))
    return next(text for text in tries if text_width(text, size) <= width)


def fit_chart(findings: Findings) -> Drawing:
    """For each context with an effect, its size and the share of it that the model explains."""
    active = findings.contexts.loc[list(findings.active)]
    table = active[["effect_size", "fit"]].astype(float).sort_values("fit", kind="stable")
    if table.empty:
        return paragraph("No context had an effect to explain.")
    shown = table.head(MOST_FIT_ROWS)
    labels = [shortened(str(label)) for label in shown.index]
    first, room = max(map(text_width, labels)) + 14, 200.0
    second = first + room + 70
    largest = max((size for size in table["effect_size"] if 0 < size < np.inf), default=1.0)
    marks: list[Mark] = [
        Text(first, ROW / 2, "Share of its change explained", MUTED, size=SMALL_FONT_SIZE),
        Text(second, ROW / 2, "Effect size", MUTED, size=SMALL_FONT_SIZE),
    ]
    for k, (label, (size, fit)) in enumerate(zip(labels, shown.to_numpy(), strict=True)):
        row: list[Mark] = [Text(0, ROW / 2, label)]
        for left, share, text, colour in (
            (first, fit, f"{fit:.0%}", ACCENT),
            (second, size / largest, f"{size:.3g}", FAINT),
        ):
            known = not np.isnan(share)
            row += _bar(left, room, share if known else 0.0, colour)
            words = text if known else "n/a"
            row.append(Text(left + room + 6, ROW / 2, words, MUTED, size=SMALL_FONT_SIZE))
        marks.append(Drawing(0, ROW, row, y=(k + 1.25) * ROW, tip=str(shown.index[k])))
    chart = Drawing(second + room + 56, (len(shown) + 1.25) * ROW, marks)
    note = (
        f"Only the {len(shown)} worst fitted of {len(table):,} contexts with an effect are drawn."
    )
    return stack([chart, paragraph(note if len(shown) < len(table) else "", chart.width)], 8)


def _bar(left: float, room: float, share: float, colour: str) -> list[Mark]:
    filled = room * min(max(share, 0.0), 1.0)
    return [Box(left, 4, room, ROW - 8, WASH), Box(left, 4, filled, ROW - 8, colour)]
