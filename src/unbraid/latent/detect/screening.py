"""Test every context against the control, and hold the moments of those that may have an effect."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.algebra import dots
from unbraid.latent.detect import effects, spikes
from unbraid.latent.detect.junk import HARMFUL, JunkRule, harm
from unbraid.latent.detect.scope import Scope
from unbraid.latent.directions import shrunk
from unbraid.limits import MAX_WORKSPACE_ENTRIES, check_held
from unbraid.numerics.measured import Measured
from unbraid.numerics.misfit import Departure
from unbraid.numerics.moments import Moments, joined

SPIKE_SHARE = 0.05  # of the level; the other tests are cautious enough to spare it
CANCELLING = 1e4  # terms this much larger than their sum leave three digits in single precision
BEYOND_DOUBT = 1e-8
CAUTIOUS = 3.0  # the lumpiness to assume of rows that have not been read


@dataclass(frozen=True)
class Lot:
    """Some contexts, of which the first is the control."""

    contexts: Ints
    moments: Moments  # in the workspace
    tails: effects.Tails
    kurtosis: Floats
    junk: Floats  # (2, K) junk rows, and the sum of their squared distances' squares

    def __getitem__(self, kept: Bools | Ints | list[int] | slice) -> "Lot":
        return Lot(
            self.contexts[kept],
            self.moments[kept],
            self.tails[kept],
            self.kurtosis[kept],
            self.junk[:, kept],
        )

    def __add__(self, other: "Lot") -> "Lot":
        return Lot(
            np.append(self.contexts, other.contexts),
            joined(self.moments, other.moments),
            self.tails + other.tails,
            np.append(self.kurtosis, other.kurtosis),
            np.hstack([self.junk, other.junk]),
        )


@dataclass(frozen=True)
class Screening:
    scope: Scope
    p_values: Floats  # (K,) NaN for the control and for contexts with too few rows
    effect_sizes: Floats  # (K,) likewise
    held: Lot
    rest: Moments  # the contexts that are not held, merged into one for each lot
    junk: JunkRule | None  # if junk rows do harm; it takes the label-free dimensions

    def baseline(self, active: Bools) -> Moments:
        """As one, all contexts but those of the held ones that are `active`."""
        return joined(self.held.moments[~active], self.rest).merged()


def screen(
    scope: Scope,
    level: float,
    *,
    hold_all: bool = False,
    among: Ints | None = None,
    means_suffice: bool = False,
) -> Screening:
    """Hold the contexts whose p-value is at most `level`.

    If `means_suffice`, rows are not read where the means alone show an effect in every context.
    """
    p_values, sizes = np.full((2, len(scope.measured.counts)), np.nan)
    held: list[Lot] = []
    tainted: dict[int, tuple[float, Floats]] = {}
    rest, harmful = [], False
    for lot in lots(scope, among, level if means_suffice else 0.0):
        p_values[lot.contexts] = found = effect_p_values(scope, lot)
        sizes[lot.contexts] = effect_sizes(lot)
        tested = _label_free(scope, lot.moments)
        tainted |= _spreads(lot.contexts, tested, lot.junk[0] > 0)
        harmful |= bool(harm(lot.junk[1], tested.counts, tested.width).max() > HARMFUL)
        idle = (found > level) & (not hold_all)
        held.append(lot[~idle][bool(held) :] if held or idle.any() else lot)
        rest.append(lot.moments[idle].merged() if idle.any() else lot.moments[:0])
        check_held(sum(len(part.contexts) for part in held), lot.moments.width)
    return Screening(
        scope,
        p_values,
        sizes,
        sum(held[1:], held[0]),
        joined(*rest),
        JunkRule(tainted) if harmful else None,
    )


def screen_candidates(scope: Scope) -> Screening:
    """Hold one lot: the context that stands in for the control, and the largest others."""
    largest = np.argsort(-scope.measured.counts[scope.contexts], kind="stable")[: _lot_size(scope)]
    return screen(scope, 1.0, among=scope.contexts[np.sort(largest)])


def _lot_size(scope: Scope) -> int:
    return MAX_WORKSPACE_ENTRIES // max(scope.workspace.basis.shape[1], 1) ** 2


def lots(scope: Scope, among: Ints | None = None, obvious: float = 0.0) -> Iterator[Lot]:
    """As many contexts at a time as memory allows. Each lot takes two passes over the rows, or
    one if all its means have moved at the level `obvious`."""
    others = np.setdiff1d(scope.contexts if among is None else among, [scope.control])
    for part in np.array_split(others, max(-(-len(others) // _lot_size(scope)), 1)):
        contexts = np.append(scope.control, part)
        moments = scope.read_moments(contexts)
        tested = _label_free(scope, moments)
        lumps = np.full(len(contexts), CAUTIOUS)
        unread = (
            obvious and (2 * _mean_p_values(scope, contexts, tested, lumps)[1:] < obvious).all()
        )
        junk: Floats = np.zeros((2, len(contexts)))
        if unread or not scope.measured.has_rows or not tested.width:
            tails = effects.gaussian_tails(tested)
        else:
            tails, junk = _read_tails(scope, contexts, tested)
        yield Lot(contexts, moments, tails, effects.kurtosis_factors(tested, tails), junk)


def with_control(lot: Lot, place: int) -> Lot:
    """The lot with another of its contexts first, which can be tested against only roughly."""
    if not place:
        return lot
    moved = lot[np.append(place, np.delete(np.arange(len(lot.contexts)), place))]
    return replace(moved, tails=replace(moved.tails, control_products=np.zeros((0, 0))))


def effect_p_values(scope: Scope, lot: Lot) -> Floats:
    """For any change from the control, and NaN for itself."""
    if not scope.measured.like_covariances:
        return _design_p_values(scope, lot.contexts)
    tested, counts = _label_free(scope, lot.moments), lot.moments.counts
    lumps = effects.lumpiness(counts, lot.tails) if tested.width else counts * 0
    p_values = _mean_p_values(scope, lot.contexts, tested, lumps)
    leverage = _against_first(scope, lot.contexts).covariance_leverage[lot.contexts]
    lot = replace(lot, kurtosis=lot.kurtosis * (1 + leverage * counts))
    if tested.width:
        by_covariance = effects.covariance_p_values(counts, lot.tails, lumps, leverage)
        p_values = np.minimum(2 * np.minimum(p_values, by_covariance), 1)
    p_values[0] = np.nan
    return np.minimum(p_values, _spike_p_values(scope, lot, p_values) / SPIKE_SHARE)


def effect_sizes(lot: Lot) -> Floats:
    """Each context's distance from the control, in its standard deviations and net of sampling."""
    moments, rows = lot.moments, lot.moments.counts
    precision = np.linalg.inv(shrunk(moments[:1]).covariances[0])
    shifts = moments.means - moments.means[0]
    # The traces of powers of these are those of the whitened covariances.
    ratios = moments.covariances @ precision * (rows / (rows - 1))[:, None, None]
    trace, square = np.einsum("kii->k", ratios), dots(ratios, ratios.mT).sum(axis=1)
    own = np.array([trace, lot.kurtosis * (trace**2 + square) / 2]) / rows
    squares = [(shifts @ precision * shifts).sum(axis=1), (square - 2 * trace + moments.width) / 2]
    sizes = np.sqrt(Departure(np.array(squares), own + own[:, :1], np.ones_like(own)).size)
    return np.append(np.nan, sizes[1:])


