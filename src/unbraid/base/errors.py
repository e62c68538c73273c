"""The one error that bad input raises, and the wording its messages share."""

from collections.abc import Iterable


class InputError(ValueError):
    """The input cannot be used. The message names the cause and the remedy."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names for a message, and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def counted(number: int, noun: str) -> str:
    """Write "1 latent" or "2 latents"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
