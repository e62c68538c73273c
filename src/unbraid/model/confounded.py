"""The fitted confounded model: `x = B x + A h + noise`, with hidden confounders `h`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats, Ints, runs
from unbraid.base.errors import InputError, counted, listing
from unbraid.base.findings import Findings
from unbraid.experiment.experiment import Experiment
from unbraid.model.base import Model
from unbraid.model.findings.confounded import confounded_findings
from unbraid.numerics.closure import total_effects
from unbraid.numerics.inverses import positive_inverse

# One more value of `contexts["status"]`: the context names no measured feature, and is left out.
NO_TARGET = "target not measured"

OFF_TARGET_COLUMNS = ["context", "feature", "change", "std_error"]

# Below this share of its variance in the control, a feature is clamped and has no density.
CLAMPED = 1e-6
HELD_COVARIANCES = 30_000_000  # numbers that `score` holds at once: 0.24 GB


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ConfoundedModel(Model):
    """Edges join measured features. Confounders have mean 0 and variance 1.

    `contexts["target"]` joins a context's targets with ", ", and `contexts["gain"]` is the share of
    their usual mechanism that is left: 0 for a do, 1 for a shift, between for a knock-down.

    Attributes:
        nodes, features, control: The features, twice, and the control's label.
        edges: A row an edge. One that is `identified` is a finding, and any other a lead;
            `reason` says why.
        adjacency, weights: Features x features, row causes column: the listed edges, and every
            direct effect, however weak.
        identified: Like `adjacency`: whether the interventions alone settle each entry.
        total_effects: Like `edges`, over all paths, for each cause that was intervened on.
            `change` is what the intervention did, in the units of `effects`.
        contexts: A row a context: its `status`, `target`, `gain`, `q_value` and `fit`.
        targets, mechanisms: The features that each context hits, and their new equations.
        confounders: A row a confounder: `skewness`, `kurtosis`, `reliability` and `identified`.
        loadings: Features x confounders: each confounder's direct effect on each feature.
        confounder_moves: For each context that moves them, each confounder's shift in its sds.
        off_targets: The `change` that a `context` makes to a `feature`, and its siblings do not.
        knockouts: Targets whose transcript hardly moves, so that their edges' scale is assumed.
        misfit: The size by which the contexts stray from the model, in standard deviations.
        next_interventions: The features whose intervention would settle the most edges.
        verdict, cautions, omissions: How well it fits, what is unknown, and what was left out.

    Examples:
        >>> import unbraid as ub
        >>> truth = ub.simulate.confounded(n_features=5, n_confounders=1, seed=0)
        >>> model = ub.fit_confounded(truth.sample(1000, seed=0).experiment())
        >>> model.adjacency.shape, len(model.confounders)
        ((5, 5), 1)
    """

    kind = "confounded"
    hidden_noun = "confounder"

    # A row a confounder: `skewness`, `kurtosis` (excess), `reliability` (the share of its variance
    # a row's score has), `identified` (told apart from the others, not just up to a rotation).
    confounders: pd.DataFrame
    confounder_loadings: pd.DataFrame  # features x confounders: A, also known as `loadings`
    weights: pd.DataFrame  # features x features, row causes column: even those too weak to list
    identified: pd.DataFrame  # like `adjacency`: whether the interventions alone settle the entry
    total_effects: pd.DataFrame  # like `edges`, for each intervened cause and every other feature
    next_interventions: pd.DataFrame  # feature, settles: how many unidentified edges; best first
    noise_variance: pd.Series
    residual_covariance: pd.DataFrame | None  # of A h + noise; None if it is just A A' + noise
    # A row for each context and feature that it hits. About the control's mean, the feature follows
    # gain * (its usual mechanism) + intercept + fresh noise of `added_variance`.
    mechanisms: pd.DataFrame  # context, target, gain, intercept, added_variance, unseen
    # Contexts that move the confounders x confounders: the shift of each one's mean.
    confounder_moves: pd.DataFrame = field(default_factory=pd.DataFrame)
    off_targets: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=OFF_TARGET_COLUMNS)
    )
    knockouts: tuple[str, ...] = ()
    misfit: float | None = None

    @property
    def nodes(self) -> list[str]:
        return self.features

    @property
    def loadings(self) -> pd.DataFrame:
        return self.confounder_loadings

    @property
    def targets(self) -> dict[str, tuple[str, ...]]:
        """The features that each fitted context intervenes on."""
        hits = self.mechanisms.groupby("context", sort=False)["target"]
        return {str(label): tuple(names) for label, names in hits}

    def headline(self) -> str:
        intervened = self.mechanisms["target"].nunique()
        settled = int(self.edges["identified"].sum())
        others = len(self.edges) - settled
        unsettled = f", and {others:,} more that the interventions do not settle" if others else ""
        return (
            f"Interventions moved {intervened} of {counted(len(self.nodes), 'feature')}. "
            f"Found {counted(len(self.confounders), 'hidden confounder')} "
            f"and {counted(settled, 'identified edge')}{unsettled}."
        )

    def findings(self) -> Findings:
        return confounded_findings(
            self,
            confounders=self.confounders,
            mechanisms=self.mechanisms,
            total_effects=self.total_effects,
            confounder_moves=self.confounder_moves,
            off_targets=self.off_targets,
            next_interventions=self.next_interventions,
            variances=self._variances(),
        )

    def cross_covariance(self) -> pd.DataFrame:
        reduced = self._total @ self.loadings.to_numpy()
        return pd.DataFrame(reduced, index=self.loadings.index, columns=self.loadings.columns)

    @cached_property
    def _total(self) -> Floats:
        """Total effects in the control, column on row."""
        return total_effects(self.weights.to_numpy().T)

    def _variances(self) -> Floats:
        """Of the features in the control."""
        if self.residual_covariance is not None:
            return np.diag(self._moments_under((), {})[1])
        shared = self.cross_covariance().to_numpy()
        own = self._total**2 @ self.noise_variance.to_numpy()
        return np.vecdot(shared, shared) + own + self._counting_variance()

    def _moments_under(
        self, contexts: Sequence[str], do: Mapping[str, float]
    ) -> tuple[Floats, Floats]:
        mean, total, gain, added = self._law(contexts, do)
        if self.residual_covariance is None:
            A = self.loadings.to_numpy()
            residuals = A @ A.T + np.diag(self.noise_variance)
        else:
            residuals = self.residual_covariance.to_numpy()
        covariance = total @ (gain[:, None] * residuals * gain + np.diag(added)) @ total.T
        if self.preparation.is_rates:  # as it is measured: of relative rates, with counting noise
            return mean, np.expm1(covariance) + np.diag(self._counting_variance())
        return mean, covariance

    def _law(self, contexts: Sequence[str], do: Mapping[str, float]) -> tuple[Floats, ...]:
        """The features' mean and total effects, and each one's gain and fresh variance."""
        if unknown := [k for k in contexts if self.contexts.loc[k, "status"] == NO_TARGET]:
            raise InputError(
                f"{listing(unknown)} targets no measured feature, so has no prediction."
            )
        place = self.mean.index.get_loc
        gain, (intercept, added, unseen) = np.ones(len(self.mean)), np.zeros((3, len(self.mean)))
        chosen = self.mechanisms[self.mechanisms["context"].isin(contexts)].to_dict("records")
        # Two contexts on one feature cannot both replace its mechanism: the stronger one wins.
        for row in sorted(chosen, key=lambda row: abs(row["intercept"])):
            j = place(row["target"])
            gain[j], intercept[j], added[j] = row["gain"], row["intercept"], row["added_variance"]
            unseen[j] = row.get("unseen", 0.0)
        for name, value in do.items():
            j = place(name)
            gain[j], intercept[j], added[j], unseen[j] = 0.0, value - self.mean[name], 0.0, 0.0
        cut = (gain != 1).any()
        total = total_effects(gain[:, None] * self.weights.to_numpy().T) if cut else self._total
        pushes = intercept + gain * self._other_pushes(contexts)
        return self.mean.to_numpy() - unseen + total @ pushes, total, gain, added

    def _other_pushes(self, contexts: Sequence[str]) -> Floats:
        """What these contexts add to each feature's equation, through confounders or off target."""
        moves = self.confounder_moves[self.confounder_moves.index.isin(contexts)].to_numpy()
        pushes = (
            self.loadings.to_numpy() @ moves.sum(axis=0) if len(moves) else 0 * self.mean.to_numpy()
        )
        unit = np.log(2) if self.preparation.normalize == "counts" else 1.0
        for row in self.off_targets[self.off_targets["context"].isin(contexts)].to_dict("records"):
            pushes[self.mean.index.get_loc(row["feature"])] += unit * row["change"]
        return pushes

    def _score(self, experiment: Experiment) -> float:
        gains = np.zeros(len(experiment.contexts))
        acting = np.flatnonzero(np.isin(experiment.contexts, list(self.targets)))
        by = self._gains_by_means if self.preparation.is_rates else self._gains
        gains[acting] = list(by(experiment, acting))
        return float(np.average(gains, weights=None if experiment.exact else experiment.counts))

    def _gains_by_means(self, experiment: Experiment, contexts: Ints) -> Iterator[float]:
        """Counts are fitted by their means, so every context is given the control's covariance."""
        usual, covariance = self._moments_under((), {})
        precision = positive_inverse(covariance)
        for k, mean in zip(contexts, experiment.means[contexts], strict=True):
            expected = self._law([experiment.contexts[k]], {})[0]
            yield float((expected - usual) @ precision @ (mean - (expected + usual) / 2))

    def _gains(self, experiment: Experiment, contexts: Ints) -> Iterator[float]:
        usual = self._moments_under((), {})
        scale = np.sqrt(np.diag(usual[1]))

        def gain(k: int, covariance: Floats) -> float:
            expected, mean = self._moments_under([experiment.contexts[k]], {}), experiment.means[k]
            # A clamped feature would earn an infinite gain, so it is left out of both sides.
            free = np.diag(expected[1]) > CLAMPED * scale**2
            block, units = np.ix_(free, free), np.outer(scale, scale)

            def log_likelihood(centre: Floats, spread: Floats) -> float:
                scatter = (covariance + np.outer(mean - centre, mean - centre)) / units
                misfit = np.trace(np.linalg.solve((spread / units)[block], scatter[block]))
                return -0.5 * float(np.linalg.slogdet((spread / units)[block])[1] + misfit)

            return log_likelihood(*expected) - log_likelihood(*usual)

        for run in runs(len(contexts), HELD_COVARIANCES // len(scale) ** 2 + 1):
            some = contexts[run]
            yield from map(gain, some, experiment.covariances(None, some))
