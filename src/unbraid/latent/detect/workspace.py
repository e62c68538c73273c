"""The directions of feature space in which to look for latents.

With few features that is all of them. With many, it is the shared factors and those mean shifts
that stand out from the noise, so that no context needs a covariance of all the features.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.linalg import svds

from unbraid.base.arrays import Bools, Floats
from unbraid.latent.algebra import TINY, power
from unbraid.latent.detect.outside import OutsideShifts, outside_shifts
from unbraid.latent.directions import AMPLE
from unbraid.limits import MAX_LATENTS, check_latents
from unbraid.numerics.factors import Factors, factor_analysis, identifiable_factors, noise_edge

FEW = 32  # dimensions that are always kept whole
MOST_FACTORS = 60  # beyond one for each context
WIDEST = MAX_LATENTS + MOST_FACTORS
ROUNDED = 1e-9  # eigenvalues below this share, and below a gap, are the rounding of a saved file
GAP = 1e4
SHIFT_LEVEL = 0.005  # for giving a mean shift a dimension
NEEDLESS = 0.1  # such dimensions that noise adds, however many contexts there are


@dataclass(frozen=True, kw_only=True)
class Workspace:
    basis: Floats  # (p, r): x @ basis has identity covariance within contexts
    embedding: Floats  # (p, r): the regression of x on x @ basis
    label_free: int  # how many leading dimensions were chosen without looking at the labels
    feature_noise: Floats | None  # (p,) variances, where factor analysis can tell them
    # How many latents that noise can be trusted for. Fewer factors than latents would mean that a
    # latent is one feature, and then its own variation would have been taken for noise.
    noise_holds_for: int
    outside_p_values: Floats | None = None  # (K,) for a shift beyond the label-free dimensions
    span: Floats | None = None  # (p, rank), if the rows lie in a subspace
    is_noiseless: bool = False  # that subspace is small

    @property
    def is_whole(self) -> bool:
        """Whether it has every direction in which the rows vary."""
        return self.outside_p_values is None

    def in_units(self, scale: Floats, used: Bools | None = None) -> "Workspace":
        """For features that are `scale` times these, and are the `used` ones of a longer list."""

        def converted(rows: Floats, exponent: int) -> Floats:
            rows = (rows.T * scale**exponent).T
            if used is None:
                return rows
            wide = np.zeros((len(used), *rows.shape[1:]))
            wide[used] = rows
            return wide

        return replace(
            self,
            basis=converted(self.basis, -1),
            embedding=converted(self.embedding, 1),
            feature_noise=None if self.feature_noise is None else converted(self.feature_noise, 2),
            span=None if self.span is None else converted(self.span, 1),
        )

    def shortest_basis(self) -> Floats:
        """The basis with no part outside the rows' span, so that `H` is `G`'s pseudoinverse."""
        if self.span is None:
            return self.basis
        axes = np.linalg.qr(self.span)[0]
        return axes @ (axes.T @ self.basis)


def find_workspace(
    counts: Floats, means: Floats, variances: Floats, within: Floats, control: int, least: int
) -> Workspace:
    """Choose from each context's means and variances, (K, p), and their pooled covariance.

    It has at least `least` dimensions if the rows span that many.
    """
    rows = float(counts.sum())
    share = counts / rows
    centred = means - share @ means
    scale = np.sqrt(np.diag(within) + share @ centred**2)
    within, centred = within / scale / scale[:, None], centred / scale
    values, vectors = _spanned(within)
    size, rank = vectors.shape
    _refuse_too_many(np.sqrt(counts)[:, None] * centred, values, vectors, rows)
    # With too few rows the rank says nothing about the features.
    keepable = bool(rows - len(counts) > 2 * rank and rank <= WIDEST)
    noiseless = keepable and rank <= size / 2
    whole = noiseless or least >= size or (keepable and _affordable(rank, counts))

    factors = None
    if not whole or _may_have_noise(vectors, len(counts), least):
        # Both starts overstate the noise: from below, spurious factors would take it up.
        spare = 1 - (size + len(counts)) / rows
        invertible = rank == size and spare > 0.5
        start = 1 / (vectors**2 @ (spare / values)) if invertible else np.ones(size)
        most = min(identifiable_factors(size), MOST_FACTORS + len(counts), 3 * WIDEST // 4)
        total = within + centred.T * share @ centred
        factors = factor_analysis(total, start, rows, min(least, most), most)
        # So many factors mean that the features are not a few signals plus independent noise.
        whole |= least > most or (keepable and _shared_within(factors, within, rows) > rank / 4)

    found = _whole(values, vectors, factors, noiseless)
    if factors is not None and not whole:
        shifts = outside_shifts(factors, counts, centred, variances / scale**2, within, control)
        found = _reduced(factors, shifts, within)
    return found.in_units(scale)


def _shared_within(factors: Factors, within: Floats, rows: float) -> int:
    """How many of the factors vary within contexts. The others are only the contexts' shifts."""
    axes = factors.axes / np.sqrt(factors.noise)[:, None]
    return int(np.sum(np.linalg.eigvalsh(axes.T @ within @ axes) > noise_edge(len(within), rows)))


