"""The Gaussian likelihood of all contexts, a row, and its gradient.

With `W = I - B`, the residuals `r = W x - mu` have covariance `Psi = A A' + diag(d)` and precision
`P`. Every context is charged the control's

    1/2 log|Psi| + 1/2 tr(P E[r r']) - log|det W|

and one with targets `T` then trades the density of `r_T` given the other residuals for that of

    z = x_T - gain * (what the usual mechanism and the other residuals predict for x_T)

whose gain, mean and covariance are profiled out. So a context is a low-rank correction.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.confounded.likelihood.standardised import Alike, Standardised
from unbraid.numerics.inverses import inverse_and_log_det

GAIN_SWEEPS = 6  # the gains of one context's targets hardly interact, so a few sweeps settle them
GAIN_TOLERANCE = 1e-7
# A target with no mechanism to keep fits every gain alike. This share of its variance outweighs
# rounding error and picks gain 0, since any other would credit a clamp with vast information.
TIE = 1e-8


@dataclass(frozen=True)
class Parameters:
    """A square `A` with `d = 0` leaves `Psi` unrestricted."""

    B: Floats  # (n, n), B[i, j] is the effect of j on i
    mu: Floats  # (n,)
    A: Floats  # (n, m)
    d: Floats  # (n,)

    @property
    def restricted(self) -> bool:
        return self.A.shape[1] < len(self.A)

    @cached_property
    def W(self) -> Floats:
        return np.eye(len(self.B)) - self.B

    @cached_property
    def Psi(self) -> Floats:
        return self.A @ self.A.T + np.diag(self.d)


@dataclass(frozen=True)
class Hits:
    """A `Alike` at given parameters. The innovation `xi` is `r_T - E[r_T | other residuals]`."""

    group: Alike
    usual: Floats  # (k, s, s) the covariance of xi without the intervention
    reader: Floats  # (k, s, n) xi = reader @ r
    mean: Floats  # (k, s) of xi
    covariance: Floats  # (k, s, s) of xi
    cross: Floats  # (k, s, n) the covariance of xi with x
    gain: Floats  # (k, s)
    fresh: Floats  # (k, s, s) the covariance of z
    fresh_cross: Floats  # (k, s, n) the covariance of z with x
    jacobian: Floats  # (k, s, s) its determinant turns det W into the context's own


@dataclass(frozen=True)
class Likelihood:
    """The negative log-likelihood a row, its gradients, and what they were made from."""

    value: float
    by_B: Floats
    by_mu: Floats
    by_Psi: Floats
    G: Floats
    P: Floats
    hits: tuple[Hits, ...]


def evaluate(at: Parameters, data: Standardised) -> Likelihood:
    """Raises `LinAlgError` where `W` or `Psi` is singular."""
    W = at.W
    G = np.linalg.inv(W)
    P, log_det = inverse_and_log_det(at.Psi)
    PW, by_mu = P @ W, P @ at.mu
    PWM = PW @ data.pooled
    value = (log_det + np.vdot(PWM, W) + at.mu @ by_mu) / 2 - np.linalg.slogdet(W)[1]
    by_W = PWM - G.T
    by_Psi = (P - PWM @ PW.T - by_mu[:, None] * by_mu) / 2
    hits = tuple(_hits(group, W, G, P, at.mu) for group in data.groups)
    for hit in hits:
        value += _correction(hit)
        more_W, more_mu, more_Psi = _correction_gradient(hit, W, G, P, at.mu)
        by_W, by_mu, by_Psi = by_W + more_W, by_mu + more_mu, by_Psi + more_Psi
    return Likelihood(float(value), -by_W, by_mu, (by_Psi + by_Psi.T) / 2, G, P, hits)


def _hits(group: Alike, W: Floats, G: Floats, P: Floats, mu: Floats) -> Hits:
    targets, width = group.targets, group.targets.shape[1]
    block = targets[:, :, None], targets[:, None, :]
    usual = np.linalg.inv(P[block])
    reader = usual @ P[targets]
    V = _times(reader, W)
    cross = V @ group.covariances
    own_cross = group.covariances[np.arange(len(targets))[:, None], targets]
    covariance, own, mixed = cross @ V.mT, _at(own_cross, group), _at(cross, group)
    gain = _best_gains(own, mixed, covariance, G[block])
    kept, lost = gain[:, :, None], 1 - gain[:, :, None]
    fresh_cross = lost * own_cross + kept * cross
    fresh = _at(fresh_cross, group) * lost.mT + fresh_cross @ V.mT * kept.mT
    mean = (V @ group.means[:, :, None])[:, :, 0] - reader @ mu
    jacobian = lost * G[block] + kept * np.eye(width)
    return Hits(group, usual, reader, mean, covariance, cross, gain, fresh, fresh_cross, jacobian)


def _best_gains(own: Floats, mixed: Floats, innovation: Floats, G_TT: Floats) -> Floats:
    """Minimise `1/2 log|Cov(z)| - log|det jacobian|` for `z = (1 - gain) x_T + gain xi`."""
    count, width, _ = own.shape
    if width == 1:
        return _best_gain(own, mixed, innovation, G_TT, 1.0)[:, 0]
    # One target at a time, given the others' z. Coordinates are (x_T, xi).
    identity = np.broadcast_to(np.eye(width), own.shape)
    joint = np.block([[own, mixed.mT], [mixed, innovation]])
    response, gain = np.concatenate([G_TT, identity], axis=1), np.zeros((count, width))
    unchanged = 0
    for a in list(range(width)) * GAIN_SWEEPS:
        Z = np.concatenate([identity * (1 - gain[:, None]), identity * gain[:, None]], axis=2)
        others = np.delete(Z, a, axis=1)
        shared = others @ joint
        left = joint - shared.mT @ np.linalg.solve(shared @ others.mT, shared)
        slope = response @ np.linalg.inv(Z @ response)[:, :, a, None]
        b, before = a + width, gain[:, a].copy()
        gain[:, a] = _best_gain(
            left[:, a, a], left[:, a, b], left[:, b, b], slope[:, a, 0], slope[:, b, 0]
        )
        unchanged = unchanged + 1 if np.abs(gain[:, a] - before).max() < GAIN_TOLERANCE else 0
        if unchanged == width:
            break
    return gain


def _best_gain(q11: Floats, q12: Floats, q22: Floats, h1: Floats, h2: Floats | float) -> Floats:
    """Maximise `(u' h)^2 / u' q u` over `u = (1 - gain, gain)`, with the gain in [0, 1]."""
    lost = np.maximum(q22 * h1 - q12 * h2, TIE * np.abs(q11) + np.finfo(float).tiny)
    kept = np.maximum(q11 * h2 - q12 * h1, 0.0)
    return kept / (lost + kept)


def _correction(hit: Hits) -> float:
    surprise = np.linalg.solve(hit.usual, _second_moment(hit)).trace(axis1=1, axis2=2)
    fresh, usual, jacobian = np.linalg.slogdet([hit.fresh, hit.usual, hit.jacobian])[1]
    constant = hit.gain.shape[1]  # the trace that profiling the covariance of z leaves
    return float(hit.group.shares @ ((fresh - usual - surprise + constant) / 2 - jacobian))


def _correction_gradient(
    hit: Hits, W: Floats, G: Floats, P: Floats, mu: Floats
) -> tuple[Floats, Floats, Floats]:
    """By `W`, `mu` and `Psi`. The gains are at their optimum, so they count as constants."""
    group, size = hit.group, len(W)
    shares, gain, P_T = group.shares[:, None, None], hit.gain[:, :, None], P[group.targets]
    by_V = gain * np.linalg.solve(hit.fresh, hit.fresh_cross)
    with_x = hit.cross + hit.mean[:, :, None] * group.means[:, None]  # E[xi x']
    by_G_TT = -(1 - gain) * np.linalg.inv(hit.jacobian).mT

    def total(left: Floats, right: Floats) -> Floats:
        return (shares * left).reshape(-1, size).T @ right.reshape(-1, size)

    by_W = total(hit.reader, by_V) - total(P_T, with_x)
    by_W -= total(G[group.targets], by_G_TT @ G.T[group.targets])
    by_mu = (group.shares[:, None] * hit.mean).ravel() @ P_T.reshape(-1, size)

    through_V = _times(hit.usual @ by_V, W.T)
    by_P_T = through_V - _times(with_x, W.T) + hit.mean[:, :, None] * mu
    by_P_TT = (hit.usual + _second_moment(hit)) / 2 - through_V @ hit.reader.mT
    return by_W, by_mu, -total(_times(by_P_T, P) + by_P_TT @ P_T, P_T)


def _second_moment(hit: Hits) -> Floats:
    return hit.covariance + hit.mean[:, :, None] * hit.mean[:, None]


def _times(stack: Floats, matrix: Floats) -> Floats:
    """`stack @ matrix` as one product, not one a context."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(stack.shape)


def _at(stack: Floats, group: Alike) -> Floats:
    """(k, s, n) -> (k, s, s): the columns of each context's own targets."""
    return stack.mT[np.arange(len(stack))[:, None], group.targets].mT
