"""The likelihood's Fisher information, as an operator. It is exact where no nodes overlap.

A change of parameters acts on a context in three ways: it stretches the coordinates that should
stay standard normal, leaks the target into them, and tilts the target's readout `b`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unbraid.base.arrays import Floats, Ints
from unbraid.latent.algebra import dots
from unbraid.latent.likelihood.objective import Evaluation, Problem, State, geometry


@dataclass(frozen=True)
class Fisher:
    """Vectors of length M are sums over each mechanism's rows."""

    target: Ints  # (M,)
    own: Floats  # (M, r) the target's axis
    coupling: Floats  # (M, r) L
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

    @cached_property
    def by_row(self) -> Floats:
        """(r, r) R, the information on a column of the whitening, beyond what all rows give."""
        return self.readouts.T * self.precision @ self.readouts - np.diag(self.rows @ self.own)

    @cached_property
    def by_column(self) -> Floats:
        """(r, r) C, likewise on a row."""
        cross, shift = self.own.T * self.rows @ self.coupling, self.shift @ self.own
        means = np.outer(shift, shift) / self.unhit_rows.max()
        return np.diag((self.energy - self.rows) @ self.own) - cross - cross.T - means


class Operator:
    """The information times stacks of changes, in the orthogonal basis `axes` and their precision.

    On a relative change `E` of the whitening it is `N (E + E') + E C + R E`, but for a few terms
    that each target's own mean and variance take away, since those are profiled out.
    """

    def __init__(self, fisher: Fisher, axes: Floats) -> None:
        def cast(array: Floats) -> Floats:
            return np.ascontiguousarray(array, axes.dtype)

        self._fisher, of_node = fisher, fisher.own[:, : len(fisher.sources)].T
        self.axes, self.nodes, self.all_rows = axes, axes[: len(of_node)], fisher.all_rows
        self.own, self.coupling = cast(fisher.own @ axes), cast(fisher.coupling @ axes)
        self.readouts, self.sources = self.own + self.coupling, cast(fisher.sources @ axes)
        self.rows, self.precision = cast(fisher.rows), cast(fisher.precision)
        self.energy, self.shift = cast(fisher.energy), cast(fisher.shift)
        self.reach, self.unhit_rows = cast(fisher.reach), cast(fisher.unhit_rows)
        self.by_column = cast(axes.T @ fisher.by_column @ axes)
        self.node_rows, self.node_energy, self.node_shift = cast(
            np.array([fisher.rows, fisher.energy, fisher.shift]) @ of_node.T
        )
        self.node_coupling = cast(of_node * fisher.rows @ self.coupling)

    def times_whitening(self, relative: Floats) -> Floats:
        """The whitening's block times a stack of relative changes, (n, r, r)."""
        result = relative + relative.mT
        result *= self.all_rows
        result += relative @ self.by_column
        result += self.readouts.T @ self._by_readouts(self.readouts @ relative)
        result += self.nodes.T @ self._by_nodes(self.nodes @ relative)
        return result

    def on_weights(self, mechanism: Ints, parent: Ints) -> Floats:
        """The block of these weights, which tilt each readout across its own target."""
        reach, sources = self._fisher.reach, self._fisher.sources
        left, right = reach * self._fisher.precision @ reach.T, sources @ sources.T
        return left[np.ix_(mechanism, mechanism)] * right[np.ix_(parent, parent)]

    def pull_of_weights(self, changes: Floats, mechanism: Ints, parent: Ints) -> Floats:
        """The whitening's response to each row of `changes` in these weights."""
        change = np.zeros((len(changes), len(self.own), len(self.nodes)), self.own.dtype)
        change[:, mechanism, parent] = changes
        tilts = self.reach.T @ change @ self.sources
        pull = tilts.mT @ (self.rows[:, None] * self.own)
        pull += self.readouts.T @ self._across(self.precision[:, None] * tilts)
        return pull

    def times_overlaps(self, first: Ints, second: Ints) -> tuple[Floats, Floats, Floats]:
        """The response of the whitening, the weights and the overlaps to each of these overlaps."""
        own, coupling, rows = self.own, self.coupling, self.rows[:, None]
        swap = self.nodes[first, :, None] * self.nodes[second, None]
        swap = swap + swap.mT
        tilts, turns = self.readouts @ swap, own @ swap
        lengthwise = dots(turns, coupling)[..., None]
        tilts -= dots(tilts, own)[..., None] * own - lengthwise * coupling
        means = self.shift @ turns @ self.axes.T / self.unhit_rows @ self.axes
        by_tilt = self._across(self.precision[:, None] * tilts - rows * turns)
        by_turn = self.energy[:, None] * turns - self.shift[:, None] * means[:, None]
        by_turn += rows * (lengthwise * coupling - tilts)
        by_turn -= dots(by_turn, own)[..., None] * own
        stretch = (rows * coupling).T @ turns
        pull = self.readouts.T @ by_tilt - by_turn.mT @ own + stretch + stretch.mT
        along = dots(by_tilt, own)[..., None]
        by_swap = self.readouts.T @ (by_tilt - along * own) + own.T @ (by_turn - along * coupling)
        by_overlap = self.nodes @ (by_swap + by_swap.mT) @ self.nodes.T
        return pull, self.reach @ by_tilt @ self.sources.T, by_overlap

    def _across(self, by_tilt: Floats) -> Floats:
        """A readout's own scale is free, so it answers to nothing along itself."""
        return by_tilt - dots(by_tilt, self.readouts)[..., None] * self.own

    def _by_readouts(self, tilts: Floats) -> Floats:
        along = dots(tilts, self.own)
        tilts -= along[..., None] * self.readouts
        tilts *= self.precision[:, None]
        tilts -= (dots(tilts, self.readouts) + self.rows * along)[..., None] * self.own
        return tilts

    def _by_nodes(self, moved: Floats) -> Floats:
        """Takes away what a node's own contexts would say of it, if they left it alone."""
        along, mean = dots(moved, self.nodes), moved @ (shifts := self.node_shift @ self.nodes)
        centred = (mean - self.node_shift * along) / self.unhit_rows[: len(self.nodes)]
        by_node = along * (self.node_rows - self.node_energy) + centred * self.node_shift
        by_node += dots(moved, self.node_coupling)
        moved *= -self.node_rows[:, None]
        moved += along[..., None] * self.node_coupling
        moved += by_node[..., None] * self.nodes
        moved += (mean / self.unhit_rows.max() - centred)[..., None] * shifts
        return moved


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
