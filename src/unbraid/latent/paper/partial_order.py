"""The latents' ancestry from differences of precision matrices (Squires et al., 2023).

Both searches place one context at a time: the next is one whose difference from the control has
rank one once the directions already found are projected away.
"""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.paper.rank_one import RankOneSearch, bordered_is_rank_one
from unbraid.numerics.closure import transitive_closure

EPSILON = float(np.finfo(float).eps)
ROUNDING_MARGIN = 30.0  # how far rounding error may exceed its first-order estimate
# As shares of the control's precision: a smaller change is never real, and a larger always is.
SMALLEST_ROUNDING = 1e-11
LARGEST_ROUNDING = 1e-4
DEPENDENT = 1e-8  # a unit vector this close to a span adds no direction to it


@dataclass(frozen=True, eq=False)
class PartialOrder:
    """`d = K` latents in the paper's order, causes last."""

    Q: Floats  # (d, p) unit rows: row i is latent i, less its part in the span of its ancestors
    ancestors: Bools  # (d, d), transitive: whether the row is an ancestor of the column
    targets: Ints  # (K,) the row that each context gave


def spanned(matrix: Floats) -> tuple[Floats, Floats]:
    """A semidefinite matrix's eigenvalues, ascending, and eigenvectors, less its null space."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > max(len(values), ROUNDING_MARGIN) * EPSILON * values[-1]
    return values[kept], vectors[:, kept]


def partial_order_rq(matrix: Floats, ancestors: Bools) -> tuple[Floats, Floats]:
    """Algorithm 4: `matrix = R @ Q`, where each row of `Q` is orthogonal to its ancestors' rows."""
    R, Q = np.zeros((len(matrix), len(matrix))), np.zeros(matrix.shape)
    # In a transitive order, a node has more ancestors than any of its ancestors has.
    for row in np.argsort(ancestors.sum(axis=0), kind="stable"):
        above = ancestors[:, row]
        R[row, above] = np.linalg.lstsq(Q[above].T, matrix[row])[0]
        residual = matrix[row] - R[row] @ Q
        R[row, row] = np.linalg.norm(residual)
        Q[row] = residual / R[row, row]
    return R, Q


def sample_order(precisions: Floats, gamma: float) -> PartialOrder:
    """Algorithms 5 and 6, with about one eigendecomposition a context where the text has `K`."""
    differences = precisions[1:] - precisions[0]
    d, p = differences.shape[:2]
    search, order = RankOneSearch(differences), np.empty(d, dtype=int)
    rows, ancestors = np.zeros((d, p)), np.zeros((d, d), dtype=bool)
    # Leaving row i out of the span frees one direction: its dual, which the other rows annul.
    duals = np.zeros((d, p))
    for step in range(d):
        order[step], values, vectors = search.pop()
        difference = differences[order[step]]
        freed = duals[:step] / np.linalg.norm(duals[:step], axis=1, keepdims=True)
        images = freed @ difference
        corners = np.einsum("ip,ip->i", images, freed)
        needed = ~bordered_is_rank_one(values, images @ vectors, corners, gamma)
        ancestors[:step, step] = needed | ancestors[:step, :step][:, needed].any(axis=1)

        rows[step] = vectors[:, np.abs(values).argmax()]
        if len(unrelated := freed[~ancestors[:step, step]]):
            row = _leading(difference, np.hstack([vectors, np.linalg.qr(unrelated.T)[0]]))
            if np.linalg.norm(row @ vectors) > DEPENDENT:
                rows[step] = row
        direction = search.remove(rows[step])
        duals[step] = direction / (direction @ rows[step])
        duals[:step] -= np.outer(duals[:step] @ rows[step], duals[step])
    return _causes_last(rows, ancestors, order)


def exact_order(precisions: Floats) -> PartialOrder:
    """Algorithms 1 and 2, which ask only for the row span of each difference.

    They run where the control's precision is the identity. There the latents' noise terms are
    orthonormal, and rounding error does not grow from one step to the next as it does in
    Algorithm 5.
    """
    d, precisions = len(precisions) - 1, (precisions + precisions.mT) / 2
    values, vectors = spanned(precisions[0])
    if len(values) < d:
        raise np.linalg.LinAlgError("The control's precision has too low a rank.")
    roots = np.sqrt(values)
    whitened = (vectors / roots).T @ (precisions[1:] - precisions[0]) @ (vectors / roots)
    spans, rounding = _row_spans(whitened, (roots[-1] / roots[0]) ** 2)

    waiting, order = list(range(d)), np.empty(d, dtype=int)
    rows = np.zeros((d, len(roots)))
    for step in range(d):
        projected = spans[waiting] - spans[waiting] @ rows.T @ rows
        _, sizes, directions = np.linalg.svd(projected, full_matrices=False)
        best = int(np.argmin(sizes[:, 1:].sum(axis=1) - sizes[:, 0]))
        order[step] = waiting.pop(best)
        # The QR step changes nothing unless the context brought no new direction.
        rows[step] = np.linalg.qr(np.vstack([rows[:step], directions[best, 0]]).T)[0][:, -1]
    # A span has no part along the rows found after its own, so those parts measure rounding.
    parts = np.linalg.norm(spans[order] @ rows.T, axis=1).T
    rounding = max(rounding, ROUNDING_MARGIN * np.tril(parts, -1).max())
    ancestors = transitive_closure(np.triu(parts > min(rounding, LARGEST_ROUNDING), 1))
    return _causes_last(partial_order_rq(rows * roots @ vectors.T, ancestors)[1], ancestors, order)


def _row_spans(differences: Floats, condition: float) -> tuple[Floats, float]:
    """Orthonormal rows (K, 2, r) that span each difference, and the rounding error seen in them.

    At rank one the second row is zero.
    """
    values, vectors = np.linalg.eigh(differences)
    ranked = np.argsort(-np.abs(values))
    sizes = np.abs(np.take_along_axis(values, ranked, axis=1))
    # Past the second, eigenvalues show whatever rounding the caller's own steps have added.
    third = sizes[:, 2:].max(axis=1, initial=0.0) / (1 + sizes[:, 0])
    rounding = max(
        ROUNDING_MARGIN * max(EPSILON * condition, float(third.max())), SMALLEST_ROUNDING
    )
    real = sizes[:, :2] > np.minimum(rounding * (1 + sizes[:, :1]), LARGEST_ROUNDING)
    return np.take_along_axis(vectors.mT, ranked[:, :2, None], axis=1) * real[..., None], rounding


def _leading(matrix: Floats, basis: Floats) -> Floats:
    """The leading singular vector of a symmetric matrix projected on orthonormal columns."""
    values, vectors = np.linalg.eigh(basis.T @ matrix @ basis)
    return basis @ vectors[:, np.abs(values).argmax()]


def _causes_last(rows: Floats, ancestors: Bools, order: Ints) -> PartialOrder:
    return PartialOrder(rows[::-1].copy(), ancestors[::-1, ::-1].copy(), np.argsort(order[::-1]))
