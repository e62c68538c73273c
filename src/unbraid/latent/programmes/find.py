"""From each context's effects to programmes: which contexts hit each, and its pooled effects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.latent.programmes import grouping
from unbraid.latent.programmes.detect import Movement, movement, programme_p_values
from unbraid.latent.programmes.nesting import Profiles
from unbraid.numerics.contrasts import Contrasts
from unbraid.numerics.fdr import q_values
from unbraid.numerics.shrinkage import scale_grid

STRATA = (0.2, 0.5)  # quantiles of the features' errors
QUIET = 0.05  # a context whose test for a programme is above this stands in for the control


@dataclass(frozen=True)
class ScreenEffects:
    """What the method is given of `K` contexts and `p` features."""

    contrasts: Contrasts
    aimed: Bools  # (K, p) each context's own features
    unknown: Bools  # (K, p) effects that were not measured
    parts: Mapping[int, tuple[int, ...]]  # of combinations; negative for one never run alone
    factors: Floats  # (p, m): the errors' correlation is `F F'` off the diagonal
    # Replicates may differ along other factors than rows do. Then a test that allows for those
    # sets a floor under the p-values, (K,).
    least_p_values: Floats | float

    @cached_property
    def left_out(self) -> Bools:
        """(K, p) the effects that say nothing of programmes."""
        return self.aimed | self.unknown


@dataclass(frozen=True)
class Rebased:
    """Effects from a baseline to which the quiet contexts add, beside the control."""

    baseline: Floats  # (p,) less the control's mean
    variance: Floats  # (p,) of the baseline
    effects: Floats  # (K, p)
    scores: Floats  # (K, p) those over their errors


@dataclass(frozen=True)
class Programmes:
    movement: Movement
    rebased: Rebased
    strengths: Floats  # (K, d): a context's effects are these multiples of the profiles
    strays: Bools  # (K, p) the features at which a context is off target
    profiles: Profiles
    unit: Floats  # (p,) the profiles'
    beyond: Bools  # (K,) the contexts that hit a programme which was not kept
    single: Bools  # (d,) false for one that may be the sum of several parts' programmes
    forced: Bools  # (d,) one that is kept apart only because so many were asked for


def find_programmes(screen: ScreenEffects, fdr: float, most: int | None = None) -> Programmes:
    """All are found before the `most` strongest are kept, so that the rest do not leak in.

    If `most` is one for each context that was measured, each gets its own whatever is found.
    """
    contrasts = screen.contrasts
    quiet = movement(contrasts.z_scores, screen.aimed, screen.factors).programme > QUIET
    rebased = _rebased(screen, quiet)
    moved = movement(rebased.scores, screen.aimed, screen.factors).at_least(screen.least_p_values)
    # A false discovery rate expects some false contexts, and each would found a programme.
    family_wise = fdr / max(len(quiet) - 1, 1)
    units = _units(screen, rebased, moved, fdr)
    found = grouping.group(units.scores, family_wise, screen.factors)
    unit = np.sqrt(np.median(contrasts.variance, axis=0))
    profiles = _profiles(screen, rebased, units, found.slopes, found.strays, unit)

    hits, strays = np.zeros((len(quiet), len(found.patterns)), bool), np.zeros_like(screen.aimed)
    hits[units.contexts], strays[units.contexts] = found.slopes != 0, found.strays
    faint, p_values = _faint(screen, rebased, found.patterns, hits)
    hits |= faint & (p_values < family_wise)[:, None]
    moved = replace(moved, programme=np.minimum(moved.programme, p_values))
    for k, parts in screen.parts.items():
        hits[k] |= hits[[part for part in parts if part >= 0]].any(axis=0)
    for k in np.setdiff1d(np.flatnonzero(hits.any(axis=1)), units.contexts):
        scores = np.where(screen.left_out[k], np.nan, rebased.scores[k])
        patterns = [found.patterns[j] for j in np.flatnonzero(hits[k])]
        strays[k] = grouping.match(grouping.Pattern.of(scores), patterns, screen.factors).strays
    measured = ~screen.unknown.all(axis=1) & (np.arange(len(hits)) != contrasts.control)
    if most == measured.sum():
        return _one_each(screen, rebased, moved, unit, hits, np.flatnonzero(measured).tolist())
    strengths = _strengths(screen, rebased, profiles, unit, hits, strays)
    kept = replace(profiles, values=profiles.values[:most], variance=profiles.variance[:most])
    beyond = np.count_nonzero(strengths[:, len(kept.values) :], axis=1) > 0
    lumps = [k for k, parts in screen.parts.items() if sum(part < 0 for part in parts) > 1]
    single = np.count_nonzero(np.delete(strengths[:, :most], lumps, axis=0), axis=0) > 0
    return Programmes(
        moved,
        rebased,
        strengths[:, :most],
        strays,
        kept,
        unit,
        beyond,
        single,
        np.zeros_like(single),
    )


def _one_each(
    screen: ScreenEffects,
    rebased: Rebased,
    moved: Movement,
    unit: Floats,
    hits: Bools,
    contexts: list[int],
) -> Programmes:
    """A programme for each of `contexts`. By their `hits`, some may be noise, copies or sums."""
    units = _as_units(screen, rebased, contexts, {})
    strengths = 1.0 * (np.arange(len(hits))[:, None] == contexts)
    none = np.zeros_like(screen.aimed)
    profiles = _profiles(screen, rebased, units, strengths[contexts], none[contexts], unit)
    alone = hits & (hits.sum(axis=1) == 1)[:, None]
    distinct = alone[contexts] @ (alone.sum(axis=0) == 1)
    single = np.ones(len(contexts), bool)
    return Programmes(
        moved, rebased, strengths, none, profiles, unit, none[:, 0], single, ~distinct
    )


def _rebased(screen: ScreenEffects, quiet: Bools) -> Rebased:
    """Every effect holds the control's sampling error, which would make contexts look alike."""
    contrasts = screen.contrasts
    scores, of_control = contrasts.z_scores, contrasts.variance[contrasts.control]
    quiet = quiet & (np.arange(len(quiet)) != contrasts.control)
    share = of_control / (of_control + contrasts.variance)
    used = ~screen.left_out[quiet] & (np.abs(scores[quiet]) < grouping.STRAY)
    pull = used * np.sqrt(share[quiet]) / (1 - share[quiet])
    left = 1 / (1 + np.sum(pull * np.sqrt(share[quiet]), axis=0))
    error = left * np.sum(pull * scores[quiet], axis=0)  # of the control, in its standard errors
    scores = (scores - np.sqrt(share) * error) / np.sqrt(1 - share + share * left)
    scores[contrasts.control] = scores[screen.unknown] = 0
    baseline = np.sqrt(of_control) * error
    return Rebased(baseline, of_control * left, contrasts.estimate - baseline, scores)


