"""Cheap approximations of the Fisher information: a preconditioner, and rough scores."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from unbraid.base.arrays import Bools, Floats
from unbraid.latent.algebra import dots
from unbraid.latent.likelihood.fisher import Fisher
from unbraid.latent.likelihood.objective import State
from unbraid.numerics.lbfgs import Preconditioner

RIDGE = 1e-3  # of a context's rows, on rotations that nothing determines
LEAST_INFORMATION = 1e-3  # links are of order 1, so this much says nothing
COLLINEAR = 1e-9  # share of a link's information that must be its own


@dataclass(frozen=True)
class Blocks:
    """The whitening's information is close to 2 x 2 blocks, in the right orthogonal basis."""

    axes: Floats  # (r, r)
    direct: Floats  # (r, r) the inverse blocks' diagonals
    crossed: Floats  # (r, r) and the rest of them, negated
    stiffness: Floats  # (d,) what it costs to turn each node toward an unrelated one

    def solve(self, gradient: Floats) -> Floats:
        turned = self.axes.T @ gradient @ self.axes
        return self.axes @ (self.direct * turned - self.crossed * turned.mT) @ self.axes.T


def blocks(fisher: Fisher) -> Blocks:
    own, rows, ridge = fisher.own, fisher.all_rows, RIDGE * fisher.rows.min()
    cross, shift = own.T * fisher.rows @ fisher.coupling, fisher.shift @ own
    by_column = own.T * (fisher.energy - fisher.rows) @ own - cross - cross.T
    by_column -= np.outer(shift, shift) / fisher.unhit_rows.max()
    by_row = fisher.readouts.T * fisher.precision @ fisher.readouts - own.T * fisher.rows @ own
    strength, axes = np.linalg.eigh(by_column + by_row)
    column = dots(axes.T @ by_column, axes.T)
    block = np.maximum(rows + column + (strength - column)[:, None], RIDGE * rows)
    # Lift the blocks that the approximation has left singular or nearly so.
    least = np.maximum(strength + strength[:, None], 0) / 2 + ridge
    block *= np.sqrt(np.maximum(rows * (rows + least) / (block * block.T), 1))
    determinant = np.maximum(block * block.T - rows**2, rows * least)
    stiffness = np.maximum(np.diag(by_column + by_row)[: len(fisher.sources)], ridge)
    return Blocks(axes, block.T / determinant, rows / determinant, stiffness)


def preconditioner(fisher: Fisher, state: State) -> Preconditioner:
    """Block diagonal in the whitening, the offset, the weights and the overlaps."""
    inverse = blocks(fisher)
    mechanism, parent = np.nonzero(state.edges)
    reach, sources = fisher.reach[mechanism], fisher.sources[parent]
    weights = (reach * fisher.precision @ reach.T) * (sources @ sources.T)
    root = cho_factor(weights + COLLINEAR * np.diag(np.diag(weights)), check_finite=False)
    overlaps = (inverse.stiffness + inverse.stiffness[:, None])[state.overlapping]

    def solve(whitening: Floats, links: Floats) -> tuple[Floats, Floats]:
        by_weight, by_overlap = links[: len(weights)], links[len(weights) :] / overlaps
        return inverse.solve(whitening), np.append(
            cho_solve(root, by_weight, check_finite=False), by_overlap
        )

    return with_offset(fisher, solve)


def with_offset(
    fisher: Fisher, solve: Callable[[Floats, Floats], tuple[Floats, Floats]]
) -> Preconditioner:
    """Extend a solver for the whitening and the links to the offset, which they profile out."""
    r, shift = len(fisher.unhit_rows), fisher.shift @ fisher.own
    # Row i is the mean of u over the contexts that leave coordinate i alone.
    centres = (shift - np.diag(shift)) / fisher.unhit_rows[:, None]

    def whole(gradient: Floats) -> Floats:
        offset = gradient[r * r : r * r + r]
        centred = gradient[: r * r].reshape(r, r) - offset[:, None] * centres
        whitening, links = solve(centred, gradient[r * r + r :])
        offset = offset / fisher.unhit_rows - dots(whitening, centres)
        return np.concatenate([whitening.ravel(), offset, links])

    return whole


def rough_information(fisher: Fisher, edges: Bools) -> tuple[Floats, Floats]:
    """Roughly the information on each absent weight, (M, d), and on each overlap, (d, d).

    Each allows for the turning of its own pair's plane, and a weight for its node's `edges`.
    """
    gram, stiffness = fisher.sources @ fisher.sources.T, blocks(fisher).stiffness
    unexplained = np.tile(np.diag(gram), (len(edges), 1))
    for row in np.flatnonzero(edges.any(axis=1)):
        shared = gram[edges[row]]
        unexplained[row] -= dots(shared.T, np.linalg.solve(shared[:, edges[row]], shared).T)
    reach = np.diag(fisher.reach)[:, None] ** 2
    direct = (fisher.reach**2 @ fisher.precision)[:, None] / reach
    mimicked = (direct - fisher.rows[:, None]) ** 2 / (stiffness + stiffness[fisher.target, None])
    weights = reach * np.maximum(direct - mimicked, RIDGE * direct) * np.maximum(unexplained, RIDGE)
    return weights, 4 / (1 / stiffness + 1 / stiffness[:, None])