def _label_free(scope: Scope, moments: Moments) -> Moments:
    """In the dimensions that were chosen without the labels, where tests need no allowance."""
    free = scope.workspace.label_free
    return Moments(moments.counts, moments.means[:, :free], moments.covariances[:, :free, :free])


def _spreads(contexts: Ints, tested: Moments, kept: Bools) -> dict[int, tuple[float, Floats]]:
    return {
        int(contexts[k]): (tested.counts[k], tested.covariances[k]) for k in np.flatnonzero(kept)
    }


def _read_tails(scope: Scope, contexts: Ints, tested: Moments) -> tuple[effects.Tails, Floats]:
    # A count's scatter about its rate has long tails of its own, which are no junk.
    judged = np.full(len(contexts), scope.measured.like_covariances)
    rule = JunkRule(_spreads(contexts, tested, judged))
    summand = partial(_tail_sums, rule, contexts, tested.counts, len(scope.measured.counts))
    basis = _single_if_safe(scope.workspace.basis[:, : tested.width], scope.measured.pooled)
    fourth, trimmed, removed, products, junk = scope.measured.summarize(summand, basis)
    scatter = tested.counts[:, None, None] * tested.covariances - removed
    return effects.Tails(fourth, trimmed, scatter, products), junk[:, contexts]


