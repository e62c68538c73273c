"""Fitting the network to the mean effects: confounders, their moves, misfit and edges, in turn.

The misfit starts as large as the effects themselves allow, so the plainest edges come first and
each round explains more. Nothing here is larger than contexts x features or features x features.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import chdtri

from unbraid.base.arrays import Bools, Floats
from unbraid.confounded.detect.counts import (
    HARDLY_MOVED,
    as_knocked_out,
    hardly_moved,
    knockouts,
    straightened,
)
from unbraid.confounded.detect.shifts import Shifts
from unbraid.confounded.start.confounders import Confounding, residuals_of
from unbraid.confounded.start.drift import OUTLYING, Drift, corrected, drift_of
from unbraid.confounded.start.equations import as_factor, selected, through
from unbraid.confounded.start.levels import levels_of
from unbraid.confounded.start.misfit import SAMPLED, misfit_of
from unbraid.confounded.start.network import Network, charge_for
from unbraid.numerics.closure import acyclic, total_effects
from unbraid.numerics.inverses import FLATTEST

FEWEST_ROUNDS, MOST_ROUNDS = 3, 8  # the first two only prepare the bend
SETTLED = 0.02  # share of the edges that may still change in the last round
FIRST_BEND = 0.2  # generous, so that the first shortcuts have to earn their place
NEARLY = 1.25  # times too many edges. Each stage has false ones, which the next may drop
FEW_PARENTS = 4  # so many edges into a feature are no sign of misfit, however few the targets
SAME_WAY = 0.9  # the cosine between two moves of one programme
MOSTLY = 0.7  # share of its own move that a confounder must account for, to be the target itself
SHARED = 0.3  # standard deviations by which other contexts move a confounder that they share
# A misfit is sized by a quantile, given as the share of the residuals beyond it. At first half of
# them may be missing edges, later fewer, and fewest of those that size the bend.
AT_FIRST, LATER, FOR_BEND = 0.75, 0.5, 0.3


def from_effects(shifts: Shifts, count: int | None, cycles: bool) -> Network:
    """`count` is the number of confounders, or None for as many as show."""
    return _rounds(shifts, count, cycles, exact=False)


def exact_network(
    found: Network, shifts: Shifts, count: int | None, cycles: bool
) -> Network | None:
    """A network whose edges alone explain the means, unless it needs far more terms than `found`.

    The effects of a dense graph can pass for misfit, or among few features for confounders' moves.
    """
    if found.is_exact:
        return found
    most = NEARLY * _most_edges(found, shifts) + shifts.size
    network = _rounds(shifts, count, cycles, exact=True, most=NEARLY * most)
    return network if _most_edges(network, shifts) <= most else None


def _most_edges(found: Network, shifts: Shifts) -> float:
    """How many edges would be as short an account of the means as `found` is, by the BIC.

    A true move of the confounders takes an edge to most features, so half as many are to spare.
    """
    variances, charge = shifts.total_variance, np.log(shifts.rows) + 2 * np.log(shifts.size)
    # What chance carries through the confounders is in those variances, so it explains nothing.
    by_chance = (found.drift.means * ~found.drift.moved[:, None]) @ found.residuals.A.T
    unexplained = (found.left() + by_chance) ** 2 > charge * (variances + found.misfit**2)
    terms = found.equations.count + np.count_nonzero(found.equations.off_target)
    terms += found.drift.means[found.drift.moved].size + np.sum(unexplained & ~shifts.hit)
    return float(terms + np.log1p(found.misfit**2 / variances).sum() / charge + shifts.size / 2)


def with_unsteady(network: Network, shifts: Shifts, cycles: bool) -> Network:
    """`network`, in which each feature that most targets seem to act on has a misfit of its own.

    A sensor that drifts between runs looks like that, and only covariances could tell otherwise.
    Where misfit outweighs sampling, every feature gets its own.
    """
    first = np.unique(shifts.aims, return_index=True)[1]
    first = first[first != shifts.control]
    squares = (network.left() + through(network.moves * shifts.hit, network.equations.B))[
        first
    ] ** 2
    outlying = np.sum(squares * network.weights()[first] > OUTLYING**2, axis=0)
    unsteady = outlying > max(len(first) / 2, FEW_PARENTS)
    unsteady |= network.misfit**2 > np.median(shifts.by_chance)
    if not unsteady.any():
        return network
    own = (np.median(squares, axis=0) / chdtri(1, 0.5) - network.misfit**2).clip(0)
    network = replace(network, unsteadiness=own * unsteady)
    for _ in range(FEWEST_ROUNDS):
        charge = charge_for(network.equations.count, network.pairs)
        network = _with_edges(_with_drift(network, shifts, charge), charge, cycles, guides=True)
    return network


def without_drift(shifts: Shifts) -> Shifts:
    """The effects less what the plainest confounders carry, with no graph."""
    network = Network.empty(shifts, 0.0)
    network = replace(network, residuals=residuals_of(shifts, network.B, None, None))
    if network.has_few_features:
        return shifts
    return _with_drift(network, shifts, charge_for(1, shifts.estimate.size)).direct


def _rounds(
    shifts: Shifts, count: int | None, cycles: bool, exact: bool, most: float = np.inf
) -> Network:
    """If `exact`, there are edges alone: no misfit, no move of a confounder, nothing off target.

    It gives up once it has more than the `most` edges.
    """
    network = Network.empty(shifts, 0.0 if exact else FIRST_BEND)
    network = network if exact else _with_misfit(network, turn=0)
    found = int(np.sum(_plain(shifts.estimate, shifts.total_variance + network.misfit**2)))
    earlier = np.inf  # changes that no longer grow fewer only trade doubtful edges
    for turn in range(MOST_ROUNDS):
        charge, before = charge_for(found, network.pairs), network.equations.B != 0
        beside = partial(_misfit_beside, network)
        residuals = residuals_of(shifts, network.B, count, beside if turn else None)
        network = replace(network, residuals=residuals, misfit=beside(residuals.A))
        network = _with_drift(network, shifts, None if exact else charge)
        network = network if exact else _with_misfit(network, turn)
        network = _with_edges(network, charge, cycles, guides=not exact)
        found, changes = network.equations.count, np.sum(before != (network.equations.B != 0))
        settled = changes <= SETTLED * found or changes >= earlier
        if found > most or (settled and turn + 1 >= FEWEST_ROUNDS):
            break
        earlier = changes
    return network


def _with_drift(network: Network, shifts: Shifts, charge: float | None) -> Network:
    """Take what the confounders carry out of the effects, and straighten what is left."""
    B, residuals = network.B, network.residuals
    A, count = residuals.A, residuals.A.shape[1]
    unit, levels = 1 - B.sum(axis=1), np.zeros_like(network.levels)
    if count and shifts.are_counts:  # a move of the confounders also moves the level of no change
        A = np.c_[A, np.sqrt(np.mean(A**2)) * unit]
    left = network.direct.estimate + network.carried()
    left -= through(left * ~shifts.hit, B) + network.equations.off_target
    left -= network.equations.baseline
    weights = network.noise()
    weights = ~shifts.hit / (weights + weights[shifts.control] + network.doubt())
    drift = drift_of(left, weights, A, shifts.by_chance, charge)
    if shifts.are_centred and charge is not None:
        levels = levels_of(left, drift.means @ shifts.like_effects(A.T), weights, unit, charge)
    if levels.any():
        left -= np.outer(levels, unit)
        drift = drift_of(left, weights, A, shifts.by_chance, charge)
    if count:
        total = as_factor(total_effects(B), count)
        driven = network.driven | _driven(drift, total @ A, shifts)
        network, drift = replace(network, driven=driven), drift.without(drift.moved & driven)
        if charge is not None and drift.moved.any():
            drift = _without_hubs(drift, total @ A, shifts, charge)
        A, doubt = corrected(left, weights, A, drift, residuals.doubt[:, 0])
        residuals, A = Confounding(A[:, :count], residuals.noise, doubt[:, :count]), total @ A
    del left, weights
    network = replace(network, residuals=residuals, drift=drift, reach=A, levels=levels)
    direct = straightened(replace(shifts, estimate=shifts.estimate - network.carried()))
    knocked = knockouts(direct, shifts)
    return replace(network, direct=as_knocked_out(direct, knocked), knocked=knocked)


def _without_hubs(drift: Drift, reach: Floats, shifts: Shifts, charge: float) -> Drift:
    """Less each move that no other target shares, and that accounts for most of the target's own.

    Such a confounder is the target itself: a gene with many effects makes them vary together until
    all their edges are found.
    """
    k, t = np.nonzero(shifts.alone & drift.moved[:, None])
    own = as_knocked_out(shifts, hardly_moved(shifts)).estimate[k, t]
    means, moved, gram = drift.means.copy(), drift.moved.copy(), drift.means.T @ drift.means
    for context, target, move in zip(k, t, own, strict=True):
        siblings = drift.means[shifts.aims == shifts.aims[context]]
        squares, axes = np.linalg.eigh(gram - siblings.T @ siblings)
        axes = axes[:, squares > SHARED**2 * (len(means) - len(siblings))]
        shared = axes @ (drift.means[context] @ axes)
        rest = move - shared @ reach[target]
        if (drift.means[context] - shared) @ reach[target] * rest > MOSTLY * rest**2:
            means[context] = shared
            moved[context] = shared @ shared > charge * shifts.by_chance[context]
    return Drift(means, drift.variances, moved)


def _driven(drift: Drift, reach: Floats, shifts: Shifts) -> Bools:
    """(K,) the moves of a programme that some target drives, which are that gene's effects.

    A guide acts on its gene first. So it is such a move if the gene plainly moved, but hardly would
    have without it; and so are the moves that go the same way.
    """
    k, t = np.nonzero(shifts.alone & drift.moved[:, None] & shifts.are_counts)
    own = shifts.estimate[k, t]
    left = own - np.vecdot(drift.means[k], reach[t])
    k = k[(np.abs(own) > HARDLY_MOVED) & (np.abs(left) < np.minimum(HARDLY_MOVED, np.abs(own) / 2))]
    images = drift.means @ (reach.T / shifts.spread @ reach)
    lengths = np.sqrt(np.vecdot(images, drift.means).clip(0))
    alike = np.abs(images @ drift.means[k].T) > SAME_WAY * np.outer(lengths, lengths[k])
    return drift.moved & alike.any(axis=1)


def _misfit_beside(network: Network, A: Floats) -> float:
    """The misfit, less what moves of the confounders `A` could explain. A move that is not yet
    found would otherwise pass for misfit, and that would hide the move."""
    shifts = network.direct
    if not A.size or network.misfit**2 < np.median(shifts.by_chance):
        return network.misfit
    some, sd = np.s_[:: 1 + shifts.hit.size // SAMPLED], np.sqrt(shifts.spread)
    free, axes = ~shifts.hit[some], np.linalg.qr(A / sd[:, None])[0]
    left = network.left()[some] * free / sd
    left = (left - left @ axes @ axes.T) * sd / np.sqrt((1 - np.vecdot(axes, axes)).clip(FLATTEST))
    free &= left != 0
    return min(network.misfit, misfit_of(left[free], network.sampling()[some][free], LATER))


def _with_misfit(network: Network, turn: int) -> Network:
    left, variances, free = network.left(), network.sampling(), ~network.direct.hit
    if not turn:  # until the baseline is fitted, all share the control's noise, and it has none
        variances += variances[network.direct.control]
        free[network.direct.control] = False
    some = np.s_[:: 1 + free.size // SAMPLED]  # of the contexts, which are enough
    beyond = LATER if turn > 1 else AT_FIRST
    misfit = misfit_of(left[some][free[some]], variances[some][free[some]], beyond)
    if turn <= 1:
        return replace(network, misfit=misfit)
    passed = through(network.moves**2 * free, network.equations.B**2)
    variances += misfit**2
    shown = np.nonzero((free & (passed > OUTLYING**2 * variances)).T)[::-1]
    passed = passed[shown]
    bend = misfit_of(left[shown] / np.sqrt(passed), variances[shown] / passed, FOR_BEND)
    return replace(network, misfit=misfit, bend=bend)


def _with_edges(network: Network, charge: float, cycles: bool, guides: bool) -> Network:
    """`guides` lets a context have effects that its siblings lack."""
    shifts, moves, at = (
        network.direct,
        np.zeros_like(network.moves),
        np.s_[:, network.direct.causes],
    )
    variances = (
        shifts.total_variance[at] + shifts.like_effects(2 * network.misfit**2) * ~shifts.hit[at]
    )
    moves[at] = shifts.estimate[at] * _plain(shifts.estimate[at], variances)
    network = replace(network, moves=moves)
    found = selected(shifts, moves, network.weights(), network.equations, charge, guides)
    B = found.B if cycles else found.B * acyclic(found.scores.T).T
    return replace(network, equations=found, B=B, recurring=(B != 0) & (network.B != 0))


def _plain(effects: Floats, variances: Floats) -> Bools:
    """Benjamini and Hochberg's discoveries among the effects."""
    squares = effects**2 / variances
    likely, count = squares[squares > charge_for(1, 1)], squares.size
    while (found := int(np.sum(likely > charge_for(count, squares.size)))) < count:
        count = found
    return squares > charge_for(count, squares.size)
