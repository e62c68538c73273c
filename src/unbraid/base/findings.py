"""What a fit found, as plain tables and sentences. Summaries, pictures and reports draw this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats, Ints
from unbraid.base.omission import Omission
from unbraid.base.vocabulary import Vocabulary

DETECTED = 0.01  # the q-value up to which an effect is shown as real
CLEAR = 3.0  # standard errors from zero, beyond which a shift is shown as real
NOTABLE = 0.25  # share of the top feature's response below which naming another would mislead
EVIDENCE_FEATURES = 20  # of its effect, over which an edge between latents is pictured


@dataclass(frozen=True, eq=False)
class MeasuredEffects:
    """What each context did to each feature, with no model: every pair, or the significant ones."""

    contexts: tuple[str, ...]  # those that were tested, without the control
    features: tuple[str, ...]
    fold_changes: bool  # whether estimates are log2 fold changes, and not differences
    # A row a pair, sorted by `context` and `feature`, which are positions in the lists above.
    pairs: pd.DataFrame  # context, feature, estimate, std_error, q_value
    # A row a context: the `q_value` of its moving any feature, and how many it `lowers` and
    # `raises`, whether or not those pairs were kept.
    tally: pd.DataFrame

    @property
    def complete(self) -> bool:
        return len(self.pairs) == len(self.contexts) * len(self.features)

    @property
    def unit(self) -> str:
        return "log2 fold change" if self.fold_changes else "difference from the control"

    @cached_property
    def detected(self) -> pd.DataFrame:
        """The clearest first. Some pairs pass by chance, so their context must pass too."""
        moves = (self.tally["q_value"] <= DETECTED).to_numpy()[self.pairs["context"]]
        found = self.pairs[(self.pairs["q_value"] <= DETECTED) & moves]
        return found.iloc[np.lexsort([-found["estimate"].abs(), found["q_value"]])]

    def grid(self, column: str, contexts: Sequence[str], features: Sequence[str]) -> Floats:
        """One column of `pairs` as (contexts, features), with NaN for a pair that is not held."""
        rows, columns = (
            np.array([positions.get(name, -1) for name in names], dtype=int)
            for positions, names in zip(self._positions, (contexts, features), strict=True)
        )
        wanted = rows[:, None] * len(self.features) + columns
        if self.pairs.empty:
            return np.full(wanted.shape, np.nan)
        at = np.minimum(np.searchsorted(self._keys, wanted), len(self._keys) - 1)
        held = (self._keys[at] == wanted) & (columns >= 0)
        return np.where(held, self.pairs[column].to_numpy(float)[at], np.nan)

    @cached_property
    def _positions(self) -> list[dict[str, int]]:
        return [{name: k for k, name in enumerate(axis)} for axis in (self.contexts, self.features)]

    @cached_property
    def _keys(self) -> Ints:
        return (self.pairs["context"] * len(self.features) + self.pairs["feature"]).to_numpy()


@dataclass(frozen=True, eq=False)
class LatentShifts:
    """Contexts x latents, in standard deviations of the control."""

    mean: pd.DataFrame
    std_error: pd.DataFrame  # NaN if unknown

    @property
    def clear(self) -> pd.DataFrame:
        """The means, with NaN for those that are within noise of zero."""
        return self.mean.mask(self.mean.abs() < CLEAR * self.std_error)


@dataclass(frozen=True, kw_only=True, eq=False)
class Findings:
    """One model's results. "Standardised" means in standard deviations of the control."""

    kind: str  # as in `fit_<kind>`
    vocabulary: Vocabulary
    headline: str
    data: str  # how many features, rows and contexts are behind it
    verdict: str
    cautions: Sequence[str]
    omissions: Sequence[Omission]
    settings: Mapping[str, Mapping[str, Any]]  # the options of "read" and of "fit"

    control: str
    contexts: pd.DataFrame  # the model's own table, a row a label
    active: Sequence[str]  # the contexts with an effect that the model explains
    fitted: Sequence[str]  # those of them that need no remark
    inert: Sequence[str]  # those tested, with no detectable effect
    narrow: Sequence[str] = ()  # those that move single features, and no hidden variable
    untested: Sequence[str]  # those with too few rows
    measured: MeasuredEffects | None  # None for exact moments, or a file of the first format

    # A row a hidden variable, the most important first, with `identified` and `reliability`.
    hidden: pd.DataFrame
    hidden_noun: Literal["latent", "confounder"]
    # Features x hidden variables, standardised: the effect of raising each, by itself and with
    # all that it sets off. A correlation would also credit it with everything upstream.
    direct: pd.DataFrame
    total: pd.DataFrame

    nodes: Sequence[str]  # what edges join
    hits: Mapping[str, Sequence[str]]  # each node's contexts: its namesake, then the strongest
    pushes: Mapping[tuple[str, str], int]  # whether a context lowers (-1) or raises (1) its node
    ancestry: bool  # whether an edge says only that its cause is somewhere upstream
    # Both have `direct`, `indirect`, `total` and `strength`, the standardised weight, and list
    # findings first, then the strongest. Each edge has a `reason` for being a finding or a lead.
    edges: pd.DataFrame
    total_effects: pd.DataFrame | None  # between measured features: those that were detected

    shifts: LatentShifts | None = None  # of the latents themselves, which the edges describe
    details: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # further tables, by member
    enrichment: pd.DataFrame | None = None

    @property
    def description(self) -> str:
        return f"{self.kind.capitalize()} model of {self.data}"

    @property
    def joins_hidden(self) -> bool:
        """Whether edges join the hidden variables, and not measured features."""
        return self.hidden_noun == "latent"

    @property
    def suffix(self) -> str:
        """What follows a hidden variable's name, so that it is never taken for its namesake."""
        return self.vocabulary.say("latent") if self.joins_hidden else ""

    def push(self, node: str) -> int:
        """Which way a node's first context moves it: 0 if it has none, or hardly moves its mean."""
        labels = self.hits.get(node)
        return self.pushes.get((labels[0], node), 0) if labels else 0

    def top_features(self, name: str, n: int) -> pd.Series:
        """A hidden variable's `n` largest total effects. Every list of features is ranked so."""
        effects = self.total[name]
        return effects.iloc[np.argsort(-np.abs(effects.to_numpy()), kind="stable")[:n]]

    def notable_features(self, name: str, n: int) -> pd.Series:
        """Those of the top features that can be named without their numbers."""
        top = self.top_features(name, n)
        sizes = np.abs(top.to_numpy())
        return top.iloc[: np.count_nonzero(sizes[sizes >= NOTABLE * sizes.max(initial=0)])]

    def feature_table(self, n: int) -> pd.DataFrame:
        """A row for each hidden variable's `n` top features, without those that it leaves alone."""
        names = self.hidden.index
        total, direct = (table[names].to_numpy(float).T for table in (self.total, self.direct))
        order = np.argsort(-np.abs(total), axis=1, kind="stable")[:, :n]
        hidden, rank = np.nonzero(np.take_along_axis(total, order, axis=1))
        at = hidden, order[hidden, rank]
        return pd.DataFrame(
            {
                self.hidden_noun: names[hidden],
                "rank": rank + 1,
                "feature": self.total.index[at[1]],
                "direct": direct[at],
                "indirect": total[at] - direct[at],
                "total": total[at],
            }
        )

    def witnesses(self, cause: str, effect: str) -> tuple[list[str], list[str]]:
        """The contexts and the features whose measured effects bear on an edge."""
        if not self.joins_hidden:
            return [*self.hits[cause], *self.hits[effect]], [cause, effect]
        contexts = [*self.hits[cause][:1], *self.hits[effect][:1]]
        top = self.notable_features(effect, 2 * EVIDENCE_FEATURES)
        # Those that it moves mainly through others would bear on the edges to those others.
        own = 2 * self.direct[effect].reindex(top.index).abs() >= top.abs()
        return contexts, list(top.index[own][:EVIDENCE_FEATURES])
