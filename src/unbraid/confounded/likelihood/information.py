"""Fisher information, with the loadings profiled out in closed form.

Each of `B[i, j]`, `mu[i]` and `log d[i]` regresses residual `i` on something, so they are the
entries of one (n, 2n + 1) table. Between entries `(i, y)` and `(j, z)` the information a row is

    Q_ij (c_y' Q c_z) + (Q c_y)_j (Q c_z)_i  +  sum_k P^k_ij v_ky v_kz

The first part comes from covariances within contexts: `c_y` is the covariance of the residuals
with `y`, and `Q` is the precision outside the span of `A`, so 0 if `Psi` is unrestricted. The
second comes from interventions: `v_k` is how context `k` moves each regressor, and `P^k` is the
precision of the residuals that it leaves alone. Nothing here is larger than (n, 2n + 1).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unbraid.base.arrays import Floats, Ints
from unbraid.confounded.likelihood.objective import Hits, Likelihood, Parameters
from unbraid.confounded.likelihood.standardised import Standardised

# Unidentified directions have no information. They get that of a prior with sd 1 in standard
# units, and at least this share of an entry's own, which rounding errors cannot outweigh.
LEAST_DAMPING = 1e-9
LEAST_STRENGTH = 1e-8  # of a confounder against the noise; keeps a vanishing one invertible


@dataclass(frozen=True)
class Information:
    """Entries are flat indices into the table `[B | mu | log d]`."""

    at: Parameters
    rows: float
    P: Floats  # (n, n)
    Q: Floats  # (n, n)
    QC: Floats  # (n, 2n + 1)
    CQC: Floats  # (2n + 1, 2n + 1)
    between: Floats  # (2n + 1, 2n + 1) sum_k v_k v_k'
    # P^k = P - lost lost'. A row for each pairing of a context's `lost` with one of its v_k.
    lost: Floats  # (pairs, n)
    moves: Floats  # (pairs, 2n + 1)
    C: Floats  # (n, 2n + 1)
    spread: Floats  # (m, m) the inverse of A' P A
    scores: Floats  # (n, m) P A spread, which estimates the confounders from the residuals

    def matrix(self, entries: Ints) -> Floats:
        i, y = np.divmod(entries, self.C.shape[1])
        lost = self.lost[:, i] * self.moves[:, y]
        matrix = self.P[i][:, i] * self.between[y][:, y]
        gross = matrix.diagonal().copy()
        matrix -= lost.T @ lost
        if self.at.restricted:
            swapped = self.QC[i][:, y]
            matrix += self.Q[i][:, i] * self.CQC[y][:, y] + swapped * swapped.T
        matrix[np.diag_indices(len(i))] += self._damping(np.maximum(gross, matrix.diagonal()))
        return matrix

    def diagonal(self) -> Floats:
        """Each entry's own information, as a table."""
        gross = np.outer(self.P.diagonal(), self.between.diagonal())
        gross += np.outer(self.Q.diagonal(), self.CQC.diagonal()) + self.QC**2
        return gross - self.lost.T**2 @ self.moves**2 + self._damping(gross)

    def profiled(self, by_table: Floats, by_A: Floats) -> Floats:
        """The gradient by the table, if `A` takes up each change as `absorbed` says."""
        profiled = by_table - by_A @ self._inside
        if self.at.restricted:
            profiled -= self.scores @ ((by_A - self.scores @ (self.at.A.T @ by_A)).T @ self.C)
        return profiled

    def absorbed(self, step: Floats) -> Floats:
        """The change in `A` that best undoes a `step` in the table."""
        change = -(step @ self._inside.T)
        if self.at.restricted:
            other_side = self.C @ (step.T @ self.scores)
            change -= other_side - self.at.A @ (self.scores.T @ other_side)
        return change

    def loadings_step(self, by_A: Floats) -> Floats:
        """The inverse information of `A` alone, applied to a gradient."""
        A = self.at.A
        if not self.at.restricted:
            return self.at.Psi @ by_A / 2
        return (self.at.Psi @ by_A - A @ (self.spread @ (A.T @ by_A)) / 2) @ self.spread

    @cached_property
    def _inside(self) -> Floats:
        """(m, 2n + 1): `C` in the span of `A`, as weights on its columns."""
        return self.scores.T @ self.C

    def _damping(self, own: Floats) -> Floats:
        return LEAST_DAMPING * own + 1 / self.rows


def information(at: Parameters, found: Likelihood, data: Standardised) -> Information:
    size, P, G = data.size, found.P, found.G
    PA = P @ at.A
    spread = np.linalg.inv(at.A.T @ PA + LEAST_STRENGTH * at.restricted * np.eye(PA.shape[1]))
    scores = PA @ spread

    def regressors(x: Floats, constant: Floats | float = 0.0) -> Floats:
        table = np.zeros((*x.shape[:-1], 2 * size + 1))
        table[..., :size], table[..., size] = x, constant
        return table

    shifts = regressors(data.means, 1.0) * np.sqrt(data.shares)[:, None]
    between, rewired, present = shifts.T @ shifts, np.zeros((size, size)), np.ones(size)
    lost, moves = [np.empty((0, size))], [shifts[:0]]
    for hit in found.hits:
        group, width = hit.group, hit.gain.shape[1]
        shares, effects = group.shares[:, None, None], G.T[group.targets]
        spreads = regressors(np.sqrt(shares * _new_variance(hit)[:, :, None]) * effects)
        between += np.tensordot(spreads, spreads, ((0, 1), (0, 1)))
        with_r = hit.cross @ at.W.T - hit.covariance @ np.eye(size)[group.targets]
        rewired += np.tensordot(shares * with_r, effects, ((0, 1), (0, 1)))
        np.subtract.at(present, group.targets, group.shares[:, None] * (1 - hit.gain**2))
        own_moves = np.concatenate([shifts[group.contexts, None], spreads], axis=1)
        own_lost = np.linalg.cholesky(hit.usual).mT @ P[group.targets]
        lost.append(np.repeat(own_lost, width + 1, axis=1).reshape(-1, size))
        moves.append(np.tile(own_moves, (1, width, 1)).reshape(-1, 2 * size + 1))

    def with_residuals(Psi: Floats) -> Floats:
        return np.hstack([Psi @ G.T + rewired, np.zeros((size, 1)), np.diag(at.d) / 2])

    # A residual that a context overwrites is missing there, as an outcome and as a regressor.
    root = np.sqrt(present)
    seen = with_residuals(at.Psi - np.diag((1 - root) * at.d))
    Q = (P - scores @ PA.T) * at.restricted
    QC = Q @ seen
    return Information(
        at,
        data.rows,
        P,
        Q * np.outer(root, root),
        QC * root[:, None],
        seen.T @ QC,
        between,
        np.vstack(lost),
        np.vstack(moves),
        with_residuals(at.Psi),
        spread,
        scores,
    )


def _new_variance(hit: Hits) -> Floats:
    """(k, s): the variation that the intervention gives the innovation, which is an instrument."""
    now, usual, fresh = (np.einsum("kii->ki", m) for m in (hit.covariance, hit.usual, hit.fresh))
    kept = hit.gain * usual
    return np.maximum(now - 2 * kept + kept**2 / fresh, 0.0)
