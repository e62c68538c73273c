"""The linear algebra of Squires et al. (2023): the partial order RQ decomposition, and ranks."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import connected_components

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError, listing
from unbraid.experiment.experiment import Experiment
from unbraid.latent.paper import partial_order
from unbraid.numerics.closure import ancestry

# A change in variance below this share counts as none. Rounding stays under it for any covariance
# whose condition number is below about 1e9.
EXACT_TOLERANCE = 1e-6


def partial_order_rq(matrix: ArrayLike, adjacency: ArrayLike) -> tuple[Floats, Floats]:
    """`R, Q` with `matrix = R @ Q`, for the ancestry of a DAG on its rows (Algorithm 4).

    In `adjacency`, row causes column. Each row of `Q` has length 1 and is orthogonal to the rows
    of its ancestors. `R` has a positive diagonal, and `R[i, j]` is otherwise 0 unless `j` is an
    ancestor of `i`.
    """
    rows, ancestors = np.asarray(matrix, dtype=float), ancestry(adjacency)
    if rows.ndim != 2 or len(rows) != len(ancestors):
        raise InputError(f"Give a matrix with a row for each of the {len(ancestors)} nodes.")
    if not np.isfinite(rows).all() or np.linalg.matrix_rank(rows) < len(rows):
        raise InputError("The matrix's rows must be finite and linearly independent.")
    return partial_order.partial_order_rq(rows, ancestors)


def latent_dimension(experiment: Experiment) -> int:
    """The rank of the covariance, which is `d` if the features carry no noise (Section 3.1)."""
    return _whitening(experiment).shape[1]


def difference_ranks(experiment: Experiment, tolerance: float | None = None) -> pd.DataFrame:
    """`rank(Theta_k - Theta_l)` for each pair of contexts (Propositions 1 and 9).

    A direction counts if its two variances differ by more than `tolerance` of their sum. Sample
    moments need a tolerance above their noise; `unbraid.check` tests them properly.
    """
    if tolerance is None and not experiment.exact:
        raise InputError(
            "Differences of sample moments have full rank. Give exact moments or a `tolerance`, "
            "or use `unbraid.check`."
        )
    limit = EXACT_TOLERANCE if tolerance is None else tolerance
    covariances = experiment.covariances(_whitening(experiment))
    labels = pd.Index(experiment.contexts)
    if (flat := np.linalg.matrix_rank(covariances, hermitian=True) < covariances.shape[1]).any():
        raise InputError(
            f"{listing(labels[flat])} must vary in every direction that the other contexts do. "
            "Leave out contexts that clamp a latent or have few rows."
        )
    ranks = np.zeros((len(labels), len(labels)), dtype=int)
    for k, covariance in enumerate(covariances):
        # The difference of two covariances has the rank of the difference of their inverses.
        scale = np.linalg.inv(np.linalg.cholesky(covariances[:k] + covariance))
        changes = np.linalg.eigvalsh(scale @ (covariances[:k] - covariance) @ scale.mT)
        ranks[k, :k] = np.sum(np.abs(changes) > limit, axis=1)
    return pd.DataFrame(ranks + ranks.T, index=labels, columns=labels)


def deviation_scores(experiment: Experiment, tolerance: float | None = None) -> pd.Series:
    """Each context's summed `difference_ranks`. The control has the least (Proposition 10).

    It ties with the context on a source that is the only parent of every other latent.
    """
    return difference_ranks(experiment, tolerance).sum(axis=1).rename("deviation_score")


def same_target_groups(experiment: Experiment, tolerance: float | None = None) -> list[list[str]]:
    """The contexts grouped by the latent that they perfectly intervene on (Proposition 9).

    The control must be named, since it too differs by rank one from a context on a source. It and
    the contexts that equal it are in no group.
    """
    if experiment.control is None:
        raise InputError("Name the control first: `deviation_scores` gives the candidates.")
    ranks = difference_ranks(experiment, tolerance)
    active = ranks.index[ranks[experiment.control] > 0]
    count, group = connected_components(ranks.loc[active, active].to_numpy() <= 1)
    return [list(active[group == number]) for number in range(count)]


def _whitening(experiment: Experiment) -> Floats:
    """A basis of the directions in which the data vary, with pooled covariance `I`."""
    variances = np.diag(experiment.pooled)
    sd = np.sqrt(np.where(variances > 0, variances, 1.0))
    values, vectors = partial_order.spanned(experiment.pooled / np.outer(sd, sd))
    return vectors / np.sqrt(values) / sd[:, None]
