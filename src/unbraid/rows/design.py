"""One design for a row: its contexts, covariates, replicate and depth."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from unbraid import limits
from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.base.errors import InputError, listing
from unbraid.base.names import key
from unbraid.base.omission import Omission
from unbraid.rows import covariates
from unbraid.rows.covariates import Covariate, covariates_of, role_of
from unbraid.rows.labels import POOLED, LabelRule, Naming, name_contexts
from unbraid.rows.survey import Survey
from unbraid.rows.targets import Targets, read_targets
from unbraid.sources.source import Block, Matrix, Source

NO_GUIDE = "no guide"  # the control of a screen with several guides a row, if none is named


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The options of `read` that shape the design."""

    rule: LabelRule
    controls: tuple[str, ...] = ()
    separator: str | None = None
    batches: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    has_replicate: bool = False
    has_depth: bool = False
    targets: Any = None
    encoding: str | None = None  # of a file of targets

    @property
    def needed(self) -> dict[str, str]:
        """The roles that a row must have besides its context, and what to call each."""
        needed = {role_of(name): "batch" for name in self.batches}
        needed |= {role_of(name): f"value of {name!r}" for name in self.covariates}
        given = {"replicate": self.has_replicate, "depth": self.has_depth}
        return needed | {role: role for role in given if given[role]}


@dataclass(frozen=True, eq=False)
class RowDesign:
    """The design of `n` rows. Indices are into the tuples of the `Design`."""

    size: int  # K, the number of contexts
    contexts: Ints | None  # (n,), unless rows carry several guides
    guides: Matrix  # (n, K) if they do
    categories: Ints  # (n, c)
    numbers: Floats  # (n, m), standardised
    replicates: Ints | None  # (n,)
    depth: Floats | None  # (n,)
    controls: Ints  # (n,) which of the pooled controls a row has; -1 if none, or several

    @cached_property
    def membership(self) -> Matrix:
        """(n, K) sparse: 1 where a row is in a context. The control's rows are in no other."""
        return self.guides if self.contexts is None else one_hot(self.contexts, self.size)

    def take(self, rows: Any) -> "RowDesign":
        by_row = ("contexts", "guides", "categories", "numbers", "replicates", "depth", "controls")
        arrays = {name: getattr(self, name) for name in by_row}
        return replace(self, **{k: v[rows] for k, v in arrays.items() if v is not None})


@dataclass(frozen=True, kw_only=True, eq=False)
class Design:
    """What the rows' labels and other columns mean."""

    labels: tuple[str, ...]  # of the contexts, sorted
    control: str | None
    control_labels: tuple[str, ...] = ()  # those that were pooled into the control
    categorical: tuple[Covariate, ...] = ()
    numeric: tuple[Covariate, ...] = ()
    replicates: tuple[str, ...] = ()
    has_depth: bool = False
    targets: Targets = field(default_factory=dict)
    parts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    excluded: tuple[str, ...] = ()
    omissions: tuple[Omission, ...] = ()
    # By label or guide as typed: its index in `labels`, and in `control_labels`.
    contexts: Mapping[str, int]
    controls: Mapping[str, int] = field(default_factory=dict)
    guides: tuple[str, ...] = ()  # the columns of `Block.guides`

    @property
    def pooled(self) -> bool:
        """Whether a row may carry several guides. The control is then the rows with no other."""
        return bool(self.guides)

    def keeps(self, label: str) -> bool:
        return label == POOLED or label in self.contexts

    def of(self, block: Block) -> tuple[Bools, RowDesign]:
        """Which of the block's rows count, and the design of those."""
        tags, contexts, guides = block.tags["context"], None, None
        if self.pooled:
            kept, guides, controls = self._carried(block.guides)
            kept &= tags.each(POOLED.__eq__, bool)
        else:
            contexts = tags.each(lambda label: self.contexts.get(label, -1), np.intp)
            controls = tags.each(lambda label: self.controls.get(label, -1), np.intp)
            kept = contexts >= 0
        categories, numbers = covariates_of(block, (*self.categorical, *self.numeric))
        replicates = self._replicate.codes(block, "replicate") if self.replicates else None
        depth = block.numbers["depth"] if self.has_depth else None
        size = len(self.labels)
        own = RowDesign(size, contexts, guides, categories, numbers, replicates, depth, controls)
        return kept, own if kept.all() else own.take(kept)

    def subset(self, kept: Sequence[int]) -> "Design":
        """These contexts alone, ascending. Rows that are in any other are left out."""
        new = {old: index for index, old in enumerate(kept)}
        labels = tuple(self.labels[k] for k in kept)
        remaining = set(labels)
        if self.pooled and self.control not in remaining:
            raise InputError(f"With `guides`, a subset must keep the control, {self.control!r}.")
        return replace(
            self,
            labels=labels,
            control=self.control if self.control in remaining else None,
            control_labels=self.control_labels if self.control in remaining else (),
            targets={k: v for k, v in self.targets.items() if k in remaining},
            parts={k: v for k, v in self.parts.items() if k in remaining},
            contexts={typed: new[old] for typed, old in self.contexts.items() if old in new},
        )

    @cached_property
    def _replicate(self) -> Covariate:
        return Covariate("replicate", self.replicates)

    @cached_property
    def _guide_indices(self) -> tuple[Ints, Ints]:
        contexts = np.array([self.contexts.get(guide, -1) for guide in self.guides])
        return contexts, np.array([self.controls.get(guide, -1) for guide in self.guides])

    def _carried(self, calls: Matrix) -> tuple[Bools, Matrix, Ints]:
        """Whether all of a row's guides are contexts, its contexts, and its one control guide."""
        contexts, controls = self._guide_indices
        size, is_control = len(self.labels), (controls >= 0).astype(int)
        active = calls @ one_hot(np.where(is_control, -1, contexts), size)
        idle = np.diff(active.indptr) == 0
        baseline = one_hot(np.where(idle, self.labels.index(str(self.control)), -1), size)
        membership = (active + baseline).sign()
        membership.sort_indices()
        own = np.where(idle & (calls @ is_control == 1), calls @ (controls * is_control), -1)
        return calls @ (contexts < 0).astype(int) == 0, membership, own


