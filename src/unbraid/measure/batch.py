"""Batch shifts, fitted together with the contexts' means so that they take up no effect."""

from collections import Counter
from collections.abc import Collection

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError, counted, listing
from unbraid.base.omission import Omission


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


def comparable(
    pairs: Collection[tuple[str, str]], control: str | None
) -> tuple[set[str], list[Omission]]:
    """The contexts that shared batches link to the control. A pair is context and batch."""
    from scipy.sparse.csgraph import connected_components

    contexts, rows = np.unique([context for context, _ in pairs], return_inverse=True)
    batches, columns = np.unique([batch for _, batch in pairs], return_inverse=True)
    size = len(contexts) + len(batches)
    links = sparse.coo_array((np.ones(len(rows)), (rows, len(contexts) + columns)), (size, size))
    group = dict(zip(contexts.tolist(), connected_components(links, False)[1], strict=False))
    main = group[control] if control else Counter(group.values()).most_common(1)[0][0]
    apart = [context for context in group if group[context] != main]
    linked = set(group) - set(apart)
    if not apart:
        return linked, []
    problem = (
        f"Batch and context cannot be told apart for {listing(apart)}: they are confounded, as "
        f"no batch links them to {repr(control) if control else 'the other contexts'}"
    )
    if len(linked) == 1:
        raise InputError(
            f"{problem}. Removing batch shifts would remove the effects. Put controls in every "
            "batch, or leave out `batch` and read each effect as including its batch's shift."
        )
    return linked, [
        Omission(f"{problem}; left out {counted(len(apart), 'context')}.", tuple(apart))
    ]
