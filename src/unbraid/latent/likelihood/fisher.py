"""The likelihood's Fisher information, as an operator. It is exact where no nodes overlap.

A change of parameters acts on a context in three ways: it stretches the coordinates that should
stay standard normal, leaks the target into them, and tilts the target's readout `b`.
"""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Floats, Ints
from unbraid.latent.algebra import dots
from unbraid.latent.likelihood.objective import Evaluation, Problem, State, geometry


@dataclass(frozen=True)
class Fisher:
    """Vectors of length M are sums over each mechanism's rows."""

    target: Ints  # (M,)
    own: Floats  # (M, r) the target's axis
    coupling: Floats  # (M, r) K
    readouts: Floats  # (M, r) b
    rows: Floats  # (M,)
    precision: Floats  # (M,) of b' u
    energy: Floats  # (M,) second moment of q' u
    shift: Floats  # (M,) mean of q' u
    unhit_rows: Floats  # (r,) in which a coordinate keeps the control's mean
    all_rows: float
    # A weight moves the readouts by the outer product of a row of each of these.
    reach: Floats  # (M, M)
    sources: Floats  # (d, r)
    cosines: Floats  # (d, d) between the nodes' directions

    def times_whitening(self, relative: Floats) -> Floats:
        """The whitening's block times a stack of relative changes, (n, r, r)."""
        each, diagonal = np.arange(len(self.target)), np.arange(self.own.shape[1])
        leak, stretch = relative.mT[:, self.target], relative + relative.mT
        leak[:, each, self.target] = 0
        by_leak, by_tilt, by_stretch = self._responses(leak, self.readouts @ relative)
        by_leak -= self.coupling * self.rows[:, None] @ stretch
        hit = self.rows @ self.own
        by_stretch += (self.all_rows / 2 - hit)[:, None] * stretch
        by_stretch[:, diagonal, diagonal] += hit / 2 * stretch[:, diagonal, diagonal]
        return self._on_whitening(by_leak, by_tilt, by_stretch)

    def times_links(self, tilts: Floats, turns: Floats) -> tuple[Floats, Floats, Floats]:
        """The response of the whitening, each `b` and each `q` to changes of the last two."""
        by_leak, by_tilt, by_stretch = self._responses(-turns, tilts.copy())
        return self._on_whitening(by_leak, by_tilt, by_stretch), by_tilt, -by_leak

    def _responses(self, leak: Floats, tilt: Floats) -> tuple[Floats, Floats, Floats]:
        """The target's mean and variance, and the control's mean, are profiled out."""
        rows, each = self.rows[:, None], np.arange(len(self.target))
        tilt -= tilt[:, each, self.target, None] * self.readouts
        by_leak = self.energy[:, None] * leak
        by_leak += rows * (tilt + dots(leak, self.coupling)[..., None] * self.coupling)
        by_leak -= self.shift[:, None] * (self.shift @ leak / self.unhit_rows)[:, None]
        tilt *= self.precision[:, None]
        tilt += rows * leak
        tilt[:, each, self.target] -= dots(tilt, self.readouts)
        return by_leak, tilt, (-rows * self.coupling).T @ leak

    def _on_whitening(self, by_leak: Floats, by_tilt: Floats, by_stretch: Floats) -> Floats:
        by_leak[:, np.arange(len(self.target)), self.target] = 0
        by_row = self.readouts.T @ by_tilt
        by_row += by_stretch
        if np.array_equal(self.target, np.arange(len(self.target))):
            by_stretch[:, : len(self.target)] += by_leak
        else:
            by_stretch += self.own.T @ by_leak
        by_row += by_stretch.mT
        return by_row


def fisher(problem: Problem, state: State, at: Evaluation) -> Fisher:
    shape, r = geometry(problem, state), len(state.offset)
    summed, counts, root = problem.membership, problem.contexts.counts, np.sqrt(state.reliability)
    own, axes = np.eye(r)[problem.target], np.eye(problem.n_nodes, r)
    rows = summed @ problem.weights
    # A mechanism's contexts are given their mean cut, which leaves out a little information.
    cut = summed @ (problem.weights * problem.cuts) / rows
    coupling = cut[:, None] * shape.coupling @ axes
    energy = summed @ (problem.weights * at.variances + counts * at.shifts**2)
    return Fisher(
        target=problem.target,
        own=own,
        coupling=coupling,
        readouts=own + coupling,
        rows=rows,
        precision=summed @ (problem.weights / at.variances),
        energy=energy + rows * dots(coupling, coupling),
        shift=summed @ (counts * at.shifts),
        unhit_rows=counts.sum() + problem.baseline.counts[0] - summed @ counts @ own,
        all_rows=problem.rows,
        reach=shape.reach * root[problem.target] * cut,
        sources=shape.sources * root @ axes,
        cosines=shape.directions @ shape.directions.T,
    )
