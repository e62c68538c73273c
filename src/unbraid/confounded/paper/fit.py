"""The method from end to end."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.base.errors import InputError, listing
from unbraid.confounded.paper.align import solve_response
from unbraid.confounded.paper.cumulants import FLAT, check_size, cumulant_rank, whitened
from unbraid.confounded.paper.decompose import DECOMPOSITIONS, decompose
from unbraid.confounded.paper.order import causal_order, change_sizes, is_change
from unbraid.confounded.paper.refine import Coupled, refine

TOLERANCES = {False: 1e-5, True: 1e-13}  # of a decomposition, for samples and for exact moments
UNCONFOUNDED = 1e-5  # a row of C this small, in standard deviations, is zero to rounding
LEAST_REMOVED = 0.1  # a context that keeps more of its target's mechanism hardly moves a cumulant
LARGEST_KURTOSIS = 1e4  # bounds the scale of a column that the covariance does not show


@dataclass(frozen=True, eq=False)
class TensorFit:
    """`x = B x + A h + noise` in the features' own units, with confounders of variance 1."""

    B: Floats  # (n, n): B[i, j] is the effect of j on i, with no cut on weight
    A: Floats  # (n, m), columns in no set order or sign
    kurtosis: Floats  # (m,) excess
    # (n,) whether the feature's effects were estimated. If not, it is given none: it has no
    # context, no confounder reaches it, or its contexts only shift it.
    solved: Bools


def fit_tensor(
    means: Floats,
    covariances: Floats,
    cumulants: Floats,
    counts: Floats,
    targets: Ints,
    *,
    n_confounders: int | None = None,
    decomposition: str = "als",
    joint: bool = True,
    matching_penalty: float = 0.0,
    seed: int = 0,
) -> TensorFit:
    """Fit SEM-ICA to a control, which comes first, and `K` contexts on one feature each.

    From an experiment that has rows, and before its contexts are put in this order:

        check_size(len(experiment.features), len(experiment.contexts))
        block = functools.partial(fourth_moment_sums, n_contexts=len(experiment.contexts))
        (sums,) = experiment.summarize(block)
        cumulants = fourth_cumulants(sums, experiment.counts, experiment.covariances())

    Args:
        means, covariances, cumulants: (K + 1, n), (K + 1, n, n) and (K + 1, n, n, n, n).
        counts: (K + 1,) rows, infinite for exact moments.
        targets: (K,) the feature that each context intervenes on. Features may repeat or be absent.
        n_confounders: by default the rank of the unfolded cumulant.
        decomposition: "als" or "power" in each cumulant's leading directions, or "dense-als" on
            the whole of it.
        joint: whether to refine all contexts together after the linear solve.
        matching_penalty: the weight, in that refinement, on keeping columns near the control's.
    """
    n, variances = means.shape[1], np.diag(covariances[0])
    _check(n, len(targets), n_confounders, decomposition, matching_penalty)
    sd = np.sqrt(np.where(variances > 0, variances, 1.0))
    standard = covariances / np.outer(sd, sd)
    sizes, covariance_sizes = change_sizes(means, covariances, cumulants, counts)
    order, ancestors = causal_order(sizes, targets)
    # A shift moves no covariance and no cumulant, so a response fitted to it would be noise.
    cut = is_change(covariance_sizes[np.arange(len(targets)), targets]).sum(axis=1) > 0
    if not cut.any():
        raise InputError(
            "No context changes its target's variance or covariances, and the tensor method "
            "learns nothing from shifts of the mean. Use the likelihood method."
        )
    contexts = [whitened(*pair, sd) for pair in zip(cumulants, covariances, strict=True)]
    rank = n_confounders or min(cumulant_rank(contexts, counts), n)
    if rank == 0:
        raise InputError(
            "The fourth cumulants show no non-Gaussian confounder, and the tensor method needs "
            "one. Use the likelihood method, give more rows, or set `n_confounders`."
        )
    rng, tolerance = np.random.default_rng(seed), TOLERANCES[bool(np.isinf(counts[0]))]
    parts = [decompose(context, rank, decomposition, tolerance, rng) for context in contexts]
    point, solved = _linear_solve(parts, standard, targets, ancestors, cut)
    if joint:
        point = refine(
            point,
            contexts,
            counts,
            free_effects=ancestors.T & solved,
            free_removed=cut & solved[targets] & ~_clamped(standard, targets),
            penalty=matching_penalty,
        )
    return _in_own_units(point, standard[0], sd, order, solved)