@dataclass(frozen=True)
class _Units:
    """What is grouped: single contexts' effects, and what combinations add to their parts."""

    contexts: list[int]
    effects: Floats
    variance: Floats  # infinite at own features
    scores: Floats  # NaN there


def _units(screen: ScreenEffects, rebased: Rebased, moved: Movement, fdr: float) -> _Units:
    """Those that move more than their own features. Even one other may be a programme's."""
    own, effects = screen.contrasts.variance, rebased.effects
    p_values = np.where(np.arange(len(own)) == screen.contrasts.control, np.nan, moved.beyond_own)
    active, remainders = q_values(moved.programme) < fdr, {}
    for k, parts in screen.parts.items():
        acting = [part for part in parts if part >= 0 and active[part]]
        if acting and min(parts) >= 0:
            p_values[k] = 1  # it is the sum of its parts' mechanisms, and at most departs from it
        elif acting:
            rest, variance = effects[k] - effects[acting].sum(axis=0), own[[k, *acting]].sum(axis=0)
            score = rest / np.sqrt(variance + (grouping.DISTORTION * (effects[k] - rest)) ** 2)
            score[screen.left_out[[k, *acting]].any(axis=0)] = np.nan
            remainders[k] = rest, variance, score
            p_values[k] = programme_p_values(score[None], screen.factors)[0]
    return _as_units(screen, rebased, np.flatnonzero(q_values(p_values) < fdr).tolist(), remainders)


