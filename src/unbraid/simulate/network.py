"""The "network" protocol: Poisson counts of genes that regulate each other."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from unbraid import limits
from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError
from unbraid.simulate.screen import LEVEL_SPREAD, Screen, depth_factors, numbered
from unbraid.simulate.variants import chosen, require_shares

WEIGHTS = (0.25, 0.7)
MEDIAN_COUNT, COUNT_SPREAD = 3.0, 0.8  # of a network gene's level, which is lognormal
LOADING_SD = 0.15
NOISE_SD = 0.25
KNOCK_DOWN, OFF_TARGET = -1.6, -0.8
RESPONDING = (0.7, 0.95)


@dataclass(frozen=True)
class NetworkProtocol:
    n_genes: int = 30
    n_bystanders: int = 300
    degree: float = 2.5
    n_confounders: int = 3
    n_cells: int = 300
    guides: int = 1
    drift: float = 0.0
    off_target: float = 0.0


VARIANTS = {
    "plain": NetworkProtocol(),
    "drift": NetworkProtocol(drift=1.0),
    "off target": NetworkProtocol(guides=2, off_target=0.1),
    "1,000 genes": NetworkProtocol(n_genes=1_000, n_bystanders=100, n_cells=100),
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NetworkTruth(Screen):
    """A gene's log rate is `level + x`, with `x = B x + A h + guides + noise`.

    Attributes:
        adjacency: features x features, row causes column. Bystanders have no edge.
        targets: the gene that each guide aims at.
        off_targets: the other gene that a guide lowers, for those that do.
        responding: the share of each guide's cells that respond.
        log_fold_changes: guides x features, in log2.
        drifts: guides x confounders: how far each context moves them, in all of its cells.
    """

    B: Floats  # `B[i, j]` is the effect of feature `j` on feature `i`
    A: Floats  # features x confounders
    levels: Floats
    shifts: Any  # sparse, guides x features: what a guide adds to `x` in a responding cell
    drifts: Floats
    off_targets: dict[str, str]

    @property
    def hidden_names(self) -> list[str]:
        return [f"h{j + 1}" for j in range(self.A.shape[1])]

    @property
    def adjacency(self) -> pd.DataFrame:
        return pd.DataFrame(self.B.T, list(self.features), list(self.features))

    @cached_property
    def _total(self) -> Any:
        """Sparse total effects, row on column: the sum of the powers of an acyclic graph."""
        edges = sparse.csr_array(self.B.T)
        total: Any = sparse.eye_array(len(self.B), format="csr")
        paths = total
        while (paths := paths @ edges).nnz:
            total = total + paths
        return total

    def _draw(
        self, rows: slice, carried: Any, acting: Any, rng: np.random.Generator
    ) -> tuple[Any, Floats]:
        n = acting.shape[0]
        hidden = carried @ self.drifts + rng.laplace(0.0, np.sqrt(0.5), (n, self.A.shape[1]))
        inputs = rng.normal(0.0, NOISE_SD, (n, len(self.B))) + hidden @ self.A.T
        inputs += (acting @ self.shifts).toarray()
        rates = np.exp(self.levels + inputs @ self._total) * depth_factors(n, rng)
        return rng.poisson(rates), hidden

    def _log_ratios(self) -> Floats:
        responders = (self.shifts @ self._total).toarray()
        drift = self.drifts @ self.A.T @ self._total
        return drift + np.log1p(self.shares[:, None] * np.expm1(responders))


def network(variant: str = "plain", *, seed: int = 0, **changes: Any) -> NetworkTruth:
    """Draw a count screen of a gene network. docs/simulation.md defines the variants.

    Args:
        variant: "plain", "drift", "off target" or "1,000 genes".
        changes: any of these, in place of the variant's value.
            n_genes, degree: of the network, each of whose genes is knocked down.
            n_bystanders: further genes, with no edge.
            n_confounders: Laplace factors that load on all genes.
            guides, n_cells: guides a gene, and cells a guide.
            drift: the standard deviation of each context's shift of each confounder.
            off_target: the share of guides that also lower another gene of the network.

    Examples:
        >>> network("drift", n_genes=5, n_bystanders=20).sample(10).counts.shape
        (130, 25)
    """
    plan: NetworkProtocol = chosen(VARIANTS, variant, changes)
    require_shares(off_target=plan.off_target)
    if plan.n_genes < 2 or plan.guides < 1:
        raise InputError("A network needs 2 or more genes, and 1 or more guides a gene.")
    rng, n, p = np.random.default_rng(seed), plan.n_genes, plan.n_genes + plan.n_bystanders
    limits.check_features(p)
    limits.check_contexts(n * plan.guides)
    edges = np.tril(rng.random((n, n)) < plan.degree / (n - 1), -1)
    weights = edges * rng.uniform(*WEIGHTS, (n, n)) * rng.choice([-1.0, 1.0], (n, n)) + 0.0
    order = rng.permutation(n)
    levels = np.r_[
        rng.normal(np.log(MEDIAN_COUNT), COUNT_SPREAD, n), rng.normal(0.0, LEVEL_SPREAD, p - n)
    ]
    features, genes = numbered("gene", p), np.repeat(np.arange(n), plan.guides)
    guides = tuple(
        features[j] if plan.guides == 1 else f"{features[j]}_g{k % plan.guides + 1}"
        for k, j in enumerate(genes)
    )
    shifts = sparse.lil_array((len(guides), p))
    shifts[np.arange(len(guides)), genes] = KNOCK_DOWN
    off_targets = {}
    for k in rng.permutation(len(guides))[: round(plan.off_target * len(guides))]:
        other = (genes[k] + rng.integers(1, n)) % n
        shifts[k, other], off_targets[guides[k]] = OFF_TARGET, features[other]
    return NetworkTruth(
        features=features,
        guides=guides,
        targets={guide: (features[j],) for guide, j in zip(guides, genes, strict=True)},
        shares=rng.uniform(*RESPONDING, len(guides)),
        n_cells=plan.n_cells,
        B=np.pad(weights[np.ix_(order, order)], (0, p - n)),
        A=rng.normal(0.0, LOADING_SD, (p, plan.n_confounders)),
        levels=levels,
        shifts=shifts.tocsr(),
        drifts=plan.drift * rng.standard_normal((len(guides), plan.n_confounders)),
        off_targets=off_targets,
    )
