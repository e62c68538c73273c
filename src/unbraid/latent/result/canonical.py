"""One home for the coordinates, order, scale and sign of a solution."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Floats, Ints
from unbraid.latent.detect.scope import Scope
from unbraid.latent.result.solution import ContextResults, Mechanism, Solution, noise_factors
from unbraid.numerics.closure import transitive_closure


def in_features(solution: Solution, scope: Scope) -> Solution:
    """From the workspace. Beyond it, the features have only their own noise."""
    workspace, basis = scope.workspace, scope.workspace.shortest_basis()
    factors, diagonal = solution.noise_factors, np.zeros(len(basis))
    if not workspace.is_whole and workspace.feature_noise is not None:
        own = workspace.basis.T * workspace.feature_noise @ workspace.basis
        factors, diagonal = (
            noise_factors(factors @ factors.T - own),
            diagonal + workspace.feature_noise,
        )
    return replace(
        solution,
        mean=scope.measured.means[scope.control] + workspace.embedding @ solution.mean,
        mixing=workspace.embedding @ solution.mixing,
        unmixing=solution.unmixing @ basis.T,
        readout=solution.readout @ basis.T,
        noise_factors=workspace.embedding @ factors,
        feature_noise=diagonal,
    )


def namesakes(solution: Solution, results: ContextResults) -> dict[int, int]:
    """Each hit latent's strongest context, among those that hit it most and others least."""
    hits = Counter(new.context for new in solution.mechanisms) + Counter(results.several)
    first = {new.context: new.node for new in reversed(solution.mechanisms)}

    def rank(new: Mechanism) -> tuple[bool, int, float]:
        return (
            first[new.context] != new.node,
            hits[new.context] + (new.context in results.combinations),
            -results.effect_sizes[new.context],
        )

    found: dict[int, int] = {}
    for new in sorted(solution.mechanisms, key=rank):
        found.setdefault(new.node, new.context)
    return found


def leading_signs(solution: Solution, spread: Floats) -> Floats:
    """Of each latent's largest loading, on features with the standard deviations `spread`."""
    loadings = solution.mixing / np.where(spread > 0, spread, np.inf)[:, None]
    return np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(loadings.shape[1])])


def canonical(solution: Solution, names: Sequence[str], signs: Floats) -> tuple[Solution, Ints]:
    """Put causes first, and give the latents variance 1 and these signs. Also returns the order."""
    depth = transitive_closure(solution.weights != 0).sum(axis=1)
    order = np.array(sorted(range(len(names)), key=lambda i: (depth[i], names[i])), int)
    factors = np.where(signs, signs, 1) / np.sqrt(np.diag(solution.latent_covariance()))
    return solution.rescaled(order, factors[order]), order
