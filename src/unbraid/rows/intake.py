"""From a source to the rows and columns that count, by way of the survey."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from unbraid.base.arrays import Bools, Ints
from unbraid.base.errors import InputError, listing
from unbraid.base.names import suggestion
from unbraid.base.omission import Omission
from unbraid.rows import passes, selection
from unbraid.rows.design import Plan, design_of
from unbraid.rows.guards import completed, guarded
from unbraid.rows.labels import LEFT_OUT, NOT_FINITE, matching
from unbraid.rows.panel import varies_as_counts
from unbraid.rows.rows import ChosenRows
from unbraid.rows.selection import Selection, Wanted, left_out, named_columns
from unbraid.rows.survey import Columns, merge_surveys, survey_block
from unbraid.sources.source import Source


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The options of `read` that choose rows and columns."""

    plan: Plan
    wanted: Wanted | None
    ignore: tuple[str, ...]
    normalize: str
    n_variable: int | None
    keep_targets: bool
    drop_nonfinite: bool


class Intake(NamedTuple):
    rows: ChosenRows
    facts: Columns
    selection: Selection
    omissions: list[Omission]  # of columns; the design has those of rows


def take_in(source: Source, choices: Choices, client: Any) -> Intake:
    """One pass, and another if a few columns of whole numbers may be a panel of genes."""
    available, chosen, omissions = _candidates(source, choices)
    if chosen is not None or choices.n_variable:
        size = int(available.sum()) if chosen is None else len(chosen)
        selection.how_many(size, choices.n_variable, chosen is not None)  # refuse before reading
    found = _surveyed(source, choices, available, chosen, client)
    return found._replace(omissions=omissions + found.omissions)


def _candidates(source: Source, choices: Choices) -> tuple[Bools, Ints | None, list[Omission]]:
    """The columns that are measurements, and among them any that the user chose."""
    ignored, omissions = _ignored_columns(source, choices.ignore)
    available = ~ignored
    available[list(source.auxiliary)] = False
    if choices.wanted is None:
        extra = [source.columns[i] for i in source.auxiliary]
        return available, None, omissions + left_out("other than gene expression", extra, "feature")
    chosen, absent = choices.wanted.locate(source)
    chosen = chosen[~ignored[chosen]]
    available[chosen] = True
    return available, chosen, omissions + absent


def _surveyed(
    source: Source, choices: Choices, available: Bools, chosen: Ints | None, client: Any
) -> Intake:
    rule = choices.plan.rule
    source = source.then(partial(completed, choices.plan.needed, rule))
    checked = np.flatnonzero(available) if chosen is None else chosen
    checked = checked[~named_columns(rule.exclude, source)[checked]]
    # Only the survey settles which columns are used. If one that went unchecked is, and holds NaN,
    # the survey is repeated with it checked.
    while True:
        guard = partial(guarded, checked, source.columns, rule.keeps, choices.drop_nonfinite)
        safe = source.then(guard)
        together = passes.coalesced(safe, client)
        survey = passes.fold(together, partial(survey_block, rule), client, merge_surveys)
        if survey is None or survey.columns is None:
            raise _nothing_left(survey.labels if survey else Counter(), source.origin)
        facts = survey.columns
        design = design_of(survey, choices.plan, source)
        excluded, omissions = _excluded_columns(
            source, [*survey.labels, *design.excluded], rule.exclude
        )
        usable = None if chosen is None else chosen[~excluded[chosen]]
        needed: Ints = np.flatnonzero(available & ~excluded) if usable is None else usable
        finite = np.isfinite(facts.low) & np.isfinite(facts.high)
        if finite[needed].all():
            is_panel = partial(varies_as_counts, ChosenRows(safe, design, client))
            selected, notes = selection.select(
                source, facts, available & ~excluded, usable, choices.normalize, is_panel
            )
            if finite[needed := selected.inputs].all():
                # A file may change between passes, so it stays guarded.
                clean = source.in_memory and not survey.labels[NOT_FINITE]
                rows = ChosenRows(source if clean else safe, design, client)
                return Intake(rows, facts, selected, omissions + notes)
        checked = np.union1d(checked, needed)


def _nothing_left(labels: Counter[str], origin: str) -> InputError:
    present = sorted(label for label, count in labels.items() if count)
    if not present:
        return InputError(f"{origin} has no data rows.")
    if NOT_FINITE in present:
        cause = "each has a missing or infinite value. Leave out the columns at fault with `ignore`"
    elif reasons := [label[1:] for label in present if label.startswith(LEFT_OUT)]:
        cause = f"each has {' or '.join(reasons)}. Fill that column, or do without it"
    else:
        cause = f"its labels, {listing(present)}, are all missing or excluded. Check `context`"
    return InputError(f"No row of {origin} is left to read: {cause}.")


def _ignored_columns(source: Source, ignore: Sequence[str]) -> tuple[Bools, list[Omission]]:
    """The columns that `ignore` names, and the report of all that the source leaves out."""
    known = (*source.columns, *source.text_columns, *source.partial_columns, *source.described)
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


def _excluded_columns(
    source: Source, labels: Sequence[str], exclude: Sequence[str]
) -> tuple[Bools, list[Omission]]:
    """`exclude` is for contexts, but a name that is no context's and is a column's means that."""
    unused = [pattern for pattern in exclude if not matching(pattern, labels)]
    excluded = named_columns(unused, source)
    omissions = left_out("as asked", [source.columns[i] for i in np.flatnonzero(excluded)])
    known = (*source.columns, *source.text_columns, *source.partial_columns)
    if idle := [pattern for pattern in unused if not matching(pattern, known)]:
        message = f"Nothing was excluded by {listing(idle)}, which is no context or column."
        omissions.append(Omission(message, tuple(idle)))
    return excluded, omissions
