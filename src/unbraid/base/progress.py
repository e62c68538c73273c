"""Progress bars on standard error, for work that turns out to be long."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

QUIET_SECONDS = 1.0  # a bar that lives for less is only a flicker


def tracked(items: Iterable[Item], what: str, total: int | None = None) -> Iterable[Item]:
    """Yield `items`, with a bar if standard error is a terminal."""
    return tqdm(items, desc=what, total=total, delay=QUIET_SECONDS, disable=None, leave=False)
