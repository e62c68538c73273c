"""Which features a hidden variable shows in, on a scale that does not depend on their units."""

import numpy as np
import pandas as pd

from unbraid.model.base import Model
from unbraid.model.latent import LatentModel


def correlations(model: Model) -> pd.DataFrame:
    """Features x hidden variables: their correlation in the control, under the model."""
    cross = model.cross_covariance()
    if isinstance(model, LatentModel):
        # The diagonal alone: with thousands of features the whole covariance is most of a GB.
        variance = (
            (cross.to_numpy(float) * model.mixing.to_numpy(float)).sum(axis=1)
            + np.square(model.noise_factors.to_numpy(float)).sum(axis=1)
            + model.feature_noise.to_numpy(float)
        )
    else:
        variance = np.diag(model.predict().covariance)
    return cross.div(np.sqrt(np.where(variance > 0, variance, np.inf)), axis=0)


def top_features(model: Model, n: int) -> dict[str, pd.Series]:
    """Each hidden variable's `n` largest correlations in size, largest first."""
    return {
        str(name): column.iloc[np.argsort(-np.abs(column.to_numpy()), kind="stable")[:n]]
        for name, column in correlations(model).items()
    }
