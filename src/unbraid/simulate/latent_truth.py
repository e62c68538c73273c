"""A known latent model, and experiments drawn from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError, listing
from unbraid.experiment.experiment import Experiment
from unbraid.simulate.rows import CONTEXT, CONTROL_LABEL, Rows

NOISE_DEGREES = 5  # of the features' Student-t noise: the heaviest tails with a fourth moment


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LatentTruth:
    """In context `k`, `B_k z = b_k + e` with `e` standard normal, and `x = G z + noise`.

    Latents are in the paper's order, causes last, so each `B_k` is upper triangular.
    """

    H: Floats  # (d, p)
    B0: Floats  # (d, d)
    Bk: Mapping[str, Floats]  # for each context but the control
    intercepts: Mapping[str, Floats] = field(default_factory=dict)  # b_k, 0 if absent
    control: str = CONTROL_LABEL
    noise_sd: Floats | None = None  # (p,)
    heavy_tails: bool = True  # whether that noise is Student's t, or Gaussian
    nuisance: Floats | None = None  # (p, f) loadings of Gaussian factors that no context moves
    control_ratio: float = 1.0  # the control's rows for each row of another context

    def __repr__(self) -> str:
        sizes = f"latents={len(self.H)}, features={self.H.shape[1]}, contexts={len(self.Bk) + 1}"
        return f"LatentTruth({sizes}, edges={np.count_nonzero(self.adjacency)})"

    @property
    def G(self) -> Floats:
        return np.linalg.pinv(self.H)

    @property
    def features(self) -> list[str]:
        return [f"x{i}" for i in range(self.H.shape[1])]

    @property
    def contexts(self) -> list[str]:
        return [self.control, *self.Bk]

    @property
    def adjacency(self) -> Floats:
        """Edge weights, (d, d): row causes column."""
        return (np.eye(len(self.B0)) - self.B0 / np.diag(self.B0)[:, None]).T

    @property
    def hits(self) -> dict[str, tuple[int, ...]]:
        """All the latents that each context but the control hits."""
        return {label: self._hit(label) for label in self.Bk}

    @property
    def targets(self) -> dict[str, int | None]:
        """The first latent that each context but the control hits, or None if it is inert."""
        return {label: hit[0] if hit else None for label, hit in self.hits.items()}

    def moments(self, contexts: str | Sequence[str] = ()) -> tuple[Floats, Floats]:
        """The features' mean and covariance under all of `contexts` at once.

        Of two contexts that hit one latent, the later replaces the earlier.
        """
        mean, root = self._law(contexts, self.G)
        return mean, root @ root.T

    def exact(self) -> Experiment:
        """The population's moments."""
        return self._experiment({label: self.moments(label) for label in self.contexts}, None)

    def sample(self, n: int, seed: int = 0, *, n_control: int | None = None) -> Rows:
        """Draw `n` rows a context, and for the control `n_control` or what the protocol says."""
        rng, counts = np.random.default_rng(seed), self._counts(n, n_control)
        blocks = []
        for label, count in counts.items():
            matrix, intercept = self._equations(label)
            noise = rng.standard_normal((count, len(matrix)))
            blocks.append((intercept + noise) @ np.linalg.inv(matrix).T)
        latents = np.concatenate(blocks)
        rows = latents @ self.G.T
        if self.nuisance is not None:
            rows += rng.standard_normal((len(rows), self.nuisance.shape[1])) @ self.nuisance.T
        if self.noise_sd is not None and not self.heavy_tails:
            rows += self.noise_sd * rng.standard_normal(rows.shape)
        elif self.noise_sd is not None:
            scale = self.noise_sd * np.sqrt(1 - 2 / NOISE_DEGREES)
            rows += scale * rng.standard_t(NOISE_DEGREES, rows.shape)
        table = pd.DataFrame(rows, columns=self.features)
        table.insert(0, CONTEXT, np.repeat(np.array(list(counts), object), list(counts.values())))
        names = [f"z{i}" for i in range(len(self.H))]
        return Rows(table, pd.DataFrame(latents, columns=names), self.control)

    def sample_moments(self, n: int, seed: int = 0, *, n_control: int | None = None) -> Experiment:
        """A sample's moments, drawn at the same cost for any `n`, as if noise were Gaussian."""
        rng, counts, mixing = np.random.default_rng(seed), self._counts(n, n_control), self.G
        moments = {}
        for label, count in counts.items():
            mean, root = self._law(label, mixing)
            size = root.shape[1]
            scatter_root = root @ _wishart_root(size, count - 1, rng)
            mean = mean + root @ rng.standard_normal(size) / np.sqrt(count)
            moments[label] = mean, scatter_root @ scatter_root.T / count
        return self._experiment(moments, counts)

    def _hit(self, label: str) -> tuple[int, ...]:
        changed = (self.Bk[label] != self.B0).any(axis=1) | (self.intercepts.get(label, 0) != 0)
        return tuple(np.flatnonzero(changed).tolist())

    def _equations(self, contexts: str | Sequence[str]) -> tuple[Floats, Floats]:
        labels = [contexts] if isinstance(contexts, str) else list(contexts)
        if unknown := [k for k in labels if k != self.control and k not in self.Bk]:
            raise InputError(
                f"No context is labelled {listing(unknown)}: choose from {listing(self.contexts)}."
            )
        matrix, intercept = self.B0.copy(), np.zeros(len(self.B0))
        for label in labels:
            if label != self.control:
                hit = list(self._hit(label))
                matrix[hit] = self.Bk[label][hit]
                intercept[hit] = self.intercepts[label][hit] if label in self.intercepts else 0.0
        return matrix, intercept

    def _law(self, contexts: str | Sequence[str], mixing: Floats) -> tuple[Floats, Floats]:
        """The features' mean, and a matrix `F` such that their covariance is `F F'`."""
        matrix, intercept = self._equations(contexts)
        signal = mixing @ np.linalg.inv(matrix)
        noise = None if self.noise_sd is None else np.diag(self.noise_sd)
        parts = [part for part in (signal, self.nuisance, noise) if part is not None]
        return signal @ intercept, np.hstack(parts)

    def _counts(self, n: int, n_control: int | None) -> dict[str, int]:
        n_control = round(n * self.control_ratio) if n_control is None else n_control
        if min(n, n_control) < 1:
            raise InputError(f"Each context needs at least 1 row, not {min(n, n_control)}.")
        return {self.control: int(n_control)} | dict.fromkeys(self.Bk, int(n))

    def _experiment(
        self, moments: Mapping[str, tuple[Floats, Floats]], counts: Mapping[str, int] | None
    ) -> Experiment:
        names = pd.Index(self.features)
        return Experiment.from_moments(
            {k: pd.DataFrame(spread, names, names) for k, (_, spread) in moments.items()},
            means={k: mean for k, (mean, _) in moments.items()},
            counts=counts,
            control=self.control,
        )


def _wishart_root(size: int, degrees: int, rng: np.random.Generator) -> Floats:
    """`T` such that `T T'` is the scatter of `degrees` standard normal rows (Bartlett)."""
    if degrees < size:
        return rng.standard_normal((size, degrees))
    diagonal = np.sqrt(rng.chisquare(degrees - np.arange(size)))
    return np.tril(rng.standard_normal((size, size)), -1) + np.diag(diagonal)
