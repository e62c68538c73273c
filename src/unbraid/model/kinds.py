"""Questions that summaries and pictures ask of either kind of model."""

from typing import cast

import pandas as pd

from unbraid.model.base import Model
from unbraid.model.confounded import ConfoundedModel
from unbraid.model.latent import LatentModel


def is_ancestry(model: Model) -> bool:
    """Whether an edge says only that its cause is somewhere upstream of its effect."""
    return isinstance(model, LatentModel) and model.soft


def hidden_table(model: Model) -> pd.DataFrame:
    """A row for each latent or confounder, with `identified` and `reliability`."""
    return model.latents if isinstance(model, LatentModel) else as_confounded(model).confounders


def as_confounded(model: Model) -> ConfoundedModel:
    """Tell the type checker that a model which is not latent is of the one other kind."""
    return cast(ConfoundedModel, model)


def hidden_noun(model: Model) -> str:
    return "latent" if isinstance(model, LatentModel) else "confounder"


def contexts_by_target(model: Model) -> dict[str, list[str]]:
    """The contexts that hit each node: its namesake, and then the largest effect first."""
    if isinstance(model, LatentModel):
        main = model.contexts["target"].drop(model.control).dropna().items()
        hits = {*main, *zip(model.mechanisms["context"], model.mechanisms["latent"], strict=True)}
    else:
        hits = {
            (label, name) for label, names in as_confounded(model).targets.items() for name in names
        }
    size = model.contexts["effect_size"].astype(float).fillna(0.0).to_dict()
    grouped: dict[str, list[str]] = {name: [] for name in model.nodes}
    for label, name in sorted(hits, key=lambda hit: (hit[0] != hit[1], -size[hit[0]], str(hit[0]))):
        grouped[name].append(str(label))
    return grouped
