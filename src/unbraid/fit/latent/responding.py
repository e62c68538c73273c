"""Add to a latent model the share of each context's rows that respond."""

from dataclasses import replace

import numpy as np
import pandas as pd

from unbraid.experiment.experiment import Experiment
from unbraid.latent.result.responders import find_responders
from unbraid.model.latent import LatentModel


def with_responders(model: LatentModel, experiment: Experiment) -> LatentModel:
    """It takes a pass over the rows. Without rows, or a latent that is hit, the share is NaN."""
    contexts, labels = model.contexts, pd.Index(experiment.contexts)
    hit = contexts["target"].notna().to_numpy()
    by_paper = model.settings["fit"]["method"] == "projection"  # which reads no row again
    if by_paper or not (experiment.has_rows and hit.any()):
        return replace(model, contexts=contexts.assign(responding=np.nan, responding_error=np.nan))
    unmixing = model.unmixing.to_numpy()
    rows, size = experiment.n_rows, len(experiment.features)
    found = find_responders(
        experiment.against(model.control),
        experiment.contexts.index(model.control),
        np.flatnonzero(hit),
        unmixing,
        model.mean.to_numpy(),
        unmixing @ model.cross_covariance().to_numpy() + model.unmixing_noise.to_numpy(),
        size / (size + rows),
    )
    law = {"offset": found.offset, "mean": found.mean, "spread": found.spread}
    shares = {"responding": found.share, "responding_error": found.share_error}
    return replace(
        model,
        contexts=contexts.join(pd.DataFrame(shares, labels[hit])),
        response=pd.DataFrame(law, labels[hit]),
        response_axes=pd.DataFrame(found.axes, labels[hit], model.unmixing.index),
    )
