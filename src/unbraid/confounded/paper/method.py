"""The paper's tensor method on standardised moments, and its use for very many confounders."""

from dataclasses import replace
from typing import Any

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.confounded.estimate import NetworkEstimate, around
from unbraid.confounded.paper.cumulants import along_each_mode, cumulant_rank, whitened
from unbraid.confounded.paper.decompose import decompose
from unbraid.confounded.paper.fit import LARGEST_KURTOSIS, TOLERANCES, fit_tensor, squared_scales
from unbraid.confounded.search.rotation import Confounders
from unbraid.confounded.standardised import Standardised


def by_tensor(
    data: Standardised,
    moments: tuple[Floats, Floats, Floats, Floats],
    cut: float,
    **options: Any,
) -> NetworkEstimate:
    """`moments` are the contexts' means, covariances, cumulants and counts in their own units.

    Edges are the weights above `cut`, in standard deviations.
    """
    contexts, targets = np.nonzero(data.hit)
    means, covariances, cumulants, counts = (part[[data.control, *contexts]] for part in moments)
    found = fit_tensor(means, covariances, cumulants, counts, targets, **options)
    B, unknown = found.B * data.scale / data.scale[:, None], np.full(found.A.shape[1], np.nan)
    edges = (np.abs(B) > cut) & ~np.eye(len(B), dtype=bool)
    A = found.A / data.scale[:, None]
    return NetworkEstimate(
        fit=around(B, data),
        confounders=Confounders(A, unknown, found.kurtosis, np.ones(len(unknown), dtype=bool)),
        edges=edges,
        borne_out=edges & found.solved,
        edge_covariance=None,
    )


def beyond_covariances(
    estimate: NetworkEstimate, cumulant: Floats, count: int | None, rows: float, seed: int
) -> NetworkEstimate:
    """`estimate` with more confounders than covariances can show, from the control's `cumulant`.

    There are `count` of them, or as many as its rank if that is more than `estimate` has. `rows`
    are the control's, infinite for exact moments.
    """
    data, W, Psi = estimate.fit.data, estimate.fit.at.W, estimate.fit.at.Psi
    covariance = W @ data.covariances[data.control] @ W.T
    context = whitened(along_each_mode(cumulant, (W / data.scale).T), covariance, np.ones(len(W)))
    count = count or min(cumulant_rank([context], np.array([rows])), len(W))
    if count <= estimate.confounders.A.shape[1]:
        return estimate
    tolerance = TOLERANCES[bool(np.isinf(rows))]
    columns, signs = decompose(context, count, "als", tolerance, np.random.default_rng(seed))
    squares = squared_scales(columns, Psi)
    shown = (squares > LARGEST_KURTOSIS**-0.5) & (count <= len(W) * (len(W) - 1) // 2)
    found = Confounders(
        columns * np.sqrt(squares), np.full(count, np.nan), signs / squares**2, shown
    )
    return replace(estimate, confounders=found, explained=True)
