"""Names, tables and lists laid out to fit a screen."""

import textwrap
from collections.abc import Iterable, Sequence

WIDTH = 100
MOST_ROWS = 8  # of each list, so that the whole fits on a screen
MOST_NAMES = 4
LONGEST_NAME = 28


def shortened(name: str, most: int = LONGEST_NAME) -> str:
    """One printable line. The middle is what goes, since related names differ at their ends."""
    line = "".join(letter if letter.isprintable() else " " for letter in name)
    tail = (most - 1) // 2
    return line if len(line) <= most else f"{line[: most - 1 - tail]}…{line[-tail:]}"


def some_names(names: Sequence[str], most: int = MOST_NAMES) -> str:
    """The first few names, and a count of the rest."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(shortened(name) for name in names[:most]) + rest


def aligned(header: list[str], rows: list[list[str]], attribute: str) -> list[str]:
    """The first rows in columns, and a line that says `attribute` holds the rest."""
    if not rows:
        return []
    shown = [header, *([f"  {row[0]}", *row[1:]] for row in rows[:MOST_ROWS])]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = [
        "   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width)
        for row in shown
    ]
    if len(rows) > MOST_ROWS:
        lines.append(f"  and {len(rows) - MOST_ROWS:,} more in `{attribute}`")
    return [line.rstrip() for line in lines]


def bullets(title: str, items: Iterable[str]) -> list[str]:
    lines = [line for item in items for line in wrapped(item, "  - ")]
    return [title, *lines] if lines else []


def wrapped(text: str, bullet: str = "") -> list[str]:
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_on_hyphens=False,
    )


def paragraphs(sections: Iterable[Sequence[str]]) -> str:
    """The sections that have any lines, with a blank line between them."""
    return "\n\n".join("\n".join(lines) for lines in sections if lines)
