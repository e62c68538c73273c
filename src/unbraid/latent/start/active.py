"""The contexts that have an effect, measured against the control."""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.latent.algebra import applied, dots
from unbraid.latent.detect.screening import Screening
from unbraid.latent.detect.workspace import Workspace
from unbraid.latent.directions import Changes, changes, shrunk
from unbraid.latent.likelihood.noise import NoiseModel
from unbraid.numerics.misfit import misfit_size
from unbraid.numerics.moments import Moments


@dataclass(frozen=True)
class Active:
    """The contexts that have an effect, in coordinates that make the control standard normal."""

    whitening: Floats  # (r, r) from the workspace to these coordinates
    origin: Floats
    baseline: Moments
    contexts: Moments
    each: Changes
    kurtosis: Floats  # (K,)
    noise: Floats  # (K,) chi-squares over their size for Gaussian rows and a known control
    misfit: Floats  # (K,) its size in each covariance, where one target would leave that alone
    noise_model: NoiseModel

    @property
    def dispersion(self) -> Floats:
        """(K,) as `noise`, but with the misfit."""
        return self.noise + self.contexts.counts * self.misfit**2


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
        _own_misfit(each, known, kurtosis),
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


def _own_misfit(each: Changes, control_rows: float, kurtosis: Floats) -> Floats:
    moments, q = each.moments, each.candidates[:, 0]
    change = moments.covariances - np.eye(moments.width)
    along = applied(change, q)
    square = np.einsum("kij,kij->k", change, change) - 2 * dots(along, along) + dots(q, along) ** 2
    degrees = moments.width * (moments.width - 1) / 2
    sampling = degrees * kurtosis * (1 / moments.counts + 1 / control_rows)
    return misfit_size(square / 2, sampling, degrees)
