"""The findings of a latent model."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.base.errors import counted
from unbraid.base.findings import Findings, LatentShifts
from unbraid.model.base import Model
from unbraid.model.findings.common import (
    common_fields,
    contexts_by_node,
    explained_edges,
    spreads,
    strongest_first,
)

SLIGHT_SHIFT = 0.01  # standard deviations; a context that moves the mean less acts on the spread


def latent_findings(
    model: Model,
    *,
    latents: pd.DataFrame,
    weights: pd.DataFrame,
    mechanisms: pd.DataFrame,
    shifts: pd.DataFrame,
    combinations: pd.DataFrame,
    feature_effects: pd.DataFrame | None,
    variances: Floats,
    soft: bool,
) -> Findings:
    """`variances` are the features' own in the control. The rest are members of the model."""
    direct = model.loadings.astype(float).div(spreads(variances), axis=0)
    paths = np.linalg.inv(np.eye(len(weights)) - weights.to_numpy(float).T)
    main_targets = model.contexts["target"].drop(model.control).dropna().items()
    hits = [*main_targets, *zip(mechanisms["context"], mechanisms["latent"], strict=True)]
    moved = _shifts(model, latents, shifts)
    details = {"combinations": combinations.sort_values("p_value").reset_index()}
    narrow = []
    if feature_effects is not None:
        narrow = sorted(set(feature_effects["context"]) - {label for label, _ in hits})
        unit = np.log(2) if model.measured and model.measured.fold_changes else 1.0
        details["feature_effects"] = feature_effects.assign(shift=feature_effects["shift"] / unit)
    return Findings(
        **common_fields(model),
        cautions=[*_unsettled(model.edges), *model.cautions],
        narrow=narrow,
        hidden=latents.loc[_hardest_hit_first(model)],
        hidden_noun="latent",
        direct=direct,
        total=pd.DataFrame(direct.to_numpy(float) @ paths, direct.index, direct.columns),
        hits=contexts_by_node(model, hits),
        pushes=_pushes(moved, hits),
        ancestry=soft,
        edges=strongest_first(explained_edges(model.edges, soft), pd.Series(1.0, model.nodes)),
        total_effects=None,
        shifts=moved,
        details=details,
    )


def _hardest_hit_first(model: Model) -> list[str]:
    sizes = model.contexts["effect_size"].astype(float).groupby(model.contexts["target"]).max()
    hardest = sizes.dropna().to_dict()
    return sorted(model.nodes, key=lambda name: -hardest.get(name, 0.0))


def _pushes(shifts: LatentShifts, hits: Iterable[tuple[Any, str]]) -> dict[tuple[str, str], int]:
    values = shifts.clear.to_numpy(float)
    signs = (values > SLIGHT_SHIFT).astype(int) - (values < -SLIGHT_SHIFT)
    row, column = ({name: k for k, name in enumerate(axis)} for axis in shifts.mean.axes)
    return {(k, name): int(signs[row[k], column[name]]) for k, name in hits if k in row}


def _shifts(model: Model, latents: pd.DataFrame, shifts: pd.DataFrame) -> LatentShifts:
    """Of the latents themselves, from those of the scores. Without rows, errors are unknown.

    A score is shrunk, and borrows from the latents that it goes with, so it moves when only a child
    is hit. Undone, it has a variance of about 1 / reliability.
    """
    rows = model.contexts["rows"].astype(float)
    share = (1 / rows.where(rows > 0)).reindex(shifts.index)
    share += share.get(model.control, np.nan)
    means = shifts.to_numpy(float)
    first_format = model.measured is None and np.isfinite(rows).all()  # which is not shrunk
    if not first_format:
        blur = model.readout.to_numpy(float) @ model.loadings.to_numpy(float)
        means = means @ np.linalg.pinv(blur).T
    errors = np.sqrt(np.outer(share, 1 / latents["reliability"].astype(float)))
    return LatentShifts(
        *(pd.DataFrame(table, shifts.index, latents.index) for table in (means, errors))
    )


def _unsettled(edges: pd.DataFrame) -> list[str]:
    if not (leads := len(edges) - int(edges["identified"].sum())):
        return []
    return [
        f"The interventions do not settle {leads:,} of {counted(len(edges), 'edge')}: "
        "other graphs explain the data as well, so these are not findings."
    ]
