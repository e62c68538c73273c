"""Iterative difference projection: Algorithms 3 and 7 of Squires et al. (2023).

docs/paper-methods.md lists the corrections to the printed text.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.base.errors import InputError
from unbraid.latent.paper.partial_order import PartialOrder, exact_order, sample_order, spanned
from unbraid.numerics.equations import peaks


@dataclass(frozen=True, eq=False)
class Projection:
    """`d = K` latents in the paper's order, causes last. Context 0 is the first intervention."""

    H: Floats  # (d, p), each row peaking at 1
    B0: Floats  # (d, d), upper triangular
    Bk: Floats  # (K, d, d)
    targets: Ints  # (K,) the row that each context hits
    # Algorithm 2's result. Its own `targets` differ from those above only where noise misleads.
    order: PartialOrder

    @property
    def ancestors(self) -> Bools:
        """(d, d): whether the row is an ancestor of the column."""
        return self.order.ancestors


def precision_matrices(covariances: Floats) -> Floats:
    """The pseudoinverses of covariances (K + 1, p, p) that share one range.

    They are built from Cholesky factors: the rounding error of a plain inverse is not that of any
    nearby covariance, and costs the algorithm up to three digits.
    """
    sd = np.sqrt(np.einsum("kii->i", covariances))
    sd[sd == 0] = 1.0
    span = sd[:, None] * spanned(covariances.sum(axis=0) / np.outer(sd, sd))[1]
    basis = np.linalg.qr(span)[0] if span.shape[1] < len(span) else None
    try:
        factors = np.linalg.cholesky(
            covariances if basis is None else basis.T @ covariances @ basis
        )
    except np.linalg.LinAlgError as error:
        raise _too_few_directions(len(covariances) - 1) from error
    roots = np.array([lapack.dtrtri(factor, lower=True)[0] for factor in factors])
    roots = roots if basis is None else roots @ basis.T
    return roots.mT @ roots


def partial_order(precisions: Floats, *, gamma: float = 0.99, exact: bool = False) -> PartialOrder:
    """The ancestry of the latents, which soft interventions also identify (Theorem 1).

    `precisions` is (K + 1, p, p), best from `precision_matrices`. The control's comes first, and
    each other context hits a latent of its own.

    A matrix counts as rank one if its top singular value has more than `gamma` of its energy. For
    a population's moments set `exact`: ranks are then tested to rounding error.
    """
    if len(precisions) - 1 > precisions.shape[1]:
        raise _too_few_directions(len(precisions) - 1)
    try:
        return exact_order(precisions) if exact else sample_order(precisions, gamma)
    except np.linalg.LinAlgError as error:
        raise _too_few_directions(len(precisions) - 1) from error


def iterative_difference_projection(
    precisions: Floats, *, gamma: float = 0.99, exact: bool = False
) -> Projection:
    """`H` and each `B_k` under perfect interventions. Arguments are as for `partial_order`."""
    order = partial_order(precisions, gamma=gamma, exact=exact)
    factors = _cholesky(precisions, order.Q)
    targets = _changed_rows(factors)
    contexts = np.arange(len(targets))
    unmixing = np.empty_like(order.Q)
    unmixing[targets] = factors[1 + contexts, targets] @ order.Q
    scales = peaks(unmixing)
    unmixing /= scales[:, None]
    control = _cholesky(precisions[0], unmixing)
    matrices = np.repeat(control[None], len(targets), axis=0)
    matrices[contexts, targets] = np.diag(np.abs(scales))[targets]
    return Projection(unmixing, control, matrices, targets, order)


def rank_two_scores(precisions: Floats) -> Floats:
    """Appendix G: for each context, the share of `Theta_k - Theta_0` in its top two directions.

    It is 1 for a population in which the context hits one latent or none.
    """
    energy = np.sort(np.linalg.eigvalsh(precisions[1:] - precisions[0]) ** 2)
    total = energy.sum(axis=1)
    return 1 - energy[:, :-2].sum(axis=1) / np.where(total > 0, total, 1.0)


def _cholesky(precisions: Floats, rows: Floats) -> Floats:
    """The upper Cholesky factors of the precisions of the variables `rows @ x`."""
    inverse = np.linalg.pinv(rows)
    try:
        return np.linalg.cholesky(inverse.T @ precisions @ inverse).mT
    except np.linalg.LinAlgError as error:
        raise _too_few_directions(len(rows)) from error


def _changed_rows(factors: Floats) -> Ints:
    """Context by context, the row not yet taken that differs most from the control's."""
    changes = factors[1:] - factors[0]
    sizes = np.einsum("kij,kij->ki", changes, changes)
    targets = np.empty(len(sizes), dtype=int)
    for context, size in enumerate(sizes):
        targets[context] = size.argmax()
        sizes[:, targets[context]] = -1.0
    return targets


def _too_few_directions(n_contexts: int) -> InputError:
    return InputError(
        f"The projection method needs a latent for each of the {n_contexts} interventions, and "
        "the data do not vary in that many directions in every context. Use fewer contexts, more "
        "features or rows, or the likelihood method."
    )