def _as_units(
    screen: ScreenEffects,
    rebased: Rebased,
    contexts: list[int],
    remainders: Mapping[int, tuple[Floats, Floats, Floats]],
) -> _Units:
    own, effects, scores = screen.contrasts.variance, rebased.effects, rebased.scores
    rows = [remainders.get(k, (effects[k], own[k], scores[k])) for k in contexts]
    rest, variance, score = np.reshape(rows, (len(rows), 3, own.shape[1])).transpose(1, 0, 2)
    out = screen.left_out[contexts] | np.isnan(score)
    return _Units(contexts, rest, np.where(out, np.inf, variance), np.where(out, np.nan, score))


def _profiles(
    screen: ScreenEffects,
    rebased: Rebased,
    units: _Units,
    slopes: Floats,
    strays: Bools,
    unit: Floats,
) -> Profiles:
    """Each programme's effects, as its strongest context has them, from those that hit it alone."""
    errors = np.sqrt(units.variance + rebased.variance) / unit
    # In a tiny panel half of the features may be a context's own, whose errors are infinite.
    largest = errors.max(axis=1, keepdims=True, where=np.isfinite(errors), initial=0)
    errors = np.median(np.minimum(errors, largest), axis=1)
    alone = np.count_nonzero(slopes, axis=1) == 1
    slopes = (slopes * np.where(alone, errors, 0)[:, None]).T
    if slopes.size:
        slopes /= np.take_along_axis(slopes, np.abs(slopes).argmax(axis=1)[:, None], axis=1)
    precision = np.where(strays, 0, 1 / units.variance)
    weight = slopes**2 @ precision
    seen, weight = weight > 0, np.where(weight > 0, weight, 1)
    values = slopes @ (units.effects * precision) / weight / unit
    variance = (1 / weight + rebased.variance * (slopes @ precision / weight) ** 2) / unit**2
    variance = np.where(seen, variance, np.inf)
    factors = screen.factors if screen.factors.size else None
    return Profiles(
        values, variance, 1 / unit, scale_grid(values, variance), _strata(unit), factors
    )


def _strata(unit: Floats) -> Floats:
    """Well measured features show more of a programme, and in larger multiples of their error."""
    place = np.argsort(np.argsort(unit, kind="stable")) / len(unit)
    return np.eye(len(STRATA) + 1)[np.searchsorted(STRATA, place, side="right")]


def _faint(
    screen: ScreenEffects, rebased: Rebased, patterns: list[grouping.Pattern], hits: Bools
) -> tuple[Bools, Floats]:
    """The programme that each single context without `hits` may faintly move, and a p-value."""
    waiting = np.count_nonzero(hits, axis=1) == 0
    waiting[[screen.contrasts.control, *screen.parts]] = False
    scores = np.where(screen.left_out[waiting], np.nan, rebased.scores[waiting])
    faint, p_values = np.zeros_like(hits), np.ones(len(hits))
    p_values[waiting], slopes = grouping.faint_hits(scores, patterns, screen.factors)
    faint[waiting] = slopes != 0
    return faint, np.maximum(p_values, screen.least_p_values)


def _strengths(
    screen: ScreenEffects,
    rebased: Rebased,
    profiles: Profiles,
    unit: Floats,
    hits: Bools,
    strays: Bools,
) -> Floats:
    """Regress each context's effects on the profiles that it hits, where those stand out."""
    strengths = np.zeros(hits.shape)
    guides = grouping.standing_out(profiles.values, profiles.variance)
    for k in np.flatnonzero(hits.any(axis=1)):
        design = np.vstack([guides[hits[k]], profiles.offset]) * unit
        variance = screen.contrasts.variance[k] + rebased.variance
        weighted = design * ~(screen.left_out[k] | strays[k]) / variance
        slopes = np.linalg.lstsq(weighted @ design.T, weighted @ rebased.effects[k])[0]
        strengths[k, hits[k]] = slopes[:-1]
    return strengths
