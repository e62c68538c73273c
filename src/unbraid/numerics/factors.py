"""Factor analysis that chooses its own number of factors, to tell shared signal from noise.

With `l_j` the eigenvalues of the covariance scaled by the noise `D`, it minimises over `D`

    log det D + tr(D^-1 S) - sum_j max(0, gain(l_j) - gain(edge)),     gain(l) = l - log l - 1

which is the profile likelihood with a charge on each factor. The charge admits just the
eigenvalues above `edge`, the largest that noise alone would give.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from unbraid.base.arrays import Floats
from unbraid.numerics.lbfgs import minimize

LEAST_NOISE = 1e-6  # of a feature's variance; at 0 the scaling would be undefined
# With millions of rows any real table has hundreds of faint factors, not worth a dimension.
LEAST_EDGE = 1.05
EDGE_MARGIN = 3.0  # Tracy-Widom fluctuations, in units of the largest singular value
TOLERANCE = 1e-3  # nats a feature: the noise is then known far better than sampling allows
SMALL = 150  # features up to which eigenvectors are cheap enough to iterate to convergence
POWER_STEPS, SPARE_VECTORS = 4, 10


@dataclass(frozen=True)
class Factors:
    noise: Floats  # (p,) variances
    axes: Floats  # (p, m) orthonormal eigenvectors of the covariance scaled by the noise
    strengths: Floats  # (m,) their eigenvalues less 1
    complete: bool  # no further factor stands out


def factor_analysis(
    correlation: Floats, start: Floats, rows: float, least: int, most: int, steps: int | None = None
) -> Factors:
    """Fit from `least` to `most` factors, starting from the noise variances `start`.

    With `steps` it takes no more than those, on rough eigenvectors: enough for plain factors.
    """
    size = len(correlation)
    edge = noise_edge(size, rows)
    latest: list[Factors] = []

    def objective(log_noise: Floats) -> tuple[float, Floats]:
        scale = np.exp(-log_noise / 2)
        scaled = correlation * scale * scale[:, None]
        values, vectors = leading(scaled, min(most + 1, size), rough=steps is not None)
        strong = int(np.sum(values > edge))
        kept = slice(max(min(strong, most), least))
        latest[:] = [Factors(scale**-2, vectors[:, kept], values[kept] - 1, strong <= most)]
        values, vectors = values[: min(strong, most)], vectors[:, : min(strong, most)]
        gains = values - np.log(values) - edge + np.log(edge)
        gradient = 1 - scale**2 + vectors**2 @ (values - 1)
        gradient[(log_noise <= np.log(LEAST_NOISE)) & (gradient > 0)] = 0
        return float(log_noise.sum() + (scale**2).sum() - gains.sum()), gradient

    def curvature() -> Floats:
        return np.maximum(1 - (latest[0].axes ** 2).sum(axis=1), 0.1) ** 2

    found = minimize(
        objective,
        np.log(np.clip(start, LEAST_NOISE, 1)),
        move=lambda point, step: np.clip(point + step, np.log(LEAST_NOISE), 0),
        preconditioner=lambda _: curvature().__rtruediv__,
        longest=2.0,
        tolerance=TOLERANCE * size / rows,
        max_iterations=steps or (200 if size <= SMALL else 6),
    )
    if not np.allclose(np.log(latest[0].noise), found.point):
        objective(found.point)
    return latest[0]


def noise_edge(size: int, rows: float) -> float:
    """The largest eigenvalue that `size` features of unit noise would give."""
    return max(float(1 + (np.sqrt(size) + EDGE_MARGIN) / np.sqrt(rows)) ** 2, LEAST_EDGE)


def leading(matrix: Floats, count: int, rough: bool = True) -> tuple[Floats, Floats]:
    """The largest eigenvalues, in descending order, and their vectors. The others lie near 1.

    If `rough`, a large matrix gets a few power steps (Halko, Martinsson and Tropp, 2011). They find
    the eigenvalues that stand clear of the rest, and understate those that do not.
    """
    size, width = len(matrix), count + SPARE_VECTORS
    if not rough or size < 4 * width:
        ranks = (size - max(count, 1), size - 1)
        values, vectors = eigh(matrix, subset_by_index=ranks, check_finite=False)
    else:
        span = np.random.default_rng(0).standard_normal((size, width))
        for _ in range(POWER_STEPS):
            span = np.linalg.qr(matrix @ span - span / 2)[0]  # the shift brings the rest near 0
        values, axes = np.linalg.eigh(span.T @ matrix @ span)
        vectors = span @ axes
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def identifiable_factors(size: int) -> int:
    """The most factors that leave a degree of freedom (Ledermann's bound, strictly)."""
    return max((m for m in range(size) if (size - m) ** 2 > size + m), default=0)
