"""The seam between rows and statistics: each context's mean with its error, and rows' residuals."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol, Self

import numpy as np

from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError
from unbraid.base.omission import Omission
from unbraid.measure.preparation import Preparation
from unbraid.measure.regression import Regression
from unbraid.measure.sparse_residuals import Lowered
from unbraid.measure.terms import Layout, cached_runs
from unbraid.measure.units import BetweenUnits
from unbraid.numerics.contrasts import Contrasts
from unbraid.rows import passes
from unbraid.rows.design import Design
from unbraid.rows.rows import ChosenRows, Piece

DENSE_CELLS = 1 << 24  # the most of a sparse block that is dense at once

Compared = tuple[slice, Floats, Floats, Floats]  # some contexts, and their `Contrasts`


class Residuals(Protocol):
    """From a piece to its (n, p) residuals. It is sent to workers."""

    def __call__(self, piece: Piece) -> Floats | Lowered: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class Measurement(ABC):
    """`K` contexts and `p` features, measured as plain values or as counts."""

    rows: ChosenRows
    regression: Regression
    reference: int  # the control, or the largest context if none is named
    between: BetweenUnits
    omissions: tuple[Omission, ...]

    @property
    def layout(self) -> Layout:
        return self.regression.layout

    @property
    def counts(self) -> Floats:
        """(K,) rows. With several guides a row, the control holds them all."""
        return self.regression.totals[:, 0]

    @cached_property
    def n_rows(self) -> int:
        return int(self.regression.patterns.totals[:, 0].sum())

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(self.rows.source.columns[i] for i in self.columns)

    @property
    @abstractmethod
    def columns(self) -> Ints:
        """The features' places in the source."""

    @property
    @abstractmethod
    def means(self) -> Floats:
        """(K, p) at the average of the covariates."""

    @property
    @abstractmethod
    def counting_variance(self) -> Floats:
        """(p,) the counting noise of a typical row."""

    @property
    @abstractmethod
    def residuals(self) -> Residuals:
        """Of each row from its own fitted mean."""

    @abstractmethod
    def departures(self, control: int) -> Callable[[Piece], tuple[Floats | Lowered, Floats]]:
        """A function that gives each row less the control's mean, and its relative depth."""

    @abstractmethod
    def _compare(self, contexts: slice, control: int, leverage: Floats) -> tuple[Floats, ...]:
        """The estimates, variances and normal scores of some contexts."""

    @abstractmethod
    def describe(self, preparation: Preparation) -> Preparation:
        """`preparation`, with what it takes to measure new rows in the same way."""

    @abstractmethod
    def of_features(self, at: Ints) -> Self:
        """With the features at these positions, in this order."""

    @abstractmethod
    def again(self, rows: ChosenRows, columns: Ints | None = None) -> "Measurement":
        """The same measurement of other rows, or of other columns."""

    @property
    def feature_units(self) -> BetweenUnits:
        """`between`, for the features alone."""
        return self.between

    def compared(self, control: int) -> Iterator[Compared]:
        """`Contrasts` a few contexts at a time: which, then estimates, variances and scores."""
        leverage = self.regression.leverage(control)
        for contexts in cached_runs(len(leverage), len(self.columns)):
            estimate, variance, z_scores = self._compare(contexts, control, leverage)
            yield contexts, estimate, variance, z_scores

    def shared_variance(self, control: int) -> Floats:
        """(p,) the control's part of every contrast's variance."""
        leverage = self.regression.leverage(control)
        return self._compare(slice(control, control + 1), control, leverage)[1][0]

    def contrasts(self, control: int) -> Contrasts:
        found = np.empty((3, len(self.counts), len(self.columns)))
        for contexts, *arrays in self.compared(control):
            found[:, contexts] = arrays
        found[::2, control] = 0.0
        return Contrasts(found[0], found[1], found[2], control)

    def row_shares(self, control: int) -> Floats:
        """(K,) of the covariance between features within rows, the share that a mean keeps."""
        _, depth, squares = np.maximum(self.regression.totals, np.finfo(float).eps).T
        return squares / depth**2 + self.regression.leverage(control)

    def fold(self, function: Callable[[Piece], tuple[Any, ...]]) -> tuple[Any, ...]:
        """One more pass, over pieces that are small enough to be made dense."""
        found = self.rows.fold(partial(in_pieces, self._width, function))
        if found is None or found[0] != self.n_rows:
            raise changed(self.rows)
        return tuple(found[1:])

    @property
    def _width(self) -> int:
        return len(self.columns)


def in_pieces(width: int, function: Callable[[Piece], Any], piece: Piece) -> tuple[Any, ...]:
    """The number of rows, then the sums of `function`."""
    size, step = piece.values.shape[0], max(DENSE_CELLS // width, min(width // 2, 5_000))
    pieces = [piece] if size <= step else (piece.take(i, i + step) for i in range(0, size, step))
    return (size, *passes.merged(passes.add, map(function, pieces)))


def changed(rows: ChosenRows) -> InputError:
    return InputError(f"{rows.source.origin} has changed since it was read. Read it again.")


def reference_of(design: Design, counts: Floats) -> int:
    return int(np.argmax(counts)) if design.control is None else design.labels.index(design.control)
