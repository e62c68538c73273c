"""Random latent models. docs/paper-methods.md defines the protocols."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unbraid import limits
from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError
from unbraid.numerics.equations import peaks
from unbraid.simulate.latent_truth import LatentTruth
from unbraid.simulate.variants import chosen

WEIGHTS = (0.25, 1.0)
# Inverse standard deviations under "shrink", variances under "grow".
CONTROL_NOISE = (2.0, 4.0)
INTERVENED_NOISE = (6.0, 8.0)
FEATURE_NOISE = (0.5, 1.5)  # a feature's noise, as a multiple of `noise`
NUISANCE_VARIANCE = 2.0  # of all the nuisance factors together, as a multiple of the signal's


@dataclass(frozen=True)
class LatentProtocol:
    n_latents: int = 5
    n_features: int = 10
    density: float = 0.75
    shift: float = 0.0
    guides: int = 1
    n_inert: int = 0
    noise: float = 0.0
    n_nuisance: int = 0
    shift_spread: float = 0.0  # a guide's shift is uniform within this share of `shift`
    control_ratio: float = 1.0
    grows: bool = False


PROTOCOLS = {
    "shrink": LatentProtocol(),
    "grow": LatentProtocol(grows=True),
    "screen": LatentProtocol(
        n_latents=10,
        n_features=200,
        density=0.3,
        shift=2.0,
        guides=3,
        n_inert=10,
        noise=0.5,
        n_nuisance=5,
        shift_spread=0.25,
        control_ratio=2000 / 300,
    ),
}


def latent(
    protocol: str = "shrink",
    *,
    n_latents: int | None = None,
    n_features: int | None = None,
    density: float | None = None,
    shift: float | None = None,
    interventions: str = "perfect",
    guides: int | None = None,
    n_inert: int | None = None,
    n_unhit: int = 0,
    n_double: int = 0,
    targets_per_context: int = 1,
    noise: float | None = None,
    n_nuisance: int | None = None,
    seed: int = 0,
) -> LatentTruth:
    """Draw a latent model. An option left at None takes the protocol's value.

    Args:
        protocol: "shrink" or "grow", for what an intervention does to its target's noise, or
            "screen", which adds shifts, guides, inert contexts, noise and nuisance to "shrink".
        n_features: by default the protocol's, or twice `n_latents` if that is more.
        density: the chance of each edge.
        shift: how far a context moves its target's mean, in control noise standard deviations.
        interventions: "perfect" cuts the target from its parents, "soft" redraws the weights.
        guides: contexts on each latent.
        n_inert: further contexts that change nothing.
        n_unhit: latents that no context hits.
        n_double: further contexts that each hit two latents.
        targets_per_context: above 1, each guide hits that many random latents (Appendix G).
        noise: the features' mean noise, as a multiple of the signal's root mean square.
        n_nuisance: Gaussian factors that are the same in every context.

    Examples:
        >>> latent(n_latents=3, density=1)
        LatentTruth(latents=3, features=10, contexts=4, edges=3)
    """
    plan = _plan(
        protocol,
        n_latents=n_latents,
        n_features=n_features,
        density=density,
        shift=shift,
        guides=guides,
        n_inert=n_inert,
        noise=noise,
        n_nuisance=n_nuisance,
    )
    if interventions not in ("perfect", "soft"):
        raise InputError(f"interventions must be 'perfect' or 'soft', not {interventions!r}.")
    rng, d = np.random.default_rng(seed), plan.n_latents
    edges = np.triu(rng.random((d, d)) < plan.density, 1)
    scale = _inverse_sd(CONTROL_NOISE, d, plan, rng)
    control = scale[:, None] * (np.eye(d) - edges * _weights((d, d), rng))
    unmixing = rng.uniform(-2, 2, (d, plan.n_features))
    shifts = plan.shift * rng.choice([-1.0, 1.0], d) / scale

    hits = _hits(plan, n_unhit, n_double, targets_per_context, rng)
    matrices, intercepts = {}, {}
    for number, hit in enumerate(hits, 1):
        label = f"guide{number:0{len(str(len(hits)))}}"
        kept = edges[hit] * _weights((len(hit), d), rng) if interventions == "soft" else 0.0
        new_scale = _inverse_sd(INTERVENED_NOISE, len(hit), plan, rng)
        strength = 1 + plan.shift_spread * rng.uniform(-1, 1, len(hit))
        matrices[label], intercepts[label] = control.copy(), np.zeros(d)
        matrices[label][hit] = new_scale[:, None] * (np.eye(d)[hit] - kept)
        intercepts[label][hit] = new_scale * shifts[hit] * strength
    truth = LatentTruth(
        H=unmixing / peaks(unmixing)[:, None],
        B0=control,
        Bk=matrices,
        intercepts=intercepts,
        control_ratio=plan.control_ratio,
    )
    return _with_noise(truth, plan, rng)


def _plan(protocol: str, **options: Any) -> LatentProtocol:
    plan: LatentProtocol = chosen(PROTOCOLS, protocol, options)
    if options["n_features"] is None:
        plan = replace(plan, n_features=max(plan.n_features, 2 * plan.n_latents))
    if not 1 <= plan.n_latents <= limits.MAX_LATENTS:
        raise InputError(f"n_latents must be from 1 to {limits.MAX_LATENTS}, not {plan.n_latents}.")
    if not plan.n_latents <= plan.n_features <= limits.MAX_FEATURES:
        raise InputError(
            f"n_features must be from n_latents ({plan.n_latents}) to {limits.MAX_FEATURES:,}, "
            f"not {plan.n_features}."
        )
    if plan.density > 1:
        raise InputError(f"density is the chance of an edge, so at most 1, not {plan.density}.")
    return plan


def _hits(
    plan: LatentProtocol, n_unhit: int, n_double: int, size: int, rng: np.random.Generator
) -> list[Ints]:
    """The latents that each context hits, in random order."""
    if not 0 <= n_unhit <= plan.n_latents:
        raise InputError(f"n_unhit must be from 0 to n_latents ({plan.n_latents}), not {n_unhit}.")
    reached = rng.permutation(plan.n_latents)[n_unhit:]
    if size < 1 or n_double < 0:
        raise InputError("targets_per_context must be 1 or more, and n_double 0 or more.")
    if (most := max(size, 2 * bool(n_double))) > max(len(reached), 1):
        raise InputError(f"A context cannot hit {most} of {len(reached)} latents. Raise n_latents.")
    if (total := len(reached) * plan.guides + n_double + plan.n_inert) >= limits.MAX_CONTEXTS:
        raise InputError(f"{total:,} contexts are too many: stay under {limits.MAX_CONTEXTS:,}.")
    hits = [
        np.array([node]) if size == 1 else rng.choice(reached, size, replace=False)
        for node in np.repeat(reached, plan.guides)
    ]
    hits += [rng.choice(reached, 2, replace=False) for _ in range(n_double)]
    hits += [reached[:0]] * plan.n_inert
    return [hits[k] for k in rng.permutation(total)]


def _weights(shape: tuple[int, int], rng: np.random.Generator) -> Floats:
    return rng.choice([-1.0, 1.0], shape) * rng.uniform(*WEIGHTS, shape)


def _inverse_sd(
    bounds: tuple[float, float], size: int, plan: LatentProtocol, rng: np.random.Generator
) -> Floats:
    draws = rng.uniform(*bounds, size)
    return draws**-0.5 if plan.grows else draws


def _with_noise(truth: LatentTruth, plan: LatentProtocol, rng: np.random.Generator) -> LatentTruth:
    signal = np.linalg.norm(truth.G @ np.linalg.inv(truth.B0))
    if plan.noise:
        spread = rng.uniform(*FEATURE_NOISE, plan.n_features)
        truth = replace(truth, noise_sd=plan.noise * spread * signal / np.sqrt(plan.n_features))
    if plan.n_nuisance:
        loadings = rng.standard_normal((plan.n_features, plan.n_nuisance))
        loadings *= np.sqrt(NUISANCE_VARIANCE) * signal / np.linalg.norm(loadings)
        truth = replace(truth, nuisance=loadings)
    return truth
