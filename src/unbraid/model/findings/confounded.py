"""The findings of a confounded model."""

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.base.findings import DETECTED, Findings
from unbraid.model.base import Model
from unbraid.model.findings.common import (
    common_fields,
    contexts_by_node,
    explained_edges,
    spreads,
    strongest_first,
    with_paths,
)


def confounded_findings(
    model: Model,
    *,
    confounders: pd.DataFrame,
    mechanisms: pd.DataFrame,
    total_effects: pd.DataFrame,
    confounder_moves: pd.DataFrame,
    off_targets: pd.DataFrame,
    next_interventions: pd.DataFrame,
    variances: Floats,
) -> Findings:
    """`variances` are the features' own in the control. The rest are members of the model."""
    spread = pd.Series(spreads(variances), model.features)
    # An effect that the method does not test has no q-value, and is kept.
    detected = total_effects[~(total_effects["q_value"] > DETECTED)]
    direct = np.nan_to_num(_weights_of(detected, model.edges))
    detected = with_paths(detected, direct, detected["weight"].to_numpy(float))
    # A measured total includes what passes through confounders, which no path of edges does.
    edges, measured = explained_edges(model.edges, False), _weights_of(model.edges, total_effects)
    total = np.where(np.isnan(measured), edges["total"], measured)
    edges = with_paths(edges, edges["direct"].to_numpy(), total)
    moves = confounder_moves.rename_axis("context").melt(
        var_name="confounder", value_name="shift", ignore_index=False
    )
    hits = list(zip(mechanisms["context"], mechanisms["target"], strict=True))
    return Findings(
        **common_fields(model),
        cautions=model.cautions,
        hidden=confounders,
        hidden_noun="confounder",
        direct=model.loadings.astype(float).div(spread.to_numpy(), axis=0),
        total=model.cross_covariance().astype(float).div(spread.to_numpy(), axis=0),
        hits=contexts_by_node(model, hits),
        pushes=dict(zip(hits, np.sign(mechanisms["intercept"]).astype(int), strict=True)),
        ancestry=False,
        edges=strongest_first(edges, spread),
        total_effects=_largest_change_first(strongest_first(detected, spread), spread),
        details={
            "off_targets": off_targets,
            "confounder_moves": moves.sort_values("shift", key=abs, ascending=False).reset_index(),
            "next_interventions": next_interventions,
        },
    )


def _largest_change_first(effects: pd.DataFrame, spread: pd.Series) -> pd.DataFrame:
    """A weight divides by the cause's own move, which a knockout's transcript understates."""
    if "change" not in effects:
        return effects
    size = np.abs(effects["change"].to_numpy(float)) / spread[effects["effect"]].to_numpy()
    return effects.iloc[np.argsort(-size, kind="stable")]


def _weights_of(pairs: pd.DataFrame, table: pd.DataFrame) -> Floats:
    """The weight that `table` has for each of `pairs`, or NaN."""
    ends = ["cause", "effect"]
    wanted = pd.MultiIndex.from_frame(pairs[ends])
    return table.set_index(ends)["weight"].reindex(wanted).to_numpy(float)
