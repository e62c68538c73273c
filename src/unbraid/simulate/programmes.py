"""Screens whose guides act on latent programmes of genes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.simulate.screen import Screen

WEIGHTS = (0.4, 0.9)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ProgrammeScreen(Screen):
    """Latents, causes first, have mean 0 and variance 1 in the control.

    In a responding cell a hit latent is `shift + (1 - cut) * parents + (1 - cut / 2) * its noise`.
    """

    weights: Floats  # (d, d): row causes column
    noise_sd: Floats  # (d,)
    shifts: Floats  # (guides, d): 0 where the guide does not hit the latent
    cut: float
    G: Floats  # (features, d): direct loadings on the log rate

    @property
    def hidden_names(self) -> list[str]:
        return [f"z{node}" for node in range(len(self.weights))]

    @property
    def adjacency(self) -> pd.DataFrame:
        return pd.DataFrame(self.weights, self.hidden_names, self.hidden_names)

    @property
    def loadings(self) -> pd.DataFrame:
        """Features x latents: direct effects on the natural log of the rate."""
        return pd.DataFrame(self.G, list(self.features), self.hidden_names)

    @property
    def hits(self) -> dict[str, tuple[int, ...]]:
        """The latents that each guide hits."""
        rows = zip(self.guides, self.shifts, strict=True)
        return {guide: tuple(np.flatnonzero(shift).tolist()) for guide, shift in rows}

    def _latents(self, acting: Any, rng: np.random.Generator) -> Floats:
        shifts = acting @ self.shifts
        cuts = self.cut * (shifts != 0)
        latents = shifts + (1 - cuts / 2) * self.noise_sd * rng.standard_normal(shifts.shape)
        for node, weights in enumerate(self.weights.T):
            parents = np.flatnonzero(weights)
            latents[:, node] += (1 - cuts[:, node]) * (latents[:, parents] @ weights[parents])
        return latents

    def _signal(self, shift: Floats) -> tuple[Floats, Floats]:
        """Each feature's mean and variance of `G z`, in cells that respond with this `shift`."""
        cuts = self.cut * (shift != 0)
        reach = self.G @ np.linalg.inv(np.eye(len(shift)) - (self.weights * (1 - cuts)).T)
        return reach @ shift, reach**2 @ ((1 - cuts / 2) * self.noise_sd) ** 2


def random_graph(d: int, density: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Weights and noise sds: drawn on unit noise, then scaled so that latents have variance 1."""
    weights = np.triu(rng.random((d, d)) < density, 1) * rng.uniform(*WEIGHTS, (d, d))
    weights *= rng.choice([-1.0, 1.0], (d, d))
    spread = np.linalg.norm(np.linalg.inv(np.eye(d) - weights), axis=0)
    return weights * spread[:, None] / spread + 0.0, 1 / spread
