"""An experiment: labels, per-context moments, and a way to read the rows again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unbraid.arrays import Floats, Ints
from unbraid.experiment.omission import Omission
from unbraid.experiment.preparation import Preparation


@dataclass(frozen=True, kw_only=True, eq=False)
class Experiment:
    """`K` contexts, sorted by label, and `p` features. Covariances divide by the row count."""

    preparation: Preparation
    contexts: tuple[str, ...]
    control: str | None
    counts: Floats  # (K,), infinite for exact moments
    means: Floats  # (K, p)
    variances: Floats  # (K, p)
    pooled: Floats  # (p, p) within contexts, weighted by counts (equally if exact)
    omissions: tuple[Omission, ...] = ()
    settings: Mapping[str, Any] | None = None  # the options of `read`, as JSON values
    cumulants: Floats | None = None  # (K, p, p, p, p), only from `from_moments`
    _covariances: Floats | None = None
    _rows: tuple[Floats, ...] | None = None

    @property
    def features(self) -> tuple[str, ...]:
        return self.preparation.features

    @property
    def exact(self) -> bool:
        """Whether the moments are a population's."""
        return bool(np.isinf(self.counts).all())

    @property
    def has_rows(self) -> bool:
        return self._rows is not None

    def covariances(self, basis: Floats | None = None) -> Floats:
        """Each context's covariance of `x @ basis`, (K, r, r). May take a pass over the rows."""
        assert self._covariances is not None
        return self._covariances if basis is None else basis.T @ self._covariances @ basis

    def summarize(
        self, function: Callable[[Floats, Ints], tuple[Floats, ...]], basis: Floats | None = None
    ) -> tuple[Floats, ...]:
        """Sum `function(scores, contexts)` over blocks of rows, in one pass.

        `scores` (n, r) is `(x - its context's mean) @ basis`, and `contexts` (n,) holds each row's
        index in `self.contexts`, ascending. `function` must pickle.
        """
        assert self._rows is not None
        total = None
        for k, rows in enumerate(self._rows):
            centred = rows - self.means[k]
            part = function(centred if basis is None else centred @ basis, np.full(len(rows), k))
            total = part if total is None else tuple(map(np.add, total, part))
        assert total is not None
        return total

    @classmethod
    def from_moments(
        cls,
        covariances: Mapping[str, Any],
        *,
        counts: Mapping[str, int] | None = None,
        means: Mapping[str, Any] | None = None,
        control: str | None = None,
        cumulants: Mapping[str, Any] | None = None,
    ) -> "Experiment":
        """An experiment known only by its moments. `counts=None` means that they are exact."""
        labels = tuple(sorted(covariances))
        stack = np.array([covariances[k] for k in labels], dtype=float)
        sizes = np.array([np.inf if counts is None else counts[k] for k in labels], dtype=float)
        first, width = covariances[labels[0]], stack.shape[1]
        names = getattr(first, "columns", [f"x{i}" for i in range(width)])
        return cls(
            preparation=Preparation(tuple(names)),
            contexts=labels,
            control=control,
            counts=sizes,
            means=np.array([np.zeros(width) if means is None else means[k] for k in labels]),
            variances=np.einsum("kii->ki", stack),
            pooled=np.average(stack, axis=0, weights=None if counts is None else sizes),
            cumulants=None if cumulants is None else np.array([cumulants[k] for k in labels]),
            _covariances=stack,
        )
