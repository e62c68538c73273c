"""From labels as they were typed to contexts."""

import fnmatch
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from unbraid.base.errors import InputError, counted, listing
from unbraid.base.names import key, suggestion
from unbraid.base.omission import Omission
from unbraid.rows.combinations import Splitter, combined
from unbraid.sources.source import LIST_SEPARATOR

MISSING = ("", "NA", "NaN", "nan")
# Rows are left out by giving them a label that says why: "Left out 3 rows with no batch."
LEFT_OUT = "\0"
NOT_FINITE = f"{LEFT_OUT}a missing or infinite value"
POOLED = "\1pooled"  # the label of every row whose contexts are in a table of guides
# If no control is named, these still do nothing as a part of a combination.
USUAL_CONTROLS = ("ctrl", "control", "nt", "non-targeting")


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The names that are `pattern`, or else that fit it: `NT-*`, or `re:` and an expression."""
    names, wanted = list(names), key(pattern)
    if exact := [name for name in names if key(name) == wanted]:
        return exact
    expression = _expression(pattern)
    return [name for name in names if expression and expression.fullmatch(name)]


def _expression(pattern: str) -> re.Pattern[str] | None:
    if not (pattern.startswith("re:") or {"*", "?"} & set(pattern)):
        return None
    source = pattern[3:] if pattern.startswith("re:") else fnmatch.translate(pattern)
    try:
        return re.compile(source, re.IGNORECASE)
    except re.error as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}.") from None


@dataclass(frozen=True)
class LabelRule:
    """Which rows count, judged by their label alone."""

    missing: frozenset[str]
    exclude: tuple[str, ...] = ()

    @classmethod
    def of(cls, missing: Sequence[str], exclude: Sequence[str]) -> "LabelRule":
        """A list that includes "" is complete, so that NA can be a label."""
        return cls(frozenset(missing if "" in missing else (*MISSING, *missing)), tuple(exclude))

    @cached_property
    def _patterns(self) -> tuple[set[str], set[str], list[re.Pattern[str]]]:
        expressions = [found for found in map(_expression, self.exclude) if found]
        # The usual words go by their exact spelling, since Na is sodium.
        return set(map(key, self.missing - set(MISSING))), set(map(key, self.exclude)), expressions

    def is_missing(self, label: str) -> bool:
        added = self._patterns[0]
        return label in self.missing or bool(added and key(label) in added)

    @cached_property
    def _verdicts(self) -> dict[str, bool]:
        return {}  # every block asks again, of up to 20,000 labels

    def keeps(self, label: str) -> bool:
        if (verdict := self._verdicts.get(label)) is None:
            verdict = self._verdicts[label] = self._judged(label)
        return verdict

    def _judged(self, label: str) -> bool:
        _, keys, expressions = self._patterns
        if label == POOLED:
            return True
        if label.startswith(LEFT_OUT) or self.is_missing(label):
            return False
        return not (keys and key(label) in keys) and not any(
            expression.fullmatch(label) for expression in expressions
        )


def spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each label, the commonest of those that differ only in case or Unicode form."""
    groups = defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        groups[key(label)].append(label)
    return {label: unicodedata.normalize("NFC", groups[key(label)][0]) for label in counts}


@dataclass(frozen=True)
class Naming:
    """What the labels mean. Both mappings go by the label as it was typed."""

    contexts: dict[str, str]  # of the labels that are kept
    controls: dict[str, str]  # of the controls: the name of each before they were pooled
    parts: dict[str, tuple[str, ...]]  # by context, for combinations
    excluded: tuple[str, ...]  # contexts that `exclude` names
    split: Splitter
    omissions: list[Omission]

    @property
    def control(self) -> str | None:
        return next((self.contexts[typed] for typed in self.controls), None)


