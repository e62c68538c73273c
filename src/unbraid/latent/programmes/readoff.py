"""From programmes and their graph to latents: their scale, read-out and equations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.latent.likelihood.noise import LEAST_RELIABILITY
from unbraid.latent.programmes.cuts import Cuts
from unbraid.latent.programmes.edges import judged_edges
from unbraid.latent.programmes.noise import Noise, solved
from unbraid.latent.programmes.search import Graph
from unbraid.latent.result.solution import Mechanism, Solution
from unbraid.numerics.equations import equilibrium

LEAST_VARIANCE = 0.02  # of a hit latent's noise term, as a share of that in the control
LEAST_KEPT = 0.1  # of the loadings beyond the shared factors, so that none is lost altogether


@dataclass(frozen=True)
class NoiseTerms:
    """The latents' independent terms `e`, each in units of its strongest context's shift."""

    loadings: Floats  # (d, p) their total effects on the features
    unmixing: Floats  # (d, p) reads them without bias
    variances: Floats  # (d,) in the control


def noise_terms(loadings: Floats, blur: Floats, noise: Noise, pooled: Floats | None) -> NoiseTerms:
    """Generalised least squares on `loadings` whose errors have the variance `blur`.

    Without the covariance `pooled`, the terms' variances are set to 1.
    """
    standard = loadings / noise.spread
    pull = solved(noise.factors, noise.own, _sharpened(standard, blur / noise.spread**2, noise))
    unmixing = np.linalg.pinv(pull @ standard.T) @ pull
    by_features, unmixing = unmixing**2 @ noise.own, unmixing / noise.spread
    if pooled is None:
        return NoiseTerms(loadings, unmixing, np.ones(len(loadings)))
    seen = np.sum(unmixing @ pooled * unmixing, axis=1)
    least = LEAST_RELIABILITY * np.maximum(seen, by_features)
    return NoiseTerms(loadings, unmixing, np.maximum(seen - by_features, least))


def _sharpened(loadings: Floats, blur: Floats, noise: Noise) -> Floats:
    """Pull loadings toward the shared factors, as James and Stein do.

    A programme that varies between rows lies among them, and all rows have fixed them. The error
    that lies outside would count for much in a read-out, since rows vary so little there.
    """
    weighted = noise.factors.T / noise.own
    inside = loadings @ np.linalg.solve(weighted @ noise.factors, weighted).T @ noise.factors.T
    outside = loadings - inside
    size, by_chance = outside**2 @ (1 / noise.own), blur @ (1 / noise.own)
    kept = np.maximum(1 - by_chance / np.maximum(size, np.finfo(float).tiny), LEAST_KEPT)
    return inside + kept[:, None] * outside


def read_off(
    mean: Floats,
    noise: Noise,
    terms: NoiseTerms,
    graph: Graph,
    strengths: Floats,
    doubts: Sequence[str],
    cuts: Cuts,
    *,
    soft: bool,
) -> Solution:
    """`doubts` has for each programme the reason why it is not identified, if there is one."""
    weights, size = graph.weights, len(graph.weights)
    total = np.linalg.inv(np.eye(size) - weights)
    roots = (terms.loadings / noise.spread).T * np.sqrt(terms.variances)
    nuisance = _less(noise.factors, roots)
    unmixing = total @ terms.unmixing
    scaled = unmixing * noise.spread
    blur = scaled * noise.own @ scaled.T + scaled @ nuisance @ (scaled @ nuisance).T
    covariance = equilibrium(weights, np.zeros(size), terms.variances)[1]
    variance = np.diag(covariance)
    return Solution(
        mean=mean,
        mixing=terms.loadings.T @ (np.eye(size) - weights),
        unmixing=unmixing,
        readout=np.linalg.solve(covariance + blur, covariance).T @ unmixing,
        unmixing_noise=blur,
        noise_factors=nuisance * noise.spread[:, None],
        feature_noise=noise.own * noise.spread**2,
        weights=weights,
        variances=terms.variances,
        mechanisms=_mechanisms(weights, terms.variances, variance, strengths, cuts),
        edges=judged_edges(graph, cuts, variance, doubts, ancestry=soft),
        identified=np.array([not doubt for doubt in doubts], bool) & ~(soft & weights.any(axis=1)),
    )


def _less(factors: Floats, roots: Floats) -> Floats:
    """A root of the positive part of `factors factors' - roots roots'`."""
    axes, both = np.linalg.qr(np.hstack([factors, roots]))
    signs = np.repeat([1.0, -1.0], [factors.shape[1], roots.shape[1]])
    values, vectors = np.linalg.eigh(both * signs @ both.T)
    kept = values > np.finfo(np.float32).eps
    return axes @ vectors[:, kept] * np.sqrt(values[kept])


def _mechanisms(
    weights: Floats, own: Floats, variance: Floats, strengths: Floats, cuts: Cuts
) -> list[Mechanism]:
    """`own` is each latent's variance given its parents, and `variance` the whole of it."""
    kept = weights * (1 - cuts.share[:, None])
    after = own + cuts.added_variance - cuts.share**2 * (variance - own)
    after = np.maximum(after, LEAST_VARIANCE * own)
    means = np.linalg.solve(np.eye(len(weights)) - weights, strengths.T).T
    intercepts, sizes = means - means @ kept.T, np.abs(strengths) / np.sqrt(variance)
    return [
        Mechanism(k, node, float(intercepts[k, node]), float(after[node]), kept[node])
        for k, node in sorted(np.argwhere(strengths).tolist(), key=lambda at: -sizes[*at])
    ]
