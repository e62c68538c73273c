"""Small likelihood problems whose every parameter is away from any special value."""

from dataclasses import replace

import numpy as np

from unbraid.latent.likelihood.objective import Problem, State, geometry
from unbraid.numerics.moments import Moments


def random_state(rng, *, soft=False, noisy=False, partial=False, width=5):
    """Three targets, of which the last has two contexts, and a fourth node that nothing hits."""
    nodes = np.array([0, 1, 2, 2])
    target = nodes if soft else np.arange(3)
    edges = np.tri(4, k=-1, dtype=bool)[target] | (np.arange(4) == 3)
    overlapping = np.triu(np.ones((4, 4), bool), 1) & (np.arange(4) < 3) & noisy
    overlap = rng.uniform(-0.2, 0.2, (4, 4)) * overlapping
    state = State(
        whitening=np.eye(width) + 0.2 * rng.normal(size=(width, width)),
        offset=0.1 * rng.normal(size=width),
        weights=rng.uniform(0.3, 0.9, edges.shape) * edges,
        edges=edges,
        overlap=np.eye(4) + overlap + overlap.T,
        overlapping=overlapping,
        resting_overlap=np.eye(4),
        reliability=rng.uniform(0.4, 0.6, 4) if noisy else np.ones(4),
    )
    roots = rng.normal(size=(5, width, 3 * width))
    moments = Moments(
        rng.uniform(1e4, 2e4, 5), rng.normal(size=(5, width)), roots @ roots.mT / (3 * width)
    )
    mechanism = np.arange(4) if soft else nodes
    contexts = moments[1:]
    cuts = np.array([1, 1, 1, 0.6 if partial else 1])
    kind = "soft" if soft else "auto"
    rows = contexts.counts
    return Problem(moments[:1], contexts, rows, mechanism, target, 4, kind, cuts, rows), state


def laws(problem, state, shifts, variances):
    """Each context's mean and covariance of `u`, built from the structural equations."""
    shape, width = geometry(problem, state), len(state.offset)
    loadings = (np.sqrt(state.reliability)[:, None] * shape.directions @ np.eye(4, width)).T
    noise = np.eye(width) - loadings @ loadings.T
    for row, cut, shift, variance in zip(
        problem.mechanism, problem.cuts, shifts, variances, strict=True
    ):
        node, terms, spread = problem.target[row], np.eye(4), np.ones(4)
        terms[node] -= cut * (shape.total[row] - terms[node])
        spread[node] = variance
        yield loadings[:, node] * shift, noise + loadings @ (terms * spread) @ terms.T @ loadings.T


def with_exact_moments(problem, state, rng):
    """The problem for which `state` is the truth."""
    means, covariances = zip(
        (np.zeros(len(state.offset)), np.eye(len(state.offset))),
        *laws(problem, state, rng.uniform(1, 2, 4), rng.uniform(0.2, 0.4, 4)),
        strict=True,
    )
    counts = np.append(problem.baseline.counts, problem.contexts.counts)
    moments = Moments(counts, np.array(means), np.array(covariances))
    moments = moments.mapped(np.linalg.inv(state.whitening), state.offset)
    return replace(problem, baseline=moments[:1], contexts=moments[1:])
