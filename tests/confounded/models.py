"""Known models in the kernels' standard units."""

import numpy as np

from unbraid.confounded.likelihood.objective import Parameters
from unbraid.confounded.likelihood.standardised import standardised

SEVERAL = {"a": ["x1", "x2"], "b": ["x3", "x4", "x5"], "c": "x1", "d": "x1", "e": "x6"}


def moments_of(experiment, targets):
    hit = np.array([np.isin(experiment.features, targets.get(k, ())) for k in experiment.contexts])
    return standardised(experiment.counts, experiment.means, experiment.covariances(), hit)


def in_standard_units(truth, rows=None):
    """The experiment, its moments, and the true parameters. `rows=None` is exact."""
    experiment = truth.exact() if rows is None else truth.sample(rows, seed=1).experiment()
    data = moments_of(experiment, truth.targets)
    scale = data.scale
    B = truth.B * scale / scale[:, None]
    mu = (B - np.eye(len(B))) @ (data.shares @ experiment.means / scale)
    return (
        experiment,
        data,
        Parameters(B, mu, truth.A / scale[:, None], (truth.noise_sd / scale) ** 2),
    )
