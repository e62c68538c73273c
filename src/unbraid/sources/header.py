"""Finding the header among the first rows of a text file or sheet."""

import re
from collections.abc import Collection, Sequence
from statistics import median_high

from unbraid.base.errors import InputError
from unbraid.base.names import key

_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")


def find_header(
    rows: Sequence[Sequence[str]], holding: Collection[str], origin: str
) -> tuple[int, list[str]]:
    """The header's index in `rows`, and a name for each field of a data row ("" if it has none).

    The header is the row that holds one of the names in `holding`. Failing that, it is the
    fullest row before the numbers start.
    """
    filled = {
        i: count for i, row in enumerate(rows) if (count := sum(bool(cell.strip()) for cell in row))
    }
    if not filled:
        raise InputError(f"{origin} is empty.")
    usual = median_high(list(filled.values())[len(filled) // 2 :])
    # A title has fewer cells than the data; a header may lack only the name of the row names.
    wide = [i for i, count in filled.items() if count >= max(min(usual, 2), usual // 2)]
    keys = {key(name) for name in holding}
    leading: list[int] = []
    for i in wide:
        if _has_number(rows[i]) and filled[i] >= usual and leading:
            break
        leading.append(i)
    named = [i for i in leading if keys & set(map(key, rows[i]))]
    if not named and keys:
        named = [i for i in wide if keys & set(map(key, rows[i]))][:1]
    # A first row of numbers, or one that is a field short, heads the rows that follow it.
    index = max(named or leading, key=lambda i: min(filled[i] + _blank_corner(rows, i), usual))
    return index, _names(rows[index], [rows[i] for i in wide if i > index])


def _has_number(row: Sequence[str]) -> bool:
    return any(_NUMBER.fullmatch(cell.strip()) for cell in row)


def _blank_corner(rows: Sequence[Sequence[str]], i: int) -> bool:
    return not rows[i][0].strip() or (i + 1 < len(rows) and len(rows[i]) + 1 == len(rows[i + 1]))


def _names(header: Sequence[str], data: Sequence[Sequence[str]]) -> list[str]:
    names = [cell.strip() for cell in header]
    width = median_high([len(row) for row in data] or [len(names)])
    if width == len(names) + 1:
        # R gives row names no heading; other programs end every data row with a separator.
        filled = any(row[-1].strip() for row in data if len(row) == width)
        return ["", *names] if filled else [*names, ""]
    return names if any(names[width:]) else names[:width]
