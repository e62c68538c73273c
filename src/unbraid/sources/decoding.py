"""From a file's bytes to text."""

import io
import re
from typing import Any

import numpy as np

from unbraid.sources.location import Location

SNIFF_BYTES = 1 << 16


def detect_encoding(location: Location) -> str:
    from charset_normalizer import from_bytes

    with location.open() as stream:
        start = stream.read(SNIFF_BYTES)
    if len(start) == SNIFF_BYTES:
        start = start.rstrip(bytes(range(128, 256)))  # the cut may fall inside a character
    # Tables are not prose, so any decoding that is valid will do: the first in this order.
    candidates = ["utf_8", "utf_16", "cp1252"]
    matches = from_bytes(start, cp_isolation=candidates, threshold=np.inf)
    valid = {name for match in matches for name in match.could_be_from_charset}
    return next((name for name in candidates if name in valid), "utf_8")


def decoded(stream: Any, encoding: str) -> io.TextIOWrapper:
    """Text with any kind of line end, less a byte-order mark."""
    utf8 = re.fullmatch(r"utf[-_]?8", encoding, re.IGNORECASE)
    return io.TextIOWrapper(stream, encoding="utf-8-sig" if utf8 else encoding)
