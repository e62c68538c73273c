"""The likelihood of a latent graph, and its gradient. docs/latent-method.md derives it.

`u = V x + offset` is standard normal in the control. Node `t` has a unit direction `q_t`, along
which its own noise term moves `u`. A context that hits `t` leaves everything orthogonal to `q_t`
alone, and gives `b' u` a new mean and variance, where `b = q_t + c_k (sum_j L_tj q_j, less its
part along q_t)`, `c_k` is the context's cut and `L` holds the total effects on `t`. With that mean
and variance profiled out, the objective is

    -N log|det V| + 1/2 sum |u|^2 + 1/2 sum_k n_k (log Var_k(b' u) - E_k (q_t' u)^2)

Without measurement noise the directions are the first axes and `V` is the paper's `B_0 H`. Noise
makes them overlap, and scales `L` by the nodes' reliabilities.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.algebra import TINY, applied, dots
from unbraid.numerics.moments import Moments

PRIOR_ROWS = 0.1  # of pooled covariance, so that a feature that is 0 in the control stays bounded


@dataclass(frozen=True)
class Problem:
    """The data. A mechanism is one replacement for a node's equation: node `t` has just mechanism
    `t`, but with soft interventions each context has its own."""

    baseline: Moments  # one context: the control and those with no effect
    contexts: Moments  # with the rows that each mean is worth, given its misfit
    weights: Floats  # (K,) rows that each covariance is worth, given its tails and misfit
    mechanism: Ints  # (K,) of each context
    target: Ints  # (M,) node of each mechanism
    n_nodes: int
    interventions: str
    cuts: Floats  # (K,) the share of its mechanism's parents that each context takes away
    given_rows: Floats  # (K,) that each context has

    @property
    def soft(self) -> bool:
        return self.interventions == "soft"

    @cached_property
    def rows(self) -> float:
        return float(self.baseline.counts[0] + self.weights.sum())

    @cached_property
    def scatter(self) -> Floats:
        """Within contexts, summed over all of them."""
        scatter = np.tensordot(self.weights, self.contexts.covariances, 1)
        scatter += self.baseline.counts[0] * self.baseline.covariances[0]
        return scatter + PRIOR_ROWS / self.rows * scatter

    @cached_property
    def own(self) -> Floats:
        """(M, d): each mechanism's target."""
        return np.eye(self.n_nodes)[self.target]

    @cached_property
    def membership(self) -> Floats:
        """(M, K): sums over each mechanism's contexts."""
        return np.eye(len(self.target))[:, self.mechanism]


@dataclass(frozen=True)
class State:
    """The parameters, and which of them are free."""

    whitening: Floats  # (r, r) V
    offset: Floats  # (r,)
    weights: Floats  # (M, d) a mechanism's direct effects; if soft, its row of L before scaling
    edges: Bools  # (M, d) the free weights
    overlap: Floats  # (d, d) symmetric with a unit diagonal; its rows point along the q_t
    overlapping: Bools  # (d, d) the free entries above its diagonal
    resting_overlap: Floats  # (d, d) what the features' own noise gives the other entries
    reliability: Floats  # (d,) the share of each noise term's variance that a row reveals

    @cached_property
    def total(self) -> Floats:
        """(d, d) total effects, unless soft. Nodes that nothing hits have no parents."""
        system = np.eye(self.weights.shape[1])
        system[: len(self.weights)] -= self.weights
        return np.linalg.inv(system)


@dataclass(frozen=True)
class Geometry:
    directions: Floats  # (d, d) rows q_t
    total: Floats  # (M, d) total effects, with a unit entry on the target
    # A weight moves the total effects by an outer product of one row of each of these.
    reach: Floats  # (M, M)
    sources: Floats  # (d, d)
    scale: Floats  # (M, d) turns total effects into L
    coupling: Floats  # (M, d) L
    pull: Floats  # (M, d) rows sum_j L_tj q_j
    readouts: Floats  # (M, d) rows b, for a whole cut

    def context_readouts(self, problem: Problem) -> Floats:
        """(K, d) rows b, for each context's own cut."""
        q = self.directions[problem.target[problem.mechanism]]
        return q + problem.cuts[:, None] * (self.readouts[problem.mechanism] - q)


