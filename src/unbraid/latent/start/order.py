"""A first causal order: repeatedly take the group that one new direction explains best.

A group's change lies in three dimensions (its covariance's extreme axes and its mean shift), so
each step works on 3 x 3 matrices, whatever the number of latents.
"""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.latent.algebra import applied, critical, dots, unit
from unbraid.latent.directions import Changes
from unbraid.latent.likelihood.optimum import STIFF

SWEEPS = 2
OVERLAP_CHARGE = 0.1  # a row, on shifts that resemble several others, as a double hit's does
NOTHING_NEW = 0.1  # share of a double hit's change that may lie beyond its targets
DISTINCT = 0.3  # cosine below which two groups cannot be one latent, or a double hit and its part
LOOMING_VARIANCE = 5  # variance, in units of the control's
ERROR_ALLOWANCE = 2.0  # the chosen directions are as uncertain as the group's own


@dataclass(frozen=True)
class Order:
    groups: list[int]  # causes first; those left out move only latents that others hit
    axes: Floats  # (len(groups), r) orthonormal


def causal_order(groups: Changes, noise: Floats, known: Floats, *, keep_all: bool) -> Order:
    """Order `groups`, after the orthonormal directions `known` of latents that nothing hits."""
    moments, width = groups.moments, groups.moments.width
    counts = moments.counts
    extremes = np.concatenate([groups.vectors[:, :, [0, -1]], moments.means[..., None]], axis=2)
    planes = np.linalg.qr(extremes)[0].mT
    spread, shift = planes @ moments.covariances @ planes.mT, applied(planes, moments.means)
    second = spread + shift[:, :, None] * shift[:, None] - np.eye(planes.shape[1])
    precision = np.linalg.inv(spread) - np.eye(planes.shape[1])
    change = counts * (np.einsum("kii->k", second) - np.linalg.slogdet(spread)[1])
    resemblance = (shift_cosines(groups, noise) ** 4).sum(axis=1)
    handicap = _misfit(groups, noise) + OVERLAP_CHARGE * counts * resemblance

    chosen: list[int] = []
    waiting, axes = np.arange(len(counts)), known
    planes = planes - planes @ known.T @ known
    steady = shifted(groups, noise) & (resemblance < DISTINCT**4) & (groups.values.max() < STIFF)
    while len(waiting) and len(axes) < width:
        gains, unmet, directions = _new_directions(planes, second[waiting], precision[waiting])
        gains, before, taken = gains * counts[waiting], len(axes), np.zeros(len(waiting), bool)
        # What a group changes along the chosen axes is left out: their errors would swamp it.
        deviances = handicap[waiting] + counts[waiting] * unmet
        chance = critical(2 * (width - before)) * noise[waiting]
        for index in np.argsort(deviances, kind="stable"):
            g, room = int(waiting[index]), width - len(axes)
            # A weak group is under the noise level from the start, so it must also have lost most.
            spent = gains[index] < min(ERROR_ALLOWANCE * chance[index], change[g] / 4) or (
                gains[index] < NOTHING_NEW * change[g] and _is_several(groups, g, axes, noise[g])
            )
            if spent and chosen and not keep_all:
                continue
            # Groups that a mean shift fixes, and that need no parent, can go in the same step.
            alike = np.linalg.norm(axes[before:] @ directions[index]) > DISTINCT
            if taken.any() and (
                alike or not room or not steady[g] or deviances[index] > chance[index]
            ):
                break
            chosen.append(g)
            axes, taken[index] = (
                np.vstack([axes, _orthogonal_to(axes, _axis(groups, g, directions[index]))]),
                True,
            )
        if not taken.any():
            break
        planes, waiting = planes[~taken], waiting[~taken]
        planes -= planes @ axes[before:].T @ axes[before:]
    return Order(chosen, axes[len(known) :])


