"""Maximum likelihood given the true graph and started at the truth: the practical limit."""

import numpy as np

from unbraid.latent.likelihood.objective import Problem, State
from unbraid.latent.likelihood.optimum import optimise
from unbraid.numerics.equations import peaks
from unbraid.numerics.moments import Moments


def oracle_fit(experiment, truth):
    """`H` and `B_0` in the paper's scaling, for noiseless data with one context a latent."""
    d, innovations = len(truth.H), truth.B0 @ truth.H
    moments = Moments(
        experiment.counts, experiment.means @ innovations.T, experiment.covariances(innovations.T)
    )
    hitting = sorted(truth.targets, key=truth.targets.get)
    contexts = moments[[experiment.contexts.index(label) for label in hitting]]
    control = moments[[experiment.contexts.index(truth.control)]]
    nodes, identity = np.arange(d), np.eye(d)
    rows = contexts.counts
    problem = Problem(control, contexts, rows, nodes, nodes, d, "perfect", np.ones(d), rows)
    weights = identity - truth.B0 / np.diag(truth.B0)
    start = State(
        identity, np.zeros(d), weights, weights != 0, identity, identity < 0, identity, np.ones(d)
    )
    state = optimise(problem, start, tolerance=1e-6).state
    unmixing = np.linalg.solve(identity - state.weights, state.whitening @ innovations)
    scale = peaks(unmixing)
    return unmixing / scale[:, None], np.sign(scale)[:, None] * (identity - state.weights) * scale
