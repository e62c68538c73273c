"""The reader's own words for rows, features, contexts and latents."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

_TERM = r"\b(?P<term>(?i:row|feature|context|latent))(?=s?\b)"
# Quotes and backticks hold names and code. An apostrophe inside a word opens no quote.
_QUOTED = r"""(?<!\w)(?:'[^']*'|"[^"]*"|`[^`]*`)"""


@dataclass(frozen=True)
class Vocabulary:
    """Text is written once, in the general terms, and `say` puts it in the reader's."""

    words: Mapping[str, str] = field(default_factory=dict)  # by the term that each replaces
    names: frozenset[str] = frozenset()  # users' names that hold a term, and must stay as typed

    def say(self, text: str) -> str:
        return self._pattern.sub(self._replacement, text) if self.words else text

    def sparing(self, names: Iterable[str]) -> "Vocabulary":
        at_risk = {name for name in names if re.search(_TERM, name)}
        return replace(self, names=self.names | at_risk) if self.words else self

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        spared = map(re.escape, sorted(self.names, key=len, reverse=True))
        return re.compile("|".join([_QUOTED, *spared, _TERM]))

    def _replacement(self, found: re.Match[str]) -> str:
        if not (term := found["term"]):
            return found[0]
        word = self.words.get(term.lower(), term)
        return word.capitalize() if term[0].isupper() else word


GENERAL = Vocabulary()
SINGLE_CELL = Vocabulary(
    {"row": "cell", "feature": "gene", "context": "perturbation", "latent": "programme"}
)
BULK = Vocabulary({**SINGLE_CELL.words, "row": "sample"})
