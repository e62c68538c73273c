"""Inverses of symmetric matrices."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from unbraid.base.arrays import Floats

FLATTEST = 1e-9  # the least curvature, of a matrix with unit diagonal, that is not rounding error


def inverse_and_log_det(matrix: Floats) -> tuple[Floats, float]:
    """From one Cholesky factor. Raises `LinAlgError` unless `matrix` is positive definite."""
    root, failed = dpotrf(np.asarray(matrix, np.float64), lower=1)
    if failed:
        raise np.linalg.LinAlgError("not positive definite")
    half = dpotri(root, lower=1)[0]
    return half + half.T - np.diag(half.diagonal()), 2 * float(np.log(root.diagonal()).sum())


def positive_inverse(curvature: Floats) -> Floats:
    """Of a matrix that is positive definite but for rounding, as on collinear features."""
    try:
        return inverse_and_log_det(curvature)[0]
    except np.linalg.LinAlgError:
        scale = np.sqrt(np.abs(curvature.diagonal()))
        values, vectors = np.linalg.eigh(curvature / np.outer(scale, scale))
        vectors /= scale[:, None]
        return vectors / np.maximum(np.abs(values), FLATTEST) @ vectors.T
