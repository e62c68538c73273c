"""The one direction that best explains a context's change.

Moments here are whitened by the control. If only the law of `q' x`, given the rest of `x`, may
change, twice the log-likelihood gained a row is `E (q' x)^2 + log(q' S^-1 q) - 1`.
"""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.latent.algebra import TINY, applied, dots, unit
from unbraid.numerics.moments import Moments

SWEEPS = 30
AMPLE = 4  # rows a dimension, with which a covariance can be inverted as it is
LEAST_PRIOR = 1e-3  # rows; keeps a clamped direction finite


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


def shrunk(moments: Moments) -> Moments:
    """Pull covariances toward the control's, enough to invert them at any row count."""
    prior = np.maximum(moments.width / moments.counts - 1 / AMPLE, 0) + LEAST_PRIOR / moments.counts
    share = (prior / (1 + prior))[:, None, None]
    covariances, axes = (1 - share) * moments.covariances, np.arange(moments.width)
    covariances[:, axes, axes] += share[:, 0]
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
    share = np.clip((high - 1) / np.maximum(high - low, np.finfo(float).eps), 0, 1)
    starts = np.zeros((len(values), 3, values.shape[1]))
    starts[:, :2, 0] = np.sqrt(1 - share)[:, None] * [1, -1]
    starts[:, :2, -1] += np.sqrt(share)[:, None]
    starts[:, 2] = shifts
    return unit(np.where(dots(starts, starts)[..., None] > 0, starts, starts[:, :1]))


def best_cuts(q: Floats, b: Floats, covariances: Floats) -> tuple[Floats, Floats]:
    """The share `c` for which `q + c (b - q)` varies least, and one row's information on it.

    `b` is the readout of a target with direction `q`, if its context cuts it wholly.
    """
    along = applied(covariances, parents := b - q)
    spread, shared = dots(parents, along) + TINY, dots(q, along)
    least = dots(q, applied(covariances, q)) - shared**2 / spread
    return -shared / spread, spread / np.maximum(least, TINY)


def pooled(moments: Moments) -> Moments:
    """A group as one context. Its mean is the shift that carries most of the members' shifts."""
    if len(moments.counts) == 1:
        return moments
    share = moments.counts / moments.counts.sum()
    _, size, axes = np.linalg.svd(np.sqrt(share)[:, None] * moments.means, full_matrices=False)
    return Moments(moments.counts.sum(keepdims=True), size[0] * axes[:1], moments.within()[None])
