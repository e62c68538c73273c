"""The paper's tensor method as a solution, and its use for very many confounders."""

from functools import partial

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError
from unbraid.confounded.detect.shifts import rescaled
from unbraid.confounded.likelihood.optimum import around
from unbraid.confounded.likelihood.standardised import standardised
from unbraid.confounded.observed import Observed
from unbraid.confounded.options import NetworkOptions
from unbraid.confounded.paper.cumulants import (
    along_each_mode,
    check_size,
    cumulant_rank,
    fourth_cumulants,
    fourth_moment_sums,
    whitened,
)
from unbraid.confounded.paper.decompose import decompose
from unbraid.confounded.paper.fit import LARGEST_KURTOSIS, TOLERANCES, fit_tensor, squared_scales
from unbraid.confounded.result.solution import NetworkSolution, of_fit
from unbraid.confounded.search.rotation import Confounders
from unbraid.confounded.start.confounders import most_confounders

# Up to this many features, confounders too many for covariances are counted from a cumulant.
FEW_FEATURES = 6


def by_tensor(observed: Observed, options: NetworkOptions) -> NetworkSolution:
    """Edges are the weights above `options.cut`, in standard deviations."""
    contexts, targets = np.nonzero(observed.hit)
    if not len(contexts):
        raise InputError("No context moved its target, so the tensor method has nothing to solve.")
    cumulants, covariances = _cumulants(observed), observed.covariances()
    data = standardised(observed.counts, observed.means, covariances, observed.hit)
    order = [observed.control, *contexts]
    found = fit_tensor(
        observed.means[order],
        covariances[order],
        cumulants[order],
        observed.counts[order],
        targets,
        n_confounders=options.n_confounders,
        decomposition=options.decomposition,
        joint=options.joint,
        matching_penalty=options.matching_penalty,
        seed=options.seed,
    )
    B, count = rescaled(found.B, np.ones(data.size), data.scale), found.A.shape[1]
    edges = (np.abs(B) > options.cut) & ~np.eye(len(B), dtype=bool)
    A, unknown = found.A / data.scale[:, None], np.full(count, np.nan)
    confounders = Confounders(A, unknown, found.kurtosis, np.ones(count, dtype=bool))
    return of_fit(
        around(B, data), confounders, edges, edges & found.solved, np.full(B.shape, np.nan)
    )


def beyond_covariances(
    solution: NetworkSolution, observed: Observed, options: NetworkOptions
) -> NetworkSolution:
    """`solution`, with more confounders than covariances can show if those are asked for or seem to
    be there. They come from the fourth cumulant of the control's residuals.
    """
    fit, count, shown = solution.fit, options.n_confounders, solution.confounders.A.shape[1]
    size, most = len(solution.B), most_confounders(len(solution.B))
    has_cumulants = observed.summarize is not None or observed.cumulants is not None
    at_bound = not solution.explained and shown == most and size <= FEW_FEATURES and has_cumulants
    if fit is None or not (at_bound if count is None else count > most):
        return solution
    data, W, control = fit.data, fit.at.W, observed.control
    cumulant = _cumulants(observed.of_contexts(np.arange(len(observed.hit)) == control))[0]
    covariance, rows = W @ data.covariances[control] @ W.T, observed.counts[control]
    context = whitened(along_each_mode(cumulant, (W / data.scale).T), covariance, np.ones(size))
    if (count := count or min(cumulant_rank([context], np.array([rows])), size)) <= shown:
        return solution
    tolerance, rng = TOLERANCES[bool(np.isinf(rows))], np.random.default_rng(options.seed)
    columns, signs = decompose(context, count, "als", tolerance, rng)
    squares = squared_scales(columns, fit.at.Psi)
    clear = (squares > LARGEST_KURTOSIS**-0.5) & (count <= size * (size - 1) // 2)
    found = Confounders(
        columns * np.sqrt(squares), np.full(count, np.nan), signs / squares**2, clear
    )
    return of_fit(fit, found, solution.edges, solution.borne_out, solution.errors)


def _cumulants(observed: Observed) -> Floats:
    """(K, n, n, n, n): those that came with the moments, or from a pass over the rows."""
    if (given := observed.cumulants) is not None:
        return given
    if observed.summarize is None:
        raise InputError(
            "The tensor method, and more confounders than covariances can show, need fourth "
            "cumulants. Read the rows, or give `cumulants` to `Experiment.from_moments`."
        )
    check_size(len(observed.features), len(observed.contexts))
    (sums,) = observed.summarize(partial(fourth_moment_sums, n_contexts=len(observed.contexts)))
    return fourth_cumulants(sums, observed.counts, observed.covariances())
