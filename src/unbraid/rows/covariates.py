"""Covariates: which are categories and which are numbers, and their values in a block."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from unbraid import limits
from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError, counted, listing
from unbraid.base.names import key
from unbraid.base.omission import Omission
from unbraid.rows.labels import spellings
from unbraid.rows.survey import MAX_NUMBERED_LEVELS, Survey
from unbraid.sources.numbers import column_numbers
from unbraid.sources.source import Block, Tags

# A measurement has values that occur once, in its tails if nowhere else. Lanes and wells do not.
LONE_SHARE = 0.05
FEW_LEVELS = 20  # so few are labels if the user says so, whatever they look like
ROUNDING = 1e-12  # relative: a smaller spread is that of a constant


@dataclass(frozen=True)
class Covariate:
    """A column whose effect is removed. Without `levels` it is numeric."""

    name: str
    levels: tuple[str, ...] = ()
    mean: float = 0.0
    spread: float = 1.0

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {key(level): code for code, level in enumerate(self.levels)}

    def codes(self, block: Block, role: str) -> Ints:
        """Each row's level; -1 if it is unknown, or the block lacks the column."""
        if role not in block.tags and role not in block.numbers:
            return np.full(len(block.positions), -1)
        tags = block.tags[role] if role in block.tags else Tags.of(block.numbers[role])
        codes: Ints = tags.each(lambda name: self._codes.get(key(name), -1), np.intp)
        return codes


def role_of(name: str) -> str:
    """What a covariate goes by in a `Request` and a `Block`."""
    return f"covariate {name}"


def covariates_of(block: Block, covariates: Sequence[Covariate]) -> tuple[Ints, Floats]:
    """The codes of the categorical covariates, and the numeric ones standardised.

    What the block does not say is -1 among the codes, and 0, the mean, among the numbers.
    """
    categorical = [covariate for covariate in covariates if covariate.levels]
    numeric = [covariate for covariate in covariates if not covariate.levels]
    codes = np.empty((len(block.positions), len(categorical)), dtype=np.intp)
    numbers = np.zeros((len(block.positions), len(numeric)))
    for j, covariate in enumerate(categorical):
        codes[:, j] = covariate.codes(block, role_of(covariate.name))
    for j, covariate in enumerate(numeric):
        if (role := role_of(covariate.name)) in block.tags:
            raise InputError(f"The covariate {covariate.name!r} is not numeric in {block.origin}.")
        if role in block.numbers:
            numbers[:, j] = (block.numbers[role] - covariate.mean) / covariate.spread
    return codes, np.where(np.isfinite(numbers), numbers, 0)


def is_categorical(survey: Survey, name: str, is_batch: bool) -> bool:
    """Labels are, and so are whole numbers that come in a few groups, as lanes do."""
    role = role_of(name)
    quantity, sizes = survey.quantities.get(role), level_sizes(survey, role)
    if quantity is not None and role not in survey.worded:
        grouped = limits.MIN_ROWS * len(sizes) <= quantity.rows and not _has_lone_values(sizes)
        return quantity.tallied and len(sizes) <= MAX_NUMBERED_LEVELS and grouped
    if len(sizes) > FEW_LEVELS or (quantity and not quantity.tallied):
        _refuse_measurement(name, sizes, is_batch, quantity is not None and not quantity.tallied)
    limits.check_batches(len(sizes))
    return True


def level_sizes(survey: Survey, role: str, labels: Collection[str] | None = None) -> Counter[str]:
    """The rows of each level as it was typed, among those with one of `labels` if given."""
    sizes: Counter[str] = Counter()
    for (label, level), count in survey.levels.get(role, {}).items():
        if labels is None or label in labels:
            sizes[level] += count
    return sizes


def categorical(survey: Survey, name: str, role: str, labels: Collection[str]) -> Covariate:
    levels = spellings(level_sizes(survey, role, labels)).values()
    return Covariate(name, tuple(sorted(set(levels))))


def numeric(survey: Survey, name: str) -> Covariate:
    """Its `spread` is 0 if it is constant."""
    quantity = survey.quantities[role_of(name)]
    spread, mean = math.sqrt(quantity.squares / quantity.rows), float(quantity.mean)
    return Covariate(name, (), mean, spread if spread > ROUNDING * abs(mean) else 0.0)


def _has_lone_values(sizes: Counter[str]) -> bool:
    return sum(size == 1 for size in sizes.values()) > LONE_SHARE * len(sizes)


def _refuse_measurement(name: str, sizes: Counter[str], is_batch: bool, measured: bool) -> None:
    """Stop if a column that was read as labels is really a measurement."""
    levels = pd.Series(list(sizes), dtype=object)
    values, stray = column_numbers(levels.str.replace(",", "."), f"the column {name!r}")
    many_fractions = (values % 1 > 0).sum() > MAX_NUMBERED_LEVELS
    continuous = stray.mean() < 1 / 2 and (_has_lone_values(sizes) or many_fractions)
    if not (measured or continuous):
        return
    if is_batch:
        raise InputError(
            f"`batch` takes groups of rows, but {name!r} is continuous: it has {len(sizes):,} "
            "different numbers. To remove its slope, give it in `covariates`."
        )
    if stray.any():
        raise InputError(
            f"The covariate {name!r} holds {listing(levels[stray], 3)} among numbers. "
            "Correct or empty those cells."
        )
    raise InputError(f"The covariate {name!r} is continuous, but stored as categories. Convert it.")


def comparable(
    pairs: Collection[tuple[str, str]], control: str | None, name: str
) -> tuple[set[str], list[Omission]]:
    """The contexts that shared levels of the covariate `name` link to the control.

    A pair is a context and a level that some row has.
    """
    from scipy.sparse.csgraph import connected_components

    contexts, rows = np.unique([context for context, _ in pairs], return_inverse=True)
    levels, columns = np.unique([level for _, level in pairs], return_inverse=True)
    size = len(contexts) + len(levels)
    links = sparse.coo_array((np.ones(len(rows)), (rows, len(contexts) + columns)), (size, size))
    group = dict(zip(contexts.tolist(), connected_components(links, False)[1], strict=False))
    main = group[control] if control else Counter(group.values()).most_common(1)[0][0]
    apart = [context for context in group if group[context] != main]
    linked = set(group) - set(apart)
    if not apart:
        return linked, []
    problem = (
        f"The covariate {name!r} and the context cannot be told apart for {listing(apart)}: they "
        f"are confounded, as no batch links them to "
        f"{repr(control) if control else 'the other contexts'}"
    )
    if len(linked) == 1:
        raise InputError(
            f"{problem}. Removing its shifts would remove the effects. Put controls in every "
            "batch, or leave it out; if its levels are wells or donors, give it as `replicate`."
        )
    return linked, [
        Omission(f"{problem}; left out {counted(len(apart), 'context')}.", tuple(apart))
    ]
