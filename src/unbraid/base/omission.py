"""The record of what was left out or changed on the way to a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Omission:
    """`message` is one plain sentence; `names` lists in full what it concerns."""

    message: str
    names: tuple[str, ...] = ()
