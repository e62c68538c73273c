"""The record that every method fills in, from a likelihood's fit or from the effects' equations."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtr

from unbraid.base.arrays import Bools, Floats
from unbraid.confounded.likelihood.optimum import NetworkFit
from unbraid.confounded.observed import Observed
from unbraid.confounded.search.rotation import Confounders, rotated, separate, unrotated
from unbraid.confounded.search.scores import pooled_scores
from unbraid.confounded.search.sharpen import Sharpened
from unbraid.confounded.start.network import Network


@dataclass(frozen=True, kw_only=True)
class NetworkSolution:
    """In units of `scale`. Square arrays are laid out as `B`."""

    scale: Floats  # (n,)
    B: Floats
    edges: Bools  # the entries of `B` that are reported
    errors: Floats  # of those; NaN where a method gives none
    p_values: Floats  # one for each of those, in the order of `np.nonzero(edges)`
    borne_out: Bools  # edges that do not lean on the confounders being few
    confounders: Confounders
    noise: Floats  # (n,) variances
    counting: Floats | float = 0.0  # the part of those that is noise of measurement
    moves: Floats  # of the confounders, in each context that moves them
    # Each context's new equations and the residuals' covariance, where covariances were fitted.
    # Without it, that covariance is `A A' + diag(noise)`.
    fit: NetworkFit | None
    explained: bool = True  # whether the confounders account for the residuals' correlations

    @property
    def count(self) -> int:
        return self.confounders.A.shape[1]

    def readout(self) -> tuple[Floats, Floats]:
        """(m, n) from the features to the confounders' best estimates, and (m,) their variances."""
        A = self.confounders.A
        if self.fit is None:
            scaled = A.T / self.noise
            AP = np.linalg.solve(np.eye(A.shape[1]) + scaled @ A, scaled)
        else:
            AP = A.T @ self.fit.found.P
        return AP - AP @ self.B, np.vecdot(AP, A.T).clip(0, 1)


def of_fit(
    fit: NetworkFit, confounders: Confounders, edges: Bools, borne_out: Bools, errors: Floats
) -> NetworkSolution:
    data = fit.data
    # A feature that is constant in the control is measured against its usual spread.
    sd = np.where(data.clamped[data.control], 1.0, np.sqrt(data.variances[data.control]))
    confounders = _canonical(confounders, sd)
    left = fit.at.Psi.diagonal() - np.vecdot(confounders.A, confounders.A)
    return NetworkSolution(
        scale=fit.data.scale,
        B=fit.at.B,
        edges=edges,
        errors=errors,
        p_values=2 * ndtr(-np.abs(fit.at.B[edges] / errors[edges])),
        borne_out=borne_out,
        confounders=confounders,
        noise=fit.at.d if fit.at.restricted else np.maximum(left, 0.0),
        moves=confounders.A[:0],
        fit=fit,
    )


def of_sharpened(fits: Sharpened, observed: Observed) -> NetworkSolution:
    confounders, fit = separate(fits.factor, observed.summarize, observed.cumulants), fits.best
    found = of_fit(fit, confounders, fit.graph, fits.borne_out(), fit.edge_errors())
    return replace(found, explained=fits.explained)


def of_network(network: Network, observed: Observed) -> NetworkSolution:
    """Counting noise is far from the Gaussian that a rotation assumes, so counts get none."""
    shifts, A, noise = network.direct, network.residuals.A, network.residuals.noise
    confounders = unrotated(A)
    if A.shape[1] and observed.whole.like_covariances and observed.summarize is not None:
        scores_for = partial(pooled_scores, noise=noise, B=network.B, shifts=shifts)
        confounders = rotated(A, scores_for, observed.counts, observed.summarize)
    confounders = _canonical(confounders, np.sqrt(shifts.spread))
    return NetworkSolution(
        scale=shifts.scale,
        B=network.B,
        edges=network.B != 0,
        errors=network.errors(),
        p_values=network.p_values(*np.nonzero(network.B)),
        borne_out=network.B != 0,
        confounders=confounders,
        noise=noise,
        counting=shifts.counting,
        moves=network.drift.means[network.drift.moved, : A.shape[1]]
        @ (np.linalg.pinv(confounders.A) @ A).T,
        fit=None,
    )


def _canonical(found: Confounders, sd: Floats) -> Confounders:
    """Strongest first, each signed so that its largest loading over `sd` is positive."""
    standard = found.A / sd[:, None]
    peaks = standard[np.abs(standard).argmax(axis=0), np.arange(standard.shape[1])]
    signs, order = np.where(peaks < 0, -1.0, 1.0), np.argsort(-np.sum(standard**2, axis=0))
    return Confounders(
        (found.A * signs)[:, order],
        (found.skewness * signs)[order],
        found.kurtosis[order],
        found.non_gaussian[order],
    )
