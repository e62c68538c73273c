"""The paper's rank-one score, `top eigenvalue^2 / sum of eigenvalues^2`, decided by bounds.

Every answer is the one that a full eigendecomposition of each matrix would give.
"""

import numpy as np

from unbraid.arrays import Bools, Floats

# An energy that is updated by subtraction is known only to this share of its first value.
CANCELLATION = 1e-12
SQUARINGS = 4  # the bound is then within 1% unless two eigenvalues nearly tie
SINGLE_PRECISION = 1e-4  # covers the rounding of those squarings, which run in float32
UNDERFLOW = 1e-30
SHRINK = 0.75  # the matrices are stored anew once the subspace is this share of their size
TINY = float(np.finfo(float).tiny)


class RankOneSearch:
    """Symmetric matrices, projected on a shrinking subspace, handed out best score first.

    A projection can only shrink the top eigenvalue (Cauchy interlacing), and changes the energy in
    closed form. So an old eigenvalue bounds the new score, and few matrices need a second look.
    """

    def __init__(self, matrices: Floats) -> None:
        # Scores ignore scale, and at unit energy no power of a matrix overflows.
        norms = np.sqrt(np.einsum("kij,kij->k", matrices, matrices))
        self._norms = np.where(norms > 0, norms, 1.0)
        self._matrices = matrices / self._norms[:, None, None]
        self._labels = np.arange(len(matrices))
        self._energy = np.ones(len(matrices))
        self._top = np.ones(len(matrices))  # upper bounds on the top squared eigenvalues
        self._waiting = len(matrices)  # the arrays above hold these first
        self._frame = np.eye(matrices.shape[1])  # the coordinates in which they are stored
        self._basis = self._frame  # of the subspace, in those coordinates

    def pop(self) -> tuple[int, Floats, Floats]:
        """Take the best matrix: its index, its eigenvalues (m,) and eigenvectors (p, m)."""
        count = self._waiting
        bounds = self._top[:count] / np.maximum(self._energy[:count] - CANCELLATION, TINY)
        projected: dict[int, Floats] = {}
        solved: dict[int, tuple[Floats, Floats]] = {}
        while (k := int(bounds.argmax())) not in solved:
            if k in projected:
                solved[k] = np.linalg.eigh(projected[k])
                self._top[k] = np.max(solved[k][0] ** 2)
            else:
                projected[k] = self._basis.T @ self._matrices[k] @ self._basis
                self._energy[k] = np.vdot(projected[k], projected[k])
                self._top[k] = _top_bound(projected[k], self._energy[k])
            bounds[k] = self._top[k] / max(self._energy[k], TINY)
        label, (values, vectors) = int(self._labels[k]), solved[k]
        self._waiting -= 1
        for array in (self._matrices, self._labels, self._energy, self._top):
            array[k] = array[self._waiting]
        return label, values * self._norms[label], self._frame @ (self._basis @ vectors)

    def remove(self, vector: Floats) -> Floats:
        """Project the vector's part in the subspace out of it, and return that part normalised."""
        inside = vector @ self._frame @ self._basis
        inside /= np.linalg.norm(inside)
        direction, width = self._basis @ inside, len(self._basis)
        images = (self._matrices[: self._waiting].reshape(-1, width) @ direction).reshape(-1, width)
        images = images @ self._basis
        lost = 2 * np.einsum("km,km->k", images, images) - (images @ inside) ** 2
        self._energy[: self._waiting] -= lost
        # A Householder reflection turns the direction into the first column, which is dropped.
        inside[0] += np.copysign(1.0, inside[0])
        mirrored = np.outer(self._basis @ inside, inside[1:] / abs(inside[0]))
        self._basis = self._basis[:, 1:] - mirrored
        direction = self._frame @ direction
        if self._basis.shape[1] <= SHRINK * width:
            self._matrices = self._basis.T @ self._matrices[: self._waiting] @ self._basis
            self._frame, self._basis = self._frame @ self._basis, np.eye(self._basis.shape[1])
        return direction


def bordered_is_rank_one(values: Floats, borders: Floats, corners: Floats, gamma: float) -> Bools:
    """Whether each `[[diag(values), border], [border', corner]]` scores above `gamma`.

    It does if it has an eigenvalue outside `±level`, which the sign of a Schur complement tells.
    """
    squares = borders**2
    level = np.sqrt(gamma * (values @ values + 2 * squares.sum(axis=1) + corners**2))
    outside = level < np.abs(values).max()
    for sign in (1.0, -1.0):
        gaps = np.maximum(level[:, None] - sign * values, TINY)
        with np.errstate(over="ignore"):
            outside |= level - sign * corners < (squares / gaps).sum(axis=1)
    return outside & (gamma < 1)


def _top_bound(matrix: Floats, energy: float) -> float:
    """An upper bound on the top squared eigenvalue: a Schatten norm, by repeated squaring."""
    if energy == 0:
        return 0.0
    power = (matrix / np.sqrt(energy)).astype(np.float32)
    for _ in range(SQUARINGS):
        power = power @ power
    # The floor keeps it a bound should the power underflow.
    size = max(float(np.vdot(power, power)), UNDERFLOW)
    return energy * size ** (0.5**SQUARINGS) * (1 + SINGLE_PRECISION)