def name_contexts(
    counts: Counter[str],
    rule: LabelRule,
    controls: Sequence[str],
    separator: str | None,
    origin: str,
) -> Naming:
    """`counts` has the rows of each label as it was typed."""
    real = {k: n for k, n in counts.items() if not (k.startswith(LEFT_OUT) or rule.is_missing(k))}
    spelt = spellings({label: count for label, count in real.items() if count})
    sizes: Counter[str] = Counter()
    for label, name in spelt.items():
        sizes[name] += real[label]
    is_control = _control_test(controls or [k for k in sizes if key(k) in USUAL_CONTROLS], sizes)
    split = Splitter.of(separator, sizes, is_control)
    inert = {name for name in sizes if _is_inert(name, split, is_control)}
    name_of, parts = combined({k: n for k, n in sizes.items() if k not in inert}, split, is_control)
    name_of |= {name: name.replace(LIST_SEPARATOR, "+") for name in inert}
    named = {label: name_of[name] for label, name in spelt.items()}
    kept = {label: name for label, name in named.items() if rule.keeps(label) and rule.keeps(name)}
    pooled = {label: kept[label] for label in kept if controls and spelt[label] in inert}
    for control in controls:
        _check_control(control, set(pooled.values()), named, split, rule, origin)
    names = sorted(set(pooled.values()))
    omissions = _left_out(counts, real, named, kept, rule) + _merged(spelt, kept)
    if len(names) > 1:
        message = f"Pooled the controls {listing(names)} under the label {names[0]!r}."
        omissions.append(Omission(message, tuple(names)))
    contexts = kept | dict.fromkeys(pooled, min(names, default=""))
    remaining = set(contexts.values())
    return Naming(
        contexts=contexts,
        controls=pooled,
        parts={name: own for name, own in parts.items() if name in remaining},
        excluded=tuple({name for label, name in named.items() if label not in kept}),
        split=split,
        omissions=omissions,
    )


def _control_test(controls: Sequence[str], labels: Iterable[str]) -> Callable[[str], bool]:
    """Whether a label, or a part of one, is among `controls`. A real label is no pattern."""
    keys, known = set(map(key, controls)), set(map(key, labels))
    found = [_expression(control) for control in controls if key(control) not in known]
    return lambda name: key(name) in keys or any(e and e.fullmatch(name) for e in found)


def _is_inert(label: str, split: Splitter, is_control: Callable[[str], bool]) -> bool:
    """The pattern `NT*` fits all of `NT1+A`, which is nevertheless A."""
    inert = list(map(is_control, split(label)))
    return all(inert) if any(inert) else is_control(label)


def _check_control(
    control: str,
    pooled: set[str],
    named: Mapping[str, str],
    split: Splitter,
    rule: LabelRule,
    origin: str,
) -> None:
    if rule.is_missing(control):
        raise InputError(
            f"The control {control!r} marks a missing label, and unlabelled rows are never taken "
            "as controls. If it is a real label, give `missing_label=''`."
        )
    if matching(control, [*pooled, *(part for name in pooled for part in split(name))]):
        return
    if any(not rule.keeps(label) for label in matching(control, named)):
        raise InputError(f"The control {control!r} is also left out by `exclude`. Drop one.")
    raise InputError(
        f"No row of {origin} is labelled {control!r}. "
        f"{suggestion(control, sorted(set(named.values())))} "
        "`control` takes a label, a list of labels or a pattern such as 'NT-*'."
    )


def _merged(spelt: Mapping[str, str], kept: Mapping[str, str]) -> list[Omission]:
    omissions = []
    sizes = Counter(spelt[label] for label in kept)
    if merged := sorted(label for label in kept if sizes[spelt[label]] > 1):
        message = f"Merged labels that differ only in case or Unicode form: {listing(merged)}."
        omissions.append(Omission(message, tuple(merged)))
    renamed = {spelt[k]: name for k, name in kept.items() if LIST_SEPARATOR not in k}
    if changed := sorted(label for label, name in renamed.items() if label != name):
        message = (
            f"Read {counted(len(changed), 'label')} by their parts, as {changed[0]!r} is "
            f"{renamed[changed[0]]!r}. To keep labels whole, give `separator=''`."
        )
        omissions.append(Omission(message, tuple(changed)))
    return omissions


def _left_out(
    counts: Counter[str],
    real: Mapping[str, int],
    named: Mapping[str, str],
    kept: Mapping[str, str],
    rule: LabelRule,
) -> list[Omission]:
    reasons = {"a missing label": sum(n for label, n in counts.items() if rule.is_missing(label))}
    reasons |= {label[1:]: counts[label] for label in sorted(counts) if label.startswith(LEFT_OUT)}
    omissions = [
        Omission(f"Left out {counted(count, 'row')} with {reason}.")
        for reason, count in reasons.items()
        if count
    ]
    dropped = [k for k in sorted(real) if k not in kept and (k in named or not rule.keeps(k))]
    if dropped:
        rows = counted(sum(real[label] for label in dropped), "row")
        excluded = [label.replace(LIST_SEPARATOR, "+") for label in dropped]
        message = f"Excluded {counted(len(excluded), 'context')} ({rows}): {listing(excluded)}."
        omissions.append(Omission(message, tuple(excluded)))
    present = set(map(key, named))
    if empty := [k for k in sorted(real) if rule.keeps(k) and key(k) not in present]:
        message = f"Left out {counted(len(empty), 'context')} with no rows: {listing(empty)}."
        omissions.append(Omission(message, tuple(empty)))
    return omissions
