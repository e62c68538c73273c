"""Which contexts move the same programme, and which move several.

A context is explained by some patterns if its scores are a multiple of them, but for sampling
error, an error in proportion to each feature's effect, and a few features that are off target.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from unbraid.base.arrays import Bools, Floats
from unbraid.base.errors import InputError
from unbraid.latent.programmes.detect import (
    BOUND,
    NEIGHBOURS,
    by_rank,
    own_noise,
    programme_p_values,
)
from unbraid.limits import MAX_LATENTS

# Guides of different strength move a programme's features in slightly different proportions,
# since effects are not linear. This is the relative error that is put down to that.
DISTORTION = 0.2
MOST_OFF_TARGET = 5  # features that one guide may move apart from its programme
FEATURES_A_STRAY = 8  # in a small panel, more than that would be much of a programme
STRAY = 4.0  # standard errors from which a feature is taken to be one of those
CLEAR = 4.0  # standard errors at which a context is said to move a pattern
LEVEL = 1e-3  # at which what is left of a context is said to be a programme of its own
DIFFUSE_LEVEL = 1e-6  # for many small scores, which one in hundreds of guides would show by chance
# Shares of a context's squared effect, net of noise, that patterns leave unexplained.
COPY = 0.15  # under this, an angle of 23 degrees, a pattern of its own would be a copy
UNLIKE = 0.4  # over this it is not explained, even if too weak to show a programme of its own
MOST_PARTS = 6  # patterns that are tried together for a context with several targets
MANY = 10  # contexts, whose median can be trusted
TRIES = 3  # of the patterns that a context resembles most


@dataclass(frozen=True)
class Pattern:
    """Scores on the features, in any one unit. Where nothing is known, `variance` is infinite."""

    values: Floats  # (p,), 0 where nothing is known
    variance: Floats

    @classmethod
    def of(cls, scores: Floats) -> "Pattern":
        missing = np.isnan(scores)
        return cls(np.where(missing, 0.0, scores), np.where(missing, np.inf, 1.0))

    @property
    def scores(self) -> Floats:
        return self.values / np.sqrt(self.variance)

    @cached_property
    def length(self) -> float:
        return float(np.linalg.norm(self.values))

    @cached_property
    def strength(self) -> float:
        """The squared length of the scores, net of noise."""
        return float(np.sum(self.values**2 / self.variance) - np.isfinite(self.variance).sum())

    def joined(self, other: "Pattern", slope: float) -> "Pattern":
        """Pooled with a pattern that is `slope` times this one."""
        precision = 1 / self.variance + slope**2 / other.variance
        total = self.values / self.variance + slope * other.values / other.variance
        with np.errstate(divide="ignore"):
            return Pattern(total / np.where(precision > 0, precision, 1), 1 / precision)


@dataclass(frozen=True)
class Cluster:
    pattern: Pattern
    members: tuple[int, ...]


@dataclass(frozen=True)
class Match:
    """How well some patterns explain another."""

    slopes: Floats
    clear: bool  # every slope stands out from noise
    explained: float  # the sum of squares, net of noise
    left: float  # the share that is unexplained
    has_more: bool  # what is left is a programme
    strays: Bools  # (p,)

    @property
    def whole(self) -> bool:
        return self.clear and self.left < UNLIKE and not self.has_more


@dataclass(frozen=True)
class Grouping:
    slopes: Floats  # (K, d): each context's scores are these multiples of the programmes'
    strays: Bools  # (K, p): where a context departs from them
    patterns: list[Pattern]


def group(scores: Floats, level: float, factors: Floats) -> Grouping:
    """Group the rows of `scores`. A group is a programme if it passes the test for one at `level`.

    Programmes come strongest first.
    """
    each = [Pattern.of(row) for row in scores]
    # Contexts that agree closely are pooled first. What several of them share is then no stray.
    close: list[Cluster] = []
    for k in sorted(range(len(each)), key=lambda k: -each[k].strength):
        if not _absorbed(Cluster(each[k], (k,)), close, factors, loosely=False):
            close.append(Cluster(each[k], (k,)))
    groups: list[Cluster] = []
    for new in sorted(close, key=lambda group: -group.pattern.strength):
        if not _absorbed(new, groups, factors, loosely=True):
            groups.append(new)
    groups = [g for g in groups if programme_p_values(g.pattern.scores[None], factors)[0] < level]
    parts = _composites(groups, factors)
    basic = [g for g in range(len(groups)) if g not in parts]
    if len(basic) > MAX_LATENTS:
        raise InputError(
            f"The contexts move {len(basic)} different programmes, and the limit is {MAX_LATENTS} "
            "latents. Fit fewer contexts at a time: see `exclude`."
        )
    slopes, strays = np.zeros((len(each), len(groups))), np.zeros(scores.shape, bool)
    for g, found in enumerate(groups):
        hit = parts.get(g, [g])
        for k in found.members:
            fit = match(each[k], [groups[h].pattern for h in hit], factors, MOST_OFF_TARGET)
            slopes[k, hit], strays[k] = fit.slopes, fit.strays
    return Grouping(slopes[:, basic], strays, [groups[g].pattern for g in basic])


def faint_hits(scores: Floats, patterns: list[Pattern], factors: Floats) -> tuple[Floats, Floats]:
    """For contexts too weak to show a programme themselves: a p-value for moving one that others
    have shown, and their slope on the likeliest, if it explains them."""
    slopes = np.zeros((len(scores), len(patterns)))
    if not slopes.size or not factors.size:  # without these, chance would pass for a faint hit
        return np.ones(len(scores)), slopes
    guides = np.array([standing_out(each.values, each.variance) for each in patterns])
    spread = np.sqrt(guides**2 @ own_noise(factors) + np.sum((guides @ factors) ** 2, axis=1))
    along = np.abs(np.nan_to_num(np.clip(scores, -BOUND, BOUND)) @ guides.T)
    along /= np.where(spread > 0, spread, np.inf)
    # Most of these contexts do nothing, so they show how far one strays along a pattern.
    along /= np.maximum(np.median(along, axis=0) / ndtri(0.75), 1) if len(along) > MANY else 1
    for k in np.flatnonzero(along.max(axis=1) > CLEAR):
        tried = [g for g in np.argsort(-along[k])[:TRIES] if along[k, g] > CLEAR]
        fits = {g: match(Pattern.of(scores[k]), [patterns[g]], factors) for g in tried}
        best = max(fits, key=lambda g: fits[g].explained)
        slopes[k, best] = fits[best].slopes[0] * (fits[best].clear and not fits[best].has_more)
    p_values = np.minimum(2 * ndtr(-along.max(axis=1)) * len(patterns), 1)
    return np.where(slopes.any(axis=1), p_values, 1.0), slopes


def match(
    target: Pattern, patterns: list[Pattern], factors: Floats, spare: int = NEIGHBOURS
) -> Match:
    """Regress `target` on `patterns`, twice: the second time without the strays."""
    columns = np.array([pattern.values for pattern in patterns])
    blur = np.array([pattern.variance for pattern in patterns])
    known = np.isfinite(target.variance) & np.isfinite(blur).all(axis=0)
    scale = np.where(known, target.variance**-0.5, 0.0)
    values, columns, blur = target.values * scale, columns * scale, np.where(known, blur, 0)
    blur, strays = blur * scale**2, np.zeros(len(values), bool)
    guides = standing_out(columns, blur)
    for last in (False, True):
        used = guides * ~strays
        weights = np.linalg.pinv(used @ guides.T) @ used
        slopes = weights @ values
        fitted, noise = slopes @ columns, known + slopes**2 @ blur
        spread = np.sqrt(noise + DISTORTION**2 * np.minimum(slopes**2 @ columns**2, values**2))
        residual = (values - fitted) / np.where(known, spread, 1)
        if not last:
            strays = _strays(residual, values, fitted, spare)
    kept = known & ~strays
    errors = np.sqrt(weights**2 @ own_noise(factors) + np.sum((weights @ factors) ** 2, axis=1))
    explained = float(np.sum((fitted**2 - noise + 1)[kept]))
    left = max(float(np.sum(((values - fitted) ** 2 - noise)[kept])), 0.0)
    few_large = float(by_rank(residual * known, 1 + max(int(strays.sum()), NEIGHBOURS)))
    return Match(
        slopes,
        bool((np.abs(slopes) > CLEAR * errors).all() and errors.all()),
        explained,
        left / max(left + explained, left, np.finfo(float).tiny),
        few_large < LEVEL or _many_small(residual[kept], factors) < DIFFUSE_LEVEL,
        strays,
    )


def _many_small(scores: Floats, factors: Floats) -> float:
    """A p-value for their sum of squares, which the shared factors make vary more."""
    if not factors.size:  # the correlation is then unknown, and chance would pass for a programme
        return 1.0
    size, strengths = max(len(scores), 1), np.einsum("ij,ij->j", factors, factors)
    unit = 1 + float(strengths @ strengths) / size
    return float(chdtrc(size / unit, scores @ scores / unit))


def standing_out(values: Floats, variance: Floats) -> Floats:
    """Noisy values as regressors: shrunk, and 0 where they would add little but noise."""
    clear = values**2 > 4 * variance
    return np.where(clear, values - np.where(clear, variance, 0) / np.where(clear, values, 1), 0.0)


def _strays(residual: Floats, values: Floats, fitted: Floats, most: int) -> Bools:
    """The few worst features, unless they are most of both sides, which then simply differ."""
    strays = np.zeros(len(residual), bool)
    count = min(most, len(residual) // FEATURES_A_STRAY)
    worst = np.argpartition(-np.abs(residual), count - 1)[:count]
    strays[worst] = np.abs(residual[worst]) > STRAY
    mostly = [side[strays] @ side[strays] > side @ side / 2 for side in (values, fitted)]
    return strays & (not all(mostly))


def _likeliest(target: Pattern, patterns: list[Pattern]) -> list[int]:
    """The few patterns at the least angle to `target`."""
    cosines = [abs(each.values @ target.values) / each.length for each in patterns]
    return np.argsort(cosines)[: -TRIES - 1 : -1].tolist()


def _absorbed(new: Cluster, groups: list[Cluster], factors: Floats, *, loosely: bool) -> bool:
    """Pool `new` into the group that is the same programme, in place, if there is one."""
    options = []
    for g in _likeliest(new.pattern, [group.pattern for group in groups]):
        alone = loosely and min(len(new.members), len(groups[g].members)) == 1
        found = match(
            new.pattern, [groups[g].pattern], factors, MOST_OFF_TARGET if alone else NEIGHBOURS
        )
        if found.whole or (loosely and found.clear and found.left < COPY):
            options.append((found.has_more, found.left, g, found))
    if not options:
        return False
    *_, g, found = min(options)
    # Of the two sides, the one that moves a stray feature more is off target.
    slope, old = float(found.slopes[0]), groups[g].pattern
    larger = np.abs(new.pattern.values) > np.abs(slope * old.values)
    added = _without(new.pattern, found.strays & larger)
    pooled = _without(old, found.strays & ~larger).joined(added, slope)
    groups[g] = Cluster(pooled, groups[g].members + new.members)
    return True


def _without(pattern: Pattern, features: Bools) -> Pattern:
    return Pattern(pattern.values * ~features, np.where(features, np.inf, pattern.variance))


def _composites(groups: list[Cluster], factors: Floats) -> dict[int, list[int]]:
    """The groups that only move other groups' programmes, each with those groups.

    If A + B is C, each is a combination of the other two. The sum is the one that is longer than
    its parts; where that leaves a choice, it is the one with fewest contexts.
    """
    patterns, sizes = [g.pattern for g in groups], [len(g.members) for g in groups]
    parts: dict[int, list[int]] = {}
    for g in sorted(range(len(patterns)), key=lambda g: (sizes[g], -patterns[g].strength)):
        others = [h for h in range(len(patterns)) if h != g and h not in parts]
        chosen, found = _pursued(patterns[g], [patterns[h] for h in others], factors)
        if found is None or len(chosen) < 2:
            continue
        lengths = np.abs(found.slopes) * [patterns[others[h]].length for h in chosen]
        fewer = all(sizes[g] < sizes[others[h]] for h in chosen)
        if fewer or lengths.max() < patterns[g].length:
            own = [others[h] for h in chosen]
            parts = {k: sorted({*v, *own} - {g}) if g in v else v for k, v in parts.items()}
            parts[g] = own
    return parts


def _pursued(
    target: Pattern, patterns: list[Pattern], factors: Floats
) -> tuple[list[int], Match | None]:
    """The few patterns that wholly explain `target`, by forward selection with pruning."""
    columns = np.array([pattern.values for pattern in patterns]).reshape(-1, len(target.values))
    chosen: list[int] = []
    rest, columns = target.values, columns * np.isfinite(target.variance)
    for _ in range(min(len(patterns), MOST_PARTS)):
        lengths = np.linalg.norm(columns, axis=1)
        gains = np.abs(columns @ rest) / np.where(lengths > 0, lengths, 1)
        gains[chosen] = 0
        if gains[best := int(gains.argmax())] ** 2 < CLEAR**2 * rest @ rest / len(rest):
            break
        chosen.append(best)
        axis = columns[best] / lengths[best]
        rest, columns = rest - axis * (axis @ rest), columns - np.outer(columns @ axis, axis)
        if (found := _summing_to(target, [patterns[h] for h in chosen], factors)) is None:
            continue
        for spare in list(chosen):
            fewer = [h for h in chosen if h != spare]
            if fewer and (trial := _summing_to(target, [patterns[h] for h in fewer], factors)):
                chosen, found = fewer, trial
        return chosen, found if found.clear else None
    return chosen, None


def _summing_to(target: Pattern, patterns: list[Pattern], factors: Floats) -> Match | None:
    """Several patterns can come near anything, so they must leave very little."""
    found = match(target, patterns, factors)
    return found if found.left < COPY and not found.has_more else None
