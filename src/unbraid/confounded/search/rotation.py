"""Telling the confounders apart, which covariances do only up to a rotation: ICA on their scores.

A score is `y = h + Gaussian noise`, so its cumulants above the second are those of `h`. They are
pooled over contexts, in arrays of `m^3` and `m^4` entries, and give a rotation. One Newton step
with each confounder's fitted score function then makes it efficient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import expm

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.confounded.likelihood.optimum import NetworkFit
from unbraid.confounded.search.scores import (
    KNOTS,
    Scores,
    basis_functions,
    basis_slopes,
    score_functions,
    scores_of,
)
from unbraid.numerics.fourth import (
    PRODUCTS_AT_ONCE,
    Summarize,
    by_context,
    product_scatter,
    unpacked,
)
from unbraid.numerics.lbfgs import minimize

# Beyond this, Newton's linearisation fails and the cumulants' answer stays.
LARGEST_CORRECTION = 0.2
# Gaussian scores rotated to look as non-Gaussian as they can reach a Jarque-Bera statistic of
# 14 + 3 m in under one experiment in 200.
GAUSSIAN_LIMIT = (14.0, 3.0)


@dataclass(frozen=True)
class Confounders:
    A: Floats  # (n, m)
    skewness: Floats  # (m,), NaN without the moments that show it
    kurtosis: Floats
    non_gaussian: Bools

    @property
    def identified(self) -> Bools:
        """A lone Gaussian confounder is whatever the others leave."""
        return self.non_gaussian | (np.sum(~self.non_gaussian) == 1)


def unrotated(A: Floats) -> Confounders:
    m = A.shape[1]
    return Confounders(A, np.full(m, np.nan), np.full(m, np.nan), np.zeros(m, dtype=bool))


def separate(fit: NetworkFit, summarize: Summarize | None, cumulants: Floats | None) -> Confounders:
    """`cumulants` (K, n, n, n, n), in the features' own units, stand in for rows."""
    A = fit.at.A
    if not A.shape[1] or (summarize is None and cumulants is None):
        return unrotated(A @ np.linalg.eigh(A.T @ fit.found.P @ A)[1])
    return rotated(A, partial(scores_of, fit), fit.data.counts, summarize, cumulants)


def rotated(
    A: Floats,
    scores_for: Callable[[Floats], Scores],
    counts: Floats,
    summarize: Summarize | None,
    cumulants: Floats | None = None,
) -> Confounders:
    """`scores_for` gives the scores of any rotation of `A`, in contexts of so many rows."""
    scores, m = scores_for(A), A.shape[1]
    rows = counts @ scores.weights
    shares = counts * scores.weights / rows
    if summarize is None:
        third, fourth = np.zeros((m, m, m)), _projected(np.asarray(cumulants), scores, shares)
    else:
        third, fourth = (total / rows for total in summarize(partial(_power_sums, scores)))
        pairs = np.einsum("k,kab,kcd->abcd", shares, *[scores.covariances] * 2, optimize=True)
        fourth -= pairs + pairs.transpose(0, 2, 1, 3) + pairs.transpose(0, 2, 3, 1)

    U = _rotation(third, fourth)
    skewness, kurtosis = (np.sum(U * image, axis=0) for image in _images(third, fourth, U))
    variance = np.sum(U * (np.tensordot(shares, scores.covariances, 1) @ U), axis=0).clip(1)
    jarque_bera = rows * (skewness**2 / 6 / variance**3 + kurtosis**2 / 24 / variance**4)
    clear = jarque_bera > GAUSSIAN_LIMIT[0] + GAUSSIAN_LIMIT[1] * m
    # Noise in a weak score can carry the estimate past what any distribution has (Pearson's bound).
    kurtosis = np.maximum(kurtosis, skewness**2 - 2)
    if summarize is None:
        return Confounders(A @ U, np.full(m, np.nan), kurtosis, clear)
    correction = _polish(scores_for(A @ U), clear, summarize)
    return Confounders(A @ U @ correction, skewness, kurtosis, clear)


