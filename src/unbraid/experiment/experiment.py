"""An experiment: labels, per-context moments, and a way to read the rows again."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from unbraid import limits
from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.base.errors import InputError, counted, listing
from unbraid.base.names import find, suggestion
from unbraid.base.omission import Omission
from unbraid.experiment import given
from unbraid.experiment.given import GivenMoments
from unbraid.experiment.options import names
from unbraid.experiment.published import GivenEffects, given_effects
from unbraid.measure import matching
from unbraid.measure.measurement import Compared, Measurement
from unbraid.measure.moments import RowMoments
from unbraid.measure.preparation import Preparation
from unbraid.measure.values import ValueMeasurement
from unbraid.numerics.central import most_central
from unbraid.numerics.contrasts import Contrasts
from unbraid.rows.halves import halved
from unbraid.rows.targets import Subjects, Targets, targets_of
from unbraid.sources.source import Source


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Experiment:
    """`K` contexts, sorted by label, and `p` features. Make one with `unbraid.read`.

    For counts, means and covariances are on the scale of natural-log rates. Covariances divide by
    the row count, and are not formed until something asks for them.

    Attributes:
        contexts, features, control: their names.
        counts: (K,) rows; infinite for exact moments, and NaN for effects that were given.
        means, variances: (K, p), with covariates removed.
        pooled: (p, p) the covariance within contexts, weighted by counts (equally if exact).
        contrasts: each context against the control, with errors. `unbraid.effects` tabulates them.
        targets, parts: what each context aims at, and the parts of each combination.
        omissions: whatever was left out or changed.

    >>> import unbraid as ub
    >>> rows = {"none": [[0.0, 1], [2, 2], [1, 6]], "drug": [[4.0, 2], [6, 3], [5, 4]]}
    >>> experiment = ub.read({k: np.array(v) for k, v in rows.items()}, control="none")
    >>> experiment.contexts, experiment.contrasts.estimate[0].tolist()
    (('drug', 'none'), [4.0, 0.0])
    """

    preparation: Preparation
    contexts: tuple[str, ...]
    control: str | None
    omissions: tuple[Omission, ...] = ()
    settings: Mapping[str, Any] | None = None  # the options of `read`, as JSON values
    cumulants: Floats | None = None  # (K, p, p, p, p), only from `from_moments`
    var: Any = None  # the source's table of features, if it has one: a DataFrame by name
    targets: Targets = field(default_factory=dict)  # what contexts aim at, measured or not
    parts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of each combination
    _known: RowMoments | GivenMoments | GivenEffects
    _all_columns: Ints | None = None  # of the source, if the features are only the most variable

    @property
    def features(self) -> tuple[str, ...]:
        return self.preparation.features

    @property
    def counts(self) -> Floats:
        return self._known.counts

    @property
    def n_rows(self) -> float:
        """Each row counts once, however many guides it has."""
        return float(self.counts.max() if self.is_pooled else self.counts.sum())

    @property
    def means(self) -> Floats:
        return self._known.means

    @property
    def control_mean(self) -> Floats:
        """(p,) a copy, since a view would keep all the means alive."""
        return self.means[self._control()].copy()

    @property
    def variances(self) -> Floats:
        return self._moments().variances

    @property
    def pooled(self) -> Floats:
        return self._moments().pooled

    @property
    def counting_variance(self) -> Floats:
        """(p,) the counting noise that every context's covariance holds; 0 if not counts."""
        return self._known.counting_variance

    @property
    def exact(self) -> bool:
        """Whether the moments are a population's."""
        return bool(np.isinf(self.counts).all())

    @property
    def has_rows(self) -> bool:
        return isinstance(self._known, RowMoments)

    @property
    def has_moments(self) -> bool:
        return not isinstance(self._known, GivenEffects)

    @property
    def is_counts(self) -> bool:
        """Whether means and effects are log rates."""
        known = self.preparation
        return known.is_rates or (known.from_effects and known.normalize == "counts")

    @property
    def is_pooled(self) -> bool:
        """Whether a row may carry several guides. The control then stands for all rows."""
        return self.has_rows and self._rows().rows.design.pooled

    @property
    def has_replicates(self) -> bool:
        return self.has_rows and bool(self._rows().rows.design.replicates)

    @property
    def like_covariances(self) -> bool:
        """Whether a context with no effect has rows that vary just as the control's do."""
        return self.has_moments and not self.is_counts and not self.is_pooled

    @property
    def like_rows(self) -> bool:
        """Whether, besides, a mean's error is that of so many independent rows."""
        if not self.has_rows:
            return self.has_moments
        found = self._rows().measurement
        alike = isinstance(found, ValueMeasurement) and found.is_balanced
        return alike and self.like_covariances and not found.between.shares.any()

    @property
    def units_agree(self) -> bool:
        """Whether there are replicates or control guides, and they differ only as by chance."""
        return self.has_rows and self._rows().measurement.between.agree

    @cached_property
    def contrasts(self) -> Contrasts:
        return self._known.contrasts(self._control())

    @property
    def covariance_leverage(self) -> Floats:
        """(K,) what batches add to 1 / rows in the sampling variance of a context's covariance."""
        if self.has_rows and isinstance(found := self._rows().measurement, ValueMeasurement):
            kept = self._rows().kept
            return found.covariance_leverage(int(kept[self._control()]))[kept]
        return np.zeros(len(self.contexts))

    @cached_property
    def shift_p_values(self) -> Floats:
        """(K,) for any change of the mean, allowing for the whole design; NaN for the control."""
        return self._known.shift_p_values(self.contrasts)

    @cached_property
    def mean_variances(self) -> Floats:
        """(K, p) the sampling variance of `means`. Unlike `contrasts`, it needs no control."""
        if self.control is not None:
            return self.contrasts.variance
        return self._known.contrasts(most_central(self.means, self.pooled.diagonal())).variance

    @property
    def source(self) -> Source:
        """Where the rows are read from."""
        return self._rows().rows.source

    @property
    def client(self) -> Any:
        """The Dask client that passes over rows run on."""
        return self._rows().rows.client if self.has_rows else None

    def on(self, client: Any) -> "Experiment":
        """The same experiment, with its passes over rows run on `client`, or here if None."""
        known = self._rows()
        found = replace(known.measurement, rows=replace(known.measurement.rows, client=client))
        return replace(self, _known=replace(known, measurement=found))

    def against(self, control: str) -> "Experiment":
        """The same with this context as its control."""
        label = self.contexts[self._index(control)]
        return self if label == self.control else replace(self, control=label)

    def covariances(self, basis: Floats | None = None, contexts: Any = None) -> Floats:
        """The covariance of `x @ basis` in each context, or in those at the distinct indices
        `contexts`, (K, r, r). It may take a pass over the rows."""
        everyone = np.arange(len(self.contexts))
        return self._moments().covariances(
            basis, everyone if contexts is None else everyone[contexts]
        )

    def summarize(
        self, function: Callable[[Floats, Ints], tuple[Floats, ...]], basis: Floats | None = None
    ) -> tuple[Floats, ...]:
        """Sum `function(scores, contexts)` over blocks of rows, in one pass.

        `scores` (n, r) is `(x - its context's mean) @ basis`, and `contexts` (n,) holds each row's
        index in `self.contexts`, ascending. `function` must pickle, and leave `scores` unchanged.
        Scores of counts carry their own context's counting noise, and not the common one.
        A `basis` in single precision may give scores in single precision.
        """
        return tuple(self._rows().summarize(function, basis))

    def sum_scores(
        self,
        function: Callable[[Floats, Any, Floats], tuple[Any, ...]],
        basis: Floats | None = None,
    ) -> tuple[Any, ...]:
        """Sum `function(scores, membership, depths)` over blocks of rows, in one pass.

        `scores` (n, r) is `(x - the control's mean) @ basis` with covariates removed, and for
        counts `(x / the control's expected count - 1) @ basis`. `membership` is sparse, (n, K), and
        `depths` (n,) are over the typical depth.
        """
        return tuple(self._rows().sum_scores(function, basis, self._control()))

    def without(
        self, test: Callable[[Floats, Ints], Bools], basis: Floats | None = None
    ) -> "Experiment":
        """Measured again without the rows where `test`, called as by `summarize`, is true."""
        return self._remeasured(self._rows().without(test, basis).measurement)

    def subset(self, contexts: Iterable[str]) -> "Experiment":
        """These contexts alone. The control stays the control if it is among them."""
        kept = np.array(sorted({self._index(label) for label in names(contexts)}), dtype=np.intp)
        if not len(kept):
            raise InputError("A subset needs at least one context.")
        labels = tuple(self.contexts[k] for k in kept)
        return replace(
            self,
            contexts=labels,
            control=self.control if self.control in labels else None,
            cumulants=None if self.cumulants is None else self.cumulants[kept],
            targets={label: self.targets[label] for label in labels if label in self.targets},
            parts={label: self.parts[label] for label in labels if label in self.parts},
            _known=self._known.subset(kept),
        )

    def of_features(self, at: Iterable[int]) -> "Experiment":
        """With the features at these positions, in this order. It reads nothing."""
        order, cumulants = np.array(list(at), dtype=np.intp), self.cumulants
        if np.array_equal(order, np.arange(len(self.features))):
            return self
        if cumulants is not None:
            cumulants = cumulants[np.ix_(np.arange(len(self.contexts)), order, order, order, order)]
        return replace(
            self,
            preparation=self.preparation.reordered(order.tolist()),
            cumulants=cumulants,
            _known=self._known.of_features(order),
            _all_columns=None,
        )

    def with_targets(self, targets: Any) -> "Experiment":
        """With `targets`, in any form of `read` but a column of rows, over those that it has."""
        typed = self._rows().rows.design.contexts if self.has_rows else {}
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
        known = self._rows()
        return self._remeasured(known.measurement.again(halved(known.rows, seed)))

    def prepared_as(self, preparation: Preparation) -> "Experiment":
        """The same rows with a model's features, in its order, and its normalisation."""
        if preparation == self.preparation:
            return self
        if not self.has_rows:
            at = matching.positions(preparation.features, self.features, "the experiment")
            return replace(self.of_features(at), preparation=preparation)
        known = RowMoments.of(matching.measured_as(preparation, self._rows().rows))
        return replace(self, preparation=preparation, _known=known, _all_columns=None)

    def compared(self) -> tuple[tuple[str, ...], Floats, Iterator[Compared]]:
        """`contrasts` on every feature, even those not among the most variable, without holding
        them: the features, the control's part of the variance, and a few contexts at a time."""
        control, known = self._control(), self._known
        if not isinstance(known, RowMoments) or (self._all_columns is None and not known.is_whole):
            found = known.given if isinstance(known, GivenEffects) else self.contrasts
            whole = (slice(0, len(self.contexts)), found.estimate, found.variance, found.z_scores)
            return self.features, found.variance[control], iter([whole])
        measured = known.measurement
        columns = measured.columns if self._all_columns is None else self._all_columns
        limits.check_effects(len(self.contexts), len(columns))
        if self._all_columns is not None:
            measured = measured.again(known.rows, self._all_columns)
        return measured.features, measured.shared_variance(control), measured.compared(control)

    @classmethod
    def from_effects(
        cls, estimate: Any, std_error: Any, *, log2: bool = False, targets: Any = None
    ) -> "Experiment":
        """An experiment known only by its effects, such as those of a bulk or published screen.

        Args:
            estimate, std_error: DataFrames of contexts x features, without the control. A pair
                that is NaN in either is unknown.
            log2: whether they are log2 fold changes. Models then hold natural logs, as for counts.
            targets: what each context aims at, as in `read`.
        """
        labels, features, known, omissions = given_effects(
            estimate, std_error, np.log(2) if log2 else 1.0
        )
        return cls(
            preparation=Preparation(features, "counts" if log2 else "none", from_effects=True),
            contexts=labels,
            control=labels[known.given.control],
            omissions=tuple(omissions),
            _known=known,
        ).with_targets(targets)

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
            _known=found,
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
        if not self.has_moments or self.exact:
            rows = "exact moments" if self.exact else "effects"
        else:
            rows = counted(int(self.n_rows), "row")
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

    def _control(self) -> int:
        if self.control is None:
            raise InputError("Effects are measured against a control. Name it with `control`.")
        return self.contexts.index(self.control)

    def _rows(self) -> RowMoments:
        if not isinstance(self._known, RowMoments):
            made = "moments" if self.has_moments else "effects"
            raise InputError(f"This needs the rows, and the experiment was made from {made}.")
        return self._known

    def _moments(self) -> RowMoments | GivenMoments:
        if isinstance(self._known, GivenEffects):
            raise InputError(
                "This needs the rows or their covariances, and the experiment was made from "
                "effects. `unbraid.effects` and the default `fit_latent` need only those."
            )
        return self._known

    def _remeasured(self, found: Measurement) -> "Experiment":
        return replace(
            self, preparation=found.describe(self.preparation), _known=RowMoments.of(found)
        )


def require_experiment(experiment: object) -> None:
    if not isinstance(experiment, Experiment):
        raise InputError(
            f"Expected an Experiment, not a {type(experiment).__name__}. "
            "Make one with `unbraid.read(data, context=..., control=...)`."
        )
