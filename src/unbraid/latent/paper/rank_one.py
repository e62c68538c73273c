"""The paper's rank-one score, `top eigenvalue^2 / sum of eigenvalues^2`, decided by bounds.

Every answer is the one that a full eigendecomposition of each matrix would give.
"""

import numpy as np

from unbraid.base.arrays import Bools, Floats

# An energy that is updated by subtraction is known only to this share of its first value.
CANCELLATION = 1e-12
SQUARINGS = 3  # the bound is then within 1% unless two eigenvalues nearly tie
BOUND_ROUNDING = 1e-5  # covers the rounding of that bound, which runs in float32
SHRINK = 0.8  # the matrices are stored anew once the subspace is this share of their size
TINY = float(np.finfo(float).tiny)


class RankOneSearch:
    """Symmetric matrices, projected on a shrinking subspace, handed out best score first.

    A projection can only shrink the top eigenvalue (Cauchy interlacing), and changes the energy in
    closed form. So an old eigenvalue bounds the new score, and few matrices need a second look.
    Those near rank one, whose scores nearly tie, are told apart by a running power iteration.
    """

    def __init__(self, matrices: Floats) -> None:
        # Scores ignore scale, and tolerances are simplest at unit energy.
        norms = np.sqrt(np.einsum("kij,kij->k", matrices, matrices))
        self._norms = np.where(norms > 0, norms, 1.0)
        self._matrices = matrices / self._norms[:, None, None]
        self._labels = np.arange(len(matrices))
        self._energy = np.ones(len(matrices))
        self._top = np.ones(len(matrices))  # upper bounds on the top squared eigenvalues
        self._probes = np.ones(matrices.shape[:2])  # estimates of the top eigenvectors
        self._waiting = len(matrices)  # the arrays above hold these first
        self._frame = np.eye(matrices.shape[1])  # the coordinates in which they are stored
        self._basis = self._frame  # of the subspace, in those coordinates

    def pop(self) -> tuple[int, Floats, Floats]:
        """Take the best matrix: its index, its eigenvalues (m,) and eigenvectors (p, m)."""
        count, single = self._waiting, self._basis.astype(np.float32)
        least_energy = np.maximum(self._energy[:count] - CANCELLATION, CANCELLATION**2)
        bounds = self._top[:count] / least_energy
        tightened: set[int] = set()
        solved: dict[int, tuple[Floats, Floats]] = {}
        while (k := int(bounds.argmax())) not in solved:
            if k in tightened:
                solved[k] = np.linalg.eigh(self._basis.T @ self._matrices[k] @ self._basis)
                squares = solved[k][0] ** 2
                self._top[k], least_energy[k] = squares.max(), max(squares.sum(), TINY)
            else:
                tightened.add(k)
                rough = single.T @ self._matrices[k].astype(np.float32) @ single
                self._top[k] = min(self._top[k], _top_bound(rough))
            bounds[k] = self._top[k] / least_energy[k]
        label, (values, vectors) = int(self._labels[k]), solved[k]
        self._waiting -= 1
        for array in (self._matrices, self._labels, self._energy, self._top, self._probes):
            array[k] = array[self._waiting]
        return label, values * self._norms[label], self._frame @ (self._basis @ vectors)

    def remove(self, vector: Floats) -> Floats:
        """Project the vector's part in the subspace out of it, and return that part normalised."""
        inside = vector @ self._frame @ self._basis
        inside /= np.linalg.norm(inside)
        direction, count = self._basis @ inside, self._waiting
        # A Householder reflection turns the direction into the first column, which is dropped.
        inside[0] += np.copysign(1.0, inside[0])
        mirrored = np.outer(self._basis @ inside, inside[1:] / abs(inside[0]))
        self._basis = basis = self._basis[:, 1:] - mirrored

        probes = self._probes[:count] @ basis
        probes /= np.maximum(np.linalg.norm(probes, axis=1, keepdims=True), TINY)
        pairs = np.empty((count, 2, len(basis)))
        pairs[:, 0], pairs[:, 1] = direction, probes @ basis.T
        images, self._probes = (pairs @ self._matrices[:count]).transpose(1, 0, 2)
        self._energy[:count] -= (
            2 * np.sum((images @ basis) ** 2, axis=1) + (images @ direction) ** 2
        )
        bounds = _probe_bounds(probes, self._probes @ basis, self._energy[:count])
        self._top[:count] = np.minimum(self._top[:count], bounds)

        direction = self._frame @ direction
        if basis.shape[1] <= SHRINK * len(basis):
            self._matrices = basis.T @ self._matrices[:count] @ basis
            self._probes, self._frame = self._probes @ basis, self._frame @ basis
            self._basis = np.eye(basis.shape[1])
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


def _probe_bounds(probes: Floats, images: Floats, energy: Floats) -> Floats:
    """Upper bounds on top squared eigenvalues, from each matrix's image of a unit vector.

    A matrix's norm is at most that of the 2 x 2 matrix of its blocks' norms, along and across it.
    """
    along = np.einsum("km,km->k", probes, images)
    across = np.linalg.norm(images - along[:, None] * probes, axis=1)
    rest = np.sqrt(np.maximum(energy + CANCELLATION - along**2 - 2 * across**2, 0))
    along = np.abs(along)
    return ((along + rest) / 2 + np.hypot((along - rest) / 2, across)) ** 2 + CANCELLATION


def _top_bound(matrix: Floats) -> float:
    """An upper bound on the top squared eigenvalue: a Schatten norm, by repeated squaring."""
    norm = float(np.vdot(matrix, matrix)) ** 0.5
    if norm < BOUND_ROUNDING:
        return (norm + BOUND_ROUNDING) ** 2
    power = matrix / norm  # its top eigenvalue is at least 1 / sqrt(m), so cannot underflow
    for _ in range(SQUARINGS):
        power = power @ power
    top = norm * float(np.vdot(power, power)) ** (0.5 ** (SQUARINGS + 1))
    return (top + BOUND_ROUNDING) ** 2
