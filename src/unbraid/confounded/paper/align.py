"""Matching a context's columns to the control's, and the linear solve that follows.

An intervention on feature `t` gives `C - D = response c'`, where `c` is row `t` of `C`. The
response is the total effect of `t`, times the share of its mechanism that was removed.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from unbraid.base.arrays import Bools, Floats

ROUNDS = 3  # of assigning and solving in turn, which seldom changes anything after the second
# With one confounder both signs of a column can fit exactly; the covariance then decides.
COVARIANCE_WEIGHT = 1e-6


def solve_response(
    control: Floats, columns: Floats, target: int, movable: Bools, change: Floats
) -> Floats:
    """The response (n,) under the order and signs of `columns` (n, m) that fit best.

    `movable` marks the target and its descendants; `change` is the change in covariance. Where the
    paper tries all `2^m m!` matchings, this tries the `2 m` partners of the column that loads most
    on the target. Each fixes a response, and a linear assignment then matches the rest.
    """
    row = control[target]
    lead = np.abs(row).argmax()
    best, least = np.zeros(len(control)), np.inf
    for partner in np.vstack([columns.T, -columns.T]):
        response = movable * (control[:, lead] - partner) / row[lead]
        for _ in range(ROUNDS):
            difference = control - match_columns(control - np.outer(response, row), columns)
            response = movable * (difference @ row) / (row @ row)
        misfit = np.sum((difference - np.outer(response, row)) ** 2)
        misfit += COVARIANCE_WEIGHT * _change_beside(response, change)
        if misfit < least:
            best, least = response, misfit
    return best


def match_columns(wanted: Floats, columns: Floats) -> Floats:
    """The columns, in the order and with the signs that bring them closest to `wanted`."""
    overlap = wanted.T @ columns
    pairs = linear_sum_assignment(np.abs(overlap), maximize=True)
    return columns[:, pairs[1]] * np.where(overlap[pairs] < 0, -1.0, 1.0)


def _change_beside(response: Floats, change: Floats) -> float:
    """The change in covariance across the response, where the true response leaves none."""
    across = np.eye(len(response)) - np.outer(response, response) / (response @ response or 1.0)
    return float(np.linalg.norm(across @ change @ across))
