"""A heat map as a drawing, in blocks that each fit a printed page."""

import numpy as np
import pandas as pd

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
from unbraid.report.maps import HeatMap

MOST_ROWS = 180
MOST_COLUMNS = 60
BLOCK_ROWS = 60
RULE_EVERY = 5  # cells between the faint lines that lead the eye to a label
GRID_WIDTH = 860.0
NUMBERED_CELL = 30.0  # the narrowest that holds a number
STEPS = 10  # shades on each side of zero
PALETTE = [
    blend(PAPER, POSITIVE if step > 0 else NEGATIVE, abs(step) / STEPS)
    for step in range(-STEPS, STEPS + 1)
]


def heat_map_panels(whole: HeatMap) -> list[Drawing]:
    """The blocks of the map, and last its key."""
    if whole.values.empty:
        return []
    shown = whole.largest(MOST_ROWS, MOST_COLUMNS)
    values, suffix = shown.values, shown.suffixes[0]
    indent = max(text_width(f"{shortened(str(label))} {suffix}") for label in values.index) + 8
    blocks = np.array_split(np.arange(len(values)), -(-len(values) // BLOCK_ROWS))
    captions = (paragraph(line, 340) for line in [shown.meaning, *shown.notes])
    return [
        *(_block(shown, values.iloc[rows], indent) for rows in blocks),
        stack([_colour_key(shown.limit), *captions], 3),
    ]


def _block(shown: HeatMap, values: pd.DataFrame, left: float) -> Drawing:
    columns, numbers = values.columns.tolist(), values.to_numpy(float)
    names, (row_suffix, suffix) = [shortened(name) for name in columns], shown.suffixes
    longest = max(text_width(name, SMALL_FONT_SIZE) for name in [*names, suffix])
    width = min(GRID_WIDTH // len(names), float(np.clip(longest + 8, 48, 110)))
    numbered, upright = width >= NUMBERED_CELL, longest > width
    height = 18.0 if numbered else 13.0
    top = longest + text_width(suffix) + 8 if upright else LINE_HEIGHT * (1 + bool(suffix)) + 4
    xs, ys = left + width * np.arange(len(names)), top + height * np.arange(len(values))
    right, bottom = xs[-1] + width, ys[-1] + height

    marks: list[Mark] = [
        *(Line([(x, top), (x, bottom)], RULE, 0.5) for x in xs[RULE_EVERY::RULE_EVERY]),
        *(Line([(left, y), (right, y)], RULE, 0.5) for y in ys[RULE_EVERY::RULE_EVERY]),
        Box(left, top, right - left, bottom - top, stroke=RULE),
    ]
    for x, column, name in zip(xs + width / 2, columns, names, strict=True):
        if upright:
            lines = [
                Text(x, top - 5, f"{name} {suffix}".rstrip(), size=SMALL_FONT_SIZE, upright=True)
            ]
        else:
            lines = [Text(x, LINE_HEIGHT / 2, name, INK, "center", SMALL_FONT_SIZE)]
            lines += [Text(x, top - 12, suffix, MUTED, "center", SMALL_FONT_SIZE)] * bool(suffix)
        marks.append(Drawing(0, 0, lines, subject=(shown.kinds[1], column)))
    for y, label in zip(ys + height / 2, values.index, strict=True):
        name = f"{shortened(label)} {row_suffix}".rstrip()
        words = Text(left - 6, y, name, INK, "right", SMALL_FONT_SIZE)
        marks.append(Drawing(0, 0, [words], subject=(shown.kinds[0], label)))

    limit, labels = shown.limit, values.index.tolist()
    for i, j in np.argwhere(~np.isnan(numbers)).tolist():
        number = numbers[i, j]
        shade = int(np.clip(np.ceil(abs(number) / limit * STEPS), 0, STEPS) * np.sign(number))
        pair = f"{labels[i]} {row_suffix}".rstrip(), f"{columns[j]} {suffix}".rstrip()
        cell: list[Mark] = [Box(xs[j], ys[i], width, height, PALETTE[shade + STEPS])]
        if numbered:
            colour = PAPER if abs(shade) > 0.7 * STEPS else INK
            middle = xs[j] + width / 2, ys[i] + height / 2
            cell.append(Text(*middle, signed(number, ".1f"), colour, "center", SMALL_FONT_SIZE))
        marks.append(Drawing(0, 0, cell, tip=f"{' on '.join(pair)}: {signed(number)}"))
    marks += [
        Box(x, y, width, height, stroke=INK)
        for y, label in zip(ys, labels, strict=True)
        for x, column in zip(xs, columns, strict=True)
        if (label, column) in shown.framed
    ]
    return Drawing(right + 1, bottom + 1, marks)


def _colour_key(limit: float) -> Drawing:
    low, high = f"{signed(-limit, 'g')} or less", f"{signed(limit, 'g')} or more"
    left, step = text_width(low, SMALL_FONT_SIZE) + 4, 7.0
    right = left + step * len(PALETTE) + 6
    marks: list[Mark] = [
        Text(0, 7, low, MUTED, size=SMALL_FONT_SIZE),
        *(Box(left + k * step, 2, step, 10, colour) for k, colour in enumerate(PALETTE)),
        Text(right, 7, high, MUTED, size=SMALL_FONT_SIZE),
    ]
    return Drawing(right + text_width(high, SMALL_FONT_SIZE), LINE_HEIGHT, marks)
