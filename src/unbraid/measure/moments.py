"""What a measurement's rows give on further passes: covariances, and sums of any function.

Each pass is a plain sum over blocks, so it merges in any grouping. None runs until it is asked for.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Bools, Floats, Ints, runs
from unbraid.measure.counting import CountingNoise, CountResiduals
from unbraid.measure.counts import CountMeasurement
from unbraid.measure.measurement import Measurement, Residuals, changed, in_pieces
from unbraid.measure.shifts import shift_p_values
from unbraid.measure.sparse_residuals import Lowered, SparseResiduals
from unbraid.measure.terms import Csr, Layout, scatters_by, single_sum, sums_by
from unbraid.measure.values import ValueMeasurement
from unbraid.numerics.contrasts import Contrasts
from unbraid.rows import passes
from unbraid.rows.design import one_hot
from unbraid.rows.rows import ChosenRows, Piece

KEPT_COVARIANCE_CELLS = 8_000_000  # 64 MB; past this, `covariances` takes a pass
HELD_CELLS = 12_000_000  # up to 96 MB of rows stay in memory rather than being read again
HELD_BLOCK_CELLS = 1_000_000

OnRows = Callable[[Any, Csr], tuple[Any, ...]]  # of residuals and their (n, K) contexts


@dataclass(frozen=True, eq=False)
class Second:
    variances: Floats
    pooled: Floats
    covariances: Floats | None  # if they are small
    noise: CountingNoise | None


@dataclass(frozen=True, eq=False)
class RowMoments:
    """Of the `kept` contexts. Covariates and composition stay as all the contexts gave them."""

    measurement: Measurement
    kept: Ints

    @classmethod
    def of(cls, measurement: Measurement) -> "RowMoments":
        return cls(measurement, np.arange(len(measurement.counts)))

    def __getstate__(self) -> dict[str, Any]:
        """A worker gets the rows once, in the source."""
        return {name: value for name, value in vars(self).items() if name != "_held"}

    @property
    def rows(self) -> ChosenRows:
        rows = self.measurement.rows
        return rows if self.is_whole else replace(rows, design=rows.design.subset(list(self.kept)))

    @property
    def is_whole(self) -> bool:
        return len(self.kept) == len(self.measurement.counts)

    @cached_property
    def counts(self) -> Floats:
        return self.measurement.counts[self.kept]

    @property
    def means(self) -> Floats:
        return self.measurement.means if self.is_whole else self.measurement.means[self.kept]

    @property
    def counting_variance(self) -> Floats:
        return self.measurement.counting_variance

    @property
    def variances(self) -> Floats:
        return self._second.variances

    @property
    def pooled(self) -> Floats:
        return self._second.pooled

    def contrasts(self, control: int) -> Contrasts:
        found = self.measurement.contrasts(int(self.kept[control]))
        return found if self.is_whole else found.of_contexts(self.kept, control)

    def shift_p_values(self, contrasts: Contrasts) -> Floats:
        found = self.measurement
        shares = found.row_shares(int(self.kept[contrasts.control]))[self.kept]
        return shift_p_values(contrasts, self.pooled, found.n_rows, shares, found.feature_units)

    def hold(self) -> None:
        """Form the covariances now."""
        _ = self._second

    def subset(self, kept: Ints) -> "RowMoments":
        return RowMoments(self.measurement, self.kept[kept])

    def of_features(self, at: Ints) -> "RowMoments":
        return RowMoments(self.measurement.of_features(at), self.kept)

    def covariances(self, basis: Floats | None, contexts: Ints) -> Floats:
        second = self._second
        if second.covariances is not None:
            stack = second.covariances[contexts]
            return stack if basis is None else basis.T @ stack @ basis
        width = len(self.measurement.columns) if basis is None else basis.shape[1]
        if self.counts[contexts].sum() < width * len(contexts):
            # The rows take less room than their products, which every block would return anew.
            scores, members = self._fold(partial(_listed, basis), contexts)
            scatters = scatters_by(sparse.vstack(members, format="csr"), np.concatenate(scores))
        else:
            (scatters,) = self._fold(partial(_scatters, basis), contexts)
        stack = scatters.dense()
        stack /= np.maximum(self.counts[contexts], 1)[:, None, None]
        return stack if second.noise is None else second.noise.covariances(stack, basis, contexts)

    def summarize(self, function: Callable[[Floats, Ints], Any], basis: Floats | None) -> Any:
        return self._fold(partial(_by_context, function, basis), np.arange(len(self.kept)))

    def sum_scores(self, function: Callable[..., Any], basis: Floats | None, control: int) -> Any:
        departures = self.measurement.departures(int(self.kept[control]))
        contexts = None if self.is_whole else self.kept
        return self.measurement.fold(partial(_about_control, departures, contexts, function, basis))

    def without(self, test: Callable[[Floats, Ints], Bools], basis: Floats | None) -> "RowMoments":
        """Measured again, without the rows that `test` picks out."""
        found, rows = self.measurement, self.rows
        places = np.full(len(found.counts), -1)
        places[self.kept] = np.arange(len(self.kept))
        picked = partial(_picked, found.layout, found.residuals, places, test, basis)
        picking = partial(_in_pieces, len(found.columns), picked)
        left = found.rows.without(picking).source
        return RowMoments.of(found.again(replace(rows, source=left)))

    @cached_property
    def _second(self) -> Second:
        found, size, width = self.measurement, len(self.kept), len(self.measurement.columns)
        each, everyone = size * width**2 <= KEPT_COVARIANCE_CELLS, np.arange(size)
        counts = np.maximum(self.counts, 1)[:, None]
        if isinstance(found, CountMeasurement):
            counting = partial(_counted_second, found.layout, found.residuals, self.kept, each)
            *sums, own = found.fold(counting)
            own = np.divide(own.dense(), counts, dtype=found.depth.dtype)
            noise = found.counting_noise(own, self.kept)
        else:
            sums, noise = list(self._fold(partial(_second_sums, each), everyone)), None
        shares = self.counts / self.counts.sum()
        if found.layout.baseline is not None:  # its rows are all the rows, once each
            shares = 1.0 * (self.kept == found.layout.baseline)
        varies = found.variances[self.kept] > 0 if isinstance(found, ValueMeasurement) else None
        if each:
            stack = sums[0].dense() / counts[:, :, None]
            if varies is not None and not varies.all():
                stack *= varies[:, :, None] & varies[:, None, :]
            pooled, variances = np.tensordot(shares, stack, axes=1), stack.diagonal(0, 1, 2).copy()
        else:
            stack, pooled, variances = None, sums[0].dense()[0], sums[2].dense()
            pooled /= sums[1]
            variances -= sums[3]
            variances /= counts
            if varies is not None:
                variances *= varies
        if noise is None:
            return Second(variances, pooled, stack, None)
        stack = None if stack is None else noise.covariances(stack, None, everyone)
        variances = noise.variances(variances).astype(noise.own.dtype, copy=False)
        return Second(variances, noise.pooled(pooled, shares), stack, noise)

    def _fold(self, function: OnRows, contexts: Ints) -> tuple[Any, ...]:
        """The sum of `function` over the rows of these contexts, numbered from 0."""
        found, chosen = self.measurement, self.kept[contexts]
        if self._held is None:
            return found.fold(
                partial(_on_residuals, found.layout, found.residuals, chosen, function)
            )
        return tuple(passes.merged(passes.add, (function(*run) for run in self._runs(contexts))))

    @cached_property
    def _held(self) -> Floats | None:
        """The residuals in order of context, if they are few. Sparse data stays sparse."""
        found = self.measurement
        source, cells = found.rows.source, found.n_rows * len(found.columns)
        if source.sparse or not source.in_memory or cells > HELD_CELLS or found.rows.design.pooled:
            return None
        residuals, pieces = found.residuals, list(found.rows.pieces())
        contexts = np.concatenate([np.asarray(piece.design.contexts) for piece in pieces])
        if len(contexts) != found.n_rows:
            raise changed(found.rows)
        held = _stacked((_dense(residuals(piece)) for piece in pieces), len(contexts))
        if (np.diff(contexts) < 0).any() or not self.is_whole:
            order = np.argsort(contexts, kind="stable")
            held = held[order[np.isin(contexts[order], self.kept)]]
        held.flags.writeable = False
        return held

    def _runs(self, contexts: Ints) -> Iterator[tuple[Floats, Csr]]:
        held, places = np.asarray(self._held), np.full(len(self.kept), -1)
        places[contexts] = np.arange(len(contexts))
        codes = np.repeat(places, self.counts.astype(np.intp))
        if len(contexts) < len(places):
            held, codes = held[codes >= 0], codes[codes >= 0]
        step = max(HELD_BLOCK_CELLS // held.shape[1], held.shape[1])
        for run in runs(len(codes), step):
            yield held[run], one_hot(codes[run], len(contexts))


def _stacked(parts: Iterator[Floats], size: int) -> Floats:
    """`np.concatenate`, without holding all the parts beside their `size` rows."""
    first = next(parts)
    if len(first) == size:
        return first
    whole, start = np.empty((size, first.shape[1]), first.dtype), 0
    for part in chain([first], parts):
        whole[start : (start := start + len(part))] = part
    return whole


def _among(members: Csr, contexts: Ints | None, piece: Piece) -> tuple[Piece, Csr]:
    """The rows that are in any of `contexts`, and which."""
    if contexts is None or np.array_equal(contexts, np.arange(members.shape[1])):
        return piece, members
    members = members[:, contexts]
    used = np.flatnonzero(np.diff(members.indptr))
    return Piece(piece.values[used], piece.design.take(used)), members[used]


def _on_residuals(
    layout: Layout, residuals: Residuals, contexts: Ints, function: OnRows, piece: Piece
) -> tuple[Any, ...]:
    piece, members = _among(layout.members(piece.design), contexts, piece)
    return function(residuals(piece), members)


def _project(rows: Floats | Lowered, basis: Floats | None) -> Floats:
    if basis is None:
        return _dense(rows).astype(float, copy=False)
    if basis.dtype == np.float32 and isinstance(rows, np.ndarray):
        return rows.astype(np.float32, copy=False) @ basis
    return (rows @ basis.astype(rows.dtype, copy=False)).astype(float, copy=False)


def _dense(rows: Floats | Lowered) -> Floats:
    return rows.toarray() if isinstance(rows, Lowered) else rows


def _scatters(basis: Floats | None, residuals: Floats | Lowered, members: Csr) -> tuple[Any, ...]:
    return (scatters_by(members, _project(residuals, basis)),)


def _listed(basis: Floats | None, residuals: Floats | Lowered, members: Csr) -> tuple[Any, ...]:
    return [_project(residuals, basis)], [members]


def _second_sums(each: bool, residuals: Floats | Lowered, members: Csr) -> tuple[Any, ...]:
    """`each` context's products. Or else those of all rows and their number, then by context the
    squares and what is to be taken from all of those."""
    if each:
        return _scatters(None, residuals, members)
    if isinstance(residuals, Lowered):
        squared = residuals.squared()
        squares = sums_by(members, squared.entries), members.T @ squared.levels[:, None]
    else:
        squares = sums_by(members, np.square(residuals)), 0
    rows = _dense(residuals)
    return single_sum(rows.T @ rows), len(rows), *squares


def _counted_second(
    layout: Layout,
    residuals: CountResiduals | SparseResiduals,
    contexts: Ints,
    each: bool,
    piece: Piece,
) -> tuple[Any, ...]:
    piece, members = _among(layout.members(piece.design), contexts, piece)
    scores, noise = residuals.with_noise(piece)
    return *_second_sums(each, scores, members), sums_by(members, noise)


def _by_context(
    function: Callable[[Floats, Ints], Any], basis: Floats | None, residuals: Floats, members: Csr
) -> Any:
    """`function` of the scores in order of context. A row comes once for each of its contexts."""
    scores, contexts = _project(residuals, basis), members.indices.astype(np.intp)
    if len(contexts) != len(scores) or (np.diff(contexts) < 0).any():
        order = np.argsort(contexts, kind="stable")
        rows = np.repeat(np.arange(len(scores)), np.diff(members.indptr))
        scores, contexts = scores[rows[order]], contexts[order]
    return tuple(function(scores, contexts))


def _about_control(
    departures: Callable[[Piece], tuple[Floats | Lowered, Floats]],
    contexts: Ints | None,
    function: Callable[..., Any],
    basis: Floats | None,
    piece: Piece,
) -> tuple[Any, ...]:
    piece, members = _among(piece.design.membership, contexts, piece)
    values, depths = departures(piece)
    return tuple(function(_project(values, basis), members, depths))


def _picked(
    layout: Layout,
    residuals: Residuals,
    places: Ints,
    test: Callable[[Floats, Ints], Bools],
    basis: Floats | None,
    piece: Piece,
) -> tuple[list[Bools]]:
    own = piece.design.contexts
    contexts = places[np.full(piece.values.shape[0], layout.baseline) if own is None else own]
    order = np.argsort(contexts, kind="stable")[np.count_nonzero(contexts < 0) :]
    picked = np.zeros(len(contexts), dtype=bool)
    picked[order] = test(_project(residuals(piece), basis)[order], contexts[order])
    return ([picked],)


def _in_pieces(width: int, picked: Callable[[Piece], Any], piece: Piece) -> Bools:
    return np.concatenate(in_pieces(width, picked, piece)[1])
