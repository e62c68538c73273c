"""Random confounded models, `x = B x + A h + noise`, and experiments on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError, listing
from unbraid.experiment.experiment import Experiment
from unbraid.simulate.rows import CONTEXT, CONTROL_LABEL, Rows

# The gain on the target's usual mechanism, and its fresh noise in control standard deviations.
KINDS = {"do": (0.0, 0.0), "stochastic": (0.0, 1.0), "knock-down": (0.4, 0.0), "shift": (1.0, 0.0)}
# The excess kurtosis of each law that a confounder can follow.
KURTOSIS = {"laplace": 3.0, "uniform": -1.2, "exponential": 6.0, "gaussian": 0.0}
# Feedback is scaled down to this spectral radius, so that every context has a stable equilibrium.
LARGEST_RADIUS = 0.8
# Exact cumulants take 8 n^4 bytes a context; past this many features they are given on request.
CUMULANT_FEATURES = 20


@dataclass(frozen=True, kw_only=True, eq=False)
class ConfoundedTruth:
    """A known model. `B[i, j]` is the effect of feature `j` on feature `i`, as in the paper."""

    features: tuple[str, ...]
    A: Floats  # features x confounders
    B: Floats
    noise_sd: Floats
    laws: tuple[str, ...]  # of each confounder: a key of KURTOSIS
    targets: Mapping[str, tuple[str, ...]]  # by label, for each context but the control
    interventions: str = "do"  # a key of KINDS
    shift: float = 2.0  # added to each target, in control standard deviations
    control: str = CONTROL_LABEL

    @property
    def adjacency(self) -> pd.DataFrame:
        """Row causes column."""
        return pd.DataFrame(self.B.T, index=list(self.features), columns=list(self.features))

    @property
    def contexts(self) -> list[str]:
        return [self.control, *self.targets]

    @property
    def kurtosis(self) -> Floats:
        return np.array([KURTOSIS[law] for law in self.laws])

    def response(self, hit: Sequence[str] = ()) -> tuple[Floats, Floats, Floats]:
        """With the features `hit` intervened on, `x = mean + D @ h + E @ standard normal`."""
        identity = np.eye(len(self.B))
        sources = np.column_stack([self.A, np.diag(self.noise_sd)])
        spread = np.linalg.norm(np.linalg.solve(identity - self.B, sources), axis=1)
        gain, fresh = KINDS[self.interventions]
        is_hit = np.isin(self.features, hit)
        gains = np.where(is_hit, gain, 1.0)
        total = np.linalg.inv(identity - gains[:, None] * self.B)
        total[gains == 0] = identity[gains == 0]  # so that a clamp is constant to the last bit
        noise_sd = np.hypot(gains * self.noise_sd, is_hit * fresh * spread)
        mean = total @ (is_hit * self.shift * spread)
        return mean, total @ (gains[:, None] * self.A), total * noise_sd

    def exact(self, cumulants: bool | None = None) -> Experiment:
        """The population's moments; with fourth cumulants if asked, or if they are small."""
        if cumulants is None:
            cumulants = len(self.features) <= CUMULANT_FEATURES
        means, covariances, fourth = {}, {}, {}
        for label in self.contexts:
            means[label], D, E = self.response(self.targets.get(label, ()))
            covariances[label] = pd.DataFrame(
                D @ D.T + E @ E.T, index=list(self.features), columns=list(self.features)
            )
            if cumulants:
                pairs = D[:, None] * D
                fourth[label] = np.tensordot(pairs * self.kurtosis, pairs, axes=(2, 2))
        return Experiment.from_moments(
            covariances, means=means, control=self.control, cumulants=fourth or None
        )

    def sample(self, n: int, seed: int = 0) -> Rows:
        """Draw `n` rows a context."""
        rng = np.random.default_rng(seed)
        hidden = np.empty((len(self.contexts), n, len(self.laws)))
        rows = np.empty((len(self.contexts), n, len(self.features)))
        for k, label in enumerate(self.contexts):
            for j, law in enumerate(self.laws):
                hidden[k, :, j] = _draw(law, n, rng)
            mean, D, E = self.response(self.targets.get(label, ()))
            rows[k] = mean + hidden[k] @ D.T + rng.standard_normal((n, len(E))) @ E.T
        total = len(self.contexts) * n
        table = pd.DataFrame(
            rows.reshape(total, len(self.B)), columns=list(self.features), copy=False
        )
        table.insert(0, CONTEXT, np.repeat(self.contexts, n))
        names = [f"h{j + 1}" for j in range(len(self.laws))]
        return Rows(
            table, pd.DataFrame(hidden.reshape(total, len(names)), columns=names), self.control
        )


