"""The likelihood of one programme's total effects, given those of its children.

    effect_j = offset + sum over children k of a_k effect_k + own_j + error

Features are the samples. `own_j`, the direct loadings, follow a scale mixture whose sparsity is
fitted, so a child pays for itself by leaving fewer features to be explained. A child's effects
enter by their posterior, and are passed on with a relative error, the misfit.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from unbraid.base.arrays import Floats
from unbraid.latent.programmes.detect import BOUND
from unbraid.numerics import shrinkage
from unbraid.numerics.shrinkage import Posterior

SETTLED = 0.05  # nats; an edge costs over five
MAX_STEPS = 40
# The likelihood has a narrow peak wherever a few features agree on a weight. So new weights are
# first fitted as if the misfit were this large, and it is lowered by a factor at each step.
LOOSE, TIGHTENING = 0.5, 0.7
# The share of a child's features that follow a parent, and its prior. A programme that merely
# shares features with another can have any share, and a child has all, or in real data nearly all.
FOLLOWING = np.array([0.1, 0.3, 0.5, 0.6, 0.75, 0.88, 1.0])
FOLLOWING_PRIOR = np.array([0.1, 0.1, 0.07, 0.07, 0.06, 0.1, 0.5])
NESTED, MOSTLY = FOLLOWING > 0.8, FOLLOWING > 0.7
RATIOS = 2 ** np.arange(-0.5, 2, 0.125)  # of the followers' weight to that fitted to all features
SHARED_SPREAD = 0.3  # between features, of the ratio of two programmes' loadings on them


@dataclass(frozen=True)
class Profiles:
    """Each programme's total effects, in units of each feature's typical error."""

    values: Floats  # (d, p)
    variance: Floats  # (d, p), infinite where only a context's own feature was seen
    offset: Floats  # (p,) how a change of composition would move the features
    scales: Floats  # of the mixture
    strata: Floats  # (p, S) of 0 and 1: features with like errors, which share a mixture
    factors: Floats | None  # (p, m) of the errors' correlation, if rows could show them


@dataclass(frozen=True)
class Family:
    """One programme fitted with a given set of children."""

    children: tuple[int, ...]
    weights: Floats  # a, one for each child
    influence: Floats  # (children, p) of each feature on each weight
    log_likelihood: float
    residual: Floats  # (p,) what the children and the offset leave
    noise: Floats  # (p,) its variance, apart from the programme's own effects
    shares: Floats  # (M, p) each scale's probability
    precision: Floats  # (p,) the weight of each feature in the regression


def fit_family(
    profiles: Profiles,
    node: int,
    children: tuple[int, ...],
    known: Posterior,
    misfit: float,
    start: Family | None = None,
) -> Family:
    """EM, whose M step is a weighted regression. `known` has every programme's total effects."""
    values, variance, scales = profiles.values[node], profiles.variance[node], profiles.scales
    design = np.vstack([known.mean[list(children)], profiles.offset])
    precision, loose = 1 / variance, LOOSE if children else 0.0
    if start is not None and start.children == children:
        precision, loose = start.precision, 0.0
    elif start is not None:
        precision = _opened(start, design[:-1], variance)
    mixture = shrinkage.first_weights(len(scales))[:, None]
    if start is not None:
        mixture = _mixture(start.shares, profiles.strata)
    before = -np.inf
    for _ in range(MAX_STEPS):
        weighted = design * precision
        inverse = np.linalg.pinv(weighted @ design.T, hermitian=True)
        slopes = inverse @ (weighted @ values)
        blur = known.variance[list(children)] + (max(misfit, loose) * design[:-1]) ** 2
        residual, noise = values - slopes @ design, variance + slopes[:-1] ** 2 @ blur
        density, peak = shrinkage.densities(residual, noise, scales)
        for _ in range(3):  # these steps are cheap beside the densities
            shares = density * mixture
            shares /= (mixed := shares.sum(axis=0))
            mixture = _mixture(shares, profiles.strata)
        value = float(np.sum(peak + np.log(mixed)))
        precision = np.sum(shares / (noise + scales[:, None] ** 2), axis=0)
        if abs(value - before) < SETTLED and loose <= misfit:
            break
        before, loose = value, loose * TIGHTENING
    influence = (inverse @ weighted)[:-1]
    return Family(children, slopes[:-1], influence, value, residual, noise, shares, precision)


