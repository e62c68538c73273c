"""Whether the values are counts, and whether they suit the normalisation."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.base.errors import InputError, listing
from unbraid.rows.survey import Columns

ZERO_SHARE = 1 / 3  # of sequencing counts; integer readings from instruments are rarely 0
MIN_DEEP_FEATURES = 20  # a rig has a handful of sensors; fewer columns must show more to be counts
MIN_PANEL = 6  # with fewer genes, most cannot keep still to give the depth
MIN_DISPERSION = 0.5  # variance over mean: at least 1 for counts, less the error of a few rows
SKEWED_SHARE = 0.75  # of features that reach further up than down; symmetric noise gives a half
LEVEL_RANGE = 5  # between the means at the first and last decile; genes differ by far more
METADATA_SHARE = 0.2  # of columns; with more that are not counts, it is no table of counts
# A row's totals, as scanpy, Seurat and their like name them. Their values could be a gene's.
TOTALS = re.compile(
    r"(total|n|num)[_. ]?(count|umi|gene|feature|read)s?([_.].*)?"
    r"|umi_?counts?|lib(rary)?[_. ]?size",
    re.IGNORECASE,
)

PanelTest = Callable[[Ints], bool]  # whether these few columns vary as counts do; it takes a pass


def totals(names: Sequence[str]) -> Bools:
    return np.array([TOTALS.fullmatch(name) is not None for name in names], dtype=bool)


def looks_like_counts(facts: Columns, columns: Bools, is_panel: PanelTest | None = None) -> bool:
    cells = facts.rows * columns.sum()
    if not (cells and facts.whole[columns].all()):
        return False
    many_zeros = facts.nonzero[columns].sum() <= (1 - ZERO_SHARE) * cells
    return many_zeros or _deep_counts(facts, columns, is_panel)


def _deep_counts(facts: Columns, columns: Bools, is_panel: PanelTest | None) -> bool:
    """Counts with few zeros: counting noise or more, on a log-like scale.

    An instrument's readings are few, or steadier than counts can be, or even about one level.
    """
    columns = columns & (facts.high > 0)
    if columns.sum() < MIN_PANEL:
        return False
    mean = facts.total[columns] / facts.rows
    dispersion = facts.squares[columns] / facts.rows / mean - mean
    if np.quantile(dispersion, 0.1) < MIN_DISPERSION:
        return False
    if columns.sum() < MIN_DEEP_FEATURES:
        return is_panel is not None and is_panel(np.flatnonzero(columns))
    low, high = np.quantile(mean, [0.1, 0.9])
    skewed = np.mean(facts.high[columns] - mean > mean - facts.low[columns]) >= SKEWED_SHARE
    return bool(skewed or high >= LEVEL_RANGE * low)


def choose(
    asked: str,
    facts: Columns,
    names: Sequence[str],
    available: Bools,
    wanted: Bools | None,
    is_panel: PanelTest,
) -> tuple[str, Bools]:
    """The normalisation, and the `available` columns that are metadata rather than counts."""
    odd, none = available & ~facts.whole, np.zeros_like(available)
    nearly_all = odd.sum() <= METADATA_SHARE * available.sum()
    if asked == "counts":
        # Estimated counts are fractional throughout, and then no column stands out.
        metadata = odd if nearly_all else none
        return asked, metadata if wanted is None else metadata & ~wanted
    if asked != "auto":
        return asked, none
    if not (nearly_all and looks_like_counts(facts, available & facts.whole, is_panel)):
        # Among much metadata, the chosen features speak for themselves.
        if wanted is not None and wanted.sum() > 1 and looks_like_counts(facts, wanted, is_panel):
            return "counts", odd
        return "none", none
    if wanted is not None and not (wanted & facts.whole).any():
        return "none", none
    if (suspect := odd if wanted is None else odd & wanted).any():
        suspects = [names[i] for i in np.flatnonzero(suspect).tolist()]
        raise InputError(
            f"Nearly all columns are counts, but not {listing(suspects)}: probably "
            f"metadata. Leave such columns out with `ignore={suspects[0]!r}` or choose the genes "
            "with `features`; to use every column as it is, give `normalize='none'`."
        )
    return "counts", odd


def check_range(normalize: str, low: Floats, names: Sequence[str], origin: str) -> None:
    """Refuse values that the normalisation is not defined for. `low` has a minimum a name."""
    bad = low <= 0 if normalize == "log" else low < 0
    if normalize != "none" and bad.any():
        need = "positive" if normalize == "log" else "non-negative"
        remedy = "log1p" if low.min() == 0 else "none"
        worst = listing(names[i] for i in np.flatnonzero(bad).tolist())
        raise InputError(
            f"Normalising by {normalize!r} needs {need} values, but in {origin} "
            f"{worst} goes down to {low[bad].min():g}. "
            f"Give the raw values, or fit with `normalize={remedy!r}`."
        )
