"""The "cells" protocol: Poisson counts of genes that follow latent programmes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from unbraid import limits
from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError
from unbraid.simulate.programmes import ProgrammeScreen, random_graph
from unbraid.simulate.screen import CONTROL_RATIO, LEVEL_SPREAD, depth_factors, numbered
from unbraid.simulate.variants import chosen, require_shares

LOADED_SHARE, LOADINGS, POSITIVE_SHARE = 0.06, (0.125, 0.375), 0.7
NUISANCE_SHARE, NUISANCE_SD = 0.3, 0.25
GAMMA_SHAPES = (3.0, 20.0)
RESPONDING = (0.6, 0.95)
POOLED_RESPONDING = 0.8
SHIFTS = (-3.0, -2.0)
SHARED_LOADINGS = (0.7, 1.4)  # times the neighbour's
OWN_LEVEL = 0.5  # the least log level of a gene that names a guide
OWN_FALL = 5.0


@dataclass(frozen=True)
class CellsProtocol:
    n_latents: int = 8
    density: float = 0.25
    n_features: int = 1_000
    depth: float = 3_000
    n_nuisance: int = 3
    guides: int = 3
    n_inert: int = 16
    n_double: int = 0
    n_cells: int = 300
    control_ratio: float = CONTROL_RATIO
    cut: float = 1.0
    shared: float = 0.0
    own_genes: bool = False
    guides_per_gene: int = 1
    guide_rate: float | None = None


VARIANTS = {
    "plain": CellsProtocol(),
    "half cut": CellsProtocol(cut=0.5),
    "pure shifts": CellsProtocol(cut=0.0),
    "no edges": CellsProtocol(density=0.0),
    "own genes": CellsProtocol(own_genes=True),
    "shared genes": CellsProtocol(density=0.0, shared=0.6),
    "doubles": CellsProtocol(n_double=8),
    "pooled": CellsProtocol(cut=0.0, n_inert=76, n_cells=12_000, guide_rate=0.04),
    "many guides": CellsProtocol(
        own_genes=True,
        n_latents=40,
        density=0.05,
        guides=15,
        n_inert=400,
        n_cells=60,
        n_features=3_500,
        depth=4_000,
    ),
    "genome-wide": CellsProtocol(
        own_genes=True,
        guides_per_gene=5,
        n_latents=50,
        density=0.04,
        guides=6,
        n_inert=700,
        n_cells=180,
        control_ratio=100_000 / 180,
        n_features=2_000,
        depth=600,
    ),
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CellsTruth(ProgrammeScreen):
    """A gene's rate is `exp(level + G z + nuisance) * Gamma noise`, scaled to the cell's depth.

    Attributes:
        adjacency: latents x latents, row causes column.
        loadings: features x latents.
        hits: the latents that each guide hits, by position.
        targets: the gene that each guide lowers, if it has one.
        responding: the share of each guide's cells that respond.
        log_fold_changes: guides x features, in log2.
    """

    levels: Floats  # (features,)
    nuisance: Floats  # (features, factors)
    gamma_shapes: Floats  # (features,)
    depth: float
    own: Any  # sparse, guides x features: what a guide adds to the log rate of its own gene

    def _draw(
        self, rows: slice, carried: Any, acting: Any, rng: np.random.Generator
    ) -> tuple[Any, Floats]:
        latents = self._latents(acting, rng)
        factors = np.hstack([latents, rng.standard_normal((len(latents), self.nuisance.shape[1]))])
        rates = factors @ np.hstack([self.G, self.nuisance]).T
        rates += self.levels - np.log(self.gamma_shapes)
        own = (acting @ self.own).tocoo()
        rates[own.coords] += own.data
        np.exp(rates, out=rates)
        rates *= rng.standard_gamma(self.gamma_shapes, rates.shape)
        rates *= self.depth * depth_factors(len(rates), rng) / rates.sum(axis=1, keepdims=True)
        return rng.poisson(rates), latents

    def _log_ratios(self) -> Floats:
        _, usual = self._signal(np.zeros(len(self.weights)))
        responders = self.own.toarray()
        for k in np.flatnonzero(self.shifts.any(axis=1)):
            mean, variance = self._signal(self.shifts[k])
            responders[k] += mean + (variance - usual) / 2
        return np.log1p(self.shares[:, None] * np.expm1(responders))


def cells(variant: str = "plain", *, seed: int = 0, **changes: Any) -> CellsTruth:
    """Draw a count screen of latent programmes. docs/simulation.md defines the variants.

    Args:
        variant: "plain", "half cut", "pure shifts", "no edges", "own genes", "shared genes",
            "doubles", "pooled", "many guides" or "genome-wide".
        changes: any of these, in place of the variant's value.
            n_latents, density: of the graph.
            n_features, depth, n_nuisance: genes, a cell's median counts, and nuisance factors.
            guides, n_inert, n_double: guides on each latent, on none, and contexts on two.
            n_cells, control_ratio: cells a guide, and the controls for each of those.
            cut: the share of its parents that a hit latent loses.
            shared: the share of its neighbour's genes on which each odd latent also loads.
            own_genes: whether each guide also lowers a gene, after which it is named.
            guides_per_gene: above 1, `guides` and `n_inert` count genes, the most expressed.
            guide_rate: the chance that a cell holds each guide. `n_cells` is then all the cells.

    Examples:
        >>> truth = cells("half cut", n_features=100)
        >>> truth.sample(50).counts.shape
        (2400, 100)
    """
    plan: CellsProtocol = chosen(VARIANTS, variant, changes)
    _check(plan)
    rng, p = np.random.default_rng(seed), plan.n_features
    weights, noise_sd = random_graph(plan.n_latents, plan.density, rng)
    features, levels = numbered("gene", p), rng.normal(0.0, LEVEL_SPREAD, p)
    loadings = _loadings(plan, rng)
    nuisance = rng.normal(0.0, NUISANCE_SD, (p, plan.n_nuisance))
    nuisance *= rng.random(nuisance.shape) < NUISANCE_SHARE
    gamma_shapes = rng.uniform(*GAMMA_SHAPES, p)

    aimed = np.repeat(np.arange(plan.n_latents), plan.guides)
    nodes = rng.permutation(np.r_[aimed, np.full(plan.n_inert, -1)])
    genes = _own_genes(len(nodes), levels, plan, rng)
    nodes, genes = np.repeat(nodes, plan.guides_per_gene), np.repeat(genes, plan.guides_per_gene)
    guides = _guide_names(len(nodes), [features[j] for j in genes], plan.guides_per_gene)
    hit = nodes[:, None] == np.arange(plan.n_latents)
    shifts = hit * rng.uniform(*SHIFTS, (len(nodes), 1)) + 0.0
    own = sparse.csr_array(
        (np.full(len(genes), -np.log(OWN_FALL)), (np.arange(len(genes)), genes)), (len(nodes), p)
    )

    a, b = _doubles(nodes, plan, rng)
    doubles = tuple(f"{guides[i]}+{guides[j]}" for i, j in zip(a, b, strict=True))
    shares = rng.uniform(*RESPONDING, len(guides) + len(doubles))
    return CellsTruth(
        features=features,
        guides=guides + doubles,
        targets={guides[k]: (features[j],) for k, j in enumerate(genes)},
        shares=shares if plan.guide_rate is None else np.full_like(shares, POOLED_RESPONDING),
        n_cells=plan.n_cells,
        control_ratio=plan.control_ratio,
        guide_rate=plan.guide_rate,
        weights=weights,
        noise_sd=noise_sd,
        shifts=np.vstack([shifts, shifts[a] + shifts[b]]),
        cut=plan.cut,
        G=loadings,
        levels=levels,
        nuisance=nuisance,
        gamma_shapes=gamma_shapes,
        depth=plan.depth,
        own=sparse.vstack([own, own[a] + own[b]], format="csr"),
    )


def _check(plan: CellsProtocol) -> None:
    require_shares(
        density=plan.density, cut=plan.cut, shared=plan.shared, guide_rate=plan.guide_rate or 0
    )
    sizes = ("n_latents", "n_features", "guides", "guides_per_gene")
    if empty := [name for name in sizes if getattr(plan, name) < 1]:
        raise InputError(f"`{empty[0]}` must be 1 or more.")
    if plan.n_latents > limits.MAX_LATENTS:
        raise InputError(f"`n_latents` must be at most {limits.MAX_LATENTS}.")
    limits.check_features(plan.n_features)
    limits.check_contexts((plan.n_latents * plan.guides + plan.n_inert) * plan.guides_per_gene)
    if plan.n_double > (pairs := plan.n_latents * (plan.n_latents - 1) // 2):
        raise InputError(f"`n_double` must be at most the {pairs} pairs of latents.")


def _loadings(plan: CellsProtocol, rng: np.random.Generator) -> Floats:
    p, size = plan.n_features, max(1, round(LOADED_SHARE * plan.n_features))
    loadings = np.zeros((p, plan.n_latents))
    for node in range(plan.n_latents):
        signs = np.where(rng.random(size) < POSITIVE_SHARE, 1.0, -1.0)
        loadings[rng.choice(p, size, replace=False), node] = signs * rng.uniform(*LOADINGS, size)
    for node in range(1, plan.n_latents, 2):
        neighbour = loadings[:, node - 1]
        genes = rng.choice(np.flatnonzero(neighbour), round(plan.shared * size), replace=False)
        loadings[genes, node] = neighbour[genes] * rng.uniform(*SHARED_LOADINGS, len(genes))
    return loadings


def _own_genes(count: int, levels: Floats, plan: CellsProtocol, rng: np.random.Generator) -> Ints:
    if not plan.own_genes:
        return np.zeros(0, int)
    by_level = plan.guides_per_gene > 1
    eligible = np.argsort(-levels)[:count] if by_level else np.flatnonzero(levels > OWN_LEVEL)
    if len(eligible) < count:
        raise InputError(
            f"{count:,} guides need a gene each, and {len(eligible):,} genes are expressed "
            "enough. Raise `n_features`."
        )
    return rng.choice(eligible, count, replace=False)


def _guide_names(count: int, genes: list[str], per_gene: int) -> tuple[str, ...]:
    if not genes:
        return numbered("guide", count)
    if per_gene == 1:
        return tuple(genes)
    return tuple(f"{gene}_g{k % per_gene + 1}" for k, gene in enumerate(genes))


def _doubles(nodes: Ints, plan: CellsProtocol, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """The two guides of each double. No two doubles are on the same pair of latents."""
    pairs = rng.permutation(np.transpose(np.triu_indices(plan.n_latents, 1)))[: plan.n_double]
    guides = [rng.choice(np.flatnonzero(nodes == node)) for node in pairs.ravel()]
    first, second = np.sort(np.array(guides, int).reshape(-1, 2), axis=1).T
    return first, second
