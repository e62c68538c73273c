"""The best linear estimate of hidden variables from whichever features were measured."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.model.base import Model

# A model without noise has a singular correlation matrix. This is far below any real noise.
RIDGE = 1e-9
NOTHING_CARRIED = 1e-6  # a smaller share is rounding error, which must not be scaled up to a score


class Scored(NamedTuple):
    scores: Floats  # (n, d)
    share: Floats  # (d,) of each hidden variable's variance that the features explain


def cohort_scores(model: Model, genes: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each patient's standardised scores, and how much of each hidden variable they hold."""
    cross, shared = model.cross_covariance(), genes.columns
    covariance = model.signal_covariance().loc[shared, shared].to_numpy()
    reading = best_reading(genes.to_numpy(), covariance, cross.loc[shared].to_numpy())
    scores = pd.DataFrame(reading.scores, index=genes.index, columns=cross.columns)
    whole = np.einsum("dp,pd->d", model.readout.to_numpy(), cross.to_numpy())
    shares = {
        "share": reading.share,
        "share_all_genes": np.clip(whole, reading.share, 1.0),
        "top_gene": cross.loc[shared].div(np.sqrt(np.diag(covariance)), axis=0).abs().idxmax(),
    }
    spread = scores.std().where(reading.share > NOTHING_CARRIED)
    return (scores - scores.mean()) / spread, pd.DataFrame(shares, index=cross.columns)


def best_reading(values: Floats, covariance: Floats, cross_covariance: Floats) -> Scored:
    """E[hidden | measured features] under the model, for standardised `values` (n, p).

    `covariance` (p, p) and `cross_covariance` (p, d) are the model's, whose hidden variables have
    variance 1. A row with NaN gets the best estimate from the features that it has.
    """
    scale = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(scale, scale) + RIDGE * np.eye(len(scale))
    cross = cross_covariance / scale[:, None]
    readout = np.linalg.solve(correlation, cross)
    share = np.clip(np.einsum("pd,pd->d", readout, cross), 0.0, 1.0)
    return Scored(_completed(values, correlation) @ readout, share)


def _completed(values: Floats, correlation: Floats) -> Floats:
    """Put each gap's conditional mean in its place, which equals leaving the feature out."""
    gaps = np.isnan(values)
    if not gaps.any():
        return values
    precision = np.linalg.inv(correlation)
    completed = np.where(gaps, 0.0, values)
    pull = completed @ precision
    for row in np.flatnonzero(gaps.any(axis=1)):
        gap = gaps[row]
        completed[row, gap] = -np.linalg.solve(precision[np.ix_(gap, gap)], pull[row, gap])
    return completed
