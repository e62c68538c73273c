"""From each context's effects to programmes: which contexts hit each, and its pooled effects."""

from collections.abc import Mapping
from dataclasses import dataclass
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
class Screen:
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
class Programmes:
    movement: Movement
    strengths: Floats  # (K, d): a context's effects are these multiples of the profiles
    profiles: Profiles
    unit: Floats  # (p,) the profiles' unit
    effects: Floats  # (K, p) from the baseline that all quiet contexts give
    scores: Floats  # (K, p) those over their errors
    baseline: Floats  # (p,) from the control's mean
    baseline_variance: Floats
    strays: Bools  # (K, p) the features at which a context is off target


def find_programmes(screen: Screen, fdr: float, most: int | None = None) -> Programmes:
    contrasts, aimed = screen.contrasts, screen.aimed
    first = movement(contrasts.z_scores, aimed, screen.factors)
    effects, scores, shared = _rebased(contrasts, screen.left_out, first.programme > QUIET)
    scores[screen.unknown] = 0
    moved = movement(scores, aimed, screen.factors).at_least(screen.least_p_values)
    units = _units(screen, moved, fdr, effects, scores, shared)
    # A false discovery rate expects some false contexts, and each would found a programme.
    family_wise = fdr / max(len(scores) - 1, 1)
    found = grouping.group(units.scores, family_wise, screen.factors, most)
    unit = np.sqrt(np.median(contrasts.variance, axis=0))
    slopes = found.slopes * np.median(np.sqrt(units.variance + shared) / unit, axis=1)[:, None]
    precision = np.where(found.strays, 0, 1 / units.variance)
    values, spread = _pooled(slopes, units.effects, precision, shared)
    values, spread = values / unit, spread / unit**2
    profiles = Profiles(
        values,
        spread,
        1 / unit,
        scale_grid(values, spread),
        _strata(unit),
        screen.factors if screen.factors.size else None,
    )
    hits = np.zeros((len(effects), len(values)), bool)
    hits[units.contexts] = slopes != 0
    waiting = np.flatnonzero(~hits.any(axis=1))
    waiting = waiting[~np.isin(waiting, [contrasts.control, *screen.parts])]
    p_values, faint = grouping.faint_hits(
        np.where(screen.left_out[waiting], np.nan, scores[waiting]), found.patterns, screen.factors
    )
    p_values = np.maximum(p_values, np.broadcast_to(screen.least_p_values, len(hits))[waiting])
    hits[waiting] = (faint != 0) & (p_values < family_wise)[:, None]
    moved.programme[waiting] = np.minimum(moved.programme[waiting], p_values)
    for k, parts in screen.parts.items():
        hits[k] |= hits[[part for part in parts if part >= 0]].any(axis=0)
    strays = np.zeros(aimed.shape, bool)
    strays[units.contexts] = found.strays
    variance = np.where(screen.left_out | strays, np.inf, contrasts.variance)
    strengths = _strengths(hits, effects / unit, (variance + shared) / unit**2, profiles)
    return Programmes(
        moved,
        strengths,
        profiles,
        unit,
        effects,
        scores,
        -effects[contrasts.control],
        shared,
        strays,
    )


def _strata(unit: Floats) -> Floats:
    """Well measured features show more of a programme, and in larger multiples of their error."""
    place = np.argsort(np.argsort(unit, kind="stable")) / len(unit)
    return np.eye(len(STRATA) + 1)[np.searchsorted(STRATA, place, side="right")]


def _rebased(contrasts: Contrasts, left_out: Bools, quiet: Bools) -> tuple[Floats, Floats, Floats]:
    """Effects, their scores and the baseline's variance, once the `quiet` contexts add to it.

    Every effect holds the control's sampling error, which would otherwise make contexts alike.
    """
    scores, of_control = contrasts.z_scores, contrasts.variance[contrasts.control]
    quiet = quiet & (np.arange(len(quiet)) != contrasts.control)
    share = of_control / (of_control + contrasts.variance)
    used = ~left_out[quiet] & (np.abs(scores[quiet]) < grouping.STRAY)
    odds = used * share[quiet] / (1 - share[quiet])
    left = 1 / (1 + odds.sum(axis=0))
    error = left * np.sum(np.sqrt(odds * used / (1 - share[quiet])) * scores[quiet], axis=0)
    scores = (scores - np.sqrt(share) * error) / np.sqrt(1 - share + share * left)
    scores[contrasts.control] = 0
    return contrasts.estimate - np.sqrt(of_control) * error, scores, of_control * left


@dataclass(frozen=True)
class _Units:
    """What is grouped: single contexts' effects, and what combinations add to their parts."""

    contexts: list[int]
    effects: Floats
    variance: Floats  # infinite at own features
    scores: Floats  # NaN there


def _units(
    screen: Screen, moved: Movement, fdr: float, effects: Floats, scores: Floats, shared: Floats
) -> _Units:
    """Those that move more than their own features. Even one other may be a programme's."""
    own = screen.contrasts.variance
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
    contexts = np.flatnonzero(q_values(p_values) < fdr).tolist()
    rows = [remainders.get(k, (effects[k], own[k], scores[k])) for k in contexts]
    rest, variance, score = np.reshape(rows, (len(rows), 3, len(shared))).transpose(1, 0, 2)
    out = screen.left_out[contexts] | np.isnan(score)
    return _Units(contexts, rest, np.where(out, np.inf, variance), np.where(out, np.nan, score))


def _pooled(
    slopes: Floats, effects: Floats, precision: Floats, shared: Floats
) -> tuple[Floats, Floats]:
    """Each programme's effects and their variance, as its strongest context has them."""
    slopes = slopes * (np.count_nonzero(slopes, axis=1) == 1)[:, None]
    strongest = (
        slopes[np.abs(slopes).argmax(axis=0), np.arange(slopes.shape[1])] if slopes.size else 1
    )
    slopes = (slopes / strongest).T
    weight = slopes**2 @ precision
    seen, weight = weight > 0, np.where(weight > 0, weight, 1)
    variance = 1 / weight + shared * (slopes @ precision / weight) ** 2
    return slopes @ (effects * precision) / weight, np.where(seen, variance, np.inf)


def _strengths(hits: Bools, effects: Floats, variance: Floats, profiles: Profiles) -> Floats:
    """Regress each context's effects on the profiles that it hits, where those stand out."""
    strengths = np.zeros(hits.shape)
    guides = grouping.standing_out(profiles.values, profiles.variance)
    for k in np.flatnonzero(hits.any(axis=1)):
        design = np.vstack([guides[hits[k]], profiles.offset])
        slopes = np.linalg.lstsq(design / variance[k] @ design.T, design / variance[k] @ effects[k])
        strengths[k, hits[k]] = slopes[0][:-1]
    return strengths