def _refuse_too_many(shifts: Floats, values: Floats, vectors: Floats, rows: float) -> None:
    """Count the directions in which the means plainly differ, before any large array is made."""
    if min(len(shifts), len(values)) <= MAX_LATENTS or rows < AMPLE * len(values):
        return
    sizes = np.linalg.svd(shifts @ vectors / np.sqrt(values), compute_uv=False)
    by_chance = (np.sqrt(len(shifts)) + np.sqrt(len(values))) / (1 - np.sqrt(len(values) / rows))
    check_latents(int(np.sum(sizes > by_chance)))


def _whole(values: Floats, vectors: Floats, factors: Factors | None, noiseless: bool) -> Workspace:
    return Workspace(
        basis=vectors / np.sqrt(values),
        embedding=vectors * np.sqrt(values),
        label_free=len(values),
        feature_noise=None if factors is None else factors.noise,
        noise_holds_for=factors.axes.shape[1] if factors is not None and factors.complete else 0,
        span=vectors if len(values) < len(vectors) else None,
        is_noiseless=noiseless,
    )


def _may_have_noise(vectors: Floats, n_contexts: int, least: int) -> bool:
    """Whether factor analysis could tell the noise of features that are all kept."""
    size = len(vectors)
    # Features that obey an exact linear relation cannot each have noise of their own.
    bound = ((vectors**2).sum(axis=1) < 1 - ROUNDED).all()
    return not bound and least < size and (size <= FEW or n_contexts <= identifiable_factors(size))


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
    """Whether there are few dimensions, or perhaps as many latents and rows enough for them."""
    return rank <= max(FEW, min(1.5 * len(counts), float(np.median(counts)) / AMPLE))


def _reduced(factors: Factors, shifts: OutsideShifts, within: Floats) -> Workspace:
    """The factors, then the leading direction of the shifts that still stand out, while any do."""
    columns, rest = [factors.axes], shifts.vectors
    level = min(SHIFT_LEVEL, NEEDLESS / len(rest))
    first = factors.axes.shape[1]
    for width in range(first, len(within)):
        share = (len(within) - width) / (len(within) - first)
        if not (left := shifts.p_values(rest, share) < level).any():
            break
        check_latents(width + 1 - MOST_FACTORS)
        direction = _leading_direction(rest[left])
        columns.append(direction[:, None])
        rest = rest - np.outer(rest @ direction, direction)
    basis = np.hstack(columns) / np.sqrt(factors.noise)[:, None]
    # A triangular whitening keeps the label-free dimensions first.
    root = np.linalg.cholesky(power(basis.T @ within @ basis, 1))
    basis = np.linalg.solve(root, basis.T).T
    return Workspace(
        basis=basis,
        embedding=within @ basis,
        label_free=factors.axes.shape[1],
        feature_noise=factors.noise,
        noise_holds_for=MAX_LATENTS,
        outside_p_values=shifts.p_values(shifts.vectors),
    )


def _leading_direction(rows: Floats) -> Floats:
    if min(rows.shape) <= FEW:
        return np.linalg.svd(rows, full_matrices=False)[2][0]
    return svds(rows, 1, v0=np.ones(min(rows.shape)))[2][0]
