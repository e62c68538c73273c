"""The contexts that have an effect, measured against the control."""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.latent.algebra import applied, critical, dots
from unbraid.latent.detect.screening import Screening
from unbraid.latent.detect.workspace import Workspace
from unbraid.latent.directions import Changes, changes, shrunk
from unbraid.latent.likelihood.noise import NoiseModel
from unbraid.latent.start.order import PRECISE
from unbraid.numerics.moments import Moments

FAR = 3.0  # times the noise


@dataclass(frozen=True)
class Active:
    """The contexts that have an effect, in coordinates that make the control standard normal."""

    whitening: Floats  # (r, r) from the workspace to these coordinates
    origin: Floats
    baseline: Moments
    contexts: Moments
    each: Changes
    kurtosis: Floats
    noise: (
        Floats  # (K,) how far chi-squares exceed their size for Gaussian rows and a known control
    )
    dispersion: Floats  # (K,) the same for a covariance's entries, misfit included
    noise_model: NoiseModel

    def misfits(self, contexts: list[int]) -> bool:
        """Whether any of these strays from every one-target model by more than noise."""
        return bool((self.dispersion > self.kurtosis)[contexts].any())

    @property
    def outliers(self) -> Bools:
        """Contexts that stray far where most precise ones do not, so not by ordinary misfit."""
        precise = self.each.gains > PRECISE * self.contexts.width * self.noise
        exact = self.dispersion[precise] <= self.kurtosis[precise]
        mostly_exact = int(exact.sum()) >= max(2 * int(np.sum(~exact)), 2)
        return (self.dispersion > FAR * self.kurtosis) & mostly_exact


def worth(counts: Floats, dispersion: Floats) -> Floats:
    """The rows that each covariance counts for. At none, the likelihood would have flat ridges."""
    return np.maximum(counts / dispersion, 1.0)


def weigh(screening: Screening, active: Bools) -> Active:
    """Take the held contexts that are `active`."""
    baseline, contexts = screening.baseline(active), screening.held.moments[active]
    kurtosis = screening.held.kurtosis[active]
    rows = baseline.counts[0]
    values, vectors = np.linalg.eigh(shrunk(baseline).covariances[0])
    # The pool is a biased but quiet estimate of the control: move toward it as James and Stein do.
    share = min(len(values) ** 2 / rows / max(((1 / values - 1) ** 2).sum(), 1e-300), 1.0)
    whitening = vectors / np.sqrt((1 - share) * values + share) @ vectors.T
    origin = baseline.means[0]
    contexts = contexts.mapped(whitening, origin)
    each = changes(shrunk(contexts))
    known = min(rows / max(1 - share, 1e-9), rows + contexts.counts.sum())
    return Active(
        whitening,
        origin,
        baseline.mapped(whitening, origin),
        contexts,
        each,
        kurtosis,
        kurtosis * (1 + contexts.counts / rows),
        _leftover_dispersion(each, known, kurtosis),
        _noise_model(screening.scope.workspace).mapped(whitening),
    )


def _noise_model(workspace: Workspace) -> NoiseModel:
    basis, variances = workspace.basis, workspace.feature_noise
    used = basis[basis.any(axis=1)]
    return NoiseModel(
        None if variances is None else basis.T * variances @ basis,
        workspace.noise_holds_for,
        used.T if len(used) == basis.shape[1] else None,
    )


def _leftover_dispersion(each: Changes, control_rows: float, kurtosis: Floats) -> Floats:
    """By what factor each covariance strays, where one target would leave it alone, beyond noise.

    An edge is read from entries of the same matrix, so it must stand out from this too.
    """
    moments, q = each.moments, each.candidates[:, 0]
    change = moments.covariances - np.eye(moments.width)
    along = applied(change, q)
    square = np.einsum("kij,kij->k", change, change) - 2 * dots(along, along) + dots(q, along) ** 2
    degrees = moments.width * (moments.width - 1) / 2
    statistic = square / 2 / (1 / moments.counts + 1 / control_rows)
    strays = statistic > critical(degrees) * kurtosis
    return np.where(strays, statistic / max(degrees, 1), kurtosis)
