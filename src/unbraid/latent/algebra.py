"""Small matrix functions that NumPy lacks."""

import numpy as np
from scipy.special import chdtri

from unbraid.base.arrays import Floats

TINY = 1e-14  # an eigenvalue below this share of the largest is rounding

# The chance that noise alone passes one of the fit's structural tests (a merge, a second target,
# a hidden parent). It is small because a screen makes thousands of them.
STRUCTURE_LEVEL = 1e-5


def power(matrix: Floats, exponent: float, floor: float = 0.0) -> Floats:
    """A symmetric matrix's power, with its eigenvalues first raised to `floor`."""
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(values, max(floor, TINY * float(values.max(initial=TINY))))
    return vectors * values**exponent @ vectors.T


def polar(matrix: Floats) -> Floats:
    """The nearest matrix with orthonormal rows or columns."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def completed(rows: Floats) -> Floats:
    """An orthogonal matrix that begins with the orthonormal `rows`."""
    return np.vstack([rows, np.linalg.qr(rows.T, mode="complete")[0].T[len(rows) :]])


def unit(vectors: Floats) -> Floats:
    """Vectors along the last axis scaled to length 1; zero stays zero."""
    length = np.sqrt(dots(vectors, vectors))[..., None]
    return vectors / np.where(length > 0, length, 1.0)


def dots(left: Floats, right: Floats) -> Floats:
    return np.vecdot(left, right)


def applied(matrices: Floats, vectors: Floats) -> Floats:
    """Each matrix of a stack times its own vector."""
    return (matrices @ vectors[..., None])[..., 0]


def critical(degrees: float | Floats) -> Floats:
    """The chi-square value that noise exceeds with probability `STRUCTURE_LEVEL`."""
    return chdtri(np.maximum(degrees, 1), STRUCTURE_LEVEL)
