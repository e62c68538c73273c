"""Moving the likelihood's parameters.

A target's readout `b' V` is known very precisely, yet is a product of many weights. So a step is
bent, at second order, to move the latents `(I - A)^-1 V` exactly as its first order says.
"""

from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.latent.likelihood.objective import State


def stepped(state: State, step: Floats, *, soft: bool) -> State:
    """`step` holds a relative change of the whitening, then the offset, weights and overlaps."""
    r, (m, d) = len(state.offset), state.weights.shape
    relative, links = step[: r * r].reshape(r, r), step[r * r + r :]
    change, overlap = np.zeros((m, d)), np.zeros((d, d))
    n_edges = np.count_nonzero(state.edges)
    change[state.edges], overlap[state.overlapping] = links[:n_edges], links[n_edges:]
    if n_edges and not soft:
        root, relative = np.sqrt(state.reliability), relative.copy()
        rewired = root[:m, None] * (change @ state.total) * root
        drift = relative[:d].copy()
        drift[:m, :d] += rewired
        relative[:m] -= rewired @ drift
    return replace(
        state,
        whitening=state.whitening + relative @ state.whitening,
        offset=state.offset + relative @ state.offset + step[r * r : r * r + r],
        weights=state.weights + change,
        overlap=state.overlap + overlap + overlap.T,
    )
