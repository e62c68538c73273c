"""Labels such as `A+B`, which name several interventions at once."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from unbraid.base.names import key
from unbraid.sources.source import LIST_SEPARATOR

USUAL_SEPARATORS = "+|"
# Guides carry their strand, as in CCNE2_+_9590, and cell types their markers, as in CD4+ T.
_BETWEEN_NAMES = r"(?<=[^\s_+|(:/-]){0}(?=[^\s_+|):/.-])|(?<=\S) {0} (?=\S)"


@dataclass(frozen=True)
class Splitter:
    """Cuts a label into its parts. The items of a list are parts whatever the separators."""

    separators: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, separator: str | None, labels: Mapping[str, int], is_control: Callable[[str], bool]
    ) -> "Splitter":
        """With no `separator`, each usual one that the labels bear out."""
        if separator is not None:
            return cls((separator,) if separator else ())
        known = set(map(key, labels))

        def shows_parts(parts: list[str]) -> bool:
            others = [part for part in parts if not is_control(part)]
            # A+ctrl is how some screens write A, so A need not be a label of its own.
            return len(parts) > 1 and (len(others) == 1 or known.issuperset(map(key, others)))

        return cls(
            tuple(
                mark
                for mark in USUAL_SEPARATORS
                if any(shows_parts(cls((mark,))(label)) for label in labels if mark in label)
            )
        )

    def __call__(self, label: str) -> list[str]:
        if LIST_SEPARATOR in label:
            return label.split(LIST_SEPARATOR)
        if not (present := [mark for mark in self.separators if mark in label]):
            return [label]
        patterns = [
            _BETWEEN_NAMES.format(re.escape(mark)) if mark in USUAL_SEPARATORS else re.escape(mark)
            for mark in present
        ]
        parts = [part.strip() for part in re.split("|".join(patterns), label)]
        return parts if all(parts) else [label]

    def joined(self, parts: list[str]) -> str:
        return (self.separators or USUAL_SEPARATORS)[0].join(parts)


def combined(
    labels: Mapping[str, int], split: Splitter, is_control: Callable[[str], bool]
) -> tuple[dict[str, str], dict[str, tuple[str, ...]]]:
    """One name for the labels that have the same parts, and the parts of each combination.

    `labels` counts rows, and holds no control. A part that is a control does nothing.
    """
    commonest = sorted(labels, key=lambda label: (-labels[label], label))
    pieces = {label: split(label) for label in commonest}
    spelling: dict[str, str] = {}
    for label in sorted(commonest, key=lambda label: len(pieces[label]) > 1):
        for part in pieces[label]:
            spelling.setdefault(key(part), part)
    name_of: dict[str, str] = {}
    parts_of: dict[str, tuple[str, ...]] = {}
    names: dict[frozenset[str], str] = {}
    for label, parts in pieces.items():
        if len(parts) == 1:
            name_of[label] = label
            continue
        active = list(dict.fromkeys(spelling[key(part)] for part in parts if not is_control(part)))
        as_typed = len(active) == len(parts) and LIST_SEPARATOR not in label
        name = names.setdefault(frozenset(active), label if as_typed else split.joined(active))
        name_of[label] = name
        if len(active) > 1:
            parts_of.setdefault(name, tuple(active))
    return name_of, parts_of