@dataclass(frozen=True)
class Evaluation:
    value: float
    by_whitening: Floats  # for V <- (I + E) V
    by_offset: Floats
    by_weights: Floats
    by_overlap: Floats
    variances: Floats  # (K,) of b' u
    shifts: Floats  # (K,) means of q' u


def geometry(problem: Problem, state: State) -> Geometry:
    directions = state.overlap / np.sqrt(dots(state.overlap, state.overlap))[:, None]
    own = problem.own
    sources = np.eye(problem.n_nodes) if problem.soft else state.total
    total = own + state.weights if problem.soft else sources[: len(own)]
    reach = np.eye(len(own)) if problem.soft else total[:, : len(own)].T
    scale = np.sqrt(np.outer(state.reliability[problem.target], state.reliability))
    coupling = scale * (total - own)
    pull, along = coupling @ directions, directions[problem.target]
    readouts = pull + along * (1 - dots(pull, along))[:, None]
    return Geometry(directions, total, reach, sources, scale, coupling, pull, readouts)


def evaluate(problem: Problem, state: State) -> Evaluation:
    shape, d = geometry(problem, state), problem.n_nodes
    whitening, contexts, weights = state.whitening, problem.contexts, problem.weights
    along = shape.directions[problem.target]
    q, b = along[problem.mechanism], shape.context_readouts(problem)
    pairs = np.stack([q, b], axis=1).reshape(-1, d) @ whitening[:d]
    products = applied(contexts.covariances[:, None], pairs.reshape(len(q), 2, -1))
    products = products.reshape(2 * len(q), -1) @ whitening.T
    spread_q, spread_b = products[::2], products[1::2]
    variances = np.maximum(dots(b, spread_b[:, :d]), TINY)

    counts = np.append(contexts.counts, problem.baseline.counts)
    means = np.vstack([contexts.means, problem.baseline.means]) @ whitening.T + state.offset
    shifts = dots(q, means[:-1, :d])
    misses = means.copy()
    misses[:-1, :d] -= shifts[:, None] * q
    scatter = whitening @ problem.scatter @ whitening.T
    value = -problem.rows * np.linalg.slogdet(whitening)[1] + 0.5 * (
        np.trace(scatter)
        + counts @ dots(misses, misses)
        + weights @ (np.log(variances) - dots(q, spread_q[:, :d]) + 1)
    )

    by_b = (weights / variances)[:, None] * spread_b
    by_q = -weights[:, None] * spread_q
    by_whitening = scatter + misses.T * counts @ means - problem.rows * np.eye(len(whitening))
    by_whitening[:d] += b.T @ by_b + q.T @ by_q
    by_whole = problem.cuts[:, None] * by_b[:, :d]
    by_q = by_q[:, :d] + by_b[:, :d] - by_whole - (counts[:-1] * shifts)[:, None] * means[:-1, :d]
    by_weights, by_overlap = _chain(
        problem, state, shape, problem.membership @ by_q, problem.membership @ by_whole
    )
    return Evaluation(
        float(value), by_whitening, counts @ misses, by_weights, by_overlap, variances, shifts
    )


def _chain(
    problem: Problem, state: State, shape: Geometry, by_q: Floats, by_b: Floats
) -> tuple[Floats, Floats]:
    """From gradients in each mechanism's `q` and `b` to gradients in weights and overlap."""
    along = shape.directions[problem.target]
    lengthwise = dots(by_b, along)[:, None]
    by_pull = by_b - lengthwise * along
    by_q = by_q + by_b * (1 - dots(shape.pull, along))[:, None] - lengthwise * shape.pull
    by_directions = shape.coupling.T @ by_pull
    by_directions += problem.own.T @ by_q
    by_directions -= dots(by_directions, shape.directions)[:, None] * shape.directions
    by_overlap = by_directions * np.diag(shape.directions)[:, None]
    by_total = shape.scale * (by_pull @ shape.directions.T)
    return shape.reach @ by_total @ shape.sources.T, by_overlap + by_overlap.T


def free_gradient(state: State, at: Evaluation) -> Floats:
    """The gradient in the free parameters, in the order that `steps.stepped` reads."""
    return np.concatenate(
        [
            at.by_whitening.ravel(),
            at.by_offset,
            at.by_weights[state.edges],
            at.by_overlap[state.overlapping],
        ]
    )
