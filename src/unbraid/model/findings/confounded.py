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
    variances: Floats,
) -> Findings:
    """`variances` are the features' own in the control. The rest are members of the model."""
    spread = pd.Series(spreads(variances), model.features)
    # An effect that the method does not test has no q-value, and is kept.
    detected = total_effects[~(total_effects["q_value"] > DETECTED)]
    weights = model.edges.set_index(["cause", "effect"])["weight"]
    direct = weights.reindex(pd.MultiIndex.from_frame(detected[["cause", "effect"]]), fill_value=0)
    detected = with_paths(detected, direct.to_numpy(float), detected["weight"].to_numpy(float))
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
        edges=strongest_first(explained_edges(model.edges, False), spread),
        total_effects=strongest_first(detected, spread),
    )
