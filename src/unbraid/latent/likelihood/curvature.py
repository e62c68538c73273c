"""Cheap approximations of the Fisher information: a preconditioner, and rough scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpotrf, dtrtri

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.algebra import dots
from unbraid.latent.likelihood.fisher import Fisher
from unbraid.latent.likelihood.objective import State
from unbraid.numerics.lbfgs import Preconditioner

RIDGE = 1e-3  # of a context's rows, on rotations that nothing determines
LOOMING = 0.1  # of all rows: a smaller addition to a curvature is within the blocks' error
LEAST_INFORMATION = 1e-3  # links are of order 1, so this much says nothing
COLLINEAR = 1e-9  # share of a link's information that must be its own


@dataclass(frozen=True)
class Blocks:
    """The whitening's information is close to 2 x 2 blocks, in the right orthogonal basis."""

    axes: Floats  # (r, r)
    direct: Floats  # (r, r) the inverse blocks' diagonals
    crossed: Floats  # (r, r) and the rest of them, negated
    # Where parents loom large, a readout resists any change along its own target far more than the
    # blocks say. Those changes are outer products of these rows, and Woodbury's identity adds them.
    readouts: Floats  # (m, r)
    targets: Floats  # (m, r)
    core: Floats  # (m, m)

    def solve(self, gradient: Floats) -> Floats:
        """Within the basis `axes`."""
        step = self.by_blocks(gradient)
        if len(self.core):
            along = dots(self.readouts @ step, self.targets) @ self.core
            step -= self.by_blocks(self.readouts.T @ (along[..., None] * self.targets))
        return step

    def by_blocks(self, gradient: Floats) -> Floats:
        return self.direct * gradient - self.crossed * gradient.mT


def blocks(fisher: Fisher) -> Blocks:
    own, rows, ridge = fisher.own, fisher.all_rows, RIDGE * fisher.rows.min()
    strength, axes = np.linalg.eigh(fisher.by_column + fisher.by_row)
    column = dots(axes.T @ fisher.by_column, axes.T)
    block = np.maximum(rows + column + (strength - column)[:, None], RIDGE * rows)
    # Lift the blocks that the approximation has left singular or nearly so.
    least = np.maximum(strength + strength[:, None], 0) / 2 + ridge
    block *= np.sqrt(np.maximum(rows * (rows + least) / (block * block.T), 1))
    determinant = np.maximum(block * block.T - rows**2, rows * least)
    direct, crossed = block.T / determinant, rows / determinant
    extra = (fisher.precision + fisher.rows) * dots(fisher.coupling, fisher.coupling)
    looming = extra > rows * LOOMING
    readouts, targets = fisher.readouts[looming] @ axes, own[looming] @ axes
    found = Blocks(axes, direct, crossed, readouts, targets, np.zeros((0, 0)))
    gram = np.empty((len(readouts), len(readouts)))
    for m, pair in enumerate(zip(readouts, targets, strict=True)):
        step = found.by_blocks(np.outer(*pair))
        gram[m, m:] = gram[m:, m] = dots(readouts[m:] @ step, targets[m:])
    return replace(found, core=np.linalg.inv(gram + np.diag(1 / extra[looming])))


def turning_cost(fisher: Fisher) -> Floats:
    """(d,) the information on turning each node toward an unrelated one."""
    both = fisher.by_column.diagonal() + fisher.by_row.diagonal()
    return np.maximum(both[: len(fisher.sources)], RIDGE * fisher.rows.min())


