"""The information on links, which are weights and overlaps, allowing for error in the whitening.

The whitening has r^2 entries, so that Schur complement is taken by conjugate gradients, a few
links at a time, without forming the Fisher matrix.
"""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.algebra import dots
from unbraid.latent.likelihood.curvature import LEAST_INFORMATION, RIDGE, Blocks, blocks
from unbraid.latent.likelihood.fisher import Fisher
from unbraid.latent.likelihood.objective import State

SETTLED = 0.05  # share of a link's information that may be left to the preconditioner's estimate
MAX_SWEEPS = 30
# Past this variance of a target's parents, in units of its noise, float32 loses the small remainder
# and the preconditioner fails. Only dense graphs, whose total effects multiply up, come near.
STIFF = 300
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

    @classmethod
    def free_in(cls, state: State) -> "Links":
        return cls.of(state.edges, state.overlapping)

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


def link_information(fisher: Fisher, links: Links) -> Floats:
    """Past `HELD_ENTRIES`, the links are taken in runs, as if those were independent."""
    inverse, information = blocks(fisher), np.zeros((len(links), len(links)))
    # Between two nodes that overlap, only the part of one that is not the other can be seen.
    seen = np.ones(len(links))
    cosines = fisher.cosines[fisher.target[links.mechanism], links.parent]
    seen[: len(cosines)] = np.sqrt(np.maximum(1 - cosines**2, RIDGE))
    if (np.maximum(fisher.energy, fisher.precision) < STIFF * fisher.rows).all():
        fisher, inverse = _single(fisher), _single(inverse)
    for run in _pieces(len(links), HELD_ENTRIES // inverse.axes.size):
        information[np.ix_(run, run)] = _schur_complement(fisher, inverse, links, run)
    return information * seen * seen[:, None]


def _single(operator: Operator) -> Operator:
    floats = {k: v for k, v in vars(operator).items() if getattr(v, "dtype", None) == np.float64}
    return replace(operator, **{name: array.astype(np.float32) for name, array in floats.items()})


def _pieces(size: int, longest: int) -> list[Ints]:
    return np.array_split(np.arange(size), -(-size // max(longest, 1))) if size else []


def _schur_complement(fisher: Fisher, inverse: Blocks, links: Links, run: Ints) -> Floats:
    direct = np.empty((len(run), len(run)))
    left, right = np.empty((2, len(run), 2, *inverse.axes.shape), inverse.axes.dtype)
    for part in _pieces(len(run), CACHED_ENTRIES // inverse.axes.size):
        pull, by_tilt, by_turn = fisher.times_links(*_spread(fisher, links, run[part]))
        direct[part] = _gathered(fisher, links, by_tilt, by_turn)[:, run]
        answer, rest, guess = _conjugate_gradients(fisher, inverse, pull, direct[part, part])
        # Paired so, the error is of second order in `rest`, and most of that is estimated too.
        left[part, 0], right[part, 0] = answer, pull + rest
        left[part, 1], right[part, 1] = guess, rest
    lost = left.reshape(len(run), -1) @ right.reshape(len(run), -1).T
    return direct - (lost + lost.T) / 2


def _spread(fisher: Fisher, links: Links, chosen: Ints) -> tuple[Floats, Floats]:
    """How each chosen link tilts every mechanism's `b` and turns its `q`: (links, M, r) each."""
    weights = chosen[chosen < len(links.parent)]
    reach, sources = fisher.reach[links.mechanism[weights]], fisher.sources[links.parent[weights]]
    tilts, turns = np.zeros((2, len(chosen), *fisher.own.shape), fisher.own.dtype)
    np.multiply(reach[:, :, None], sources[:, None], out=tilts[: len(weights)])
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
) -> tuple[Floats, Floats, Floats]:
    """For a stack of right-hand sides: the answers, the residuals, and a guess at their answers."""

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
    return answer, rest, guess * (now <= SETTLED * remaining)
