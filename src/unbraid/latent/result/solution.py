"""A fitted latent model as arrays, whichever method made it. Here the row is the effect."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.algebra import TINY, power


@dataclass(frozen=True)
class Mechanism:
    """The equation that a context gives a latent."""

    context: int
    node: int
    intercept: float
    variance: float
    weights: Floats  # (d,)


@dataclass(frozen=True, kw_only=True)
class Solution:
    """`y = origin + mixing @ z + noise` in the workspace, and `z = weights @ z + e`."""

    origin: Floats  # (r,) the control's mean
    covariance: Floats  # (r, r) the control's
    mixing: Floats  # (r, d)
    unmixing: Floats  # (d, r)
    readout: Floats  # (d, r) the posterior mean
    unmixing_noise: Floats  # (d, d) the covariance of unmixing @ noise
    weights: Floats  # (d, d)
    variances: Floats  # (d,) of e
    mechanisms: list[Mechanism]  # a context's strongest comes first
    edges: Floats  # (d, d) what is reported: the selected weights, or total effects if soft
    errors: Floats  # (d, d) their standard errors, when latents have variance 1
    z_scores: Floats  # (d, d) of the unscaled weights, which unlike those are not bounded
    doubtful: Bools  # (d, d) edges that fit almost as well reversed
    set_aside: frozenset[int] = frozenset()  # contexts that plainly hit more than one latent
    converged: bool = True
    overlapping: Ints = field(default_factory=lambda: np.zeros((0, 2), int))  # pairs of nodes

    def latent_covariance(self) -> Floats:
        """In the control."""
        return equilibrium(self.weights, np.zeros(len(self.weights)), self.variances)[1]

    def also_for(self, standing_in: Mapping[int, int]) -> "Solution":
        """Give each context in `standing_in` the equation of the one that it maps to."""
        own = {new.context: new for new in self.mechanisms}
        copies = [replace(own[leader], context=k) for k, leader in standing_in.items()]
        return replace(self, mechanisms=self.mechanisms + copies)

    def padded_to(self, size: int) -> "Solution":
        """With further latents that nothing hits or links to: the leading dimensions left."""
        d, precision = len(self.weights), power(self.covariance, -1)
        if size <= d:
            return self
        rest = (
            self.covariance
            - self.mixing @ np.linalg.pinv(self.mixing.T @ precision @ self.mixing) @ self.mixing.T
        )
        priority = 1 / np.arange(1, len(rest) + 1)
        values, vectors = np.linalg.eigh(rest * priority * priority[:, None])
        mixing = (rest * priority @ vectors / np.sqrt(np.abs(values) + TINY))[:, ::-1][
            :, : size - d
        ]
        squares = ("unmixing_noise", "weights", "edges", "errors", "z_scores", "doubtful")
        padded: dict[str, Any] = {k: np.pad(getattr(self, k), (0, size - d)) for k in squares}
        return replace(
            self,
            mixing=np.hstack([self.mixing, mixing]),
            unmixing=np.vstack([self.unmixing, mixing.T @ precision]),
            readout=np.vstack([self.readout, mixing.T @ precision]),
            mechanisms=[
                replace(m, weights=np.pad(m.weights, (0, size - d))) for m in self.mechanisms
            ],
            variances=np.append(self.variances, np.ones(size - d)),
            **padded,
        )

    def rescaled(self, order: Ints, factors: Floats) -> "Solution":
        """The model of `factors * z[order]`. Standard errors are already on the final scale."""
        square, ratio = np.ix_(order, order), factors[:, None] / factors
        place = np.argsort(order)
        mechanisms = [
            Mechanism(
                old.context,
                node := int(place[old.node]),
                old.intercept * factors[node],
                old.variance * factors[node] ** 2,
                old.weights[order] * ratio[node],
            )
            for old in self.mechanisms
        ]
        return replace(
            self,
            mixing=self.mixing[:, order] / factors,
            unmixing=self.unmixing[order] * factors[:, None],
            readout=self.readout[order] * factors[:, None],
            unmixing_noise=self.unmixing_noise[square] * factors * factors[:, None],
            weights=self.weights[square] * ratio + 0.0,
            variances=self.variances[order] * factors**2,
            mechanisms=mechanisms,
            edges=self.edges[square] * ratio,
            errors=self.errors[square],
            z_scores=self.z_scores[square],
            doubtful=self.doubtful[square],
            overlapping=place[self.overlapping],
        )


def equilibrium(weights: Floats, intercepts: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance of `z = weights @ z + intercepts + noise`."""
    total = np.linalg.inv(np.eye(len(variances)) - weights)
    return total @ intercepts, (total * variances) @ total.T


def no_latents(origin: Floats, covariance: Floats) -> Solution:
    none, rows = np.zeros((0, 0)), np.zeros((0, len(origin)))
    return Solution(
        origin=origin,
        covariance=covariance,
        mixing=rows.T,
        unmixing=rows,
        readout=rows,
        unmixing_noise=none,
        weights=none,
        variances=np.zeros(0),
        mechanisms=[],
        edges=none,
        errors=none,
        z_scores=none,
        doubtful=none.astype(bool),
    )
