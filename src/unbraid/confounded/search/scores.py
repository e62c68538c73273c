"""Each row's estimate of the confounders, and the score functions of their distributions."""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.confounded.detect.shifts import Shifts
from unbraid.confounded.likelihood.information import LEAST_STRENGTH
from unbraid.confounded.likelihood.optimum import NetworkFit

# A score function is a line plus a smooth step at each of these.
KNOTS = np.linspace(-2.5, 2.5, 11, dtype=np.float32)
STEP_WIDTH = 0.5
SMOOTHING = 5.0  # rows' worth of ridge on the steps, so that one far in a tail fits no outlier


@dataclass(frozen=True)
class Scores:
    readouts: Floats  # (K, m, n), on centred rows in the features' own units
    noise: Floats  # (K, m, m) its covariance
    covariances: Floats  # (K, m, m) of the scores
    weights: Floats  # (K,) for a row; near 0 where an intervention hides a confounder


def scores_of(fit: NetworkFit, A: Floats) -> Scores:
    """Bartlett's scores for the loadings `A`, from the residuals that each context leaves alone."""
    data, m = fit.data, A.shape[1]
    AP = np.repeat((A.T @ fit.found.P)[None], len(data.shares), axis=0)
    for hit in fit.found.hits:
        k = hit.group.contexts
        AP[k] -= (fit.found.P[hit.group.targets] @ A).mT @ hit.reader
    expected = np.linalg.inv(AP @ A + LEAST_STRENGTH * np.eye(m))
    readouts = expected @ AP @ fit.at.W
    volumes = np.linalg.slogdet(expected)[1]
    return Scores(
        readouts / data.scale,
        expected - np.eye(m),
        readouts @ data.covariances @ readouts.mT,
        np.exp(2 * (volumes.min() - volumes)),
    )


def pooled_scores(A: Floats, noise: Floats, B: Floats, shifts: Shifts) -> Scores:
    """The same without each context's covariance. Among many features one target hardly matters."""
    scaled, (n_contexts, m) = A.T / noise, (len(shifts.hit), A.shape[1])
    expected = np.linalg.inv(scaled @ A + LEAST_STRENGTH * np.eye(m))
    readout = expected @ (scaled - scaled @ B)
    parts = readout / shifts.scale, expected, readout @ shifts.covariance @ readout.T
    each = [np.broadcast_to(part, (n_contexts, *part.shape)) for part in parts]
    return Scores(each[0], each[1], each[2], np.ones(n_contexts))


def basis_functions(y: Floats) -> Floats:
    """(rows, m) -> (m, functions, rows): each score itself, then its steps."""
    basis = np.empty((y.shape[1], len(KNOTS) + 1, len(y)))
    basis[:, 0] = y.T
    steps = (basis[:, :1].astype(np.float32) - KNOTS[:, None]) / STEP_WIDTH
    basis[:, 1:] = np.tanh(steps, out=steps)  # single precision is several times faster
    return basis


def basis_slopes(gram: Floats, rows: float) -> Floats:
    """(m, functions): sums of their slopes, which for tanh follow from their sums of squares."""
    slopes = (rows - np.einsum("aii->ai", gram)) / STEP_WIDTH
    slopes[:, 0] = rows
    return slopes


def score_functions(gram: Floats, slopes: Floats) -> Floats:
    """(m, functions): the least-squares fit to `-d/dy log density`, by score matching."""
    return np.linalg.solve(gram + SMOOTHING * np.eye(gram.shape[1]), slopes[:, :, None])[:, :, 0]
