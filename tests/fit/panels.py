"""Small count screens with a known chain."""

from dataclasses import replace
from functools import cache

import numpy as np

import unbraid as ub

CHAIN = np.diag([0.7, -0.7], 1)


@cache
def panel(genes=20, *, dense=False, cut=0.0, cells=400, seed=0, **changes):
    """Three latents in a line, each on every gene or on a quarter of its own."""
    sizes = {"n_latents": 3, "guides": 2, "n_inert": 1, "control_ratio": 2, "depth": 20 * genes}
    truth = ub.simulate.cells(n_features=genes, cut=cut, seed=seed, **sizes | changes)
    rng = np.random.default_rng(seed)
    own = np.arange(genes)[:, None] // (genes // 4) == np.arange(3)
    loadings = own * rng.uniform(0.25, 0.5, own.shape) * rng.choice([1, 1, -1], own.shape)
    truth = replace(
        truth,
        G=rng.normal(0, 0.3, own.shape) if dense else loadings,
        weights=CHAIN,
        noise_sd=np.sqrt([1, 0.51, 0.51]),
    )
    return truth, truth.sample(cells, seed=seed).experiment(normalize="counts")


def activated(genes, **changes):
    """Each guide raises a gene of its own twenty-five fold."""
    truth = panel(genes, own_genes=True, **changes)[0]
    return replace(truth, own=-2 * truth.own)
