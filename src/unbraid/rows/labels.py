"""From labels as they were typed to contexts."""

import fnmatch
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from unbraid.base.errors import InputError, counted, listing
from unbraid.base.names import key, suggestion
from unbraid.base.omission import Omission

MISSING = ("", "NA", "NaN", "nan")
NOT_FINITE = "\0not finite"  # the label given to rows that `drop_nonfinite` leaves out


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
        return label in self.missing or key(label) in self._patterns[0]

    def keeps(self, label: str) -> bool:
        _, keys, expressions = self._patterns
        if label == NOT_FINITE or self.is_missing(label):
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


def name_contexts(
    counts: Counter[str], rule: LabelRule, controls: Sequence[str], origin: str
) -> tuple[dict[str, str], str | None, list[Omission]]:
    """The context of each label that is kept, the control, and what was left out or merged."""
    kept = {label: count for label, count in counts.items() if count and rule.keeps(label)}
    context_of = spellings(kept)
    omissions = _left_out(counts, rule, set(map(key, kept)))
    sizes = Counter(context_of.values())
    if merged := sorted(label for label, name in context_of.items() if sizes[name] > 1):
        message = f"Merged labels that differ only in case or Unicode form: {listing(merged)}."
        omissions.append(Omission(message, tuple(merged)))
    pooled = sorted({name for c in controls for name in _control(c, sizes, counts, rule, origin)})
    if len(pooled) > 1:
        context_of = {k: pooled[0] if name in pooled else name for k, name in context_of.items()}
        message = f"Pooled the controls {listing(pooled)} under the label {pooled[0]!r}."
        omissions.append(Omission(message, tuple(pooled)))
    return context_of, pooled[0] if pooled else None, omissions


def _control(
    control: str, contexts: Iterable[str], counts: Counter[str], rule: LabelRule, origin: str
) -> list[str]:
    if rule.is_missing(control):
        raise InputError(
            f"The control {control!r} marks a missing label, and unlabelled rows are never taken "
            "as controls. If it is a real label, give `missing_label=''`."
        )
    if found := matching(control, contexts):
        return found
    if any(counts[label] for label in matching(control, counts)):
        raise InputError(f"The control {control!r} is also left out by `exclude`. Drop one.")
    raise InputError(
        f"No row of {origin} is labelled {control!r}. {suggestion(control, sorted(contexts))} "
        "`control` takes a label, a list of labels or a pattern such as 'NT-*'."
    )


def _left_out(counts: Counter[str], rule: LabelRule, kept: set[str]) -> list[Omission]:
    omissions = []
    if unlabelled := sum(count for label, count in counts.items() if rule.is_missing(label)):
        omissions.append(Omission(f"Left out {counted(unlabelled, 'row')} with a missing label."))
    if counts[NOT_FINITE]:
        rows = counted(counts[NOT_FINITE], "row")
        omissions.append(Omission(f"Left out {rows} with a missing or infinite value."))
    real = sorted(k for k in counts if k != NOT_FINITE and not rule.is_missing(k))
    if excluded := [label for label in real if not rule.keeps(label)]:
        rows = counted(sum(counts[label] for label in excluded), "row")
        message = f"Excluded {counted(len(excluded), 'context')} ({rows}): {listing(excluded)}."
        omissions.append(Omission(message, tuple(excluded)))
    if empty := [label for label in real if rule.keeps(label) and key(label) not in kept]:
        message = f"Left out {counted(len(empty), 'context')} with no rows: {listing(empty)}."
        omissions.append(Omission(message, tuple(empty)))
    return omissions
