"""From a source to the rows and columns that count, by way of the survey."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from unbraid import limits
from unbraid.arrays import Bools, Ints
from unbraid.errors import InputError, counted, listing
from unbraid.experiment import batch
from unbraid.experiment.finite import guarded
from unbraid.experiment.labels import LabelRule, matching, name_contexts, spellings
from unbraid.experiment.omission import Omission
from unbraid.experiment.selection import left_out, named_columns
from unbraid.experiment.survey import Survey, merge_surveys, survey_block
from unbraid.sources import passes
from unbraid.sources.names import suggestion
from unbraid.sources.source import Source


@dataclass(frozen=True)
class Design:
    """The contexts, and the index of each context label and batch label as typed."""

    labels: tuple[str, ...]
    control: str | None
    contexts: dict[str, int]
    batches: dict[str, int]
    omissions: list[Omission]


def take_survey(
    source: Source, checked: Ints, rule: LabelRule, drop: bool, client: Any
) -> tuple[Source, Survey]:
    """The source with its `checked` columns guarded against NaN, and what is in it."""
    source = source.then(partial(guarded, checked, source.columns, rule.keeps, drop))
    together = passes.coalesced(source, client)
    survey = passes.fold(together, partial(survey_block, rule), client, merge_surveys)
    return source, survey or Survey(Counter(), None)


def design_of(
    survey: Survey, rule: LabelRule, controls: Sequence[str], batched: bool, origin: str
) -> Design:
    counts: Counter[str] = Counter()
    unbatched = 0
    for (label, batch_label), count in survey.labels.items():
        lost = count if batched and rule.is_missing(batch_label) and rule.keeps(label) else 0
        counts[label] += count - lost
        unbatched += lost
    if unbatched and survey.columns is None:
        raise InputError(f"No row of {origin} has a batch. Fill that column or leave out `batch`.")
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


def ignored_columns(source: Source, ignore: Sequence[str]) -> tuple[Bools, list[Omission]]:
    """The columns that `ignore` names, and the report of all that the source leaves out."""
    known = (*source.columns, *source.text_columns, *source.partial_columns)
    for pattern in ignore:
        if not matching(pattern, known):
            raise InputError(
                f"`ignore` names {pattern!r}, which is no column of {source.origin}. "
                + suggestion(pattern, known)
            )
    ignored = named_columns(ignore, source)
    return ignored, [
        *map(Omission, source.notes),
        *left_out("with no numbers", source.text_columns),
        *left_out("that some tables lack", source.partial_columns),
        *left_out("as asked", [source.columns[i] for i in np.flatnonzero(ignored)]),
    ]


def excluded_columns(
    source: Source, survey: Survey, exclude: Sequence[str]
) -> tuple[Bools, list[Omission]]:
    """`exclude` is for contexts, but a name that is no context's and is a column's means that."""
    labels = {label for label, _ in survey.labels}
    unused = [pattern for pattern in exclude if not matching(pattern, labels)]
    excluded = named_columns(unused, source)
    omissions = left_out("as asked", [source.columns[i] for i in np.flatnonzero(excluded)])
    known = (*source.columns, *source.text_columns, *source.partial_columns)
    if idle := [pattern for pattern in unused if not matching(pattern, known)]:
        message = f"Nothing was excluded by {listing(idle)}, which is no context or column."
        omissions.append(Omission(message, tuple(idle)))
    return excluded, omissions
