"""A fitted latent model as plain data, whichever method made it. Here the row is the effect."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.algebra import TINY, power
from unbraid.numerics.equations import equilibrium

NEGLIGIBLE_NOISE = 1e-9  # a variance in the workspace below which a noise factor is rounding


@dataclass(frozen=True)
class Mechanism:
    """The equation that a context gives a latent."""

    context: int
    node: int
    intercept: float
    variance: float
    weights: Floats  # (d,)


@dataclass(frozen=True)
class Edge:
    cause: int
    effect: int
    weight: float  # direct, or total if interventions are soft
    error: float = np.nan  # of the weight once latents have variance 1
    z_score: float = np.nan  # of the weight before that scaling, which would bound it
    identified: bool = False
    evidence: str = "covariance"
    reason: str = ""  # one plain sentence, in which `{3}` stands for the name of node 3


@dataclass(frozen=True, kw_only=True)
class Solution:
    """`x = mean + mixing @ z + noise`, and `z = weights @ z + e`, in any order, scale and sign.

    `x` is the features, or on the way to them the workspace.
    """

    mean: Floats  # (p,) in the control
    mixing: Floats  # (p, d)
    unmixing: Floats  # (d, p) a left inverse of it
    readout: Floats  # (d, p) gives the posterior mean of z
    unmixing_noise: Floats  # (d, d) the covariance of unmixing @ noise
    # The noise has covariance noise_factors @ noise_factors.T + diag(feature_noise).
    noise_factors: Floats  # (p, f)
    feature_noise: Floats  # (p,)
    weights: Floats  # (d, d)
    variances: Floats  # (d,) of e
    mechanisms: list[Mechanism]  # a context's strongest comes first
    edges: list[Edge]
    identified: Bools  # (d,) the latents that the interventions settle

    def latent_covariance(self) -> Floats:
        """In the control."""
        return equilibrium(self.weights, np.zeros(len(self.weights)), self.variances)[1]

    def covariance(self) -> Floats:
        """Of `x` in the control."""
        noise = self.noise_factors @ self.noise_factors.T + np.diag(self.feature_noise)
        return self.mixing @ self.latent_covariance() @ self.mixing.T + noise

    def reliability(self) -> Floats:
        """(d,) the share of each latent's variance that its score recovers."""
        latent, seen = self.latent_covariance(), self.readout @ self.mixing
        variance = (seen @ latent * seen).sum(axis=1) + self.readout**2 @ self.feature_noise
        variance += np.square(self.readout @ self.noise_factors).sum(axis=1)
        return np.minimum(variance / np.diag(latent), 1)

    def padded_to(self, size: int) -> "Solution":
        """With further latents that nothing hits or links to: the leading dimensions left."""
        if (extra := size - len(self.weights)) <= 0:
            return self
        covariance = self.covariance()
        precision = power(covariance, -1)
        inner = np.linalg.pinv(self.mixing.T @ precision @ self.mixing)
        rest = covariance - self.mixing @ inner @ self.mixing.T
        priority = 1 / np.arange(1, len(rest) + 1)
        values, vectors = np.linalg.eigh(rest * priority * priority[:, None])
        mixing = (rest * priority @ vectors / np.sqrt(np.abs(values) + TINY))[:, ::-1][:, :extra]
        noise = self.noise_factors @ self.noise_factors.T - mixing @ mixing.T
        return replace(
            self,
            mixing=np.hstack([self.mixing, mixing]),
            unmixing=np.vstack([self.unmixing, mixing.T @ precision]),
            readout=np.vstack([self.readout, mixing.T @ precision]),
            unmixing_noise=np.pad(self.unmixing_noise, (0, extra)),
            noise_factors=noise_factors(noise),
            weights=np.pad(self.weights, (0, extra)),
            variances=np.append(self.variances, np.ones(extra)),
            mechanisms=[replace(m, weights=np.pad(m.weights, (0, extra))) for m in self.mechanisms],
            identified=np.pad(self.identified, (0, extra)),
        )

    def rescaled(self, order: Ints, factors: Floats) -> "Solution":
        """The model of `factors * z[order]`. Standard errors are already on the final scale."""
        square, ratio = np.ix_(order, order), factors[:, None] / factors
        place = np.argsort(order).tolist()
        mechanisms = [
            Mechanism(
                old.context,
                node := place[old.node],
                old.intercept * factors[node],
                old.variance * factors[node] ** 2,
                old.weights[order] * ratio[node],
            )
            for old in self.mechanisms
        ]
        slots = [f"{{{node}}}" for node in place]
        edges = [
            replace(
                old,
                cause=place[old.cause],
                effect=place[old.effect],
                weight=old.weight * ratio[place[old.effect], place[old.cause]],
                reason=old.reason.format(*slots),
            )
            for old in self.edges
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
            edges=edges,
            identified=self.identified[order],
        )


@dataclass(frozen=True, kw_only=True)
class ContextResults:
    """Each array has an entry for every context of the experiment, NaN where it does not apply."""

    control: int
    q_values: Floats  # for having an effect; NaN for the control, and with too few rows
    effect_sizes: Floats  # in the control's standard deviations
    # For contexts that have a mechanism, as `numerics.misfit.Departure` defines them.
    explained: Floats
    fit_p_values: Floats
    distortion: Floats
    several: frozenset[int] = frozenset()  # those that plainly hit more than their mechanisms say
    combinations: frozenset[int] = frozenset()  # those whose labels have parts


def noise_factors(covariance: Floats) -> Floats:
    """A root of a covariance in the workspace, without the columns that are only rounding."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors[:, values > NEGLIGIBLE_NOISE] * np.sqrt(values[values > NEGLIGIBLE_NOISE])


def no_latents(mean: Floats, covariance: Floats) -> Solution:
    none, rows = np.zeros((0, 0)), np.zeros((0, len(mean)))
    return Solution(
        mean=mean,
        mixing=rows.T,
        unmixing=rows,
        readout=rows,
        unmixing_noise=none,
        noise_factors=noise_factors(covariance),
        feature_noise=np.zeros(len(mean)),
        weights=none,
        variances=np.zeros(0),
        mechanisms=[],
        edges=[],
        identified=np.zeros(0, bool),
    )