def _power_sums(scores: Scores, rows: Floats, contexts: Ints) -> tuple[Floats, Floats]:
    m = scores.noise.shape[1]
    third, fourth = np.zeros((m, m, m)), np.zeros((m * (m + 1) // 2,) * 2)
    for k, own in by_context(rows, contexts):
        y = own @ scores.readouts[k].T
        third += scores.weights[k] * np.array([y.T * column @ y for column in y.T])
        fourth += scores.weights[k] * product_scatter(y)
    return third, unpacked(fourth, m)


def _projected(cumulants: Floats, scores: Scores, shares: Floats) -> Floats:
    total = np.zeros((scores.noise.shape[1],) * 4)
    for tensor, readout, share in zip(cumulants, scores.readouts, shares, strict=True):
        total += share * np.einsum("ijkl,ai,bj,ck,dl->abcd", tensor, *[readout] * 4, optimize=True)
    return total


def _images(third: Floats, fourth: Floats, U: Floats) -> tuple[Floats, Floats]:
    """Each cumulant times each column of `U` along all of its modes but one."""
    m = len(U)
    pairs = (U[:, None] * U).reshape(m * m, m)
    halves = (fourth.reshape(m * m, m * m) @ pairs).reshape(m, m, m)
    return third.reshape(m, -1) @ pairs, np.sum(halves * U, axis=1)


def _rotation(third: Floats, fourth: Floats) -> Floats:
    """The orthogonal matrix whose columns maximise `sum 4 skewness^2 + kurtosis^2`."""
    m = len(third)

    def objective(U: Floats) -> tuple[float, Floats]:
        cubic, quartic = (U.T @ image for image in _images(third, fourth, U))
        slope = 24 * cubic * cubic.diagonal() + 8 * quartic * quartic.diagonal()
        value = 4 * np.sum(cubic.diagonal() ** 2) + np.sum(quartic.diagonal() ** 2)
        return -float(value), ((slope.T - slope) / 2).ravel()

    def curvature(U: Floats) -> Floats:
        skewness, kurtosis = (np.sum(U * image, axis=0) for image in _images(third, fourth, U))
        own = 12 * skewness**2 + 4 * kurtosis**2 + np.finfo(float).eps
        return np.add.outer(own, own).ravel()

    # With exact cumulants, and no two confounders alike, these eigenvectors are already the answer.
    flat = np.hstack([2 * third.reshape(m, -1), fourth.reshape(m, -1)])
    return minimize(
        objective,
        np.linalg.eigh(flat @ flat.T)[1],
        move=lambda U, step: U @ expm(step.reshape(m, m)),
        preconditioner=lambda U: curvature(U).__rtruediv__,
        tolerance=np.finfo(float).eps * np.vdot(flat, flat),
    ).point


def _polish(scores: Scores, clear: Bools, summarize: Summarize) -> Floats:
    """The correction to `A` that solves `E[phi_a(y_a) h_b] = 0` for `a != b`, to first order.

    By Stein's lemma that mean is `E[phi_a(y_a) y_b] - noise_ab E[phi_a'(y_a)]`.
    """
    m = len(clear)
    gram, slopes, cross = summarize(partial(_basis_sums, scores))
    phi = score_functions(gram, slopes)
    moments, own = (phi[:, None] @ cross)[:, 0], np.sum(phi * slopes, axis=1)
    other = moments.diagonal()
    determinant = np.outer(own, own) - np.outer(other, other)
    solvable = (determinant > 0) & (clear | clear[:, None]) & ~np.eye(m, dtype=bool)
    leak = (own * moments - other[:, None] * moments.T) / np.where(solvable, determinant, np.inf)
    small = np.maximum(np.abs(leak), np.abs(leak.T)) < LARGEST_CORRECTION
    unmix = np.eye(m) - leak * small
    return np.linalg.pinv(unmix / np.linalg.norm(unmix, axis=1, keepdims=True))


def _basis_sums(scores: Scores, rows: Floats, contexts: Ints) -> tuple[Floats, Floats, Floats]:
    """For each confounder's basis functions `f`, sums of `f f'`, of their slopes, and of `f h'`."""
    m, width = scores.noise.shape[1], len(KNOTS) + 1
    gram, slopes, cross = np.zeros((m, width, width)), np.zeros((m, width)), np.zeros((m, width, m))
    step = PRODUCTS_AT_ONCE // (m * width)
    for k, own in by_context(rows, contexts):
        for y in np.split(own @ scores.readouts[k].T, range(step, len(own), step)):
            basis = basis_functions(y)
            squares = basis @ basis.mT
            slope = basis_slopes(squares, len(y))
            gram += scores.weights[k] * squares
            slopes += scores.weights[k] * slope
            cross += scores.weights[k] * (basis @ y - slope[:, :, None] * scores.noise[k][:, None])
    return gram, slopes, cross
