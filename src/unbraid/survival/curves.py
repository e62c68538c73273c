"""The Kaplan-Meier estimate of a survival curve."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from unbraid.base.arrays import Bools, Floats

Z_95 = float(ndtri(0.975))


class Curve(NamedTuple):
    """The share without the event just after each distinct time, with its 95% interval."""

    time: Floats
    survival: Floats
    low: Floats
    high: Floats


def kaplan_meier(time: Floats, event: Bools) -> Curve:
    """The product-limit curve. Greenwood's variance is taken on the log(-log) scale."""
    times, tie, leaving = np.unique(time, return_inverse=True, return_counts=True)
    events = np.bincount(tie, weights=event)
    at_risk = np.cumsum(leaving[::-1])[::-1]
    survival = np.cumprod(1 - events / at_risk)
    inside = (survival > 0) & (survival < 1)
    variance = np.cumsum(events / (at_risk * np.maximum(at_risk - events, 1)))
    power = np.ones(len(times))
    power[inside] = np.exp(-Z_95 * np.sqrt(variance[inside]) / np.log(survival[inside]))
    return Curve(times, survival, survival**power, survival ** (1 / power))
