"""The fitted latent model: `x = mean + mixing @ z + noise`, with a causal graph on `z`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError, counted
from unbraid.base.findings import Findings
from unbraid.experiment.experiment import Experiment
from unbraid.experiment.membership import membership
from unbraid.experiment.project import project
from unbraid.model.base import Model
from unbraid.model.findings.latent import latent_findings
from unbraid.model.responders import probabilities
from unbraid.numerics.equations import equilibrium, peaks

# More values of `contexts["status"]`, for contexts that move features but no programme.
OWN_FEATURE = "own feature only"
SINGLE_FEATURES = "single features only"  # one or two that it is not known to aim at
LATENT_LEFT_OUT = "latent left out"  # it moves a programme that `n_latents` had no room for


class PaperMatrices(NamedTuple):
    """The paper's parameters: causes come last, and each row of `H` peaks at 1."""

    H: pd.DataFrame
    B0: pd.DataFrame
    Bk: dict[str, pd.DataFrame]


def no_combinations() -> pd.DataFrame:
    numbers = dict.fromkeys(["from_predict", "from_sum", "p_value", "q_value"], np.zeros(0))
    index = pd.Index([], dtype=object, name="context")
    return pd.DataFrame({"parts": np.zeros(0, object), **numbers}, index)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LatentModel(Model):
    """Hidden variables that the interventions hit, and the causal graph between them.

    Latents are listed causes first, and have mean 0 and variance 1 in the control.

    Attributes:
        nodes, features, control: The latents' names, the features used, and the control's label.
        edges: A row an edge, with its `evidence`. One that is `identified` is a finding, and any
            other a lead; `reason` says why.
        adjacency, weights: Latents x latents, row causes column: the listed edges, and every
            direct effect, however weak.
        contexts: A row a context: its `status`, `target`, `effect_size`, `q_value` and `fit`.
        targets: The latent that each context mainly hits, or None.
        latents: A row a latent: `intervened`, `identified` and `reliability`.
        loadings, mixing: Features x latents: each latent's direct effect on each feature.
        unmixing, readout: Latents x features: the left inverse of `mixing`, and what scores rows.
        shifts: Contexts x latents: each context's mean score.
        feature_effects: What contexts do to their own features, and to any that are off target.
        mechanisms: Each context's new equation for the latents that it hits.
        combinations: A row for each combination of contexts: how far its effect is `from_predict`
            and `from_sum` of its parts', as shares of its length, and a test of the second.
        noise_variance: Each latent's variance given its causes.
        verdict, cautions, omissions: How well it fits, what is unknown, and what was left out.

    Examples:
        >>> import unbraid as ub
        >>> truth = ub.simulate.latent(n_latents=3, n_features=5, density=1.0, shift=2, seed=0)
        >>> model = ub.fit_latent(truth.exact())
        >>> model.loadings.shape, len(model.edges)
        ((5, 3), 3)
    """

    kind = "latent"
    hidden_noun = "latent"

    # A row a latent: `intervened` (some context hits it), `identified` (the interventions settle
    # it, not just up to its ancestors), `reliability` (how much of its variance a score recovers).
    latents: pd.DataFrame
    unmixing: pd.DataFrame  # latents x features: H, with H @ G = I
    unmixing_noise: pd.DataFrame  # latents x latents: the covariance of H @ noise
    mixing: pd.DataFrame  # features x latents: G
    weights: pd.DataFrame  # latents x latents, row causes column: even those too weak to list
    noise_variance: pd.Series
    # A row for each context and latent that it hits: the latent's new `intercept`, `variance`, and
    # its weights on the other latents in `mechanism_weights`, all 0 if the intervention is perfect.
    mechanisms: pd.DataFrame  # context, latent, intercept, variance
    mechanism_weights: pd.DataFrame
    shifts: pd.DataFrame  # contexts x latents: each context's mean score
    # The features' noise has covariance noise_factors @ noise_factors.T + diag(feature_noise).
    noise_factors: pd.DataFrame
    feature_noise: pd.Series
    combinations: pd.DataFrame = field(default_factory=no_combinations)
    # A row for each effect on one feature apart from the programmes: context, feature, shift, own.
    feature_effects: pd.DataFrame | None = None
    # A row a context that hits a latent. A row's place is `response_axes @ unmixed - offset`, which
    # is standard normal unless it responds, and then has that `mean` and `spread`.
    response: pd.DataFrame | None = None
    response_axes: pd.DataFrame | None = None

    @property
    def nodes(self) -> list[str]:
        return list(self.latents.index)

    @property
    def loadings(self) -> pd.DataFrame:
        return self.mixing

    @property
    def soft(self) -> bool:
        """Whether edges mean ancestry, not direct effects."""
        return self.settings["fit"]["interventions"] == "soft"

    @property
    def targets(self) -> dict[str, str | None]:
        """The latent that each context other than the control mainly hits, or None."""
        hit = self.contexts["target"].drop(self.control)
        return {str(label): None if pd.isna(name) else name for label, name in hit.items()}

    def headline(self) -> str:
        q_values = self.contexts["q_value"].dropna()
        active, tested = (
            int((q_values < self.settings["fit"]["fdr"]).sum()),
            counted(len(q_values), "context"),
        )
        if active and not self.nodes:
            return f"{active} of {tested} moved single features. None moved a programme."
        if not self.nodes:
            found = f"No effect was detected in {tested}" if len(q_values) else "Nothing was tested"
            return f"{found}, so there is no latent and no graph."
        links = counted(len(self.edges), "ancestry link" if self.soft else "edge")
        return (
            f"{active} of {tested} had a detectable effect. "
            f"Found {counted(len(self.nodes), 'latent')} and {links}."
        )

    def findings(self) -> Findings:
        # The diagonal alone: with thousands of features the whole covariance is most of a GB.
        variances = (
            (self.cross_covariance().to_numpy(float) * self.mixing.to_numpy(float)).sum(axis=1)
            + np.square(self.noise_factors.to_numpy(float)).sum(axis=1)
            + self.feature_noise.to_numpy(float)
        )
        return latent_findings(
            self,
            latents=self.latents,
            weights=self.weights,
            mechanisms=self.mechanisms,
            shifts=self.shifts,
            combinations=self.combinations,
            feature_effects=self.feature_effects,
            variances=variances,
            soft=self.soft,
        )

    def _reach(self) -> pd.DataFrame:
        return self.mixing

    def cross_covariance(self) -> pd.DataFrame:
        cross = self.mixing.to_numpy(float) @ self.latent_moments()[1]
        return pd.DataFrame(cross, self.mixing.index, self.mixing.columns)

    def responders(self, data: Any, **options: Any) -> pd.Series:
        """Each row's probability of responding to its context; 0 if that hits no latent.

        `data` has the labels or guides of the fit. The options are those of `transform`, and
        `context`, `labels` or `guides` for labels that are somewhere else.
        """
        self.preparation.require_rows("Finding responders")
        if "responding" not in self.contexts or (self.nodes and self.response is None):
            raise InputError(
                "This model holds no responders. Fit it again, to rows and by the default method."
            )
        scoring = {k: v for k, v in options.items() if k not in ("context", "labels", "guides")}
        scores = project(data, self.preparation, self.mean, self.unmixing, **scoring)
        if self.response is None or self.response_axes is None:
            return pd.Series(0.0, scores.index, name="responds")
        labels, hit = self.contexts.index, self.response.index
        carried = membership(data, list(labels), self.preparation, self.settings["read"], options)
        found = probabilities(
            scores.to_numpy(),
            carried[:, labels.get_indexer(hit)],
            self.response_axes,
            self.response,
            self.contexts["responding"][hit].to_numpy(),
        )
        return pd.Series(found, scores.index, name="responds")

    def _responders_in(self, adata: Any, layer: str | None) -> pd.Series | None:
        context, guides = map(self.settings["read"].get, ("context", "guides"))
        labelled = context in adata.obs or (isinstance(guides, str) and guides in adata.obsm)
        return (
            self.responders(adata, layer=layer) if labelled and self.response is not None else None
        )

    def paper_matrices(self) -> PaperMatrices:
        """`H`, `B_0` and each `B_k`, in the paper's order and scaling, with no weight dropped."""
        unmixing, order = self.unmixing.to_numpy(), self.nodes[::-1]
        peak = peaks(unmixing)

        def scaled(contexts: Sequence[str]) -> pd.DataFrame:
            weights, _, variance = self._equations(contexts, {})
            row_scale = np.sign(peak) / np.sqrt(variance)
            matrix = row_scale[:, None] * (np.eye(len(peak)) - weights.T) * peak
            return pd.DataFrame(matrix[::-1, ::-1] + 0.0, index=order, columns=order)

        return PaperMatrices(
            self.unmixing.div(peak, axis=0).loc[order],
            scaled(()),
            {label: scaled([label]) for label in self.mechanisms["context"].unique()},
        )

    def _equations(
        self, contexts: Sequence[str], do: Mapping[str, float]
    ) -> tuple[Floats, Floats, Floats]:
        """Weights (row causes column), intercepts and noise variances under interventions."""
        weights, variance = (
            self.weights.to_numpy(copy=True),
            self.noise_variance.to_numpy(copy=True),
        )
        intercept = np.zeros(len(variance))
        rows = np.flatnonzero(self.mechanisms["context"].isin(contexts))
        hit = self.latents.index.get_indexer(pd.Index(self.mechanisms["latent"]))
        intercepts = self.mechanisms["intercept"].to_numpy()
        # Two contexts on one latent cannot both replace its mechanism: the stronger one wins.
        for row in rows[np.argsort(np.abs(intercepts[rows]), kind="stable")]:
            weights[:, hit[row]] = self.mechanism_weights.iloc[row]
            intercept[hit[row]] = intercepts[row]
            variance[hit[row]] = self.mechanisms["variance"].iloc[row]
        for name, value in do.items():
            node = self.nodes.index(name)
            weights[:, node], intercept[node], variance[node] = 0.0, value, 0.0
        return weights, intercept, variance

    def latent_moments(
        self, contexts: Sequence[str] = (), do: Mapping[str, float] | None = None
    ) -> tuple[Floats, Floats]:
        """The latents' mean and covariance, where `predict` gives the features'."""
        weights, intercept, variance = self._equations(contexts, do or {})
        return equilibrium(weights.T, intercept, variance)

    def _moments_under(
        self, contexts: Sequence[str], do: Mapping[str, float]
    ) -> tuple[Floats, Floats]:
        mean, covariance = self.latent_moments(contexts, do)
        mixing, factors = self.mixing.to_numpy(), self.noise_factors.to_numpy()
        noise = factors @ factors.T + np.diag(self.feature_noise)
        mean = self.mean.to_numpy() + mixing @ mean + self._apart(contexts)
        return mean, mixing @ covariance @ mixing.T + noise

    def _apart(self, contexts: Sequence[str]) -> Floats:
        """The `feature_effects` of these contexts. Of two on one feature, the stronger wins."""
        if (table := self.feature_effects) is None:
            return np.zeros(len(self.mean))
        own = table[table["context"].isin(contexts)].sort_values("shift", key=abs)
        return own.groupby("feature")["shift"].last().reindex(self.features).fillna(0).to_numpy()

    def _score(self, experiment: Experiment) -> float:
        # The unmixed scores are sufficient: what is left of a row has one law in every context.
        if not self.nodes:
            return 0.0
        unmixing, noise = self.unmixing.to_numpy(), self.unmixing_noise.to_numpy()
        offsets = (experiment.means - self.mean.to_numpy()) @ unmixing.T

        def log_likelihood(contexts: Sequence[str], offset: Floats, spread: Floats) -> float:
            mean, covariance = self.latent_moments(contexts)
            scatter = spread + np.outer(offset - mean, offset - mean)
            misfit = np.trace(np.linalg.solve(covariance + noise, scatter))
            return -0.5 * float(np.linalg.slogdet(covariance + noise)[1] + misfit)

        gains = [
            log_likelihood([label], offset, spread) - log_likelihood([], offset, spread)
            for label, offset, spread in zip(
                experiment.contexts, offsets, experiment.covariances(unmixing.T), strict=True
            )
        ]
        return float(np.average(gains, weights=None if experiment.exact else experiment.counts))
