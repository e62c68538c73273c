"""An experiment: labels, per-context moments, and a way to read the rows again."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError, counted, listing
from unbraid.base.names import find, natural, suggestion
from unbraid.base.omission import Omission
from unbraid.experiment import given
from unbraid.experiment.options import names
from unbraid.measure import matching, moments
from unbraid.measure.preparation import Preparation
from unbraid.measure.residuals import Residuals
from unbraid.numerics.contrasts import Contrasts, of_means
from unbraid.rows.halves import halved
from unbraid.rows.targets import Subjects, Targets, targets_of
from unbraid.sources.source import Source


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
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
    var: Any = None  # the source's table of features, if it has one: a DataFrame by name
    targets: Targets = field(default_factory=dict)  # what contexts aim at, measured or not
    parts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of each combination
    _covariances: Floats | None = None
    _rows: Residuals | None = None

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

    @property
    def has_moments(self) -> bool:
        return True

    @property
    def counting_variance(self) -> Floats:
        """(p,) the counting noise that every context's covariance holds; 0 if not counts."""
        return np.zeros(len(self.features))

    @cached_property
    def contrasts(self) -> Contrasts:
        """Each context against the control."""
        if self.control is None:
            raise InputError("Effects are measured against a control. Name it with `control`.")
        variance = self.variances / np.maximum(self.counts - 1, 1)[:, None]
        return of_means(self.means, variance, self.contexts.index(self.control))

    @property
    def source(self) -> Source:
        """Where the rows are read from."""
        return self._residuals().rows.source

    @property
    def client(self) -> Any:
        """The Dask client that passes over rows run on."""
        return None if self._rows is None else self._rows.rows.client

    def on(self, client: Any) -> "Experiment":
        """The same experiment, with its passes over rows run on `client`, or here if None."""
        residuals = self._residuals()
        return replace(self, _rows=replace(residuals, rows=replace(residuals.rows, client=client)))

    def covariances(self, basis: Floats | None = None) -> Floats:
        """Each context's covariance of `x @ basis`, (K, r, r). May take a pass over the rows."""
        if self._covariances is None:
            return moments.covariances(self._residuals(), basis)
        return self._covariances if basis is None else basis.T @ self._covariances @ basis

    def summarize(
        self, function: Callable[[Floats, Ints], tuple[Floats, ...]], basis: Floats | None = None
    ) -> tuple[Floats, ...]:
        """Sum `function(scores, contexts)` over blocks of rows, in one pass.

        `scores` (n, r) is `(x - its context's mean) @ basis`, and `contexts` (n,) holds each row's
        index in `self.contexts`, ascending. `function` must pickle, and leave `scores` unchanged.
        """
        on_block = partial(moments.on_scores, function, basis)
        return tuple(self._residuals().fold(on_block))

    def subset(self, contexts: Iterable[str]) -> "Experiment":
        """These contexts alone. The control stays the control if it is among them."""
        kept = sorted({self._index(label) for label in names(contexts)})
        if not kept:
            raise InputError("A subset needs at least one context.")
        labels, counts = tuple(self.contexts[k] for k in kept), self.counts[kept]
        part = replace(
            self,
            contexts=labels,
            control=self.control if self.control in labels else None,
            cumulants=None if self.cumulants is None else self.cumulants[kept],
            targets={label: self.targets[label] for label in labels if label in self.targets},
            parts={label: self.parts[label] for label in labels if label in self.parts},
            _rows=self._rows and self._rows.subset(kept),
        )
        if self._covariances is None:
            return part._measured(part._residuals())
        sizes = None if self.exact else counts
        found = given.moments_of(self._covariances[kept], sizes, self.means[kept])
        return replace(part, **moment_fields(found))

    def with_targets(self, targets: Any) -> "Experiment":
        """With `targets`, in any form of `read` but a column of rows, over those that it has."""
        typed = {} if self._rows is None else self._rows.rows.design.contexts
        contexts = {label: self.contexts[k] for label, k in typed.items()}
        subjects = Subjects(
            contexts=contexts | {label: label for label in self.contexts},
            control=self.control,
            parts=self.parts,
            features=self.features,
            var=self.var,
        )
        found, omissions = targets_of(targets, subjects, self.targets)
        return replace(self, targets=found, omissions=(*self.omissions, *omissions))

    def resample(self, seed: Any) -> "Experiment":
        """A random half of each context's rows, without replacement.

        A half-sample varies about the full estimate as a bootstrap sample does, and with no row
        repeated, tests keep their level.
        """
        rows = halved(self._residuals().rows, seed)
        return self._measured(moments.centre(rows, self._residuals().normalizer))

    def sorted_by_feature(self) -> "Experiment":
        """The same with its features in the natural order of their names."""
        at = sorted(range(len(self.features)), key=lambda j: natural(self.features[j]))
        ordered = self.preparation.reordered(at)
        if self.cumulants is None:
            return self.prepared_as(ordered)
        cumulants = self.cumulants[np.ix_(range(len(self.contexts)), at, at, at, at)]
        return replace(self.prepared_as(ordered), cumulants=cumulants)

    def prepared_as(self, preparation: Preparation) -> "Experiment":
        """The same rows with a model's features, in its order, and its normalisation."""
        if preparation == self.preparation:
            return self
        if self._rows is None:
            at = matching.positions(preparation.features, self.features, "the experiment")
            covariances, sizes = self.covariances()[:, at[:, None], at], self.counts
            found = given.moments_of(covariances, None if self.exact else sizes, self.means[:, at])
            return replace(self, preparation=preparation, cumulants=None, **moment_fields(found))
        rows, normalizer = matching.rows_as(preparation, self._rows.rows)
        new = replace(self, preparation=preparation)._measured(moments.centre(rows, normalizer))
        size = float(new.counts.sum())
        mean = np.average(new.means, axis=0, weights=new.counts)
        variance = np.average(new.variances + (new.means - mean) ** 2, axis=0, weights=new.counts)
        matching.check_scale(preparation, size, mean, variance, rows.source.origin)
        return new

    @classmethod
    def from_moments(
        cls,
        covariances: Mapping[Any, Any],
        *,
        counts: Mapping[Any, int] | int | None = None,
        means: Mapping[Any, Any] | None = None,
        control: str | None = None,
        cumulants: Mapping[Any, Any] | None = None,
    ) -> "Experiment":
        """An experiment known only by its moments. `counts=None` means that they are exact."""
        labels, features = given.labels_and_features(covariances)

        def stacked(values: Any, what: str, axes: int) -> Any:
            return None if values is None else given.stacked(values, what, labels, features, axes)

        stack = given.covariances_of(covariances, labels, features)
        found = given.moments_of(stack, stacked(counts, "counts", 0), stacked(means, "means", 1))
        new = cls(
            preparation=Preparation(features),
            contexts=labels,
            control=None,
            cumulants=stacked(cumulants, "cumulants", 4),
            **moment_fields(found),
        )
        if len(controls := names(control)) > 1:
            raise InputError("Moments take one `control`. Pool the controls' moments first.")
        control = labels[new._index(controls[0])] if controls else None
        return replace(new, control=control).with_targets(None)

    @classmethod
    def from_precisions(
        cls,
        precisions: Mapping[Any, Any],
        *,
        counts: Mapping[Any, int] | int | None = None,
        means: Mapping[Any, Any] | None = None,
        control: str | None = None,
    ) -> "Experiment":
        """As `from_moments`, from inverse covariances, or pseudo-inverses if they are singular."""
        covariances = given.inverses(precisions)
        return cls.from_moments(covariances, counts=counts, means=means, control=control)

    def __repr__(self) -> str:
        rows = "exact moments" if self.exact else counted(int(self.counts.sum()), "row")
        control = "not named" if self.control is None else repr(self.control)
        return "\n".join(
            [
                f"Experiment: {rows}, {counted(len(self.features), 'feature')}, "
                f"normalize {self.preparation.normalize!r}",
                f"{counted(len(self.contexts), 'context')}: {listing(self.contexts)}",
                f"Control: {control}",
                *(omission.message for omission in self.omissions),
            ]
        )

    def _index(self, label: str) -> int:
        if label in self.contexts:
            return self.contexts.index(label)
        if not (found := find([label], self.contexts)[0]):
            hint = suggestion(label, self.contexts)
            raise InputError(f"The experiment has no context {label!r}. {hint}")
        return found[0]

    def _residuals(self) -> Residuals:
        if self._rows is None:
            raise InputError("This needs the rows, and the experiment was made from moments.")
        return self._rows

    def _measured(self, residuals: Residuals) -> "Experiment":
        found, residuals = moments.measure(residuals)
        return replace(self, _rows=residuals, **moment_fields(found))


def require_experiment(experiment: object) -> None:
    if not isinstance(experiment, Experiment):
        raise InputError(
            f"Expected an Experiment, not a {type(experiment).__name__}. "
            "Make one with `unbraid.read(data, context=..., control=...)`."
        )


def moment_fields(found: moments.Moments) -> dict[str, Any]:
    return {
        "counts": found.counts,
        "means": found.means,
        "variances": found.variances,
        "pooled": found.pooled,
        "_covariances": found.covariances,
    }
