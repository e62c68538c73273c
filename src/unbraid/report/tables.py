"""Tables as the page's script takes them: a list of values a column, and each name stored once.

The script shows a table whole, or on the view of a name the rows that hold it.
"""

import tomllib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.arrays import Bools
from unbraid.base.findings import DETECTED
from unbraid.base.rounding import rounded
from unbraid.base.vocabulary import Vocabulary

NAME_FORMS = ("context", "feature", "latent", "confounder", "latent-edge", "feature-edge")
WORD_FORMS = ("text", "term", "note", "latents")


@dataclass(frozen=True, eq=False)
class Table:
    kind: str  # under which `columns` explains it
    title: str
    frame: pd.DataFrame
    faint: Bools | None = None  # the rows that are not findings
    note: str = ""  # on what is left out
    about: str = ""  # the column of which each name has one row: its view shows that as facts


@dataclass
class Tables:
    """Collects the tables of a page, and the names in them."""

    vocabulary: Vocabulary
    stored: dict[str, dict[str, Any]] = field(default_factory=dict)
    _positions: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))

    @property
    def names(self) -> dict[str, list[str]]:
        return {kind: list(self._positions[kind]) for kind in NAME_FORMS}

    def positions(self, kind: str, names: Iterable[Any]) -> list[int]:
        known = self._positions[kind]
        return [known.setdefault(str(name), len(known)) for name in names]

    def add(self, key: str, table: Table, blanks: dict[str, str]) -> None:
        say, frame = self.vocabulary.say, table.frame
        filled = [name for name in frame if (frame[name].notna() & (frame[name] != "")).any()]
        self.stored[key] = {
            "kind": table.kind,
            "title": say(table.title),
            "note": say(table.note),
            "about": table.about,
            "length": len(frame),
            "faint": [] if table.faint is None else np.flatnonzero(table.faint).tolist(),
            "columns": [self._column(table.kind, frame[name], blanks) for name in filled],
        }

    def _column(self, kind: str, values: pd.Series, blanks: dict[str, str]) -> dict[str, Any]:
        title, form, meaning = _described(kind, values, blanks)
        say = self.vocabulary.say
        described = {
            "name": values.name,
            "title": say(title),
            "form": form,
            "meaning": say(meaning),
        }
        if form not in NAME_FORMS and form not in WORD_FORMS:
            return described | {"values": _numbers(values, form)}
        codes, levels = pd.factorize(values)
        if form in NAME_FORMS:
            positions = np.array([*self.positions(form, levels), -1])
            return described | {"values": positions[codes].tolist()}
        words = [say(str(level)) if form == "term" else str(level) for level in levels]
        return described | {"values": codes.tolist(), "levels": words}


def _described(kind: str, values: pd.Series, blanks: dict[str, str]) -> list[str]:
    """A column's title, form and meaning."""
    name, glossary = str(values.name), _glossary()
    entry = glossary.get(kind, {}).get(name) or glossary["any"].get(name)
    if not entry:
        return [name.replace("_", " ").capitalize(), _form_of(values), ""]
    return [part.format(**blanks, detected=DETECTED) for part in [*entry, ""][:3]]


@cache
def _glossary() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads((files("unbraid.report") / "columns.toml").read_text(encoding="utf-8"))


def _form_of(values: pd.Series) -> str:
    if pd.api.types.is_bool_dtype(values):
        return "flag"
    if pd.api.types.is_integer_dtype(values):
        return "count"
    return "number" if pd.api.types.is_numeric_dtype(values) else "text"


def _numbers(values: pd.Series, form: str) -> list[float | None]:
    numbers = values.to_numpy(float, na_value=np.nan)
    numbers = numbers if form == "count" else rounded(numbers)
    return np.where(np.isfinite(numbers), numbers, None).tolist()  # type: ignore[call-overload]
