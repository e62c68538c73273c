"""Matching names as people type them: case, outer spaces and Unicode form do not count."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from unbraid.base.errors import InputError, listing


def text(value: object) -> str:
    """A name or label as text. Spreadsheets and pandas store the label 1 as 1.0."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip()


def natural(name: str) -> tuple[str, str]:
    """A sort key by which guide2 comes before guide10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def key(name: object) -> str:
    """What all spellings of one name share."""
    return unicodedata.normalize("NFKC", text(name)).casefold()


def find(wanted: Iterable[str], names: Sequence[str]) -> list[list[int]]:
    """Where each wanted name stands in `names`: spelt exactly so if it is, else in any way."""
    exact, loose = defaultdict(list), defaultdict(list)
    for position, name in enumerate(names):
        exact[name].append(position)
        loose[key(name)].append(position)
    return [exact.get(text(name)) or loose.get(key(name), []) for name in wanted]


def suggestion(wanted: str, names: Iterable[str]) -> str:
    """A sentence that lists the names close to `wanted`, or failing that the first few."""
    keys, target = {name: key(name) for name in names}, key(wanted)
    alike = difflib.get_close_matches(target, keys.values(), n=8)
    close = [name for name, k in keys.items() if k in alike or k.startswith(target)]
    if close:
        return f"Close to it: {listing(close, most=12)}."
    return f"It has {listing(keys, most=12)}." if keys else "It has none."


def column(wanted: str, names: Sequence[str], origin: str) -> int:
    """The position of the one column with this name."""
    (found,) = find([wanted], names)
    if not found:
        raise InputError(f"{origin} has no column {wanted!r}. {suggestion(wanted, names)}")
    if len(found) > 1:
        raise InputError(f"{origin} has {len(found)} columns named {wanted!r}. Rename all but one.")
    return found[0]


def unnamed_features(width: int) -> tuple[str, ...]:
    """Names for the columns of a bare array."""
    return tuple(f"x{i}" for i in range(width))
