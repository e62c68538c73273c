"""What each context aims at."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from unbraid.base.errors import InputError, counted, listing
from unbraid.base.names import find, key, suggestion, text
from unbraid.base.omission import Omission
from unbraid.rows.labels import Naming
from unbraid.rows.survey import Survey
from unbraid.sources.numbers import is_missing
from unbraid.sources.row_info import are_row_numbers, as_text
from unbraid.sources.source import Source
from unbraid.sources.tables import read_table

Targets = Mapping[str, tuple[str, ...]]  # a context that aims at nothing known is absent
TARGET_HEADING = re.compile(r"target|gene|feature|symbol", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Subjects:
    """What `targets` can speak of."""

    contexts: Mapping[str, str]  # by every label that means one
    control: str | None
    parts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    features: Sequence[str]
    var: Any = None  # the table of features, whose columns may hold labels

    @property
    def labels(self) -> list[str]:
        """A part of a combination may have a target though it has no rows alone."""
        return list(
            dict.fromkeys([*self.contexts, *(p for own in self.parts.values() for p in own)])
        )


def read_targets(
    given: Any, survey: Survey, naming: Naming, source: Source, encoding: str | None
) -> tuple[Targets, list[Omission]]:
    """`given` is the option of `read`, which may name a column that the survey has tallied."""
    subjects = Subjects(
        contexts=naming.contexts | {name: name for name in naming.contexts.values()},
        control=naming.control,
        parts=naming.parts,
        features=[name for i, name in enumerate(source.columns) if i not in source.auxiliary],
        var=source.var,
    )
    if "targets" in survey.levels and not source.guides:
        given = _from_column(survey.levels["targets"], naming, str(given))
    return targets_of(given, subjects, encoding=encoding)


def targets_of(
    given: Any, subjects: Subjects, earlier: Targets | None = None, encoding: str | None = None
) -> tuple[Targets, list[Omission]]:
    """What `given` says; else what `earlier` does; else a label aims at the feature it names."""
    stated, strays = _by_context(_pairs(given, subjects, encoding), subjects)
    spelling = _spellings([*subjects.labels, *(n for v in stated.values() for n in v)], subjects)
    if measured := [n for n in stated.pop(subjects.control or "", ()) if n in spelling]:
        raise InputError(
            f"The control {subjects.control!r} is given the target {listing(measured)}. "
            "Take it out of `targets`, or name another control."
        )

    def own(label: str) -> tuple[str, ...] | None:
        if label in stated:
            return stated[label]
        parts = subjects.parts.get(label, ())
        if earlier and label in earlier and stated.keys().isdisjoint(parts):
            return earlier[label]
        if label in spelling:
            return (label,)
        found = [own(part) for part in parts]
        if not any(found):
            return None
        # A part that names no feature still aims at something, which was not measured.
        named = zip(parts, found, strict=True)
        return tuple(n for part, names in named for n in ((part,) if names is None else names))

    targets = {
        label: tuple(dict.fromkeys(spelling.get(name, name) for name in names))
        for label in sorted(set(subjects.contexts.values()))
        if label != subjects.control and (names := own(label))
    }
    unknown = sorted({name for names in stated.values() for name in names} - spelling.keys())
    kinds = [
        (unknown, "target", "not among the features"),
        (strays, "label", "in `targets` but not in the data"),
    ]
    return targets, [
        Omission(f"{counted(len(names), noun)} {what}: {listing(names)}.", tuple(names))
        for names, noun, what in kinds
        if names
    ]


def _spellings(names: Sequence[str], subjects: Subjects) -> dict[str, str]:
    """The feature that each name means, for those that mean one."""
    found = zip(names, find(names, subjects.features), strict=True)
    return {name: subjects.features[at[0]] for name, at in found if at}


def _by_context(
    pairs: Iterable[tuple[Any, Any]], subjects: Subjects
) -> tuple[dict[str, tuple[str, ...]], list[str]]:
    """The targets of each context or part, and the labels that are neither."""
    grouped: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for label, name in pairs:
        grouped[text(label)] += () if is_missing(name) else (text(name),)
    stated: dict[str, tuple[str, ...]] = {}
    strays, labels = [], subjects.labels
    for (label, names), found in zip(grouped.items(), find(grouped, labels), strict=True):
        if found:
            context = subjects.contexts.get(labels[found[0]], labels[found[0]])
            stated[context] = (*stated.get(context, ()), *names)
        else:
            strays.append(label)
    if strays and not stated:
        hint = suggestion(strays[0], labels)
        raise InputError(f"`targets` names no context: the data has no label {strays[0]!r}. {hint}")
    return stated, strays


def _pairs(given: Any, subjects: Subjects, encoding: str | None) -> Iterable[tuple[Any, Any]]:
    """Each label with each of its targets."""
    if given is None:
        return ()
    if isinstance(given, pd.Series):
        return given.explode().items()
    if isinstance(given, Mapping):
        return pd.Series(dict(given), dtype=object).explode().items()
    if isinstance(given, pd.DataFrame):
        return _from_table(given.reset_index(), subjects, "`targets`")
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            "`targets` is a mapping from a label to its features, the path of a two-column file, "
            f"or the name of a column, not a {type(given).__name__}."
        )
    if Path(given).is_file():
        return _from_table(read_table(given, text=True, encoding=encoding), subjects, str(given))
    name, var = os.fspath(given), subjects.var
    headings = [] if var is None else [text(heading) for heading in var.columns]
    if not (found := find([name], headings)[0]):
        known = f" {suggestion(name, headings)}" if headings else ""
        raise InputError(
            f"`targets` is {name!r}: neither a file nor a column of the data or of `var`.{known}"
        )
    # Most features' entries name no context, as in a column of gene symbols.
    pairs = [(label, feature) for feature, label in var.iloc[:, found[0]].dropna().items()]
    places = find([label for label, _ in pairs], subjects.labels)
    return [pair for pair, place in zip(pairs, places, strict=True) if place]


def _from_column(
    tally: Iterable[tuple[str, str]], naming: Naming, heading: str
) -> dict[str, list[str]]:
    """`tally` has each label with each value that the column has beside it."""
    values: dict[str, dict[frozenset[str], str]] = defaultdict(dict)
    for label, value in tally:
        if label in naming.contexts and not is_missing(value):
            values[label].setdefault(frozenset(map(key, naming.split(value))), value)
    inert = {key(value) for label in naming.controls for value in [label, *values[label].values()]}
    targets = {}
    for label in naming.contexts:
        if len(own := sorted(values[label].values())) > 1 and label not in naming.controls:
            raise InputError(
                f"The column {heading!r} gives the context {label!r} different targets: "
                f"{listing(own)}. Each context needs the same in all of its rows."
            )
        parts = [part for value in own for part in naming.split(value)]
        targets[label] = [n for n in parts if label in naming.controls or key(n) not in inert]
    return targets


def _from_table(table: pd.DataFrame, subjects: Subjects, origin: str) -> list[tuple[Any, Any]]:
    """The columns are known by what they hold, so their order and any others do not matter."""
    headings = [text(heading) for heading in table.columns]
    # A file without a header has its first pair where the header would be.
    cells = [as_text([heading, *table.iloc[:, i]]) for i, heading in enumerate(headings)]
    filled = [i for i, column in enumerate(cells) if not all(map(is_missing, column))]
    if len(filled) > 2:
        filled = [i for i in filled if not are_row_numbers(cells[i][1:])]
    if len(filled) < 2:
        raise InputError(
            f"{origin} has {counted(len(filled), 'column')}. A targets file has two, a context's "
            "label and the feature it targets, with a row for each target."
        )

    def matches(i: int, names: Sequence[str]) -> int:
        return sum(map(bool, find(cells[i].unique(), names)))

    headed = {i: bool(TARGET_HEADING.search(headings[i])) for i in filled}
    aims = {i: "target" in key(headings[i]) for i in filled}
    label = max(filled, key=lambda i: (matches(i, subjects.labels), not aims[i], not headed[i]))
    others = {i: matches(i, subjects.features) for i in filled if i != label}
    rank = {i: (others[i] > 0, aims[i], headed[i]) for i in others}
    best = [i for i in others if rank[i] == max(rank.values())]
    target = max(best, key=others.__getitem__)
    if rivals := [
        i
        for i in best
        if not cells[i][1:].equals(cells[target][1:]) and 2 * others[i] >= others[target]
    ]:
        either = listing(headings[i] for i in [target, *rivals])
        raise InputError(
            f"In {origin}, the targets could be in {either}. "
            "Keep a column of labels and one of targets, with a row for each target."
        )
    first = 0 if find(cells[label][:1], subjects.labels)[0] else 1
    if first == len(cells[label]):
        raise InputError(f"{origin} has no row that gives a context of the data its target.")
    return list(zip(cells[label][first:], cells[target][first:], strict=True))