def _single_if_safe(basis: Floats, pooled: Floats) -> Floats:
    """A row's length needs few digits, and single precision halves the time."""
    spreads = np.sqrt(pooled.diagonal())
    in_range = max(spreads.max(), np.abs(basis).max()) < np.sqrt(np.finfo(np.float32).max)
    cancelling = np.linalg.norm(spreads[:, None] * basis, axis=0).max()
    return basis.astype(np.float32) if in_range and cancelling < CANCELLING else basis


def _tail_sums(
    rule: JunkRule, wanted: Ints, counts: Floats, size: int, rows: Floats, contexts: Ints
) -> tuple[Floats, ...]:
    distances = rule.distances(rows, contexts)
    junk = [np.bincount(contexts, part, size) for part in (distances > 0, distances**2)]
    return *effects.tail_sums(rows, contexts, wanted=wanted, counts=counts), np.array(junk, float)


def _mean_p_values(scope: Scope, contexts: Ints, tested: Moments, lumps: Floats) -> Floats:
    """For a shift of the mean, within the label-free dimensions or beyond them."""
    parts = [effects.mean_p_values(tested, lumps)] if tested.width else []
    if (outside := scope.workspace.outside_p_values) is not None:
        parts.append(outside[np.searchsorted(scope.contexts, contexts)])
    p_values = np.minimum(len(parts) * np.min(parts, axis=0), 1)
    if scope.measured.like_rows:
        return p_values
    return np.maximum(p_values, _design_p_values(scope, contexts))


def _design_p_values(scope: Scope, contexts: Ints) -> Floats:
    """For a shift of the mean beyond what depth, replicates and covariates leave to chance."""
    return _against_first(scope, contexts).shift_p_values[contexts]


def _against_first(scope: Scope, contexts: Ints) -> Measured:
    return scope.measured.against(scope.measured.contexts[contexts[0]])


def _spike_p_values(scope: Scope, lot: Lot, others: Floats) -> Floats:
    """1 where the test is not valid, or where the `others` have left no doubt."""
    moments, p_values = _label_free(scope, lot.moments), np.ones(len(others))
    ample = moments.counts > spikes.ROWS_A_DIMENSION * moments.width
    tested = np.flatnonzero(ample & (others > BEYOND_DOUBT))
    if moments.width <= spikes.WIDE or not ample[0] or not len(tested):
        return p_values
    both = np.append(0, tested)
    p_values[tested], directions = spikes.largest_roots(moments[both], lot.kurtosis[both])
    telling = p_values[tested] < SPIKE_SHARE * others[tested]
    if scope.measured.has_rows and len(tested := tested[telling]):
        summand = partial(
            spikes.even_sums, owners=lot.contexts[tested], control=int(lot.contexts[0])
        )
        second, fourth = scope.measured.summarize(
            summand, scope.workspace.basis[:, : moments.width] @ directions[telling].T
        )
        rows = np.stack(np.broadcast_arrays(moments.counts[0], moments.counts[tested]))
        p_values[tested[(rows * fourth >= spikes.LIGHT_TAILS * second**2).any(axis=0)]] = 1
    return p_values
