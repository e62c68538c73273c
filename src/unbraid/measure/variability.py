"""Each feature's variance over all rows, to rank features and to recognise a scale."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.measure.normalize import Normalizer
from unbraid.rows.rows import ChosenRows, Piece
from unbraid.sources.source import Matrix, is_sparse


@dataclass(frozen=True, eq=False)
class Spread:
    """Merged as by Chan, Golub and LeVeque (1979), since the mean is not yet known."""

    count: int
    mean: Floats
    squares: Floats

    def __add__(self, other: "Spread") -> "Spread":
        count, gap = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * (self.count * other.count / count)
        return Spread(count, self.mean + gap * (other.count / count), squares)


def overall_variances(rows: ChosenRows, normalizer: Normalizer) -> Floats:
    """One pass. It makes nothing dense."""
    (spread,) = rows.fold(partial(_spread, normalizer))
    return spread.squares / spread.count


def _spread(normalizer: Normalizer, piece: Piece) -> tuple[Spread]:
    return (spread_of(normalizer(piece.values)),)


def spread_of(values: Matrix) -> Spread:
    count, width = values.shape
    if not is_sparse(values):
        return Spread(count, values.mean(axis=0), values.var(axis=0) * count)
    where = values.indices.astype(np.intp)
    mean = np.bincount(where, values.data, width) / count
    zeros = count - np.bincount(where, minlength=width)
    squares = np.bincount(where, (values.data - mean[where]) ** 2, width) + zeros * mean**2
    return Spread(count, mean, squares)
