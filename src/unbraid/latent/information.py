"""The likelihood's curvature: a preconditioner for the fit, and the information on links.

A link is a weight or an overlap. Its information must allow for the error in the whitening, which
has r^2 entries, so that Schur complement is taken by conjugate gradients without forming the
Fisher matrix. The formulas are exact where the directions do not overlap.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from unbraid.arrays import Bools, Floats, Ints
from unbraid.latent.algebra import dots
from unbraid.latent.likelihood import Evaluation, Problem, State, geometry
from unbraid.numerics.lbfgs import Preconditioner

RIDGE = 1e-3  # of a context's rows, on rotations that nothing determines
SETTLED = 0.01  # conjugate gradients stop when no link's information falls by more than this share
MAX_SWEEPS = 30
CACHED_ENTRIES = 30_000  # of the arrays that are worked on at once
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

    def __len__(self) -> int:
        return len(self.parent) + len(self.first)


class Curvature:
    """The Fisher information at one state, as an operator."""

    def __init__(self, problem: Problem, state: State, at: Evaluation) -> None:
        shape, r, d = geometry(problem, state), len(state.offset), problem.n_nodes
        summed, counts = problem.membership, problem.contexts.counts
        self.problem, self.target = problem, problem.target
        self.own = np.eye(r)[problem.target]
        self.coupling = np.pad(shape.coupling, ((0, 0), (0, r - d)))
        self.readouts = self.own + self.coupling
        self.rows = summed @ problem.weights
        self.precision = summed @ (problem.weights / at.variances)
        self.energy = summed @ (problem.weights * at.variances + counts * at.shifts**2)
        self.energy += self.rows * dots(self.coupling, self.coupling)
        self.shift = summed @ (counts * at.shifts)
        self.all_rows = counts.sum() + problem.baseline.counts[0]
        self.unhit_rows = self.all_rows - summed @ counts @ self.own
        root = np.sqrt(state.reliability)
        self.reach = shape.reach * root[problem.target]
        self.sources = np.pad(shape.sources * root, ((0, 0), (0, r - d)))
        self.cosines = shape.directions @ shape.directions.T
        self._diagonalise()

    def _diagonalise(self) -> None:
        """The whitening's curvature is close to 2 x 2 blocks, in the right orthogonal basis."""
        own, coupling, rows = self.own, self.coupling, self.problem.rows
        cross = own.T * self.rows @ coupling
        by_column = own.T * (self.energy - self.rows) @ own - cross - cross.T
        by_row = self.readouts.T * self.precision @ self.readouts - own.T * self.rows @ own
        # What it costs to turn each node toward an unrelated one.
        stiffness = np.diag(by_column + by_row)[: self.problem.n_nodes]
        self.stiffness = np.maximum(stiffness, RIDGE * self.problem.weights.min())
        strength, self.axes = np.linalg.eigh(by_column + by_row)
        column = dots(self.axes.T @ by_column, self.axes.T)
        block = np.maximum(rows + column + (strength - column)[:, None], RIDGE * rows)
        least = np.maximum(strength + strength[:, None], 0) / 2 + RIDGE * self.problem.weights.min()
        lift = np.sqrt(np.maximum(rows * (rows + least) / (block * block.T), 1))
        block *= lift
        determinant = block * block.T - rows**2
        self.direct, self.crossed = block.T / determinant, rows / determinant

    def solve_whitening(self, gradient: Floats) -> Floats:
        """Approximately invert the curvature in the whitening, for a stack of gradients."""
        turned = self.axes.T @ gradient @ self.axes
        turned = self.direct * turned - self.crossed * turned.swapaxes(-1, -2)
        return self.axes @ turned @ self.axes.T

    def preconditioner(self, state: State) -> Preconditioner:
        r, links = len(state.offset), Links.of(state.edges, state.overlapping)
        weights = self.weight_information(links)
        root = cho_factor(weights + 1e-9 * np.diag(np.diag(weights)), check_finite=False)
        overlaps = self.overlap_information()[state.overlapping]

        def solve(gradient: Floats) -> Floats:
            whitening, offset, weight, overlap = np.split(
                gradient, np.cumsum([r * r, r, len(weights)])
            )
            return np.concatenate(
                [
                    self.solve_whitening(whitening.reshape(r, r)).ravel(),
                    offset / self.unhit_rows,
                    cho_solve(root, weight, check_finite=False) if len(weight) else weight,
                    overlap / overlaps,
                ]
            )

        return solve

    def weight_information(self, links: Links) -> Floats:
        """The information on weights if the whitening were known."""
        reach, sources = self.reach[links.mechanism], self.sources[links.parent]
        return (reach * self.precision @ reach.T) * (sources @ sources.T)

    def overlap_information(self) -> Floats:
        """(d, d): roughly the information on each overlap if all else were known."""
        return self.stiffness + self.stiffness[:, None]

    def rough_information(self, edges: Bools) -> tuple[Floats, Floats]:
        """Roughly the information on each absent weight, (M, d), and on each overlap, (d, d).

        Each allows for the turning of its own pair's plane, and a weight for its node's `edges`.
        """
        gram = self.sources @ self.sources.T
        unexplained = np.tile(np.diag(gram), (len(edges), 1))
        for row in np.flatnonzero(edges.any(axis=1)):
            shared = gram[edges[row]]
            unexplained[row] -= dots(shared.T, np.linalg.solve(shared[:, edges[row]], shared).T)
        reach = np.diag(self.reach) ** 2
        direct = self.reach**2 @ self.precision / reach
        mimicry = (direct - self.rows)[:, None] ** 2
        weights = np.maximum(
            direct[:, None] - mimicry / self.overlap_information()[self.target],
            RIDGE * direct[:, None],
        )
        overlaps = 4 / (1 / self.stiffness + 1 / self.stiffness[:, None])
        return reach[:, None] * weights * np.maximum(unexplained, RIDGE), overlaps

    def link_information(self, links: Links) -> Floats:
        """The information on `links`, allowing for the error in the whitening.

        Past `HELD_ENTRIES`, that allowance is made within runs of neighbouring links only.
        """
        r, n_weights = len(self.axes), len(links.parent)
        information = np.zeros((len(links), len(links)))
        longest = max(HELD_ENTRIES // r**2, 1)
        for run in np.array_split(np.arange(len(links)), -(-len(links) // longest) or 1):
            information[np.ix_(run, run)] = self._run_information(links, run)
        # Between two nodes that overlap, only the part of one that is not the other can be seen.
        seen = np.ones(len(links))
        seen[:n_weights] = np.sqrt(
            1 - self.cosines[self.target[links.mechanism], links.parent] ** 2
        )
        return information * seen * seen[:, None]

    def _run_information(self, links: Links, run: Ints) -> Floats:
        r = len(self.axes)
        answers, pulls = np.empty((2, len(run), r * r))
        direct = np.empty((len(run), len(run)))
        for part in np.array_split(np.arange(len(run)), -(-len(run) * r**2 // CACHED_ENTRIES) or 1):
            moved, turned = self._moves(links, run[part])
            pull, by_moved, by_turned = self._apply(None, moved, turned)
            direct[part] = self._gathered(links, by_moved, by_turned)[:, run]
            answer, left = self._conjugate_gradients(pull, direct[part, part])
            answers[part] = answer.reshape(-1, r * r)
            pulls[part] = (pull + left).reshape(-1, r * r)
        # Written so, the error is of second order in that of the conjugate gradients.
        lost = answers @ pulls.T
        return direct - (lost + lost.T) / 2

    def _moves(self, links: Links, chosen: Ints) -> tuple[Floats, Floats | None]:
        """How each chosen link moves every mechanism's `b`, and turns its `q`: (links, M, r)."""
        weights = chosen[chosen < len(links.parent)]
        reach, sources = self.reach[links.mechanism[weights]], self.sources[links.parent[weights]]
        moved = reach[:, :, None] * sources[:, None, :]
        overlaps = chosen[len(weights) :] - len(links.parent)
        if not len(overlaps):
            return moved, None
        change, each = np.zeros((len(overlaps), *self.axes.shape)), np.arange(len(overlaps))
        change[each, links.first[overlaps], links.second[overlaps]] = 1
        change += change.swapaxes(1, 2)
        turned = change[:, self.target]
        spread = self.readouts @ change
        spread -= self.own * (dots(spread, self.own) + dots(turned, self.coupling))[..., None]
        return np.concatenate([moved, spread]), np.concatenate([np.zeros_like(moved), turned])

    def _gathered(self, links: Links, by_moved: Floats, by_turned: Floats) -> Floats:
        """The adjoint of `_moves`, for all the links."""
        weights = (self.reach @ by_moved @ self.sources.T)[:, links.mechanism, links.parent]
        if not len(links.first):
            return weights
        lengthwise = dots(by_moved, self.own)[..., None]
        change = self.readouts.T @ (by_moved - lengthwise * self.own)
        change += self.own.T @ (by_turned - lengthwise * self.coupling)
        return np.hstack([weights, (change + change.swapaxes(1, 2))[:, links.first, links.second]])

    def _apply(
        self, relative: Floats | None, moved: Floats | None = None, turned: Floats | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """The Fisher matrix times a stack of changes to the whitening, `b` and `q`; None is 0."""
        coupling, rows, each = self.coupling, self.rows[:, None], np.arange(len(self.target))
        if relative is None:
            assert moved is not None
            leak, readout = np.zeros_like(moved) if turned is None else -turned, moved.copy()
        else:
            leak, readout = relative.swapaxes(1, 2)[:, self.target], self.readouts @ relative
            leak[:, each, self.target] = 0
        # `leak` is how much of the target shows in the coordinates that should not change.
        readout -= readout[:, each, self.target, None] * self.readouts
        by_leak = self.energy[:, None] * leak + rows * readout
        by_leak += (self.rows * dots(leak, coupling))[..., None] * coupling
        by_leak -= self.shift[:, None] * (self.shift @ leak / self.unhit_rows)[:, None]
        by_readout = rows * leak + self.precision[:, None] * readout
        by_readout[:, each, self.target] -= dots(by_readout, self.readouts)
        by_stretch = -(rows * coupling).T @ leak
        if relative is not None:
            stretch = relative + relative.swapaxes(1, 2)
            by_leak -= (rows * coupling) @ stretch
            hit, diagonal = self.rows @ self.own, np.arange(len(self.axes))
            by_stretch += (self.problem.rows / 2 - hit)[:, None] * stretch
            by_stretch[:, diagonal, diagonal] += hit / 2 * stretch[:, diagonal, diagonal]
        by_leak[:, each, self.target] = 0
        by_column = by_stretch + self.own.T @ by_leak
        by_relative = self.readouts.T @ by_readout + by_stretch + by_column.swapaxes(1, 2)
        return by_relative, by_readout, -by_leak

    def _conjugate_gradients(self, right: Floats, direct: Floats) -> tuple[Floats, Floats]:
        """Solve for a stack of right-hand sides; returns the answers and what is left of them."""
        answer, left = np.zeros_like(right), right.copy()
        remaining, direction, before = direct.copy(), np.zeros_like(right), np.ones(len(right))
        for _ in range(MAX_SWEEPS):
            guess = self.solve_whitening(left)
            now = np.einsum("bij,bij->b", left, guess)
            if (now <= SETTLED * remaining).all():
                break
            direction = guess + (now / before)[:, None, None] * direction
            image = self._apply(direction)[0]
            length = now / np.maximum(
                np.einsum("bij,bij->b", direction, image), RIDGE * now + 1e-300
            )
            answer += length[:, None, None] * direction
            left -= length[:, None, None] * image
            remaining, before = remaining - length * now, np.maximum(now, 1e-300)
        return answer, left
