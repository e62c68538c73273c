"""Cox's proportional hazards model with Efron's rule for ties, for many designs at once.

statsmodels has this model, and the tests compare with it. It fits one design at a time, which on a
scan of 100 genes in 450 patients is some 500 times slower.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from unbraid.base.arrays import Bools, Floats, runs

MAX_STEPS = 50  # Newton's method needs about five; more means that the maximum is at infinity
STEP_TOLERANCE = 1e-8  # in standard deviations of a predictor, far below any standard error
LARGEST_STEP = 10.0  # in any patient's log hazard, so that a wild step cannot overflow
LARGEST_LOG_HAZARD = 300.0  # a search that gets this far is diverging, and would soon overflow
ROUNDING = 1e-12  # a relative fall in the likelihood this small is not a bad step
COLLINEAR = 1e-9  # information an event along the flattest direction, below which it is none
BLOCK_VALUES = 1 << 18  # designs are fitted in blocks that stay in the cache


class CoxFit(NamedTuple):
    """Both are (designs, predictors), and NaN for a design with no finite, unique maximum."""

    coefficients: Floats
    errors: Floats


def fit_cox(own: Floats, shared: Floats, time: Floats, event: Bools) -> CoxFit:
    """Fit a model to each `own[i]` (n, k) beside the covariates `shared` (n, c).

    `own` is (designs, n, k), and only its coefficients are returned.
    """
    order = np.lexsort((~event, time))
    risk_sets = _risk_sets(time[order], event[order])
    count, n, width = own.shape
    coefficients, errors = np.empty((2, count, width))
    size = max(1, BLOCK_VALUES // (n * (width + shared.shape[1])))
    for block in runs(count, size):
        beside = np.broadcast_to(shared, (len(own[block]), *shared.shape))
        designs = np.concatenate([own[block], beside], axis=2)[:, order]
        designs -= designs.mean(axis=1, keepdims=True)
        scale = designs.std(axis=1)
        scale[scale == 0] = 1.0
        fit = _newton(designs / scale[:, None], event[order], risk_sets)
        coefficients[block], errors[block] = ((part / scale)[:, :width] for part in fit)
    return CoxFit(coefficients, errors)


def _risk_sets(time: Floats, event: Bools) -> csr_array:
    """(events, n + 1): takes sums over the patients from each one on to Efron's risk-set sums.

    Patients are sorted by time, with events first. The `j`-th of `d` tied events sees the share
    `1 - j / d` of each of them, which mixes the sum from the first with the sum after the last.
    """
    position = np.flatnonzero(event)
    _, head, tie, tied = np.unique(
        time[position], return_index=True, return_inverse=True, return_counts=True
    )
    first, size = position[head][tie], tied[tie]
    gone = (position - first) / size
    rows, columns = np.tile(np.arange(len(position)), 2), np.r_[first, first + size]
    return csr_array((np.r_[1 - gone, gone], (rows, columns)), shape=(len(position), len(time) + 1))


def _newton(designs: Floats, event: Bools, risk_sets: csr_array) -> CoxFit:
    """Maximise each standardised design's partial likelihood, halving steps that lower it."""
    count, _, width = designs.shape
    coefficients, errors = np.full((2, count, width), np.nan)
    active, best = np.arange(count), np.full(count, -np.inf)
    point, step = np.zeros((2, count, width))
    for _ in range(MAX_STEPS):
        value, gradient, information = _derivatives(designs, point + step, event, risk_sets)
        better = value >= best - ROUNDING * np.abs(best)
        point[better] += step[better]
        best[better] = value[better]
        step /= 2
        curved = np.zeros(len(active), dtype=bool)
        curved[better] = np.linalg.eigvalsh(information[better])[:, 0] > COLLINEAR * event.sum()
        information[~curved] = np.eye(width)
        covariance = np.linalg.inv(information)
        step[curved] = np.einsum("mij,mj->mi", covariance[curved], gradient[curved])
        reach = np.abs(designs @ step[..., None]).max(axis=1)
        step *= LARGEST_STEP / np.maximum(reach, LARGEST_STEP)
        done = curved & (np.abs(step).max(axis=1) < STEP_TOLERANCE)
        coefficients[active[done]] = point[done] + step[done]
        errors[active[done]] = np.sqrt(np.einsum("mii->mi", covariance[done]))
        bounded = np.abs(designs @ point[..., None]).max(axis=(1, 2)) < LARGEST_LOG_HAZARD
        going = ~better | (curved & bounded & ~done)
        if not going.any():
            break
        active, designs, point, step, best = (
            a[going] for a in (active, designs, point, step, best)
        )
    return CoxFit(coefficients, errors)


def _derivatives(
    designs: Floats, coefficients: Floats, event: Bools, risk_sets: csr_array
) -> tuple[Floats, Floats, Floats]:
    """Each design's log partial likelihood, its gradient and its information matrix."""
    count, n, width = designs.shape
    log_hazard = (designs @ coefficients[..., None])[..., 0]
    log_hazard -= log_hazard.max(axis=1, keepdims=True)
    hazard = np.exp(log_hazard)

    def over_risk_sets(values: Floats) -> Floats:
        tails = np.zeros((n + 1, values.shape[1]))
        np.cumsum(values[::-1], axis=0, out=tails[-2::-1])
        return risk_sets @ tails

    total = over_risk_sets(hazard.T)
    weighted = (designs * hazard[..., None]).transpose(1, 0, 2).reshape(n, -1)
    means = over_risk_sets(weighted).reshape(-1, count, width) / total[..., None]
    # Each patient's expected number of events turns every sum over risk sets into one product.
    expected = hazard * np.cumsum(risk_sets.T @ (1 / total), axis=0)[:n].T
    value = log_hazard[:, event].sum(axis=1) - np.log(total).sum(axis=0)
    gradient = ((event - expected)[:, None] @ designs)[:, 0]
    second_moment = (designs * expected[..., None]).mT @ designs
    return value, gradient, second_moment - means.transpose(1, 2, 0) @ means.transpose(1, 0, 2)
