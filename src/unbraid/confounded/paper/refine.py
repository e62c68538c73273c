"""The joint refinement: all cumulants at once, coupled through `C` and the total effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.confounded.paper.cumulants import Whitened

MAX_STEPS = 500
# Of the objective's relative change: far below sampling noise, or at rounding for exact moments.
TOLERANCES = {False: 1e-9, True: 1e-15}


@dataclass(frozen=True, eq=False)
class Coupled:
    """Context `k`, on feature `t`, has columns `C - removed[k] outer(G[:, t], C[t])`."""

    C: Floats  # (n, m), each column times the fourth root of its kurtosis
    signs: Floats  # (m,) of the kurtoses
    G: Floats  # (n, n) total effects, column on row
    removed: Floats  # (K,) the share of the target's mechanism that is gone: 1 under a do
    targets: Ints  # (K,)

    def columns(self) -> Floats:
        """(K + 1, n, m), the control's first."""
        responses = (self.G[:, self.targets] * self.removed).T
        return np.vstack([[self.C], self.C - responses[:, :, None] * self.C[self.targets, None]])


def misfit(
    point: Coupled, contexts: Sequence[Whitened], weights: Floats, penalty: float
) -> tuple[float, Coupled]:
    """The weighted squared error of the whitened cumulants, and its gradient.

    `penalty` weighs the squared distance of each context's columns from the control's, outside
    the target's row, which keeps them matched.
    """
    columns, targets = point.columns(), point.targets
    value, slopes = 0.0, np.empty_like(columns)
    for k, context in enumerate(contexts):
        white = context.whiten @ columns[k]
        seen = context.contract(white) * point.signs
        fitted = white @ ((white.T @ white) ** 3 * np.outer(point.signs, point.signs))
        energy = np.vdot(context.unfolded, context.unfolded)
        value += weights[k] * (energy + np.vdot(white, fitted - 2 * seen))
        slopes[k] = 8 * weights[k] * context.whiten.T @ (fitted - seen)
    apart = columns[1:] - point.C
    apart[np.arange(len(targets)), targets] = 0.0
    value += penalty * np.vdot(apart, apart)
    dC, moved = slopes.sum(axis=0), slopes[1:] + 2 * penalty * apart
    effects = point.G[:, targets].T
    along_rows = np.einsum("knm,km->kn", moved, point.C[targets])
    np.subtract.at(dC, targets, np.einsum("knm,kn->km", moved, point.removed[:, None] * effects))
    dG = np.zeros_like(point.G)
    np.subtract.at(dG.T, targets, point.removed[:, None] * along_rows)
    return float(value), replace(point, C=dC, G=dG, removed=-np.sum(along_rows * effects, axis=1))


def refine(
    start: Coupled,
    contexts: Sequence[Whitened],
    counts: Floats,
    *,
    free_effects: Bools,
    free_removed: Bools,
    penalty: float,
) -> Coupled:
    """Minimise `misfit` over `C` and the marked entries of `G` and `removed`."""
    exact = bool(np.isinf(counts[0]))
    weights = np.ones(len(counts)) if exact else counts / counts.mean()
    cuts = np.cumsum([start.C.size, free_effects.sum()])

    def pack(point: Coupled) -> Floats:
        return np.concatenate([point.C.ravel(), point.G[free_effects], point.removed[free_removed]])

    def unpack(vector: Floats) -> Coupled:
        G, removed = start.G.copy(), start.removed.copy()
        C, G[free_effects], removed[free_removed] = np.split(vector, cuts)
        return replace(start, C=C.reshape(start.C.shape), G=G, removed=removed)

    def objective(vector: Floats) -> tuple[float, Floats]:
        value, gradient = misfit(unpack(vector), contexts, weights, penalty)
        return value, pack(gradient)

    result = minimize(
        objective,
        pack(start).astype(np.float64),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": MAX_STEPS, "ftol": TOLERANCES[exact], "gtol": 0.0, "maxcor": 30},
    )
    return unpack(result.x)
