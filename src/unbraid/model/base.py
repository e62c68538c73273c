"""What both fitted models are and do."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError, listing
from unbraid.base.findings import Findings, MeasuredEffects
from unbraid.base.names import text
from unbraid.base.omission import Omission
from unbraid.experiment.effects import Effects
from unbraid.experiment.experiment import Experiment, require_experiment
from unbraid.experiment.options import names
from unbraid.experiment.project import project, project_blocks
from unbraid.measure.emission import counts_of, of_logs, without_counting
from unbraid.measure.preparation import Preparation
from unbraid.measure.readout import LogReadout
from unbraid.model.annotate import annotate, check_annotatable, effect_tables
from unbraid.model.enrichment import GeneSets, enrichment, with_enrichment
from unbraid.model.storage import save
from unbraid.report.summary import summary

if TYPE_CHECKING:
    import networkx as nx

# The values of `contexts["status"]`.
CONTROL = "control"
FITTED = "fitted"
NO_EFFECT = "no detectable effect"
TOO_FEW_ROWS = "too few rows"
SEVERAL_TARGETS = "several targets"


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and bool(np.isfinite(float(value)))


@dataclass(frozen=True, eq=False)
class Prediction:
    """The features' mean and covariance under an intervention, in their units after `normalize`.

    For counts, `mean` is the natural log of the expected count at the typical depth, and
    `covariance` is that of the log rates, without Poisson noise.
    """

    mean: pd.Series
    covariance: pd.DataFrame


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model(ABC):
    """A fitted model. Its fields, and a subclass's, are what a model file holds."""

    kind: ClassVar[str]
    hidden_noun: ClassVar[str]

    control: str
    preparation: Preparation
    mean: pd.Series  # of each feature in the control
    readout: pd.DataFrame  # hidden variables x features: scores are readout @ (x - mean)
    # A row a context, by label: rows, status, target, effect_size, q_value, fit, fit_p_value,
    # then a subclass's own columns. `fit` is the share of the context's change that is explained.
    contexts: pd.DataFrame
    edges: pd.DataFrame
    verdict: str  # how well the model fits, in plain words
    cautions: tuple[str, ...]  # what the data cannot tell, a plain sentence or two each
    omissions: tuple[Omission, ...]
    settings: Mapping[str, Any]  # "read" and "fit": the options of each, as JSON values
    measured: MeasuredEffects | None = None  # each context's effect on each feature, for reports

    @property
    @abstractmethod
    def nodes(self) -> list[str]:
        """The variables that edges join."""

    @property
    @abstractmethod
    def loadings(self) -> pd.DataFrame:
        """Features x hidden variables: each one's direct effect on each feature."""

    @abstractmethod
    def headline(self) -> str:
        """What was found, in a plain sentence or two."""

    @abstractmethod
    def findings(self) -> Findings:
        """The results as the summary, the report and the plots draw them."""

    @abstractmethod
    def cross_covariance(self) -> pd.DataFrame:
        """Features x hidden variables: their covariance in the control."""

    @abstractmethod
    def _moments_under(
        self, contexts: Sequence[str], do: Mapping[str, float]
    ) -> tuple[Floats, Floats]:
        """The features' mean and covariance. The labels and names have been checked."""

    @abstractmethod
    def _score(self, experiment: Experiment) -> float:
        """`score`, for an experiment with this model's features and scale, and known contexts."""

    @property
    def features(self) -> list[str]:
        return list(self.preparation.features)

    @property
    def adjacency(self) -> pd.DataFrame:
        """Edge weights: row causes column, 0 where there is no edge."""
        nodes = pd.Index(self.nodes)
        weights = np.zeros((len(nodes), len(nodes)))
        cause, effect = (nodes.get_indexer(pd.Index(self.edges[k])) for k in ("cause", "effect"))
        weights[cause, effect] = self.edges["weight"]
        return pd.DataFrame(weights, index=nodes, columns=nodes)

    def transform(self, data: Any, **options: Any) -> pd.DataFrame:
        """Score each row of `data`, any source of `read`, on the hidden variables.

        Covariates are removed where `data` has their columns. Counts must be raw, and their depth
        does not move the scores' mean.
        """
        known = self.preparation
        return project(data, known, self.mean, self.readout, logs=self._log_readout(), **options)

    def transform_blocks(self, data: Any, **options: Any) -> Iterator[pd.DataFrame]:
        """`transform` a block of rows at a time, so that memory stays flat."""
        known, logs = self.preparation, self._log_readout()
        return project_blocks(data, known, self.mean, self.readout, logs=logs, **options)

    def _log_readout(self) -> LogReadout | None:
        if not self.preparation.is_rates:
            return None
        tables = (self.readout, self._reach(), self.cross_covariance())
        readout, reach, cross = (table.to_numpy(float) for table in tables)
        return LogReadout.of(readout, reach, cross, np.array(self.preparation.counting_variance))

    def _reach(self) -> pd.DataFrame:
        """Features x hidden variables: the regression of the features on all of them."""
        return self.cross_covariance()

    def _counting_variance(self) -> Floats:
        """(p,) the Poisson noise that the covariance of `_moments_under` holds."""
        return np.array(self.preparation.counting_variance or np.zeros(len(self.features)))

    def signal_covariance(self) -> pd.DataFrame:
        """The features' covariance in the control, on the scale of `cross_covariance`, without the
        noise of counting."""
        covariance = without_counting(self._moments_under((), {})[1], self._counting_variance())
        return pd.DataFrame(covariance, index=self.features, columns=self.features)

    def score(self, experiment: Experiment) -> float:
        """Mean log-likelihood gain a row, in nats, over "no intervention changes anything"."""
        require_experiment(experiment)
        self.preparation.require_rows("`score`")
        if unknown := [k for k in experiment.contexts if k not in self.contexts.index]:
            raise InputError(
                f"The model was not fitted to the contexts {listing(unknown)}. "
                "Leave them out with `exclude`."
            )
        return self._score(experiment.prepared_as(self.preparation))

    def predict(
        self,
        contexts: str | Sequence[str] = (),
        *,
        do: Mapping[str, float] | None = None,
    ) -> Prediction:
        """The features under all of `contexts` at once, with the nodes in `do` set to values."""
        if isinstance(contexts, Mapping) or not isinstance(do, Mapping | None):
            raise InputError("Give values to set as `do={name: value}`.")
        labels = list(dict.fromkeys(names(contexts)))
        do = {text(name): value for name, value in (do or {}).items()}
        if unknown := [k for k in labels if k not in self.contexts.index]:
            raise InputError(
                f"No context is labelled {listing(unknown)}. "
                f"The model has {listing(self.contexts.index)}."
            )
        if unfitted := [k for k in labels if self.contexts.loc[k, "status"] == TOO_FEW_ROWS]:
            raise InputError(f"{listing(unfitted)} had too few rows to fit, so has no prediction.")
        if unknown := [name for name in do if name not in self.nodes]:
            raise InputError(f"Cannot set {listing(unknown)}: the nodes are {listing(self.nodes)}.")
        if unset := [name for name, value in do.items() if not _is_finite(value)]:
            raise InputError(f"The value given to {listing(unset)} is not a finite number.")
        mean, covariance = self._moments_under(labels, do)
        if self.preparation.is_rates:
            covariance = of_logs(without_counting(covariance, self._counting_variance()))
        return Prediction(
            pd.Series(mean, index=self.features),
            pd.DataFrame(covariance, index=self.features, columns=self.features),
        )

    def sample(
        self,
        n: int,
        contexts: str | Sequence[str] = (),
        *,
        do: Mapping[str, float] | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Draw `n` rows with the moments that `predict` gives: Gaussian, or for a model of counts,
        Poisson counts of log-normal rates at the typical depth.

        So that the model can read the rows back, it adds its `depth` column if it has one, or
        `relative_depth` if its features are too few of the genes that give the depth.
        """
        self.preparation.require_rows("`sample`")
        if not _is_finite(n) or n < 0 or n != int(n):
            raise InputError(f"The first argument is the number of rows to draw, not {n!r}.")
        prediction = self.predict(contexts, do=do)
        rng = np.random.default_rng(seed)
        rows = rng.multivariate_normal(
            prediction.mean, prediction.covariance, size=int(n), method="eigh", check_valid="ignore"
        )
        if not self.preparation.is_rates:
            return pd.DataFrame(rows, columns=self.features)
        counts = counts_of(rows, np.diag(prediction.covariance), rng)
        table = pd.DataFrame(counts, columns=self.features)
        if (drawn := self.preparation.for_samples()).depth_column is not None:
            table[drawn.depth_column] = drawn.depth
        return table

    def to_networkx(self) -> "nx.DiGraph[str]":
        """The graph on `nodes`. An edge carries its row of `edges`."""
        import networkx as nx

        graph = nx.DiGraph()
        graph.add_nodes_from(self.nodes)
        rows = self.edges.to_dict("records")
        graph.add_edges_from((row.pop("cause"), row.pop("effect"), row) for row in rows)
        return graph

    def annotate(
        self,
        adata: Any,
        *,
        key_added: str = "unbraid",
        layer: str | None = None,
        effects: Effects | None = None,
    ) -> None:
        """Store scores and responders in `obs`, loadings and effects in `varm`, tables in `uns`.

        `layer` is a layer's name, "X" or "raw". By default it is the one that was fitted, else X.
        `effects`, from `unbraid.effects`, replaces those that the model holds.
        """
        check_annotatable(adata, key_added)
        annotate(
            adata,
            key_added,
            self.findings(),
            scores=self.transform(adata, layer=layer),
            responders=self._responders_in(adata, layer),
            loadings=self.loadings,
            effects=effect_tables(self.measured)
            if effects is None
            else {"effects": effects.estimate, "q_values": effects.q_value},
            edges=self.edges,
            name_column=self.preparation.name_column,
        )

    def _responders_in(self, adata: Any, layer: str | None) -> pd.Series | None:
        """Each cell's probability of responding, if the model and the cells' labels can give it."""
        return None

    def enrichment(self, gene_sets: GeneSets) -> pd.DataFrame:
        """Test each hidden variable's leading features against the sets of a GMT file or a mapping.

        The background is the model's own features. A row a hidden variable and a set, smallest p
        first: `gene_set`, `measured`, `overlap`, `expected`, `rising`, `falling`, `p_value`,
        `q_value` and the overlapping `features`. A set with no measured feature has no row.
        """
        return enrichment(self.findings(), gene_sets)

    def report(self, path: str | os.PathLike[str], *, gene_sets: GeneSets | None = None) -> None:
        """Write a self-contained HTML report, with the `enrichment` of any `gene_sets`."""
        from unbraid.report.page import Report, write_report

        write_report(Report.of(with_enrichment(self.findings(), gene_sets)), path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as versioned JSON, which `unbraid.load` opens."""
        save(self, self.kind, path)

    def __repr__(self) -> str:
        return summary(self.findings())

    def _repr_html_(self) -> str:
        from unbraid.report.page import notebook_view

        return notebook_view(self.findings())
