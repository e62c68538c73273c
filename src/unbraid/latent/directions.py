"""The one direction that best explains a context's change, and which contexts share it.

Moments here are whitened by the control. If only the law of `q' x`, given the rest of `x`, may
change, twice the log-likelihood gained a row is `E (q' x)^2 + log(q' S^-1 q) - 1`.
"""

from dataclasses import dataclass, replace

import numpy as np

from unbraid.arrays import Floats
from unbraid.latent.algebra import applied, critical, dots, unit
from unbraid.latent.moments import Moments, joined

SWEEPS = 30
WORTH_TRYING = 0.3  # share of a context's gain that a group's direction must already give
MOST_TRIES = 3
# Real guides on one pathway never agree exactly. Two contexts are one latent if sharing a direction
# costs less than this share of the evidence: about sin^2 of a 30 degree angle between them.
SAME_TARGET = 0.25


@dataclass(frozen=True)
class Changes:
    """Contexts in the eigenbases of their covariances, with candidates for their direction."""

    moments: Moments
    values: Floats  # (K, r) ascending
    vectors: Floats  # (K, r, r)
    # (K, 3, r), best first. Without a mean shift there are two equally good ones: the change
    # u v' + v u' does not say which of u and v is the target's.
    candidates: Floats
    gains: Floats  # (K,) of the best, for all rows


@dataclass(frozen=True)
class Group:
    members: list[int]
    whole: Changes  # the members pooled as one context

    @property
    def gain(self) -> float:
        return float(self.whole.gains[0])


def shrunk(moments: Moments) -> Moments:
    """Pull covariances toward the control's, enough to invert them at any row count."""
    prior = (moments.width / moments.counts) ** 2 + 0.1 / moments.counts
    share = (prior / (1 + prior))[:, None, None]
    covariances = (1 - share) * moments.covariances + share * np.eye(moments.width)
    return Moments(moments.counts, moments.means, covariances)


def changes(moments: Moments) -> Changes:
    values, vectors = np.linalg.eigh(moments.covariances)
    values = np.maximum(values, np.finfo(float).eps * values[:, -1:])
    shift, spectrum = moments.means[:, None] @ vectors, values[:, None]
    q = starting_directions(values, shift[:, 0])
    for _ in range(SWEEPS):
        inverse = q / spectrum
        q = unit(
            spectrum * q + dots(shift, q)[..., None] * shift + inverse / dots(q, inverse)[..., None]
        )
    gains = dots(q, spectrum * q) + dots(shift, q) ** 2 + np.log(dots(q, q / spectrum)) - 1
    best = np.argsort(-gains, axis=1, kind="stable")
    q = np.take_along_axis(q, best[..., None], axis=1) @ vectors.swapaxes(1, 2)
    return Changes(moments, values, vectors, q, moments.counts * gains.max(axis=1))


def starting_directions(values: Floats, shifts: Floats) -> Floats:
    """In each eigenbasis: the two exact solutions if the mean were unmoved, and the mean shift."""
    low, high = values[:, 0], values[:, -1]
    share = np.clip((high - 1) / np.maximum(high - low, np.finfo(float).tiny), 0, 1)
    starts = np.zeros((len(values), 3, values.shape[1]))
    starts[:, :2, 0] = np.sqrt(1 - share)[:, None] * [1, -1]
    starts[:, :2, -1] += np.sqrt(share)[:, None]
    starts[:, 2] = shifts
    return unit(np.where(dots(starts, starts)[..., None] > 0, starts, starts[:, :1]))


def pooled(moments: Moments) -> Moments:
    """A group as one context. Its mean is the shift that carries most of the members' shifts."""
    if len(moments.counts) == 1:
        return moments
    share = moments.counts / moments.counts.sum()
    _, size, axes = np.linalg.svd(np.sqrt(share)[:, None] * moments.means, full_matrices=False)
    return Moments(moments.counts.sum(keepdims=True), size[0] * axes[:1], moments.within()[None])


def group_contexts(each: Changes, noise: Floats, soft: bool) -> list[Group]:
    """Take contexts strongest first, and add each to the group whose direction it shares.

    `noise` (K,) is the factor by which each context's chi-squares exceed their Gaussian size.
    """
    degrees = (each.moments.width - 1) * (1 if soft else 2)
    groups: list[Group] = []
    for k in np.argsort(-each.gains, kind="stable").tolist():
        options = []
        for index in _promising(each, k, groups, noise[k]):
            group, merged = groups[index], _group(each, [*groups[index].members, k], soft)
            explained = merged.gain - group.gain
            cost = each.gains[k] - explained
            evidence = 1 / (1 / group.gain + 1 / each.gains[k])
            allowed = max(critical(degrees), degrees + SAME_TARGET * evidence / noise[k])
            if cost < allowed * noise[k] and (explained > critical(2) * noise[k] or degrees == 0):
                options.append((cost, index, merged))
        if options:
            _, index, merged = min(options, key=lambda option: option[0])
            groups[index] = merged
        else:
            groups.append(alone(each, k))
    return groups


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
    q = np.concatenate([group.whole.candidates for group in groups]) @ each.vectors[k]
    shift, values = each.moments.means[k] @ each.vectors[k], each.values[k]
    gains = (q**2 @ values + (q @ shift) ** 2 + np.log(q**2 @ (1 / values)) - 1).max(axis=1)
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


def leftover_dispersion(each: Changes, control_rows: float, kurtosis: Floats) -> Floats:
    """By what factor each covariance strays, where one target would leave it alone, beyond noise.

    An edge is read from entries of the same matrix, so it must stand out from this too.
    """
    moments, q = each.moments, each.candidates[:, 0]
    change = moments.covariances - np.eye(moments.width)
    along = applied(change, q)
    square = np.einsum("kij,kij->k", change, change) - 2 * dots(along, along) + dots(q, along) ** 2
    degrees = moments.width * (moments.width - 1) / 2
    statistic = square / 2 / (1 / moments.counts + 1 / control_rows)
    strays = statistic > critical(degrees) * kurtosis
    return np.where(strays, statistic / max(degrees, 1), kurtosis)
