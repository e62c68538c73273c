"""Linear structural equations: their equilibrium, and the paper's scaling of latents."""

import numpy as np

from unbraid.base.arrays import Floats


def equilibrium(weights: Floats, intercepts: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance of `z = weights @ z + intercepts + noise`."""
    total = np.linalg.inv(np.eye(len(variances)) - weights)
    return total @ intercepts, (total * variances) @ total.T


def peaks(unmixing: Floats) -> Floats:
    """Each row's entry of largest size, the leftmost in a tie. Assumption 1(c) sets it to 1."""
    return unmixing[np.arange(len(unmixing)), np.abs(unmixing).argmax(axis=1)]
