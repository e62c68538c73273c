"""The directions of feature space in which to look for latents.

With few features that is all of them. With many, it is the shared factors and those mean shifts
that stand out from the noise, so that no context needs a covariance of all the features.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from unbraid.arrays import Bools, Floats
from unbraid.latent.algebra import TINY, power
from unbraid.latent.factors import Factors, factor_analysis, identifiable_factors
from unbraid.limits import MAX_LATENTS

FEW = 32  # dimensions that are always kept whole
ROWS_A_DIMENSION = 4  # a context's covariance is of little use with fewer
MOST_FACTORS = 60  # beyond one for each context
ROUNDED = 1e-9  # eigenvalues below this share, and below a gap, are the rounding of a saved file
GAP = 1e4
SHIFT_LEVEL = 0.005  # for giving a mean shift a dimension; a needless one does little harm


@dataclass(frozen=True)
class Workspace:
    basis: Floats  # (p, r): x @ basis has identity covariance within contexts
    embedding: Floats  # (p, r): the regression of x on x @ basis
    label_free: int  # how many leading dimensions were chosen without looking at the labels
    outside_p_values: Floats | None  # (K,) for a shift of the mean outside those dimensions
    feature_noise: Floats | None  # (p,) variances, where factor analysis can tell them
    # How many latents that noise can be trusted for. Fewer factors than latents would mean that a
    # latent is one feature, and then its own variation would have been taken for noise.
    noise_holds_for: int
    span: Floats | None  # (p, rank) orthonormal, if the rows lie in a subspace
    is_noiseless: bool  # the rows span few of the features' dimensions

    def among(self, used: Bools) -> "Workspace":
        """The same, as part of a longer list of features of which it has the `used`."""

        def padded(rows: Floats) -> Floats:
            wide = np.zeros((len(used), *rows.shape[1:]))
            wide[used] = rows
            return wide

        return replace(
            self,
            basis=padded(self.basis),
            embedding=padded(self.embedding),
            feature_noise=None if self.feature_noise is None else padded(self.feature_noise),
            span=None if self.span is None else padded(self.span),
        )


def find_workspace(
    counts: Floats, means: Floats, variances: Floats, within: Floats, control: int, least: int
) -> Workspace:
    """Choose from each context's means and variances, (K, p), and their pooled covariance.

    It has at least `least` dimensions if the rows span that many.
    """
    share, rows = counts / counts.sum(), counts.sum()
    centred = means - share @ means
    scale = np.sqrt(np.diag(within) + share @ centred**2)
    within, centred = within / scale / scale[:, None], centred / scale
    total = within + centred.T * share @ centred
    values, vectors = _spanned(within)
    size, rank = vectors.shape
    sampled = rows - len(counts) > 2 * rank
    noiseless = sampled and rank <= size / 2
    whole = sampled and (noiseless or rank <= FEW or _affordable(rank, counts))

    factors = None
    # Features that obey an exact linear relation cannot each have noise of their own.
    bound = whole and bool(((vectors**2).sum(axis=1) < 1 - ROUNDED).all())
    if (
        least < size
        and not bound
        and not noiseless
        and (size <= FEW or not whole or len(counts) <= identifiable_factors(size))
    ):
        start = 1 / (vectors**2 @ (1 / values)) if rank == size and sampled else np.full(size, 0.5)
        most = min(identifiable_factors(size), MOST_FACTORS + len(counts), MAX_LATENTS)
        factors = factor_analysis(total, start, rows, min(least, most), most)
        # So many factors mean that the features are not a few signals plus independent noise.
        whole |= least > most
        whole |= sampled and factors.axes.shape[1] > rank / 4 and rank <= MAX_LATENTS

    span, outside, holds = None, None, MAX_LATENTS
    if factors is None or whole:
        basis, label_free = vectors / np.sqrt(values), rank
        span = np.linalg.qr(vectors * scale[:, None])[0] if rank < size else None
        holds = factors.axes.shape[1] if factors is not None and factors.complete else 0
    else:
        spread = variances / scale**2 - np.diag(within)
        basis, outside = _reduced(factors, counts, centred, spread, within, control)
        label_free = factors.axes.shape[1]
    embedding = within @ basis
    return Workspace(
        basis / scale[:, None],
        embedding * scale[:, None],
        label_free,
        outside,
        None if factors is None else factors.noise * scale**2,
        holds,
        span,
        noiseless,
    )


def _spanned(covariance: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and eigenvectors, largest first, without those that are only rounding."""
    values, vectors = np.linalg.eigh(covariance)
    values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
    rank = int(np.sum(values > TINY * values[0]))
    cliffs = (values[1:] < ROUNDED * values[0]) & (values[:-1] > GAP * values[1:])
    if cliffs.any():
        rank = min(rank, int(cliffs.argmax()) + 1)
    return values[:rank], vectors[:, :rank]


def _affordable(rank: int, counts: Floats) -> bool:
    """Whether there may be about as many latents as dimensions, and rows enough for them."""
    return rank <= min(1.5 * len(counts), np.median(counts) / ROWS_A_DIMENSION, MAX_LATENTS)


def _reduced(
    factors: Factors, counts: Floats, means: Floats, spread: Floats, within: Floats, control: int
) -> tuple[Floats, Floats]:
    """A whitened basis of the factors and the outlying shifts, and each shift's p-value."""
    noise_sd, axes = np.sqrt(factors.noise), factors.axes
    residual = within / noise_sd / noise_sd[:, None]
    residual -= axes @ (axes.T @ residual)
    residual -= residual @ axes @ axes.T
    rows = counts.sum() - len(counts)
    trace = np.trace(residual) * counts.sum() / rows
    square = max(np.vdot(residual, residual) * (counts.sum() / rows) ** 2 - trace**2 / rows, TINY)
    # Each context answers for its own variances: one stray count in a rare gene is then no shift.
    own = (trace + spread @ factors.noise + (1 / counts - len(counts) / counts.sum()) * trace) / (
        counts - 1
    )
    variance = 1 / counts + 1 / counts[control]
    expected = (own + own[control]) / variance
    shifts = (means - means[control]) / noise_sd / np.sqrt(variance)[:, None]
    shifts -= shifts @ axes @ axes.T

    def p_values(shifts: Floats) -> Floats:
        # A context with more spread than the pool has a wider null as well as a higher one.
        unit = square / trace * np.maximum(expected / trace, 1)
        degrees = trace**2 / square
        return chdtrc(degrees, np.maximum(((shifts**2).sum(axis=1) - expected) / unit + degrees, 0))

    outside, columns = p_values(shifts), [axes]
    room = min(len(axes), MAX_LATENTS + MOST_FACTORS) - axes.shape[1]
    while (left := p_values(shifts) < SHIFT_LEVEL).any() and len(columns) <= room:
        weights = np.linalg.eigh(shifts[left] @ shifts[left].T)[1][:, -1]
        direction = weights @ shifts[left]
        direction /= np.linalg.norm(direction)
        columns.append(direction[:, None])
        shifts = shifts - np.outer(shifts @ direction, direction)
    basis = np.hstack(columns) / noise_sd[:, None]
    # A triangular whitening keeps the label-free dimensions first.
    root = np.linalg.cholesky(power(basis.T @ within @ basis, 1))
    return np.linalg.solve(root, basis.T).T, outside