def _mixture(shares: Floats, strata: Floats) -> Floats:
    """(M, p): each scale's weight for each feature, from their probabilities in its stratum."""
    return shrinkage.reweighted((shares @ strata).T).T @ strata.T


def _opened(start: Family, children: Floats, variance: Floats) -> Floats:
    """Weights for a first regression. `start` may have put a new child's features down to the
    programme itself, and under its weights the regression would then not see them."""
    moved = (children**2 > np.median(variance)).any(axis=0)
    return np.where(moved, 1 / variance, start.precision)


def probes(profiles: Profiles, known: Posterior) -> Floats:
    """(d, p): weights on standardised residuals that give a z-score for each programme."""
    pull = np.sign(known.mean) * np.sqrt(np.abs(known.mean)) * (1 - known.null)
    variance = np.sum(pull**2, axis=1)
    if profiles.factors is not None:
        variance += np.sum((pull @ profiles.factors) ** 2, axis=1)
    return pull / np.sqrt(np.maximum(variance, np.finfo(float).tiny))[:, None]


def promise(family: Family, probes: Floats, beside: Floats) -> Floats:
    """Roughly the z-score of each of `probes` as one more child, given the probes `beside` it."""
    if len(beside):
        axes, lengths = np.linalg.qr(beside.T)[0], np.sum(probes**2, axis=1)
        probes = probes - probes @ axes @ axes.T
        probes *= np.sqrt(lengths / np.maximum(np.sum(probes**2, axis=1), 1e-12))[:, None]
    return np.abs(probes @ np.clip(family.residual / np.sqrt(family.noise), -BOUND, BOUND))


def own_effects(profiles: Profiles, family: Family) -> Posterior:
    return shrinkage.posterior(family.residual, family.noise, profiles.scales, family.shares)


def with_children(profiles: Profiles, node: int, family: Family, known: Posterior) -> Posterior:
    """The programme's own effects, its children's, and what its data say of the errors in those."""
    own, children = own_effects(profiles, family), list(family.children)
    measured = np.isfinite(family.noise)
    passed = np.where(measured, family.noise, 1) - np.where(measured, profiles.variance[node], 1)
    kept = passed / family.noise
    mean = family.weights @ known.mean[children] + own.mean + kept * (family.residual - own.mean)
    inherited = np.where(measured, passed, family.weights**2 @ known.variance[children])
    variance = (1 - kept) * (inherited + (1 - kept) * own.variance)
    return Posterior(mean, variance, own.null * known.null[children].prod(axis=0))


def following_odds(
    profiles: Profiles, node: int, family: Family, known: Posterior, misfit: float, child: int
) -> Floats:
    """The log odds that the child's features follow the parent: all of them, and most of them."""
    at, scales = family.children.index(child), profiles.scales
    weight, mean, variance = family.weights[at], known.mean[child], known.variance[child]
    theirs = (known.null[child] < 0.5) & np.isfinite(family.noise)
    mixture = _mixture(family.shares, profiles.strata)[:, theirs]
    mean, variance = mean[theirs], variance[theirs]
    residual = family.residual[theirs] + weight * mean
    noise = family.noise[theirs] - weight**2 * (variance + (misfit * mean) ** 2)
    noise = np.maximum(noise, profiles.variance[node, theirs])
    ratios = weight * np.append(0, RATIOS)[:, None]

    def log_densities(spread: float) -> Floats:
        blur = noise + ratios**2 * (variance + (spread * mean) ** 2)
        density, peak = shrinkage.densities(residual - ratios * mean, blur, scales)
        return peak + np.log(np.sum(mixture * density, axis=1))

    logs = np.where(NESTED[:, None, None], log_densities(misfit), log_densities(SHARED_SPREAD))
    with np.errstate(divide="ignore"):
        share = FOLLOWING[:, None, None]
        each = np.logaddexp(np.log(share) + logs[:, 1:], np.log1p(-share) + logs[:, :1])
    evidence = each.sum(axis=2).max(axis=1) + np.log(FOLLOWING_PRIOR)
    return np.array([logsumexp(evidence[of]) - logsumexp(evidence[~of]) for of in (NESTED, MOSTLY)])
