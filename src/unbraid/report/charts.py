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
    INK,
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
PANEL_WIDTH = 270.0
OUTCOME_WIDTH = 50.0
LONGEST_LABEL = 130.0
MOST_FIT_ROWS = 30


def feature_panels(findings: Findings, n: int) -> dict[str, Drawing]:
    """For each hidden variable, bars of its `n` largest total effects, all on one scale."""
    tops = {name: findings.top_features(name, n) for name in findings.hidden.index}
    longest = max((abs(top.iloc[0]) for top in tops.values()), default=0.0) or 1.0
    labels = {
        k: _fitted(str(k), LONGEST_LABEL, FONT_SIZE) for top in tops.values() for k in top.index
    }
    left = max((text_width(label) + 4 for label in labels.values()), default=0.0)
    return {
        name: _feature_panel(findings, name, top[top != 0], labels, left, longest)
        for name, top in tops.items()
    }


def _feature_panel(
    findings: Findings,
    name: str,
    top: pd.Series,
    labels: Mapping[Hashable, str],
    left: float,
    longest: float,
) -> Drawing:
    """The bars follow the hidden variable. The words beside them follow its first context."""
    width, push = PANEL_WIDTH, findings.push(name) if findings.joins_hidden else 0
    right = width - OUTCOME_WIDTH * abs(push)
    shown = _fitted(name, width - text_width(findings.suffix, 13) - 6, 14)
    heading = [
        Text(0, 9, shown, size=13, bold=True),
        *[Text(width, 9, findings.suffix, MUTED, "right", 13)] * bool(findings.suffix),
    ]
    marks: list[Mark] = [
        Drawing(0, 0, heading, tip=name, subject=(findings.hidden_noun, name)),
        Line([(0, 21), (width, 21)], RULE),
        Text(0, 31, "Change in SD as it rises by 1 SD", MUTED, size=SMALL_FONT_SIZE),
    ]
    if push:
        label = findings.hits[name][0]
        under = Text(
            width, 31, f"In {_fitted(label, 95, FONT_SIZE)}", MUTED, "right", SMALL_FONT_SIZE
        )
        marks.append(Drawing(0, 0, [under], tip=label, subject=("context", label)))
    for k, (feature, value) in enumerate(top.items()):
        row = [
            Text(0, ROW / 2, labels[feature]),
            *_bar(
                left, right - left - 38, abs(value) / longest, POSITIVE if value > 0 else NEGATIVE
            ),
            Text(right, ROW / 2, signed(value), MUTED, "right", SMALL_FONT_SIZE),
        ]
        if push:
            outcome = "rises ↑" if push * value > 0 else "falls ↓"
            row.append(Text(width, ROW / 2, outcome, INK, "right", SMALL_FONT_SIZE))
        subject = "feature", str(feature)
        marks.append(Drawing(width, ROW, row, y=40 + k * ROW, tip=str(feature), subject=subject))
    return Drawing(width, 40 + len(top) * ROW, marks)


def worst_fitted(findings: Findings) -> pd.DataFrame:
    """`effect_size` and `fit` of the contexts with an effect, the least explained first."""
    active = findings.contexts.loc[list(findings.active), ["effect_size", "fit"]]
    return active.astype(float).sort_values("fit", kind="stable")


def _fitted(name: str, width: float, size: float) -> str:
    tries = (shortened(name, most) for most in range(LONGEST_NAME, 2, -1))
    return next(text for text in tries if text_width(text, size) <= width)


def fit_chart(findings: Findings) -> Drawing:
    """For each context with an effect, its size and the share of it that the model explains."""
    table, say = worst_fitted(findings), findings.vocabulary.say
    if table.empty:
        return paragraph(say("No context had an effect to explain."))
    shown = table.head(MOST_FIT_ROWS)
    labels = [shortened(str(label)) for label in shown.index]
    first, room = max(map(text_width, labels)) + 14, 150.0
    second = first + room + 70
    largest = max((size for size in table["effect_size"] if 0 < size < np.inf), default=1.0)
    marks: list[Mark] = [
        Text(first, ROW / 2, "Share of its change explained", MUTED, size=SMALL_FONT_SIZE),
        Text(second, ROW / 2, "Effect size (SD)", MUTED, size=SMALL_FONT_SIZE),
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
        marks.append(
            Drawing(
                0,
                ROW,
                row,
                y=(k + 1.25) * ROW,
                tip=str(shown.index[k]),
                subject=("context", str(shown.index[k])),
            )
        )
    chart = Drawing(second + room + 56, (len(shown) + 1.25) * ROW, marks)
    note = (
        f"Only the {len(shown)} worst fitted of {len(table):,} contexts with an effect are drawn."
    )
    return stack([chart, paragraph(say(note) if len(shown) < len(table) else "", chart.width)], 8)


def _bar(left: float, room: float, share: float, colour: str) -> list[Mark]:
    filled = room * min(max(share, 0.0), 1.0)
    return [Box(left, 4, room, ROW - 8, WASH), Box(left, 4, filled, ROW - 8, colour)]
