"""The findings of a latent model."""

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.base.errors import counted
from unbraid.base.findings import Findings
from unbraid.model.base import Model
from unbraid.model.findings.common import common_fields, contexts_by_node, spreads, strongest_first


def latent_findings(
    model: Model,
    *,
    latents: pd.DataFrame,
    weights: pd.DataFrame,
    mechanisms: pd.DataFrame,
    shifts: pd.DataFrame,
    variances: Floats,
    soft: bool,
) -> Findings:
    """`variances` are the features' own in the control. The rest are members of the model."""
    direct = model.loadings.astype(float).div(spreads(variances), axis=0)
    paths = np.linalg.inv(np.eye(len(weights)) - weights.to_numpy(float).T)
    main_targets = model.contexts["target"].drop(model.control).dropna().items()
    hits = [*main_targets, *zip(mechanisms["context"], mechanisms["latent"], strict=True)]
    return Findings(
        **common_fields(model),
        cautions=[*_unsettled(model.edges), *model.cautions],
        hidden=latents.loc[_hardest_hit_first(model)],
        hidden_noun="latent",
        direct=direct,
        total=pd.DataFrame(direct.to_numpy(float) @ paths, direct.index, direct.columns),
        hits=contexts_by_node(model, hits),
        ancestry=soft,
        edges=strongest_first(model.edges, pd.Series(1.0, model.nodes)),
        total_effects=None,
        shifts=shifts,
    )


def _hardest_hit_first(model: Model) -> list[str]:
    sizes = model.contexts["effect_size"].astype(float).groupby(model.contexts["target"]).max()
    hardest = sizes.dropna().to_dict()
    return sorted(model.nodes, key=lambda name: -hardest.get(name, 0.0))


def _unsettled(edges: pd.DataFrame) -> list[str]:
    if not (leads := len(edges) - int(edges["identified"].sum())):
        return []
    return [
        f"The interventions do not settle {leads:,} of {counted(len(edges), 'edge')}: "
        "other graphs explain the data as well, so these are not findings."
    ]
