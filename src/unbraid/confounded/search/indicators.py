"""Extra columns that measure the non-Gaussian confounders and none of the Gaussian noise.

With few interventions, covariances fit many graphs, because edges and confounders mimic each
other. But for a score `y` and any function `phi`, Stein's lemma makes

    w = phi(y) - E[phi'(y)] y

uncorrelated with all Gaussian noise. So `w` acts as one more feature, which a confounder causes and
no edge joins, and the same likelihood can use it.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from unbraid.base.arrays import Floats, Ints
from unbraid.confounded.likelihood.optimum import NetworkFit
from unbraid.confounded.likelihood.standardised import Standardised, standardised
from unbraid.confounded.search.rotation import separate
from unbraid.confounded.search.scores import (
    KNOTS,
    basis_functions,
    basis_slopes,
    score_functions,
    scores_of,
)
from unbraid.numerics.fourth import Summarize, by_context


def with_indicators(fit: NetworkFit, summarize: Summarize) -> Standardised:
    """`fit.data`, and an indicator for each of its confounders that is clearly not Gaussian."""
    data, found = fit.data, separate(fit, summarize, None)
    if not (m := int(found.non_gaussian.sum())):
        return data
    readouts, counts = (
        scores_of(fit, found.A).readouts[:, found.non_gaussian],
        data.counts,
    )
    grams, crosses, sums = summarize(partial(_sums, readouts))
    slopes = np.array([basis_slopes(*pair) for pair in zip(grams, counts, strict=True)])
    phi = score_functions(grams.sum(axis=0), slopes.sum(axis=0))
    # Each context's w, as weights on the basis functions, of which y is the first.
    w = np.repeat(phi[None], len(counts), axis=0)
    w[:, :, 0] -= np.sum(phi * slopes, axis=2) / counts[:, None]
    with_x = np.einsum("kaf,kafi->kai", w, crosses) / counts[:, None, None]
    squares = np.einsum("kaf,kafg,kag->ka", w, grams, w) / counts[:, None]
    variances = squares - (np.sum(w * sums, axis=2) / counts[:, None]) ** 2
    # Scores are noisier in some contexts, so each one's w is rescaled to a loading of 1.
    rescale = np.linalg.pinv(with_x @ readouts.mT)
    with_x = rescale @ with_x / data.scale
    variances = data.shares @ (rescale**2 @ variances[:, :, None])[:, :, 0]
    own = np.diag(variances)
    covariances = np.array([block_diag(covariance, own) for covariance in data.covariances])
    covariances[:, -m:, :-m], covariances[:, :-m, -m:] = with_x, with_x.mT
    if np.linalg.eigvalsh(covariances).min() <= 0:  # contexts too small to measure w
        return data
    means, hit = np.pad(data.means, ((0, 0), (0, m))), np.pad(data.hit, ((0, 0), (0, m)))
    return replace(standardised(counts, means, covariances, hit), indicators=m)


def _sums(readouts: Floats, rows: Floats, contexts: Ints) -> tuple[Floats, Floats, Floats]:
    """For each context and confounder's basis functions `f`, sums of `f f'`, `f x'` and `f`."""
    shape = (*readouts.shape[:2], len(KNOTS) + 1)
    grams, crosses = np.zeros((*shape, shape[2])), np.zeros((*shape, rows.shape[1]))
    sums = np.zeros(shape)
    for k, own in by_context(rows, contexts):
        basis = basis_functions(own @ readouts[k].T)
        grams[k], crosses[k], sums[k] = basis @ basis.mT, basis @ own, basis.sum(axis=2)
    return grams, crosses, sums