def _axis(groups: Changes, g: int, direction: Floats) -> Floats:
    """Children are regressed on the latent itself. Where its parents loom large, the control's
    sampling error would swamp it in `direction`, but not in the group's own readout."""
    if groups.values[g, -1] < LOOMING_VARIANCE:
        return direction
    return groups.vectors[g] @ (direction @ groups.vectors[g] / groups.values[g])


def _is_several(groups: Changes, g: int, axes: Floats, noise: float) -> bool:
    """Whether the chosen directions together explain a group better than its own best one."""
    spread, shift = axes @ groups.moments.covariances[g] @ axes.T, axes @ groups.moments.means[g]
    change = np.trace(spread) - len(axes) - np.linalg.slogdet(spread)[1] + shift @ shift
    by_chance = noise * critical(len(axes) * (len(axes) - 1) / 2)
    return bool(groups.moments.counts[g] * change > groups.gains[g] + by_chance)


def shifted(groups: Changes, noise: Floats) -> Bools:
    """Whose mean moved by clearly more than noise."""
    moments = groups.moments
    shifts = applied(groups.vectors.mT, moments.means) ** 2 / np.maximum(groups.values, 1)
    return moments.counts * shifts.sum(axis=1) > noise * critical(moments.width)


def shift_cosines(groups: Changes, noise: Floats) -> Floats:
    """(G, G) cosines between different groups' mean shifts, 0 where one has none."""
    shifts = unit(groups.moments.means) * shifted(groups, noise)[:, None]
    return shifts @ shifts.T * (1 - np.eye(len(shifts)))


def _misfit(groups: Changes, noise: Floats) -> Floats:
    """The deviance that one direction leaves, beyond what noise could."""
    moments, values = groups.moments, groups.values
    total = (values - 1 - np.log(values)).sum(axis=1) + dots(moments.means, moments.means)
    degrees = moments.width * (moments.width - 1) / 2
    return np.maximum(moments.counts * total - groups.gains - noise * critical(degrees), 0)


def _new_directions(
    planes: Floats, second: Floats, precision: Floats
) -> tuple[Floats, Floats, Floats]:
    """For each group's best direction orthogonal to the chosen ones: its gain a row, the deviance
    that it leaves in the directions not yet chosen, and the direction.

    The gain is `E (q' x)^2 - log Var(q' x | chosen) - 1`. Bounding the logarithm by its tangent
    makes each sweep an eigenproblem; one start expects the variance to fall, the other to rise.
    """
    identity = np.eye(planes.shape[1])
    lengths, turn = np.linalg.eigh(planes @ planes.swapaxes(1, 2))
    lengths = np.sqrt(np.maximum(lengths, np.finfo(float).eps))[:, None]
    root = turn * lengths
    moment = identity + root.swapaxes(1, 2) @ second @ root
    precision = identity + root.mT @ precision @ root
    conditional = np.linalg.inv(precision)
    variance: Floats = np.linalg.eigvalsh(conditional)[:, [0, -1]].T
    for _ in range(SWEEPS):
        q = np.linalg.eigh(moment - conditional / variance[..., None, None])[1][..., -1]
        variance = dots(q, applied(conditional, q))
    gains = dots(q, applied(moment, q)) - np.log(variance) - 1
    q = np.where((gains[0] >= gains[1])[:, None], q[0], q[1])
    unmet = (
        np.einsum("kii->k", moment - identity) + np.linalg.slogdet(precision)[1] - gains.max(axis=0)
    )
    return gains.max(axis=0), unmet, applied(planes.swapaxes(1, 2), applied(turn / lengths, q))


def _orthogonal_to(axes: Floats, direction: Floats) -> Floats:
    """The unit part of `direction` beyond `axes`; any direction beyond them if it has none."""
    rest = direction - axes.T @ (axes @ direction)
    if rest @ rest < np.finfo(float).eps:
        return np.linalg.svd(np.vstack([axes, rest]))[2][-1]
    return unit(rest)
