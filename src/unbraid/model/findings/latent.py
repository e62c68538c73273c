"""The findings of a latent model."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.base.errors import counted
from unbraid.base.findings import Findings
from unbraid.model.base import Model
from unbraid.model.findings.common import (
    common_fields,
    contexts_by_node,
    explained_edges,
    spreads,
    strongest_first,
)

CLEAR_SHIFT = 0.1  # standard deviations; a context that moves the mean less may act on the spread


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
        pushes=_pushes(shifts, hits),
        ancestry=soft,
        edges=strongest_first(explained_edges(model.edges, soft), pd.Series(1.0, model.nodes)),
        total_effects=None,
        shifts=shifts,
        shift_errors=_shift_errors(model, latents, shifts),
    )


def _hardest_hit_first(model: Model) -> list[str]:
    sizes = model.contexts["effect_size"].astype(float).groupby(model.contexts["target"]).max()
    hardest = sizes.dropna().to_dict()
    return sorted(model.nodes, key=lambda name: -hardest.get(name, 0.0))


def _pushes(shifts: pd.DataFrame, hits: Iterable[tuple[Any, str]]) -> dict[tuple[str, str], int]:
    values = shifts.to_numpy(float)
    signs = (values > CLEAR_SHIFT).astype(int) - (values < -CLEAR_SHIFT)
    row, column = ({name: k for k, name in enumerate(axis)} for axis in shifts.axes)
    return {(k, name): int(signs[row[k], column[name]]) for k, name in hits if k in row}


def _shift_errors(model: Model, latents: pd.DataFrame, shifts: pd.DataFrame) -> pd.DataFrame:
    """An unbiased score has variance 1 / reliability. Without rows, the errors are unknown."""
    rows = model.contexts["rows"].astype(float)
    share = (1 / rows.where(rows > 0)).reindex(shifts.index)
    variance = np.outer(share + share.get(model.control, np.nan), 1 / latents["reliability"])
    return pd.DataFrame(np.sqrt(variance), shifts.index, latents.index)


def _unsettled(edges: pd.DataFrame) -> list[str]:
    if not (leads := len(edges) - int(edges["identified"].sum())):
        return []
    return [
        f"The interventions do not settle {leads:,} of {counted(len(edges), 'edge')}: "
        "other graphs explain the data as well, so these are not findings."
    ]
