"""Which contexts hit the same latent."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.latent.algebra import applied, critical, dots, unit
from unbraid.latent.directions import Changes, best_cuts, changes, pooled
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


def group_contexts(active: Active, interventions: str) -> list[Group]:
    """Add each context in turn, strongest first, to the group whose direction it shares."""
    each, noise, dispersion = active.each, active.noise, active.dispersion
    soft = interventions == "soft"
    degrees = (each.moments.width - 1) * (1 if soft else 2)
    by_mean = 1 + each.moments.counts * dots(each.moments.means, each.moments.means)
    # With no shift, a soft or partial intervention on a child can mimic one on its parent.
    moved = shifted(each, noise)
    mergeable = moved | (not soft)
    shifts, sure = unit(each.moments.means), shifted(each, SURE * noise)
    groups: list[Group] = []
    for k in np.argsort(-each.gains, kind="stable").tolist():
        options = []
        leaders = np.array([group.members[0] for group in groups], int)
        apart = sure[k] & sure[leaders] & (np.abs(shifts[leaders] @ shifts[k]) < APART)
        possible = np.flatnonzero(mergeable[k] & mergeable[leaders] & ~apart).tolist()
        for place in _promising(each, k, [groups[index] for index in possible], noise[k]):
            group = groups[index := possible[place]]
            members = [*group.members, k]
            merged = grouped(each, members, interventions if moved[members].all() else "perfect")
            explained = merged.gain - group.gain
            by_misfit = critical(degrees) * dispersion[merged.members].max()
            allowed = max(
                critical(degrees) * noise[k],
                min(by_misfit, SAME_TARGET / (1 / group.gain + 1 / each.gains[k])),
                degrees * noise[k]
                + SAME_TARGET / (1 / by_mean[group.members].sum() + 1 / by_mean[k]),
            )
            cost = each.gains[k] - explained
            if cost < allowed and explained > min(critical(2) * noise[k], each.gains[k] / 2):
                options.append((cost, index, merged))
        if options:
            _, index, groups[index] = min(options, key=lambda option: option[0])
        else:
            groups.append(alone(each, k))
    return groups


def ordered(active: Active, groups: list[Group], known: Floats, *, keep_all: bool) -> Order:
    return causal_order(stacked(groups), group_noise(active, groups), known, keep_all=keep_all)


def group_noise(active: Active, groups: list[Group]) -> Floats:
    return np.array([active.noise[group.members].max() for group in groups])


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


def grouped(each: Changes, members: list[int], interventions: str) -> Group:
    """Unless they are soft, contexts on one latent share its readout too, but for their cuts."""
    moments = each.moments[members]
    together = changes(pooled(moments))
    q = together.candidates[0]
    spread = moments.covariances[:, None]
    second = dots(q, applied(spread, q)) + (moments.means @ q.T) ** 2
    if interventions == "soft":
        log_variance = -np.log(
            dots((q @ each.vectors[members]) ** 2, 1 / each.values[members, None])
        )
    else:
        b = q @ together.vectors[0] / together.values[0] @ together.vectors[0].T
        b = b / dots(b, q)[:, None]
        if interventions == "auto":
            b = q + np.maximum(best_cuts(q, b, spread)[0], 0)[..., None] * (b - q)
        log_variance = np.log(dots(b, applied(spread, b)))
    gains = moments.counts @ (second - log_variance - 1)
    ranked = q[None, np.argsort(-gains, kind="stable")]
    return Group(members, replace(together, candidates=ranked, gains=gains.max(keepdims=True)))
