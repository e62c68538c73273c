"""The contexts and batches of an experiment, from the labels that the survey counted."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from unbraid import limits
from unbraid.base.arrays import Ints
from unbraid.base.errors import InputError, counted, listing
from unbraid.base.omission import Omission
from unbraid.rows.labels import LabelRule, name_contexts, spellings
from unbraid.rows.survey import Survey
from unbraid.sources.source import Block


@dataclass(frozen=True)
class Design:
    """The contexts, and the index of each context label and batch label as typed."""

    labels: tuple[str, ...]
    control: str | None
    contexts: dict[str, int]
    batches: dict[str, int]
    omissions: list[Omission]

    def indices(self, block: Block) -> tuple[Ints, Ints | None]:
        """Each row's context, or -1 if it is left out, and its batch."""
        contexts = block.tags["context"].each(lambda name: self.contexts.get(name, -1), np.intp)
        if not self.batches:
            return contexts, None
        batches = block.tags["batch"].each(lambda name: self.batches.get(name, -1), np.intp)
        return np.where(batches < 0, -1, contexts), batches

    def subset(self, kept: Sequence[int]) -> "Design":
        """These contexts alone, ascending. Rows of the others are left out."""
        new = {old: index for index, old in enumerate(kept)}
        labels = tuple(self.labels[k] for k in kept)
        return replace(
            self,
            labels=labels,
            control=self.control if self.control in labels else None,
            contexts={typed: new[old] for typed, old in self.contexts.items() if old in new},
        )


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
        linked, apart = comparable(pairs, control)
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


def comparable(
    pairs: Collection[tuple[str, str]], control: str | None
) -> tuple[set[str], list[Omission]]:
    """The contexts that shared batches link to the control. A pair is context and batch."""
    from scipy.sparse.csgraph import connected_components

    contexts, rows = np.unique([context for context, _ in pairs], return_inverse=True)
    batches, columns = np.unique([batch for _, batch in pairs], return_inverse=True)
    size = len(contexts) + len(batches)
    links = sparse.coo_array((np.ones(len(rows)), (rows, len(contexts) + columns)), (size, size))
    group = dict(zip(contexts.tolist(), connected_components(links, False)[1], strict=False))
    main = group[control] if control else Counter(group.values()).most_common(1)[0][0]
    apart = [context for context in group if group[context] != main]
    linked = set(group) - set(apart)
    if not apart:
        return linked, []
    problem = (
        f"Batch and context cannot be told apart for {listing(apart)}: they are confounded, as "
        f"no batch links them to {repr(control) if control else 'the other contexts'}"
    )
    if len(linked) == 1:
        raise InputError(
            f"{problem}. Removing batch shifts would remove the effects. Put controls in every "
            "batch, or leave out `batch` and read each effect as including its batch's shift."
        )
    return linked, [
        Omission(f"{problem}; left out {counted(len(apart), 'context')}.", tuple(apart))
    ]
