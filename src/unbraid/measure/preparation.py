"""What turns raw rows into a model's features, stored so that new data gets the same."""

from dataclasses import dataclass, replace
from typing import Any

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError
from unbraid.rows.covariates import Covariate
from unbraid.rows.design import Design

MIN_DEPTH_SHARE = 0.9  # of the counts behind the depth; with less, the rest cannot stand for them
DRAWN_DEPTH = "relative_depth"  # the column that stands for those genes in a model's own samples


@dataclass(frozen=True)
class Preparation:
    """Every field is made of JSON scalars and tuples, since model files hold it."""

    features: tuple[str, ...]
    normalize: str = "none"
    layer: str | None = None
    name_column: str | None = None  # of an AnnData's `var`, if the features were named by one
    # For counts. A row's depth is its `depth_column` over `depth`, or else the sum of its
    # `depth_features` times `depth_weights`. Format 1 has no weights: it scaled each row to a total
    # of `depth`, and took log(1 + x).
    depth: float | None = None
    depth_features: tuple[str, ...] = ()
    depth_shares: tuple[float, ...] = ()  # of the depth, to judge the loss of some of them
    # To recognise data on another scale: whether the raw values were whole numbers, and each
    # feature's mean, and least and greatest spread over the contexts, after normalising.
    whole: bool | None = None
    centre: tuple[float, ...] = ()
    narrowest: tuple[float, ...] = ()
    widest: tuple[float, ...] = ()

    depth_weights: tuple[float, ...] = ()
    depth_column: str | None = None
    counting_variance: tuple[float, ...] = ()  # the Poisson part of each feature's variance
    # The categorical covariates, then the numeric ones. `slopes` has a row for each level and then
    # for each numeric covariate, per standard deviation, and a column for each feature.
    covariates: tuple[Covariate, ...] = ()
    slopes: tuple[tuple[float, ...], ...] = ()
    equalize: bool = False  # whether batches that differ in spread are brought to one
    from_effects: bool = False  # then nothing is known of any rows

    @property
    def is_rates(self) -> bool:
        """Whether the features are the log rates of counts."""
        return bool(self.counting_variance)

    def for_samples(self) -> "Preparation":
        """For rows that a model drew, which have only its features. If those hold too little of
        the depth, it is a column."""
        features = set(self.features)
        genes = zip(self.depth_features, self.depth_shares, strict=False)
        if not self.depth_weights or sum(s for g, s in genes if g in features) >= MIN_DEPTH_SHARE:
            return self
        by_column = replace(self, depth_column=DRAWN_DEPTH, depth=1.0)
        return replace(by_column, depth_features=(), depth_weights=(), depth_shares=())

    def with_covariates(self, design: Design, slopes: Floats) -> "Preparation":
        covariates = (*design.categorical, *design.numeric)
        return replace(self, covariates=covariates, slopes=tuple(map(tuple, slopes.tolist())))

    def require_rows(self, what: str) -> None:
        if self.from_effects:
            raise InputError(
                f"{what} needs a model that was fitted to rows, and this one was fitted to effects "
                "alone: it knows neither the features' baseline nor their noise."
            )

    def reordered(self, at: list[int]) -> "Preparation":
        """With the features at these positions, in this order."""

        def taken(values: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(values[j] for j in at) if values else ()

        return replace(
            self,
            features=taken(self.features),
            centre=taken(self.centre),
            narrowest=taken(self.narrowest),
            widest=taken(self.widest),
            counting_variance=taken(self.counting_variance),
            slopes=tuple(map(taken, self.slopes)),
        )
