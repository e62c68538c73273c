"""Each target's new equation: `gain * (its usual mechanism) + intercept + fresh noise`."""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.confounded.detect.shifts import Shifts, rescaled
from unbraid.confounded.likelihood.optimum import NetworkFit
from unbraid.confounded.result.solution import NetworkSolution
from unbraid.confounded.start.equations import through
from unbraid.confounded.start.network import Network


@dataclass(frozen=True)
class NewEquations:
    """An entry for each context and target, in the order of `np.nonzero(hit)`, in own units."""

    gain: Floats
    intercept: Floats  # about the control's mean
    added_variance: Floats
    unseen: Floats  # the part of the move that acts on other features and was not measured


def new_equations(
    network: Network, measured: Shifts, solution: NetworkSolution, fit: NetworkFit | None
) -> NewEquations:
    """Only a `fit` of the contexts' covariances can tell a cut from a shift. Without one the gain
    is 1, and the fresh noise is that of some cells escaping.
    """
    at = k, t = np.nonzero(measured.hit)
    scale, direct, carried = measured.scale[t], network.direct.estimate, network.carried()
    gain: Floats
    added: Floats
    if fit is None:
        gain, added = (
            np.ones(len(k)),
            (1 / network.direct.responding[k] - 1) * (direct[at] * scale) ** 2,
        )
    else:
        gain, added = (part[at] for part in _gains(fit))
    unseen = (direct[at] + carried[at] - measured.estimate[at]) * measured.are_counts
    carried -= network.levels[:, None]
    carried[network.drift.moved] = 0.0  # in the others it is chance, and part of what they did
    effects = direct + carried
    usual = through(effects, rescaled(solution.B, solution.scale, measured.scale))
    return NewEquations(gain, (effects[at] - gain * usual[at]) * scale, added, unseen * scale)


def _gains(fit: NetworkFit) -> tuple[Floats, Floats]:
    data = fit.data
    gain, added = np.zeros((2, *data.hit.shape))
    for hit in fit.found.hits:
        cells = hit.group.contexts[:, None], hit.group.targets
        gain[cells] = hit.gain
        added[cells] = np.einsum("kii->ki", hit.fresh - hit.gain[:, :, None] ** 2 * hit.usual)
    gain[data.clamped] = added[data.clamped] = 0.0
    return gain, added * data.scale**2
