"""Batch shifts, fitted together with the contexts' means so that they take up no effect."""

import numpy as np

from unbraid.base.arrays import Floats


def additive_fit(table: Floats, by_context: Floats, by_batch: Floats) -> tuple[Floats, Floats]:
    """Least squares for `x = means[context] + shifts[batch]`, the shifts averaging 0 over rows.

    `table` (K, B) counts rows; `by_context` (K, p) and `by_batch` (B, p) sum them.
    """
    sizes, batch_sizes = table.sum(axis=1, keepdims=True), table.sum(axis=0)
    shares = table / sizes
    # Eliminating the means leaves a graph Laplacian, whose null space is the constant shift.
    laplacian = np.diag(batch_sizes) - table.T @ shares
    anchored = laplacian + np.outer(batch_sizes, batch_sizes) / batch_sizes.sum()
    shifts = np.linalg.lstsq(anchored, by_batch - shares.T @ by_context)[0]
    return by_context / sizes - shares @ shifts, shifts
