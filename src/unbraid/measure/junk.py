"""Rows of counts that are like no other: clumps, debris and damaged records.

A rate weighs rows by their depth, so one such row can move every gene of its context. A row is junk
if it stands out in the first pass, lies far from its context on many genes at once, and has few
fellows there: a response that many rows share is kept, however strong.
"""

from dataclasses import dataclass, replace

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.base.errors import counted
from unbraid.base.omission import Omission
from unbraid.measure.count_passes import influences
from unbraid.measure.counting import CountResiduals, Depth
from unbraid.measure.counts import CountMeasurement
from unbraid.rows.rows import Piece

STANDS_OUT = 10.0  # times the mean influence
FAR = 6.0  # mean square of a row's standardised residuals, where others have 1
MOST_FROM_A_GENE = 25.0  # of those squares, so that a few genes cannot make a row junk
WIDEST_DISPERSION = 1.0  # that a gene is granted, since junk inflates the estimate
LEAST_GENES = 20
FELLOWS = 0.02  # share of a context's rows, and
LEAST_FELLOWS = 2  # their number, above which they are its response


@dataclass(frozen=True, eq=False)
class _Junk:
    depth: Depth
    least_influence: float
    residuals: CountResiduals
    counting: Floats  # (s,)
    dispersion: Floats  # (s,)
    spared: Bools  # (K,)

    def __call__(self, piece: Piece) -> Bools:
        junk = influences(self.depth, self.residuals.summed, piece) > self.least_influence
        if junk.any():
            few = Piece(piece.values[junk], piece.design.take(junk))
            contexts, depths = few.design.contexts, self.residuals.mean_depths
            usual = depths.mean(keepdims=True) if contexts is None else depths[contexts]
            squares = self.residuals(few) ** 2 / (self.counting / usual[:, None] + self.dispersion)
            far = np.minimum(squares, MOST_FROM_A_GENE).mean(axis=1) > FAR
            junk[junk.copy()] = far & (few.design.membership @ self.spared.astype(float) == 0)
        return junk

    def tally(self, piece: Piece) -> tuple[Floats]:
        return (piece.design.membership.T @ self(piece).astype(float),)


def without_junk(found: CountMeasurement) -> tuple[CountMeasurement, list[Omission]]:
    """It takes no pass unless some row stood out."""
    genes = found.depth.reference if len(found.depth.reference) else found.summed
    mean, largest = found.rates.influence
    if largest <= STANDS_OUT * mean or len(genes) < LEAST_GENES:
        return found, []
    judged = replace(found, at=np.searchsorted(found.summed, genes))
    dispersion = np.minimum(found.rates.dispersions.pooled[judged.at], WIDEST_DISPERSION)
    counting, nobody = 1 / found.typical_rates[judged.at], np.zeros(len(found.counts), dtype=bool)
    residuals = judged.dense_residuals()
    junk = _Junk(found.depth, STANDS_OUT * mean, residuals, counting, dispersion, nobody)
    (tally,) = found.rows.fold(junk.tally)
    junk = replace(junk, spared=tally > np.maximum(FELLOWS * found.counts, LEAST_FELLOWS))
    if not tally[~junk.spared].any():
        return found, []
    cleaned = found.again(found.rows.without(junk))
    rows = counted(found.n_rows - cleaned.n_rows, "row")
    names = tuple(np.array(found.rows.design.labels, dtype=object)[cleaned.counts < found.counts])
    message = (
        f"Left out {rows} whose counts are far from all others of their context on many genes."
    )
    return cleaned, [Omission(message, names)] * bool(names)
