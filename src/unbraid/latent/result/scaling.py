"""The paper's scaling of the latents."""

import numpy as np

from unbraid.base.arrays import Floats


def peaks(unmixing: Floats) -> Floats:
    """Each row's entry of largest size, the leftmost in a tie. Assumption 1(c) sets it to 1."""
    return unmixing[np.arange(len(unmixing)), np.abs(unmixing).argmax(axis=1)]
