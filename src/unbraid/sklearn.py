"""Thin transformers for scikit-learn pipelines. `y` holds each row's context."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError
from unbraid.experiment.experiment import Experiment
from unbraid.experiment.read import read
from unbraid.fit.confounded.fit import fit_confounded
from unbraid.fit.latent.fit import fit_latent
from unbraid.model.base import Model

try:
    from sklearn.base import BaseEstimator, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError as error:
    error.add_note("unbraid.sklearn needs scikit-learn: install unbraid's `sklearn` extra.")
    raise

__all__ = ["ConfoundedTransformer", "LatentTransformer"]

_LABELS = "unbraid context"  # the name under which `y` travels with the rows


class _Transformer(TransformerMixin, BaseEstimator, ABC):  # type: ignore[misc]
    control: Any
    normalize: str

    @abstractmethod
    def _fit(self, experiment: Experiment) -> Model: ...

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to the rows of `X`, an array, sparse matrix or DataFrame, and keep `model_`."""
        self.model_ = self._fit(self._experiment(self._named(X, reset=True), y, self.normalize))
        return self

    def transform(self, X: Any) -> Floats:
        """Each row's scores on the hidden variables."""
        check_is_fitted(self)
        return self.model_.transform(self._named(X, reset=False)).to_numpy()

    def score(self, X: Any, y: Any) -> float:
        """The model's gain in log-likelihood a row, which model selection can maximise."""
        check_is_fitted(self)
        rows, model = self._named(X, reset=False), self.model_
        return model.score(self._experiment(rows, y, model.preparation.normalize))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        check_is_fitted(self)
        return np.array(self.model_.readout.index, dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        return tags

    def _named(self, X: Any, *, reset: bool) -> Any:
        """`X` as a source whose columns have the names that they had in `fit`."""
        values = validate_data(self, X, reset=reset, accept_sparse="csr")
        names = getattr(self, "feature_names_in_", [f"x{k}" for k in range(values.shape[1])])
        if not issparse(values):
            return pd.DataFrame(values, columns=names, copy=False)
        from anndata import AnnData

        return AnnData(values, var=pd.DataFrame(index=names))

    def _experiment(self, rows: Any, y: Any, normalize: str) -> Experiment:
        if y is None or np.shape(y) != (len(rows),):
            raise InputError(f"`y` must hold the context label of each of the {len(rows):,} rows.")
        labels = np.asarray(y, dtype=object)
        (rows if isinstance(rows, pd.DataFrame) else rows.obs)[_LABELS] = labels
        return read(rows, context=_LABELS, control=self.control, normalize=normalize)

    def _fit_options(self) -> dict[str, Any]:
        return {k: v for k, v in self.get_params().items() if k not in ("control", "normalize")}


class LatentTransformer(_Transformer):
    """Features to latents. The parameters are those of `read` and `fit_latent`.

    Attributes:
        model_: the fitted `LatentModel`.

    Examples:
        >>> import unbraid as ub
        >>> table = ub.simulate.latent(n_latents=2, shift=2).sample(200).table
        >>> X, y = table.drop(columns="context"), table["context"]
        >>> LatentTransformer("control").fit_transform(X, y).shape
        (600, 2)
    """

    def __init__(
        self,
        control: Any = None,
        *,
        normalize: str = "auto",
        method: Any = "likelihood",
        interventions: Any = "auto",
        n_latents: int | None = None,
        fdr: float = 0.01,
        gamma: float = 0.99,
        seed: int = 0,
    ) -> None:
        self.control = control
        self.normalize = normalize
        self.method = method
        self.interventions = interventions
        self.n_latents = n_latents
        self.fdr = fdr
        self.gamma = gamma
        self.seed = seed

    def _fit(self, experiment: Experiment) -> Model:
        return fit_latent(experiment, **self._fit_options())


class ConfoundedTransformer(_Transformer):
    """Features to confounders. The parameters are those of `read` and `fit_confounded`.

    Attributes:
        model_: the fitted `ConfoundedModel`.

    Examples:
        >>> import unbraid as ub
        >>> table = ub.simulate.confounded(5, 1).sample(500).table
        >>> X, y = table.drop(columns="context"), table["context"]
        >>> ConfoundedTransformer("control").fit_transform(X, y).shape
        (3000, 1)
    """

    def __init__(
        self,
        control: Any = None,
        *,
        normalize: str = "auto",
        targets: Mapping[str, str | Sequence[str]] | None = None,
        infer_targets: bool = False,
        method: Any = "likelihood",
        n_confounders: int | None = None,
        cycles: bool = False,
        seed: int = 0,
    ) -> None:
        self.control = control
        self.normalize = normalize
        self.targets = targets
        self.infer_targets = infer_targets
        self.method = method
        self.n_confounders = n_confounders
        self.cycles = cycles
        self.seed = seed

    def _fit(self, experiment: Experiment) -> Model:
        return fit_confounded(experiment, **self._fit_options())
