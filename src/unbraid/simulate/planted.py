"""The "planted" protocol: a known graph in real cells, made by thinning their counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtr

from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError
from unbraid.simulate.programmes import ProgrammeScreen, random_graph
from unbraid.simulate.screen import numbered
from unbraid.simulate.variants import require_shares

N_LATENTS, GUIDES = 4, 2
GENES = 15  # of a latent, among the `N_LATENTS * GENES` most expressed
LOADINGS = (0.2, 0.4)
RESPONDING = 0.8
SHIFT = -2.5
HEADROOM = 2.5  # thinning only lowers a count, so a latent at 0 already thins its genes


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PlantedTruth(ProgrammeScreen):
    """Each count of `real` is kept with probability `min(1, exp(G (z - 2.5)))`.

    The attributes are those of `CellsTruth`. Cells that get no guide are the controls.
    """

    real: Ints  # cells x features

    def _n_controls(self, n: int) -> int:
        if (spare := len(self.real) - n * len(self.guides)) < 1:
            raise InputError(
                f"{len(self.guides)} guides of {n:,} cells leave no control among "
                f"{len(self.real):,} cells. Give more cells, or fewer a guide."
            )
        return spare

    def _draw(
        self, rows: slice, carried: Any, acting: Any, rng: np.random.Generator
    ) -> tuple[Any, Floats]:
        latents = self._latents(acting, rng)
        kept = np.exp(np.minimum((latents - HEADROOM) @ self.G.T, 0.0))
        return rng.binomial(self.real[rows], kept), latents

    def _log_ratios(self) -> Floats:
        usual = self._mean_kept(np.zeros(len(self.weights)))
        responders = np.array([self._mean_kept(shift) for shift in self.shifts])
        return np.log1p(self.shares[:, None] * (responders / usual - 1))

    def _mean_kept(self, shift: Floats) -> Floats:
        """`E min(1, exp(y))` for each feature's Gaussian `y`."""
        mean, variance = self._signal(shift)
        mean = mean - HEADROOM * self.G.sum(axis=1)
        sd = np.sqrt(np.maximum(variance, np.finfo(float).tiny))
        return ndtr(mean / sd) + np.exp(mean + variance / 2 + log_ndtr(-mean / sd - sd))


def planted(
    counts: pd.DataFrame,
    *,
    cut: float = 1.0,
    density: float = 0.5,
    n_cells: int = 700,
    disjoint: bool = False,
    seed: int = 0,
) -> PlantedTruth:
    """Plant four latents, with two guides each, in real cells that no guide has changed.

    Args:
        counts: cells x genes, raw counts and nothing else.
        cut: the share of its parents that a hit latent loses; 0 for pure shifts.
        density: the chance of each edge.
        n_cells: cells a guide. The rest are controls.
        disjoint: whether the latents divide the 60 most expressed genes between them, rather than
            each drawing 15 by itself.

    Examples:
        >>> real = pd.DataFrame(np.random.default_rng(0).poisson(5, (1000, 60)))
        >>> int(planted(real, n_cells=100).sample().labels.value_counts()["control"])
        200
    """
    require_shares(cut=cut, density=density)
    real = _whole_numbers(counts)
    rng = np.random.default_rng(seed)
    weights, noise_sd = random_graph(N_LATENTS, density, rng)
    expressed = np.argsort(-real.mean(axis=0), kind="stable")[: N_LATENTS * GENES]
    genes = rng.permutation(expressed).reshape(N_LATENTS, GENES)
    if not disjoint:
        genes = np.array([rng.choice(expressed, GENES, replace=False) for _ in range(N_LATENTS)])
    loadings = np.zeros((real.shape[1], N_LATENTS))
    loadings[genes, np.arange(N_LATENTS)[:, None]] = rng.uniform(*LOADINGS, genes.shape)
    nodes = rng.permutation(np.repeat(np.arange(N_LATENTS), GUIDES))
    return PlantedTruth(
        features=tuple(str(name) for name in counts.columns),
        guides=numbered("guide", len(nodes)),
        targets={},
        shares=np.full(len(nodes), RESPONDING),
        n_cells=n_cells,
        weights=weights,
        noise_sd=noise_sd,
        shifts=SHIFT * np.eye(N_LATENTS)[nodes] + 0.0,
        cut=cut,
        G=loadings,
        real=real,
    )


def _whole_numbers(counts: pd.DataFrame) -> Ints:
    if not isinstance(counts, pd.DataFrame) or counts.shape[1] < N_LATENTS * GENES:
        raise InputError(f"Give a table of cells x genes, with {N_LATENTS * GENES} genes or more.")
    values = counts.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    whole = np.isfinite(values) & (values >= 0) & (values == np.round(values))
    if not whole.all():
        name = counts.columns[int(np.argmin(whole.all(axis=0)))]
        raise InputError(f"The column {name!r} does not hold raw counts. Leave it out.")
    return values.astype(np.int64)
