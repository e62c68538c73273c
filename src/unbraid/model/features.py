"""Loadings and weights on a scale that does not depend on the features' units, for ranking."""

import numpy as np
import pandas as pd

from unbraid.model.base import Model
from unbraid.model.confounded import ConfoundedModel
from unbraid.model.latent import LatentModel

DETECTED = 0.01  # the q-value up to which a total effect is shown as a finding
NOTABLE = 0.25  # share of the top feature's response below which naming another would mislead


def spreads(model: Model) -> pd.Series:
    """Each feature's standard deviation in the control, under the model."""
    if isinstance(model, LatentModel):
        # The diagonal alone: with thousands of features the whole covariance is most of a GB.
        variance = (
            (model.cross_covariance().to_numpy(float) * model.mixing.to_numpy(float)).sum(axis=1)
            + np.square(model.noise_factors.to_numpy(float)).sum(axis=1)
            + model.feature_noise.to_numpy(float)
        )
    else:
        variance = np.diag(model.predict().covariance)
    # A feature that never varies in the control has no scale of its own.
    return pd.Series(np.sqrt(np.where(variance > 0, variance, 1.0)), index=model.features)


def responses(model: Model) -> pd.DataFrame:
    """Features x hidden variables: the total effect of raising each, all in standard deviations.

    For a hidden variable with no causes this is its correlation with the feature. For any other,
    the correlation would also credit it with the features of everything upstream.
    """
    if isinstance(model, LatentModel):
        total = np.linalg.inv(np.eye(len(model.nodes)) - model.weights.to_numpy(float).T)
        effects = pd.DataFrame(model.mixing.to_numpy(float) @ total, model.features, model.nodes)
    else:
        effects = model.cross_covariance()
    return effects.div(spreads(model).to_numpy(), axis=0) if effects.size else effects


def top_features(model: Model, n: int) -> dict[str, pd.Series]:
    """Each hidden variable's `n` largest responses. The latents that are hit hardest come first."""
    size = model.contexts["effect_size"].astype(float).groupby(model.contexts["target"]).max()
    hardest = size.dropna().to_dict() if isinstance(model, LatentModel) else {}
    columns = sorted(responses(model).items(), key=lambda item: -hardest.get(item[0], 0.0))
    return {
        str(name): column.iloc[np.argsort(-np.abs(column.to_numpy()), kind="stable")[:n]]
        for name, column in columns
    }


def notable(top: pd.Series) -> pd.Series:
    """Those of a hidden variable's top features that can be named without their numbers."""
    return top[top.abs() >= NOTABLE * top.abs().max()]


def detected_effects(model: ConfoundedModel) -> pd.DataFrame:
    """The total effects that pass their test, or that the method does not test, largest first."""
    effects = model.total_effects
    return strongest_first(model, effects[~(effects["q_value"] > DETECTED)])


def strongest_first(model: Model, edges: pd.DataFrame) -> pd.DataFrame:
    """Add `strength`, the weight in standard deviations; sort by it, identified edges first."""
    strength = edges["weight"].to_numpy(float)
    if not isinstance(model, LatentModel):
        spread = spreads(model)
        strength = strength * spread[edges["cause"]].to_numpy() / spread[edges["effect"]].to_numpy()
    order = np.lexsort([-np.abs(strength), ~edges["identified"].to_numpy(bool)])
    return edges.assign(strength=strength).iloc[order]
