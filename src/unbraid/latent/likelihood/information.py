"""The information on links, which are weights and overlaps, allowing for error in the whitening.

The whitening has r^2 entries, so that Schur complement is taken by conjugate gradients, a few
links at a time, without forming the Fisher matrix. Weights can be so nearly collinear that a small
error in each would ruin the whole, so it is taken for combinations that are roughly independent.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.algebra import dots
from unbraid.latent.likelihood.curvature import (
    LEAST_INFORMATION,
    RIDGE,
    Blocks,
    blocks,
    edge_root,
)
from unbraid.latent.likelihood.fisher import Fisher, Operator
from unbraid.latent.likelihood.objective import State

SETTLED = 0.02  # the most by which an information is overstated, as a share of it
MAX_SWEEPS = 30
# Past this variance of a latent, in units of its noise, float32 would lose the small
# remainder. Only dense graphs, whose total effects multiply up, come near.
SINGLE_PRECISION = 1000
CACHED_ENTRIES = 60_000  # of the arrays that are worked on at once
HELD_ENTRIES = 40_000_000  # of the links' responses that are held at once


@dataclass(frozen=True)
class Links:
    """Weights by mechanism and parent, then overlaps by their two nodes."""

    mechanism: Ints
    parent: Ints
    first: Ints
    second: Ints

    @classmethod
    def of(cls, edges: Bools, overlapping: Bools) -> "Links":
        return cls(*np.nonzero(edges), *np.nonzero(overlapping))

    def pick(self, weights: Floats | Bools, overlaps: Floats | Bools) -> Floats:
        """From matrices, or stacks of them."""
        parts = weights[..., self.mechanism, self.parent], overlaps[..., self.first, self.second]
        return np.concatenate(parts, axis=-1)

    def put(self, state: State, free: Bools, values: Floats) -> State:
        """`state` with these links free or not, and at `values` from their resting values."""
        edges, weights = state.edges.copy(), state.weights.copy()
        overlapping, overlap = state.overlapping.copy(), state.overlap.copy()
        edge, pair, n = (self.mechanism, self.parent), (self.first, self.second), len(self.parent)
        edges[edge], weights[edge], overlapping[pair] = free[:n], values[:n], free[n:]
        overlap[pair] = overlap.T[pair] = state.resting_overlap[pair] + values[n:]
        return replace(
            state, edges=edges, weights=weights, overlap=overlap, overlapping=overlapping
        )

    def __len__(self) -> int:
        return len(self.parent) + len(self.first)


def link_information(fisher: Fisher, links: Links, rough: Bools | None = None) -> Floats:
    """The edges marked `rough` keep their rough information, which the others allow for.

    Past `HELD_ENTRIES`, the combinations are taken in runs, as if those were independent.
    """
    inverse, information = blocks(fisher), np.eye(len(links))
    # Between two nodes that overlap, only the part of one that is not the other can be seen.
    seen = np.ones(len(links))
    cosines = fisher.cosines[fisher.target[links.mechanism], links.parent]
    seen[: len(cosines)] = np.sqrt(np.maximum(1 - cosines**2, RIDGE))
    n, root = len(links.parent), np.eye(len(links))
    rough = np.zeros(n, bool) if rough is None else rough
    order, skipped = np.argsort(~rough, kind="stable"), int(rough.sum())
    root[:n, :n] = edge_root(fisher, links.mechanism[order], links.parent[order])
    # Each row is a combination of links.
    basis = solve_triangular(root, np.eye(len(links)), lower=True, check_finite=False)
    root[order], basis[:, order] = root[:n].copy(), basis[:, :n].copy()
    if dots(fisher.readouts, fisher.readouts).max() < SINGLE_PRECISION:
        inverse = Blocks(*(part.astype(np.float32) for part in vars(inverse).values()))
    operator = Operator(fisher, inverse.axes)
    for piece in _pieces(len(links) - skipped, HELD_ENTRIES // inverse.axes.size):
        run = skipped + piece
        information[np.ix_(run, run)] = _schur_complement(operator, inverse, links, basis, run)
    root *= seen[:, None]
    return root @ information @ root.T


def _pieces(size: int, longest: int) -> list[Ints]:
    return np.array_split(np.arange(size), -(-size // max(longest, 1))) if size else []


def _schur_complement(
    operator: Operator, inverse: Blocks, links: Links, basis: Floats, run: Ints
) -> Floats:
    """Among the rows `run` of `basis`, in which those of weights come first."""
    n, direct = int(np.sum(run < len(links.parent))), np.empty((len(run), len(run)))
    weights = basis[run[:n], : len(links.parent)]
    direct[:n, :n] = weights @ operator.on_weights(links.mechanism, links.parent) @ weights.T
    left, right = np.empty((2, len(run), *inverse.axes.shape), inverse.axes.dtype)
    longest = CACHED_ENTRIES // inverse.axes.size
    for part in _pieces(n, longest) + [n + part for part in _pieces(len(run) - n, longest)]:
        if part[0] < n:
            pull = operator.pull_of_weights(weights[part], links.mechanism, links.parent)
        else:
            pair = run[part] - len(links.parent)
            pull, *on_links = operator.times_overlaps(links.first[pair], links.second[pair])
            direct[part] = links.pick(*on_links) @ basis[run].T
            direct[:n, part] = direct[part, :n].T
        answer, rest = _conjugate_gradients(operator, inverse, pull, direct[part, part])
        # Paired so, the error is of second order in `rest`, and cannot make the whole indefinite.
        left[part], right[part] = answer, pull + rest
    lost = left.reshape(len(run), -1) @ right.reshape(len(run), -1).T
    return direct - (lost + lost.T) / 2


def _conjugate_gradients(
    operator: Operator, inverse: Blocks, pull: Floats, direct: Floats
) -> tuple[Floats, Floats]:
    """For a stack of right-hand sides: the answers and the residuals."""

    def inner(one: Floats, other: Floats) -> Floats:
        return np.vecdot(one.reshape(len(one), -1), other.reshape(len(one), -1))

    answer, rest = np.zeros_like(pull), pull.copy()
    direction, going = inverse.solve(rest), np.arange(len(pull))
    remaining, now = direct.astype(pull.dtype), inner(rest, direction)
    for _ in range(MAX_SWEEPS):
        # A system stops once it is settled: iterating on rounding error would overflow.
        unsettled = now > SETTLED * np.maximum(remaining, LEAST_INFORMATION)
        if not unsettled.all():
            going, direction = going[unsettled], direction[unsettled]
            remaining, now = remaining[unsettled], now[unsettled]
        if not len(going):
            break
        image = operator.times_whitening(direction)
        length = now / np.maximum(inner(direction, image), RIDGE * now)
        answer[going] += length[:, None, None] * direction
        rest[going] = left = rest[going] - length[:, None, None] * image
        guess = inverse.solve(left)
        remaining, before, now = remaining - length * now, now, inner(left, guess)
        direction = guess + (now / before)[:, None, None] * direction
    return answer, rest
