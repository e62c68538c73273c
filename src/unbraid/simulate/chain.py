"""The "chain" protocol: latents in a line, and contexts that cut them only in part."""

from collections.abc import Sequence

import numpy as np

from unbraid.base.errors import InputError
from unbraid.simulate.latent_truth import LatentTruth
from unbraid.simulate.screen import numbered
from unbraid.simulate.variants import require_shares

N_LATENTS, N_FEATURES = 4, 30
WEIGHT = 0.8
NOISE_SD = 0.3
WHOLE_SHIFT = -2.0  # of a context that keeps nothing


def chain(kept: float | Sequence[float] = 0.3, *, seed: int = 0) -> LatentTruth:
    """Draw four latents in a line, with Gaussian features, and twice as many control rows.

    A context keeps the share `kept` of its target's parent, and shifts the target by `kept - 2`.
    Several shares give each latent that many contexts.

    Examples:
        >>> chain([0.0, 0.4, 0.7]).sample(500).table.shape
        (7000, 31)
    """
    shares = np.atleast_1d(np.asarray(kept, float))
    if shares.ndim != 1 or not len(shares):
        raise InputError("`kept` is a share, or a list of them.")
    for share in shares:
        require_shares(kept=share)
    rng = np.random.default_rng(seed)
    unmixing = np.linalg.pinv(rng.standard_normal((N_FEATURES, N_LATENTS)))
    identity, parents = np.eye(N_LATENTS), WEIGHT * np.eye(N_LATENTS, k=1)
    contexts = [(hit, share) for hit in identity for share in shares]
    matrices, intercepts = {}, {}
    for label, k in zip(
        numbered("guide", len(contexts)), rng.permutation(len(contexts)), strict=True
    ):
        hit, share = contexts[k]
        matrices[label] = identity - parents * np.where(hit, share, 1.0)[:, None]
        intercepts[label] = hit * (WHOLE_SHIFT + share)
    # The paper's scaling, in which each row of H is at most 1 in size.
    scale = np.abs(unmixing).max(axis=1)
    return LatentTruth(
        H=unmixing / scale[:, None],
        B0=(identity - parents) * scale,
        Bk={label: matrix * scale for label, matrix in matrices.items()},
        intercepts=intercepts,
        noise_sd=np.full(N_FEATURES, NOISE_SD),
        heavy_tails=False,
        control_ratio=2.0,
    )