def squared_scales(columns: Floats, residual_covariance: Floats) -> Floats:
    """The columns' squared scales, which cumulants leave open.

    Off the diagonal the residuals' covariance is `A A'`, which is linear in them.
    """
    first, second = np.triu_indices(len(columns), 1)
    squares = nnls(columns[first] * columns[second], residual_covariance[first, second])[0]
    return np.maximum(squares, LARGEST_KURTOSIS**-0.5)


def _check(n: int, n_contexts: int, rank: int | None, decomposition: str, penalty: float) -> None:
    check_size(n, n_contexts + 1)
    if n < 2 or n_contexts < 1:
        raise InputError("The tensor method needs two features, and a context on one of them.")
    if rank is not None and not 1 <= rank <= n:
        raise InputError(
            f"The tensor method takes from 1 to {n} confounders, the number of features, "
            f"not {rank}. Change `n_confounders`, or use the likelihood method."
        )
    if decomposition not in DECOMPOSITIONS:
        raise InputError(
            f"`decomposition` is one of {listing(DECOMPOSITIONS)}, not {decomposition!r}."
        )
    if not 0 <= penalty < np.inf:
        raise InputError(f"`matching_penalty` must be a finite number, 0 or more, not {penalty}.")


def _linear_solve(
    parts: list[tuple[Floats, Floats]],
    covariances: Floats,
    targets: Ints,
    ancestors: Bools,
    cut: Bools,
) -> tuple[Coupled, Bools]:
    """Each context's response, and from those the total effects."""
    (C, signs), n = parts[0], len(ancestors)
    movable = ancestors | np.eye(n, dtype=bool)
    responses = np.zeros((len(targets), n))
    for k, t in enumerate(targets):
        if cut[k] and np.linalg.norm(C[t]) > UNCONFOUNDED:
            change = covariances[k + 1] - covariances[0]
            responses[k] = solve_response(C, parts[k + 1][0], t, movable[t], change)
    removed = responses[np.arange(len(targets)), targets]
    useful = removed > LEAST_REMOVED
    G, solved = np.eye(n), np.isin(np.arange(n), targets[useful])
    for t in np.flatnonzero(solved):
        own = useful & (targets == t)
        G[:, t] = removed[own] @ responses[own] / (removed[own] @ removed[own])
    removed = np.where(_clamped(covariances, targets), 1.0, removed)
    return Coupled(C, signs, G, removed, targets), solved


def _clamped(covariances: Floats, targets: Ints) -> Bools:
    return covariances[1 + np.arange(len(targets)), targets, targets] < FLAT


def _in_own_units(
    point: Coupled, control: Floats, sd: Floats, order: Ints, solved: Bools
) -> TensorFit:
    # In causal order G is triangular, and inverting it there keeps B's zeros exact.
    W, square = np.empty_like(point.G), np.ix_(order, order)
    W[square] = solve_triangular(point.G[square], np.eye(len(W)), lower=True, unit_diagonal=True)
    columns, residual = W @ point.C, W @ control @ W.T
    squares = squared_scales(columns, residual)
    A, units = columns * np.sqrt(squares), sd[:, None] / sd
    return TensorFit(
        B=(np.eye(len(W)) - W) * units,
        A=A * sd[:, None],
        kurtosis=point.signs / squares**2,
        solved=solved,
    )
