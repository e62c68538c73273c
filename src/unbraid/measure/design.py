"""The contexts and batches of an experiment, from the labels that the survey counted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from unbraid import limits
from unbraid.base.errors import counted, listing
from unbraid.base.omission import Omission
from unbraid.measure import batch
from unbraid.rows.labels import LabelRule, name_contexts, spellings
from unbraid.rows.survey import Survey


@dataclass(frozen=True)
class Design:
    """The contexts, and the index of each context label and batch label as typed."""

    labels: tuple[str, ...]
    control: str | None
    contexts: dict[str, int]
    batches: dict[str, int]
    omissions: list[Omission]


def design_of(
    survey: Survey, rule: LabelRule, controls: Sequence[str], batched: bool, origin: str
) -> Design:
    counts: Counter[str] = Counter()
    unbatched = 0
    for (label, batch_label), count in survey.labels.items():
        lost = count if batched and rule.is_missing(batch_label) and rule.keeps(label) else 0
        counts[label] += count - lost
        unbatched += lost
    context_of, control, omissions = name_contexts(counts, rule, controls, origin)
    batch_of: dict[str, str] = {}
    if batched:
        rows = {
            pair: count
            for pair, count in survey.labels.items()
            if count and pair[0] in context_of and not rule.is_missing(pair[1])
        }
        batch_of = spellings(Counter(batch_label for _, batch_label in rows))
        limits.check_batches(len(batch_of))
        pairs = {(context_of[label], batch_of[batch_label]) for label, batch_label in rows}
        linked, apart = batch.comparable(pairs, control)
        context_of = {label: name for label, name in context_of.items() if name in linked}
        batch_of = {typed: batch_of[typed] for label, typed in rows if label in context_of}
        names = sorted(set(batch_of.values()))
        omissions += [*apart, Omission(f"Removed the mean shift of each batch: {listing(names)}.")]
        if unbatched:
            omissions.append(Omission(f"Left out {counted(unbatched, 'row')} with no batch."))
    labels = tuple(sorted(set(context_of.values())))
    return Design(labels, control, _indices(context_of), _indices(batch_of), omissions)


def _indices(name_of: dict[str, str]) -> dict[str, int]:
    index = {name: i for i, name in enumerate(sorted(set(name_of.values())))}
    return {typed: index[name] for typed, name in name_of.items()}