def one_hot(codes: Ints, size: int) -> Matrix:
    """Sparse, (n, size), with an empty row for a code that is out of range."""
    marked = (codes >= 0) & (codes < size)
    starts = np.append(0, np.cumsum(marked))
    return sparse.csr_array((np.ones(starts[-1]), codes[marked], starts), (len(codes), size))


def design_of(survey: Survey, plan: Plan, source: Source) -> Design:
    naming = _naming(survey, plan, source)
    context_of, control = naming.contexts, naming.control
    omissions = list(naming.omissions)
    names = (*plan.batches, *plan.covariates)
    grouping = [
        name for name in names if covariates.is_categorical(survey, name, name in plan.batches)
    ]
    if source.guides:
        control = control or NO_GUIDE
    else:
        for name in grouping:
            tally = survey.levels[role_of(name)]
            keys = {level: key(level) for level in {level for _, level in tally}}
            pairs = {(context_of[k], keys[level]) for k, level in tally if k in context_of}
            linked, apart = covariates.comparable(pairs, control, name)
            context_of = {label: k for label, k in context_of.items() if k in linked}
            omissions += apart
    kept = {POOLED, *context_of}
    categorical = [covariates.categorical(survey, name, role_of(name), kept) for name in grouping]
    numeric = [covariates.numeric(survey, name) for name in names if name not in grouping]
    labels = tuple(sorted({*context_of.values(), *filter(None, [control])}))
    control_labels = tuple(sorted(set(naming.controls.values())))
    naming = replace(naming, contexts=context_of)
    targets, unmatched = read_targets(plan.targets, survey, naming, source, plan.encoding)
    return Design(
        labels=labels,
        control=control,
        control_labels=control_labels,
        categorical=tuple(covariate for covariate in categorical if len(covariate.levels) > 1),
        numeric=tuple(covariate for covariate in numeric if covariate.spread),
        replicates=covariates.categorical(survey, "replicate", "replicate", kept).levels,
        has_depth=plan.has_depth,
        targets=targets,
        parts={label: naming.parts[label] for label in labels if label in naming.parts},
        excluded=naming.excluded,
        omissions=(*omissions, *map(_removed, categorical + numeric), *unmatched),
        contexts=_indices(context_of, labels),
        controls=_indices(naming.controls, control_labels),
        guides=source.guides,
    )


def _naming(survey: Survey, plan: Plan, source: Source) -> Naming:
    if not source.guides:
        return name_contexts(survey.labels, plan.rule, plan.controls, plan.separator, source.origin)
    counts = Counter(dict(zip(source.guides, survey.guides.tolist(), strict=True)))
    counts.update({label: n for label, n in survey.labels.items() if label != POOLED})
    limits.check_contexts(len(+counts))
    return name_contexts(counts, plan.rule, plan.controls, "", source.origin)


def _indices(name_of: Mapping[str, str], names: Sequence[str]) -> dict[str, int]:
    index = {name: i for i, name in enumerate(names)}
    return {typed: index[name] for typed, name in name_of.items()}


def _removed(covariate: Covariate) -> Omission:
    name, levels = covariate.name, covariate.levels
    if len(levels) == 1 or not covariate.spread:
        return Omission(f"The covariate {name!r} has one value, so nothing was removed.", (name,))
    if levels:
        return Omission(f"Removed the mean shift of each level of {name!r}: {listing(levels)}.")
    return Omission(f"Removed the slope of the numeric covariate {name!r}.")