def preconditioner(fisher: Fisher, state: State) -> Preconditioner:
    """A readout is known very precisely, so when a weight moves it, the whitening moves it back.

    So the weights are eliminated first, as in a block LDU factorisation.
    """
    inverse, edges = blocks(fisher), state.edges
    root = edge_root(fisher, *np.nonzero(edges), scales=False)
    stiffness = turning_cost(fisher)
    overlaps = (stiffness + stiffness[:, None])[state.overlapping]
    # A weight pulls on the whitening by the outer product of a row of each of these.
    readouts, own = fisher.readouts @ inverse.axes, fisher.own @ inverse.axes
    left, right = fisher.reach * fisher.precision @ readouts, fisher.sources @ inverse.axes
    # Less what only rescales a readout, as far as the blocks can be trusted with that.
    looming = fisher.precision * dots(fisher.coupling, fisher.coupling) / fisher.all_rows
    lengthwise = (fisher.precision / (1 + looming))[:, None] * readouts @ right.T
    nodes = np.arange(edges.shape[1])

    def solve(whitening: Floats, links: Floats) -> tuple[Floats, Floats]:
        step = inverse.solve(inverse.axes.T @ whitening @ inverse.axes)
        by_overlap, (pull, change) = links[len(root) :] / overlaps, np.zeros((2, *edges.shape))
        pull[edges] = links[: len(root)]
        undone = left @ step @ right.T - fisher.reach * dots(readouts @ step, own) @ lengthwise
        change[edges] = cho_solve((root, True), (pull - undone)[edges], check_finite=False)
        rescaled = readouts.T * dots(fisher.reach.T @ change, lengthwise) @ own
        step -= inverse.solve(left.T @ change @ right - rescaled)
        step = inverse.axes @ step @ inverse.axes.T
        # Rescaling a latent along with its weights tilts no readout, so it is far easier than that.
        pull *= state.weights
        scales = np.bincount(fisher.target, pull.sum(axis=1), len(nodes)) - pull.sum(axis=0)
        scales = (scales + whitening[nodes, nodes]) * edges.any() / (2 * fisher.all_rows)
        step[nodes, nodes] += scales
        change += state.weights * (scales[fisher.target, None] - scales)
        return step, np.append(change[edges], by_overlap)

    return with_offset(fisher, solve)


def edge_root(fisher: Fisher, mechanism: Ints, parent: Ints, *, scales: bool = True) -> Floats:
    """A lower Cholesky factor of roughly the information on these weights.

    Each row of the whitening is taken to have independent errors of one size. With `scales`, each
    readout also has an error in the scale of all its parents together, which a slight leak of its
    target would mimic.
    """
    d, coupling = len(fisher.sources), fisher.coupling
    by_leak = (fisher.energy - fisher.rows**2 / fisher.precision) @ fisher.own
    by_leak = np.maximum(by_leak[:d], RIDGE * fisher.rows.min())
    by_tilt = fisher.precision @ fisher.readouts[:, :d] ** 2
    wobble = 1 / (by_leak + np.exp(np.log(by_leak + by_tilt).mean())) + 1 / fisher.all_rows
    # The readouts' errors have covariance F F', whose root is taken without squaring F.
    errors = np.hstack([np.diag(fisher.precision**-0.5), fisher.readouts[:, :d] * np.sqrt(wobble)])
    whitened = dtrtri(np.linalg.qr(errors.T, "r"))[0]
    reach = fisher.reach @ whitened
    left, right = reach @ reach.T, fisher.sources @ fisher.sources.T
    information = left[np.ix_(mechanism, mechanism)] * right[np.ix_(parent, parent)]
    if scales:
        variances = dots(coupling[:, :d] ** 2, 1 / (by_tilt + by_leak[fisher.target, None]))
        shared = (reach @ whitened.T)[mechanism] * (fisher.sources @ coupling.T)[parent]
        own = whitened @ whitened.T * (coupling @ coupling.T)
        own += np.diag(1 / (variances + 0.5 / fisher.all_rows) + COLLINEAR * own.diagonal())
        information -= shared @ np.linalg.solve(own, shared.T)
    for ridge in np.geomspace(COLLINEAR, 1, 4):  # more is needed only where rounding is as large
        root, failed = dpotrf(information + np.diag(ridge * information.diagonal()), lower=1)
        if not failed:
            break
    return root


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
    gram, stiffness = fisher.sources @ fisher.sources.T, turning_cost(fisher)
    unexplained = np.tile(np.diag(gram), (len(edges), 1))
    gram += np.diag(COLLINEAR * gram.diagonal())
    for row in np.flatnonzero(edges.any(axis=1)):
        shared = gram[edges[row]]
        unexplained[row] -= dots(shared.T, np.linalg.solve(shared[:, edges[row]], shared).T)
    reach = np.diag(fisher.reach)[:, None] ** 2
    direct = (fisher.reach**2 @ fisher.precision)[:, None] / reach
    mimicked = (direct - fisher.rows[:, None]) ** 2 / (stiffness + stiffness[fisher.target, None])
    weights = reach * np.maximum(direct - mimicked, RIDGE * direct) * np.maximum(unexplained, RIDGE)
    return weights, 4 / (1 / stiffness + 1 / stiffness[:, None])
