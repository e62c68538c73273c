"""Which contexts hit the same latent."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.latent.algebra import applied, critical, dots, unit
from unbraid.latent.directions import Changes, changes, pooled
from unbraid.latent.start.active import Active
from unbraid.latent.start.order import Order, causal_order, shifted
from unbraid.numerics.moments import joined

WORTH_TRYING = 0.3  # share of a context's gain that a group's direction must already give
APART = 0.4  # cosine below which two mean shifts, each `SURE` times significant, are two latents
SURE = 3.0
MOST_TRIES = 3
# Real guides on one pathway never agree exactly. Two contexts are one latent if sharing a direction
# costs less than this share of their mean shifts' evidence, which is about a 30 degree angle.
SAME_TARGET = 0.25


@dataclass(frozen=True)
class Group:
    members: list[int]
    whole: Changes  # the members pooled as one context

    @property
    def gain(self) -> float:
        return float(self.whole.gains[0])


def group_contexts(active: Active, soft: bool) -> list[Group]:
    """Group the contexts. Those that only move other groups' latents may be left out."""
    ranked = np.argsort(-active.each.gains, kind="stable")
    everyone = ranked[~active.outliers[ranked]].tolist()
    groups, strained = _merge(active, everyone, soft, lenient=True)
    if not strained:
        return groups
    # A double hit can pass for its stronger target, so set those aside before being lenient.
    groups, _ = _merge(active, everyone, soft, lenient=False)
    order = ordered(active, groups, np.zeros((0, active.contexts.width)), keep_all=False)
    kept = {k for g in order.groups for k in groups[g].members}
    return _merge(active, [k for k in everyone if k in kept], soft, lenient=True)[0]


def ordered(active: Active, groups: list[Group], known: Floats, *, keep_all: bool) -> Order:
    return causal_order(stacked(groups), group_noise(active, groups), known, keep_all=keep_all)


def group_noise(active: Active, groups: list[Group]) -> Floats:
    return np.array([active.noise[group.members].max() for group in groups])


def _merge(
    active: Active, contexts: list[int], soft: bool, *, lenient: bool
) -> tuple[list[Group], bool]:
    """Add each context in turn to the group whose direction it shares.

    Also says whether any merge cost more than noise explains, which only `lenient` allows.
    """
    each, noise = active.each, active.noise
    degrees = (each.moments.width - 1) * (1 if soft else 2)
    by_mean = 1 + each.moments.counts * dots(each.moments.means, each.moments.means)
    # With no shift, a soft intervention on a child can mimic one on its parent.
    mergeable = shifted(each, noise) | (not soft)
    sure, pinned = unit(each.moments.means), shifted(each, SURE * noise)
    groups: list[Group] = []
    strained = False
    for k in contexts:
        options = []
        for index in _promising(each, k, groups, noise[k]) if mergeable[k] else []:
            if (
                abs(sure[k] @ sure[leader := groups[index].members[0]])
                < APART * pinned[[k, leader]].all()
            ):
                continue
            group, merged = groups[index], _group(each, [*groups[index].members, k], soft)
            explained, allowed = merged.gain - group.gain, critical(degrees) * noise[k]
            if lenient:
                shared = 1 / (1 / by_mean[group.members].sum() + 1 / by_mean[k])
                misfit = critical(degrees) * active.dispersion[merged.members].max()
                misfit = min(misfit, SAME_TARGET / (1 / group.gain + 1 / each.gains[k]))
                allowed = max(allowed, misfit, degrees * noise[k] + SAME_TARGET * shared)
            fits = each.gains[k] - explained < allowed and mergeable[group.members[0]]
            if fits and explained > min(critical(2) * noise[k], each.gains[k] / 2):
                options.append((each.gains[k] - explained, index, merged))
        if options:
            cost, index, groups[index] = min(options, key=lambda option: option[0])
            strained |= cost > critical(degrees) * noise[k]
        else:
            groups.append(alone(each, k))
    return groups, strained


def alone(each: Changes, k: int) -> Group:
    one = slice(k, k + 1)
    parts = each.values[one], each.vectors[one], each.candidates[one], each.gains[one]
    return Group([k], Changes(each.moments[one], *parts))


def stacked(groups: list[Group]) -> Changes:
    wholes = [group.whole for group in groups]
    return Changes(
        joined(*(whole.moments for whole in wholes)),
        np.concatenate([whole.values for whole in wholes]),
        np.concatenate([whole.vectors for whole in wholes]),
        np.concatenate([whole.candidates for whole in wholes]),
        np.concatenate([whole.gains for whole in wholes]),
    )


def _promising(each: Changes, k: int, groups: list[Group], noise: float) -> list[int]:
    if not groups:
        return []
    q = np.concatenate([group.whole.candidates for group in groups], axis=1)[0] @ each.vectors[k]
    shift, values = each.moments.means[k] @ each.vectors[k], each.values[k]
    gains = (
        (q**2 @ values + (q @ shift) ** 2 + np.log(q**2 @ (1 / values)) - 1)
        .reshape(-1, 3)
        .max(axis=1)
    )
    free = len(values) * noise  # what fitting `b` gains on noise; fitting `q` gains as much again
    enough = each.moments.counts[k] * gains - free > WORTH_TRYING * (each.gains[k] - 2 * free)
    return [int(index) for index in np.argsort(-gains)[:MOST_TRIES] if enough[index]]


def _group(each: Changes, members: list[int], soft: bool) -> Group:
    """Perfect interventions on one latent share the readout `b` as well as the direction."""
    moments = each.moments[members]
    together = changes(pooled(moments))
    q = together.candidates[0]
    spread = moments.covariances[:, None]
    second = dots(q, applied(spread, q)) + (moments.means @ q.T) ** 2
    if soft:
        log_variance = -np.log(
            dots((q @ each.vectors[members]) ** 2, 1 / each.values[members, None])
        )
    else:
        b = q @ together.vectors[0] / together.values[0] @ together.vectors[0].T
        log_variance = np.log(dots(b, applied(spread, b)) / dots(b, q) ** 2)
    gains = moments.counts @ (second - log_variance - 1)
    ranked = q[None, np.argsort(-gains, kind="stable")]
    return Group(members, replace(together, candidates=ranked, gains=gains.max(keepdims=True)))
