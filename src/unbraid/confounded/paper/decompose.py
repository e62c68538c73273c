"""One context's cumulant as `sum_j sign_j d_j^(x4)`, by power updates or ALS.

TensorLy's own symmetric power method draws from the global random state, and passes over negative
weights, which a confounder with light tails has. So the updates are written on its algebra.
"""

import numpy as np
from scipy.linalg import khatri_rao

from unbraid.base.arrays import Floats
from unbraid.confounded.paper.cumulants import Whitened, along_each_mode

DECOMPOSITIONS = ("als", "dense-als", "power")
STARTS = 16  # random vectors a component
POWER_STEPS = 25
SWEEPS = 500
RIDGE = 1e-13  # keeps ALS solvable when the rank asked for exceeds the tensor's


def decompose(
    context: Whitened, rank: int, method: str, tolerance: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The columns (n, rank), each times the fourth root of its kurtosis, and the kurtoses' signs.

    Except under "dense-als", the tensor is first cut down to its `rank` leading directions.
    """
    tensor, basis = context.tensor(), np.eye(len(context.whiten))
    if not tensor.any():
        return np.zeros((len(context.restore), rank)), np.ones(rank)
    if method != "dense-als":
        flat = tensor.reshape(len(tensor), -1)
        basis = np.linalg.eigh(flat @ flat.T)[1][:, -rank:]
        tensor = along_each_mode(tensor, basis)
    weights, vectors = _deflate(tensor, rank, rng)
    polish = _cycle if method == "power" else _als
    weights, vectors = polish(tensor, weights, vectors, tolerance)
    columns = context.restore @ basis @ vectors * np.abs(weights) ** 0.25
    return columns, np.where(weights < 0, -1.0, 1.0)


def _power_update(tensor: Floats, weights: Floats, known: Floats, vectors: Floats) -> Floats:
    """The tensor, less its `known` components, times each vector along three modes."""
    square = khatri_rao(vectors, vectors)
    halves = (tensor.reshape(len(square), -1) @ square).reshape(len(vectors), *vectors.shape)
    return np.einsum("abj,bj->aj", halves, vectors) - known * weights @ (known.T @ vectors) ** 3


def _deflate(tensor: Floats, rank: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Take the strongest fixed point of the power update, remove it, and repeat."""
    weights, known = np.zeros(rank), np.zeros((len(tensor), rank))
    for j in range(rank):
        images: Floats = rng.standard_normal((len(tensor), STARTS))
        for _ in range(POWER_STEPS):
            vectors = _unit(images)
            images = _power_update(tensor, weights, known, vectors)
        values = np.sum(vectors * images, axis=0)
        best = np.abs(values).argmax()
        weights[j], known[:, j] = values[best], vectors[:, best]
    return weights, known


def _cycle(
    tensor: Floats, weights: Floats, vectors: Floats, tolerance: float
) -> tuple[Floats, Floats]:
    """Update each component against what the others leave, which deflation gets only roughly."""
    weights, vectors = weights.copy(), vectors.copy()
    for _ in range(SWEEPS):
        before = vectors * weights
        for j in range(len(weights)):
            weights[j] = 0.0
            image = _power_update(tensor, weights, vectors, vectors[:, [j]])
            weights[j] = vectors[:, j] @ image[:, 0]
            if weights[j]:
                vectors[:, [j]] = _unit(image) * np.sign(weights[j])
        if np.abs(vectors * weights - before).max() < tolerance:
            break
    return weights, vectors


def _als(
    tensor: Floats, weights: Floats, vectors: Floats, tolerance: float
) -> tuple[Floats, Floats]:
    """TensorLy's ALS, whose four factors are then merged into one."""
    from tensorly.decomposition import parafac  # slow to import, and seldom needed

    start = (np.ones(len(weights)), [vectors, vectors, vectors, vectors * weights])
    _, factors = parafac(
        tensor, len(weights), init=start, n_iter_max=SWEEPS, tol=tolerance, l2_reg=RIDGE
    )
    units = np.array([_unit(factor) for factor in factors])
    signs = np.where(np.sum(units * units[0], axis=1, keepdims=True) < 0, -1.0, 1.0)
    vectors = _unit(np.sum(signs * units, axis=0))
    overlaps = np.sum(vectors * _power_update(tensor, 0 * weights, vectors, vectors), axis=0)
    return np.linalg.lstsq((vectors.T @ vectors) ** 4, overlaps)[0], vectors


def _unit(columns: Floats) -> Floats:
    lengths = np.linalg.norm(columns, axis=0)
    return columns / np.where(lengths > 0, lengths, 1.0)
