"""Choosing a normalisation, and applying it to a block."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.base.errors import InputError, counted, listing
from unbraid.rows.survey import Columns
from unbraid.sources.source import Matrix, is_sparse

ZERO_SHARE = 1 / 3  # of sequencing counts; integer readings from instruments are rarely 0
METADATA_SHARE = 0.2  # of columns; with more that are not counts, it is no table of counts
DEPTH_DIGITS = 3  # rounded, so that the order of rows cannot change it


@dataclass(frozen=True, eq=False)
class Normalizer:
    """From a source's columns to features. A sparse block stays sparse if zeros stay zero."""

    columns: Ints
    normalize: str = "none"
    depth: float = 1.0
    counted: Bools | None = None  # the columns that sum to a row's depth
    single: bool = False  # whether counts and float32 values may be worked on as float32

    @property
    def inputs(self) -> Ints:
        """Every column that it reads."""
        if self.counted is None:
            return self.columns
        return np.union1d(self.columns, np.flatnonzero(self.counted))

    def __call__(self, values: Matrix) -> Matrix:
        exact = values.dtype.itemsize <= 4 and values.dtype.kind == "f"
        dtype = np.float32 if self.single and (exact or self.normalize == "counts") else np.float64
        chosen = _take(values, self.columns).astype(dtype, copy=False)
        if self.normalize == "none":
            return chosen
        if self.normalize == "log":
            return np.log(chosen.toarray() if is_sparse(chosen) else chosen)
        scale = self._scale(values).astype(dtype)
        if not is_sparse(chosen):
            scaled = chosen * scale[:, None]
            return np.log1p(scaled, out=scaled)
        entries = chosen.data * np.repeat(scale, np.diff(chosen.indptr))
        arrays = (np.log1p(entries, out=entries), chosen.indices, chosen.indptr)
        return sparse.csr_array(arrays, shape=chosen.shape)

    def _scale(self, values: Matrix) -> Floats:
        if self.counted is None:
            return np.ones(values.shape[0])
        counts = _take(values, np.flatnonzero(self.counted))
        if is_sparse(counts):
            depths = counts @ np.ones(counts.shape[1])
        else:
            depths = counts.sum(axis=1, dtype=float)
        return self.depth / np.where(depths > 0, depths, np.inf)


def _take(values: Matrix, columns: Ints) -> Matrix:
    everything = len(columns) == values.shape[1] and (np.diff(columns) == 1).all()
    return values if everything else values[:, columns]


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


def typical_depth(facts: Columns, counted: Bools) -> float:
    """The mean depth. A fixed target would turn a shallow cell's single count into a large one."""
    return float(f"{facts.total[counted].sum() / facts.rows:.{DEPTH_DIGITS}g}")


def description(normalizer: Normalizer) -> str:
    """What "auto" chose."""
    if normalizer.counted is None:
        return "The values are not sparse counts, so they are used as given (normalize 'none')."
    return (
        f"The values are counts (normalize 'counts'): each row was scaled to a total of "
        f"{normalizer.depth:,g} over {counted(int(normalizer.counted.sum()), 'column')}, "
        "then log(1 + x) taken."
    )
