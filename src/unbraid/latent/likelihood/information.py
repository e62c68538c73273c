"""The information on links, which are weights and overlaps, allowing for error in the whitening.

The whitening has r^2 entries, so that Schur complement is taken by conjugate gradients, a few
links at a time, without forming the Fisher matrix. Weights can be so nearly collinear that a small
error in each would ruin the whole, so it is taken for combinations that are roughly independent.
"""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from scipy.linalg import solve_triangular

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.algebra import dots
from unbraid.latent.likelihood.curvature import LEAST_INFORMATION, RIDGE, Blocks, blocks, edge_root
from unbraid.latent.likelihood.fisher import Fisher
from unbraid.latent.likelihood.objective import State

SETTLED = 0.02  # the most by which an information is overstated, as a share of it
MAX_SWEEPS = 30
# Past this variance of a latent, in units of its noise, float32 would lose the small
# remainder. Only dense graphs, whose total effects multiply up, come near.
SINGLE_PRECISION = 1000
CACHED_ENTRIES = 60_000  # of the arrays that are worked on at once
HELD_ENTRIES = 40_000_000  # of the links' responses that are held at once

Operator = TypeVar("Operator", Fisher, Blocks)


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
        return np.append(weights[self.mechanism, self.parent], overlaps[self.first, self.second])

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
        fisher, inverse, basis = _single(fisher), _single(inverse), basis.astype(np.float32)
    for piece in _pieces(len(links) - skipped, HELD_ENTRIES // inverse.axes.size):
        run = skipped + piece
        information[np.ix_(run, run)] = _schur_complement(fisher, inverse, links, basis, run)
    root *= seen[:, None]
    return root @ information @ root.T


def _single(operator: Operator) -> Operator:
    floats = {k: v for k, v in vars(operator).items() if getattr(v, "dtype", None) == np.float64}
    return replace(operator, **{name: array.astype(np.float32) for name, array in floats.items()})


def _pieces(size: int, longest: int) -> list[Ints]:
    return np.array_split(np.arange(size), -(-size // max(longest, 1))) if size else []


def _schur_complement(
    fisher: Fisher, inverse: Blocks, links: Links, basis: Floats, run: Ints
) -> Floats:
    direct = np.empty((len(run), len(run)))
    left, right = np.empty((2, len(run), *inverse.axes.shape), inverse.axes.dtype)
    for part in _pieces(len(run), CACHED_ENTRIES // inverse.axes.size):
        pull, by_tilt, by_turn = fisher.times_links(*_spread(fisher, links, basis, run[part]))
        direct[part] = _gathered(fisher, links, by_tilt, by_turn) @ basis[run].T
        answer, rest = _conjugate_gradients(fisher, inverse, pull, direct[part, part])
        # Paired so, the error is of second order in `rest`, and cannot make the whole indefinite.
        left[part], right[part] = answer, pull + rest
    lost = left.reshape(len(run), -1) @ right.reshape(len(run), -1).T
    return direct - (lost + lost.T) / 2


def _spread(fisher: Fisher, links: Links, basis: Floats, chosen: Ints) -> tuple[Floats, Floats]:
    """How the chosen rows of `basis` tilt every mechanism's `b` and turn its `q`: (rows, M, r)."""
    weights = chosen[chosen < len(links.parent)]
    change = np.zeros((len(weights), len(fisher.reach), len(fisher.sources)), basis.dtype)
    change[:, links.mechanism, links.parent] = basis[weights, : len(links.parent)]
    tilts, turns = np.zeros((2, len(chosen), *fisher.own.shape), basis.dtype)
    tilts[: len(weights)] = fisher.reach.T @ change @ fisher.sources
    for row in range(len(weights), len(chosen)):
        overlap = chosen[row] - len(links.parent)
        pair = [links.first[overlap], links.second[overlap]]
        turns[row][:, pair] = fisher.own[:, pair[::-1]]
        tilts[row][:, pair] = fisher.readouts[:, pair[::-1]]
        lengthwise = dots(tilts[row], fisher.own) + dots(turns[row], fisher.coupling)
        tilts[row] -= lengthwise[:, None] * fisher.own
    return tilts, turns


def _gathered(fisher: Fisher, links: Links, by_tilt: Floats, by_turn: Floats) -> Floats:
    """The adjoint of `_spread`, for all the links."""
    weights = (fisher.reach @ by_tilt @ fisher.sources.T)[:, links.mechanism, links.parent]
    if not len(links.first):
        return weights
    lengthwise = dots(by_tilt, fisher.own)[..., None]
    change = fisher.readouts.T @ (by_tilt - lengthwise * fisher.own)
    change += fisher.own.T @ (by_turn - lengthwise * fisher.coupling)
    overlaps = change[:, links.first, links.second] + change[:, links.second, links.first]
    return np.hstack([weights, overlaps])


def _conjugate_gradients(
    fisher: Fisher, inverse: Blocks, pull: Floats, direct: Floats
) -> tuple[Floats, Floats]:
    """For a stack of right-hand sides: the answers and the residuals."""

    def inner(one: Floats, other: Floats) -> Floats:
        return np.vecdot(one.reshape(len(one), -1), other.reshape(len(one), -1))[:, None, None]

    def ratio(top: Floats, bottom: Floats) -> Floats:
        return np.divide(top, bottom, out=np.zeros_like(top), where=going)

    answer, rest = np.zeros_like(pull), pull.copy()
    direction = guess = inverse.solve(rest)
    remaining, now = direct[:, None, None], inner(rest, guess)
    for _ in range(MAX_SWEEPS):
        # A system stops once it is settled: iterating on rounding error would overflow.
        if not (going := now > SETTLED * np.maximum(remaining, LEAST_INFORMATION)).any():
            break
        image = fisher.times_whitening(direction)
        length = ratio(now, np.maximum(inner(direction, image), RIDGE * now))
        answer += length * direction
        rest -= length * image
        guess = inverse.solve(rest)
        remaining, before, now = remaining - length * now, now, inner(rest, guess)
        direction = guess + ratio(now, before) * direction
    return answer, rest
