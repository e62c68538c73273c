"""Which columns become features, and how they are normalised."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from unbraid import limits
from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.base.errors import InputError, counted, listing
from unbraid.base.names import find, key, suggestion
from unbraid.base.omission import Omission
from unbraid.rows import counts
from unbraid.rows.labels import matching
from unbraid.rows.survey import Columns
from unbraid.sources.source import Source

MANY_FEATURES = 3_000  # past this, with no choice made, the most variable are taken
DEFAULT_VARIABLE = 2_000  # the convention of single-cell analysis
MAX_ADDED_TARGETS = 1_000  # a genome-wide screen names nearly every gene
COUNTING_SHARE = 0.9  # of rows that follow on by 1; the rest start a file or a block
COUNTING_ROWS = 20


@dataclass(frozen=True)
class Wanted:
    """The features that the user named. Few data sets have every gene of a published set."""

    names: tuple[str, ...]
    all_required: bool = True

    def locate(self, source: Source) -> tuple[Ints, list[Omission]]:
        found = find(self.names, source.columns)
        absent = [name for name, at in zip(self.names, found, strict=True) if not at]
        if absent and (self.all_required or len(absent) == len(found)):
            if worded := [name for name in absent if any(find([name], source.text_columns))]:
                raise InputError(f"In {source.origin}, {listing(worded)} holds text, not numbers.")
            if taken := [name for name in absent if any(find([name], source.described))]:
                raise InputError(f"{listing(taken)} describes the rows, so it cannot be a feature.")
            raise InputError(
                f"{source.origin} has no feature {listing(absent)}. "
                + suggestion(absent[0], source.columns)
            )
        positions = np.array(list(dict.fromkeys(i for at in found for i in at)))
        return positions, left_out("of the gene set that the data lacks", absent, "gene")


@dataclass(frozen=True, eq=False)
class Selection:
    """Every column that can be a feature, and how its values are to be measured."""

    columns: Ints
    normalize: str
    counted: Bools | None = None  # for counts, the columns that sum to a row's depth

    @property
    def inputs(self) -> Ints:
        """Every column that is read."""
        if self.counted is None:
            return self.columns
        return np.union1d(self.columns, np.flatnonzero(self.counted))


def left_out(why: str, names: Sequence[str], noun: str = "column") -> list[Omission]:
    message = f"Left out {counted(len(names), noun)} {why}: {listing(names)}."
    return [Omission(message, tuple(names))] if len(names) else []


def named_columns(patterns: Sequence[str], source: Source) -> Bools:
    named = {name for pattern in patterns for name in matching(pattern, source.columns)}
    return np.array([name in named for name in source.columns], dtype=bool)


def select(
    source: Source,
    facts: Columns,
    available: Bools,
    wanted: Ints | None,
    normalize: str,
    is_panel: counts.PanelTest,
) -> tuple[Selection, list[Omission]]:
    """The `available` or `wanted` columns that vary, less any that are plainly metadata."""
    names = np.array(source.columns, dtype=object)
    chosen = None if wanted is None else np.isin(np.arange(len(names)), wanted)
    counting = available & (facts.steps >= COUNTING_SHARE * max(facts.rows, COUNTING_ROWS))
    counting &= True if chosen is None else ~chosen
    available = available & ~counting
    how, metadata = counts.choose(normalize, facts, source.columns, available, chosen, is_panel)
    if how == "counts":
        unchosen = available if chosen is None else available & ~chosen
        metadata = metadata | unchosen & counts.totals(source.columns)
    available &= ~metadata
    columns = np.flatnonzero(available) if wanted is None else wanted
    constant = facts.low[columns] == facts.high[columns]
    omissions = [
        *left_out("of row numbers", names[counting].tolist() if wanted is None else []),
        *left_out("of metadata among the counts", names[metadata].tolist()),
        *left_out("with one value throughout", names[columns[constant]].tolist(), "feature"),
    ]
    if constant.all():
        raise InputError(f"{source.origin} has no feature left that varies, so nothing to fit.")
    columns = columns[~constant]
    checked = np.flatnonzero(available) if how == "counts" else columns
    counts.check_range(how, facts.low[checked], names[checked].tolist(), source.origin)
    return Selection(columns, how, available if how == "counts" else None), omissions


def how_many(width: int, n_variable: int | None, chosen: bool) -> int:
    """How many of `width` features to keep."""
    default = DEFAULT_VARIABLE if width > MANY_FEATURES and not chosen else width
    count = min(n_variable or default, width)
    limits.check_features(count)
    return count


def most_variable(
    variances: Floats, names: Sequence[str], count: int, targets: Iterable[str]
) -> tuple[Bools, Omission]:
    """The `count` most variable, and beyond them the `targets`."""
    # In single precision, so that rounding does not decide between equals: their names do.
    ranked = np.lexsort((np.array(names), -(variances / variances.max()).astype(np.float32)))
    keys = set(map(key, targets))
    aimed = [i for i in ranked[count:] if key(names[i]) in keys][:MAX_ADDED_TARGETS]
    kept = np.isin(np.arange(len(names)), [*ranked[:count], *aimed])
    added = f", and {len(aimed):,} more that a context aims at" if aimed else ""
    message = (
        f"Kept the {count:,} most variable of {len(names):,} features{added}. "
        "Choose others with `features` or `n_variable`."
    )
    return kept, Omission(message, tuple(names[i] for i in np.flatnonzero(~kept).tolist()))


def require_distinct(features: Sequence[str], origin: str) -> None:
    if repeated := [name for name, count in Counter(features).items() if count > 1]:
        raise InputError(
            f"More than one feature of {origin} is named {listing(repeated)}. Rename them (for "
            "AnnData, `var_names_make_unique()`), take other names with `feature_names`, "
            "or leave them out with `ignore`."
        )
