"""Effects and edges as heat maps, in blocks that each fit a printed page."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from unbraid.base.findings import DETECTED, Findings
from unbraid.base.plaintext import shortened
from unbraid.report.drawing import (
    INK,
    LINE_HEIGHT,
    MUTED,
    NEGATIVE,
    PAPER,
    POSITIVE,
    RULE,
    SMALL_FONT_SIZE,
    Box,
    Cells,
    Drawing,
    Line,
    Mark,
    Text,
    blend,
    paragraph,
    signed,
    stack,
    text_width,
)

MOST_ROWS = 240
MOST_COLUMNS = 100
BLOCK_ROWS = 100
RULE_EVERY = 5  # cells between the faint lines that lead the eye to a label
GRID_WIDTH = 860.0
SMALLEST_CELL = 10.0
NUMBERED_CELL = 36.0  # the narrowest that holds a number
STEPS = 10  # shades on each side of zero
PALETTE = [
    blend(PAPER, POSITIVE if step > 0 else NEGATIVE, abs(step) / STEPS)
    for step in range(-STEPS, STEPS + 1)
]


def heat_map(findings: Findings) -> list[Drawing]:
    """Contexts x latents, or intervened features x features. The last panel is the key."""
    if findings.shifts is not None:
        hits = findings.hits
        framed = {(label, name) for name, labels in hits.items() for label in labels}
        order = [*(label for labels in hits.values() for label in labels), *findings.shifts.index]
        rows = [
            k for k in dict.fromkeys(order) if k != findings.control and k in findings.shifts.index
        ]
        values = findings.shifts.loc[rows].dropna(how="all")
        meaning = "Mean shift, in standard deviations of the control. Outlined: the target."
        return _panels(values, framed, meaning, ("contexts", "latents"))
    assert findings.total_effects is not None
    meaning = (
        "Total effect of raising the row by one standard deviation, in standard deviations of "
        f"the column. Only effects with q up to {DETECTED} are drawn."
    )
    return _panels(_matrix(findings, findings.total_effects), (), meaning, ("causes", "effects"))


def edge_map(findings: Findings) -> list[Drawing]:
    """Causes x effects, which stays readable where lines tangle. The last panel is the key."""
    edges = findings.edges[findings.edges["identified"].to_numpy(bool)]
    if findings.ancestry:
        edges, meaning = edges.assign(strength=1.0), "Filled: the row is upstream of the column."
    else:
        meaning = "Direct effect of the row on the column, in standard deviations."
    meaning += " Only identified edges are drawn."
    return _panels(_matrix(findings, edges), (), meaning, ("causes", "effects"))


def _matrix(findings: Findings, edges: pd.DataFrame) -> pd.DataFrame:
    values = edges.pivot(index="cause", columns="effect", values="strength")
    rows, columns = ([name for name in findings.nodes if name in axis] for axis in values.axes)
    return values.loc[rows, columns]


def _panels(
    values: pd.DataFrame, framed: Collection[tuple[str, str]], meaning: str, nouns: tuple[str, str]
) -> list[Drawing]:
    if values.empty:
        return [paragraph("There is no effect to map.")]
    values = values.astype(float).fillna(0.0)
    shown = values.iloc[_largest(values, MOST_ROWS)]
    shown = shown.iloc[:, _largest(shown.T, MOST_COLUMNS)]
    notes = [
        f"Only the {kept} of {total:,} {noun} with the largest effects are drawn."
        for kept, total, noun in zip(shown.shape, values.shape, nouns, strict=True)
        if kept < total
    ]
    # Set by the rows' peaks, so that one huge effect does not bleach the rest. At least 1, so
    # that noise is never stretched into strong colours.
    limit = max(float(f"{shown.abs().max(axis=1).quantile(0.9):.2g}"), 1.0)
    indent = max(text_width(shortened(str(label))) for label in shown.index) + 8
    blocks = np.array_split(np.arange(len(shown)), -(-len(shown) // BLOCK_ROWS))
    return [
        *(_block(shown.iloc[rows], framed, limit, indent) for rows in blocks),
        stack([_colour_key(limit), *(paragraph(line, 680) for line in [meaning, *notes])], 3),
    ]


def _largest(values: pd.DataFrame, most: int) -> list[int]:
    """The positions, in order, of the rows with the largest peaks."""
    peaks = values.abs().max(axis=1).to_numpy()
    return sorted(np.argsort(-peaks, kind="stable")[:most].tolist())


def _block(
    values: pd.DataFrame, framed: Collection[tuple[str, str]], limit: float, left: float
) -> Drawing:
    columns, numbers = values.columns.tolist(), values.to_numpy()
    names = [shortened(str(name)) for name in columns]
    longest = max(map(text_width, names))
    width = float(np.clip(GRID_WIDTH // len(names), SMALLEST_CELL, np.clip(longest + 8, 52, 110)))
    numbered, upright = width >= NUMBERED_CELL, longest > width
    height = 18.0 if numbered else 12.0
    size = SMALL_FONT_SIZE if width > SMALLEST_CELL + 1 else 9.0
    top = (longest if upright else LINE_HEIGHT) + 6
    shades = np.rint(np.clip(numbers / limit, -1, 1) * STEPS).astype(int)

    xs, ys = left + width * np.arange(len(names)), top + height * np.arange(len(values))
    right, bottom = xs[-1] + width, ys[-1] + height
    marks: list[Mark] = [
        Cells(left, top, width, height, shades + STEPS, PALETTE),
        *(Line([(x, top), (x, bottom)], RULE, 0.5) for x in xs[RULE_EVERY::RULE_EVERY]),
        *(Line([(left, y), (right, y)], RULE, 0.5) for y in ys[RULE_EVERY::RULE_EVERY]),
        Box(left, top, right - left, bottom - top, stroke=RULE),
    ]
    for x, name in zip(xs + width / 2, names, strict=True):
        y = top - (5 if upright else 10)
        marks.append(Text(x, y, name, INK, "left" if upright else "center", size, upright=upright))
    for i, (y, label) in enumerate(zip(ys, values.index, strict=True)):
        marks.append(Text(left - 6, y + height / 2, shortened(str(label)), INK, "right", size))
        for j, name in enumerate(columns):
            if (label, name) in framed:
                marks.append(Box(xs[j], y, width, height, stroke=INK))
            if numbered and (shades[i, j] or (label, name) in framed):
                colour = PAPER if abs(shades[i, j]) > 0.7 * STEPS else INK
                number = signed(numbers[i, j], ".1f")
                marks.append(
                    Text(xs[j] + width / 2, y + height / 2, number, colour, "center", size)
                )
    return Drawing(right + 1, bottom + 1, marks)


def _colour_key(limit: float) -> Drawing:
    low, high = f"{signed(-limit, 'g')} or less", f"{signed(limit, 'g')} or more"
    left, step = text_width(low, SMALL_FONT_SIZE) + 4, 7.0
    right = left + step * len(PALETTE) + 6
    marks: list[Mark] = [
        Text(0, 7, low, MUTED, size=SMALL_FONT_SIZE),
        Cells(left, 2, step, 10, np.arange(len(PALETTE))[None], PALETTE),
        Text(right, 7, high, MUTED, size=SMALL_FONT_SIZE),
    ]
    return Drawing(right + text_width(high, SMALL_FONT_SIZE), LINE_HEIGHT, marks)