def confounded(
    n_features: int = 10,
    n_confounders: int = 3,
    *,
    interventions: str = "do",
    degree: float = 2.5,
    cycles: bool = False,
    n_intervened: int | None = None,
    targets: Mapping[str, str | Sequence[str]] | None = None,
    laws: Sequence[str] = ("laplace", "uniform", "exponential"),
    shift: float = 2.0,
    seed: int = 0,
) -> ConfoundedTruth:
    """Draw a model on features `x1`, `x2`, ..., with a control and one context a feature.

    The graph is Erdős-Rényi with mean total `degree` and weights ±U[0.25, 1]; with `cycles` its
    edges point either way. Loadings are N(0, 1), noise has sd U[0.3, 1], and the confounders take
    the `laws` in turn. `interventions` is "do", "stochastic", "knock-down" or "shift".

    A context is labelled with its target's name. `n_intervened` keeps that many of them, at random;
    `targets` replaces them with any labels, each with one feature or several.

    Examples:
        >>> confounded(4, 1, n_intervened=2).sample(100).table.shape
        (300, 5)
    """
    if interventions not in KINDS:
        raise InputError(f"`interventions` is one of {listing(KINDS)}, not {interventions!r}.")
    if not laws or set(laws) - set(KURTOSIS):
        raise InputError(f"`laws` lists one or more of {listing(KURTOSIS)}.")
    if n_features < 2 or n_confounders < 0:
        raise InputError("A confounded model needs 2 or more features and 0 or more confounders.")
    if not 0 <= (n_intervened or 0) <= n_features:
        raise InputError(f"`n_intervened` must be between 0 and the {n_features} features.")
    rng = np.random.default_rng(seed)
    features = tuple(f"x{i + 1}" for i in range(n_features))
    B = _graph(n_features, degree, cycles, rng)
    A = rng.standard_normal((n_features, n_confounders))
    noise_sd = rng.uniform(0.3, 1.0, n_features)
    if targets is None:
        targets = {features[i]: features[i] for i in sorted(rng.permutation(len(B))[:n_intervened])}
    hit = {label: (to,) if isinstance(to, str) else tuple(to) for label, to in targets.items()}
    if unknown := sorted({name for names in hit.values() for name in names} - set(features)):
        raise InputError(f"{listing(unknown)} is no feature: they are x1 to x{n_features}.")
    return ConfoundedTruth(
        features=features,
        A=A,
        B=B,
        noise_sd=noise_sd,
        laws=tuple(laws[j % len(laws)] for j in range(n_confounders)),
        targets=hit,
        interventions=interventions,
        shift=shift,
    )


def _graph(n: int, degree: float, cycles: bool, rng: np.random.Generator) -> Floats:
    allowed = ~np.eye(n, dtype=bool) if cycles else np.tri(n, k=-1, dtype=bool)
    present = allowed & (rng.random((n, n)) < degree * n / 2 / allowed.sum())
    B = present * rng.uniform(0.25, 1.0, (n, n)) * rng.choice([-1.0, 1.0], (n, n))
    radius = np.abs(np.linalg.eigvals(np.abs(B))).max() if cycles else 0.0
    order = rng.permutation(n)
    return B[np.ix_(order, order)] * (LARGEST_RADIUS / max(radius, LARGEST_RADIUS))


def _draw(law: str, n: int, rng: np.random.Generator) -> Floats:
    """Mean 0 and variance 1."""
    if law == "laplace":
        return rng.laplace(scale=np.sqrt(0.5), size=n)
    if law == "uniform":
        return rng.uniform(-np.sqrt(3), np.sqrt(3), size=n)
    return rng.exponential(size=n) - 1 if law == "exponential" else rng.standard_normal(n)
