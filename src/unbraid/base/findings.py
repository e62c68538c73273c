"""What a fit found, as plain tables and sentences. Summaries, pictures and reports draw this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from unbraid.base.omission import Omission

DETECTED = 0.01  # the q-value up to which an effect is shown as real
NOTABLE = 0.25  # share of the top feature's response below which naming another would mislead


@dataclass(frozen=True, kw_only=True, eq=False)
class Findings:
    """One model's results. "Standardised" means in standard deviations of the control."""

    kind: str  # as in `fit_<kind>`
    headline: str
    description: str  # the kind of model and the data behind it
    verdict: str
    cautions: Sequence[str]
    omissions: Sequence[Omission]
    settings: Mapping[str, Mapping[str, Any]]  # the options of "read" and of "fit"

    control: str
    contexts: pd.DataFrame  # the model's own table, a row a label
    active: Sequence[str]  # the contexts with an effect that the model explains
    fitted: Sequence[str]  # those of them that need no remark
    inert: Sequence[str]  # those tested, with no detectable effect
    untested: Sequence[str]  # those with too few rows

    # A row a hidden variable, the most important first, with `identified` and `reliability`.
    hidden: pd.DataFrame
    hidden_noun: Literal["latent", "confounder"]
    # Features x hidden variables, standardised: the effect of raising each, by itself and with
    # all that it sets off. A correlation would also credit it with everything upstream.
    direct: pd.DataFrame
    total: pd.DataFrame

    nodes: Sequence[str]  # what edges join
    hits: Mapping[str, Sequence[str]]  # each node's contexts: its namesake, then the strongest
    ancestry: bool  # whether an edge says only that its cause is somewhere upstream
    # Both have `strength`, the standardised weight, and list findings first, then the strongest.
    edges: pd.DataFrame
    total_effects: pd.DataFrame | None  # between measured features: those that were detected
    shifts: pd.DataFrame | None  # contexts x hidden variables: the standardised mean of each

    @property
    def joins_hidden(self) -> bool:
        """Whether edges join the hidden variables, and not measured features."""
        return self.hidden_noun == "latent"

    def top_features(self, name: str, n: int) -> pd.Series:
        """A hidden variable's `n` largest total effects. Every list of features is ranked so."""
        effects = self.total[name]
        return effects.iloc[np.argsort(-np.abs(effects.to_numpy()), kind="stable")[:n]]

    def notable_features(self, name: str, n: int) -> pd.Series:
        """Those of the top features that can be named without their numbers."""
        top = self.top_features(name, n)
        return top[top.abs() >= NOTABLE * top.abs().max()]
