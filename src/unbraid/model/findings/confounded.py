"""The findings of a confounded model."""

import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.base.findings import DETECTED, Findings
from unbraid.model.base import Model
from unbraid.model.findings.common import common_fields, contexts_by_node, spreads, strongest_first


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
    return Findings(
        **common_fields(model),
        cautions=model.cautions,
        hidden=confounders,
        hidden_noun="confounder",
        direct=model.loadings.astype(float).div(spread.to_numpy(), axis=0),
        total=model.cross_covariance().astype(float).div(spread.to_numpy(), axis=0),
        hits=contexts_by_node(model, zip(mechanisms["context"], mechanisms["target"], strict=True)),
        ancestry=False,
        edges=strongest_first(model.edges, spread),
        total_effects=strongest_first(detected, spread),
        shifts=None,
    )
