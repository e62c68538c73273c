"""Whether the values are counts, and whether they suit the normalisation."""

from collections.abc import Sequence

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.base.errors import InputError, listing
from unbraid.rows.survey import Columns

ZERO_SHARE = 1 / 3  # of sequencing counts; integer readings from instruments are rarely 0
METADATA_SHARE = 0.2  # of columns; with more that are not counts, it is no table of counts


def looks_like_counts(facts: Columns, columns: Bools) -> bool:
    cells = facts.rows * columns.sum()
    mostly_zero = facts.nonzero[columns].sum() <= (1 - ZERO_SHARE) * cells
    return bool(cells and facts.whole[columns].all() and mostly_zero)


def choose(
    asked: str, facts: Columns, names: Sequence[str], available: Bools, wanted: Bools | None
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
    if not (nearly_all and looks_like_counts(facts, available & facts.whole)):
        # Among much metadata, the chosen features speak for themselves.
        if wanted is not None and wanted.sum() > 1 and looks_like_counts(facts, wanted):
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
