"""Each row's probability of having responded to its intervention."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from unbraid.base.arrays import Floats
from unbraid.sources.source import Matrix


def probabilities(
    scores: Floats, membership: Matrix, axes: pd.DataFrame, response: pd.DataFrame, shares: Floats
) -> Floats:
    """That a row responds to any of its contexts. `membership` is rows x those of `response`."""
    rows, at = membership.nonzero()
    offset, mean, spread = (response[name].to_numpy()[at] for name in ("offset", "mean", "spread"))
    place = np.einsum("ij,ij->i", scores[rows], axes.to_numpy()[at]) - offset
    # Far out, the wider of two normal laws wins on either side. A row beyond the responders is
    # still one of them, and a row beyond the others is not, so the odds are held where they turn.
    with np.errstate(divide="ignore", invalid="ignore"):
        turn = mean / (1 - spread**2)
    beyond = (place - turn) * mean * (1 - spread) > 0
    place = np.where(beyond & (np.abs(mean) > np.abs(1 - spread)), turn, place)
    odds = (place**2 - ((place - mean) / spread) ** 2) / 2 - np.log(spread)
    escaping = np.ones(len(scores))
    np.multiply.at(escaping, rows, expit(-odds - logit(shares[at])))
    return 1 - escaping
