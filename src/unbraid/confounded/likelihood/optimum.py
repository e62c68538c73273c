"""Maximum likelihood for a given graph and number of confounders."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.confounded.likelihood.information import Information, information
from unbraid.confounded.likelihood.objective import Likelihood, Parameters, evaluate
from unbraid.confounded.likelihood.standardised import Standardised
from unbraid.numerics.inverses import positive_inverse
from unbraid.numerics.lbfgs import minimize

# Nats over all rows, and iterations. The first is enough to compare graphs, the second leaves each
# parameter within 0.02 standard errors.
ROUGH, FINE = (0.05, 40), (1e-4, 300)
TIE_BREAK = 0.25
LEAST_RATIO = 0.01  # of an imputed variance to the fitted one; far from a fit it could be negative
LARGEST_LOG_STEP = 1.5  # in a noise variance, whose information vanishes with it


@dataclass(frozen=True)
class NetworkFit:
    data: Standardised
    at: Parameters
    graph: Bools  # the entries of B that are free
    found: Likelihood

    @cached_property
    def information(self) -> Information:
        return information(self.at, self.found, self.data)

    @cached_property
    def criterion(self) -> float:
        """Twice the negative log-likelihood, plus charges for edges, their weights and `Psi`."""
        size, m = self.at.A.shape
        in_Psi = size * m - m * (m - 1) // 2 + size * self.at.restricted
        charges = in_Psi * np.log(self.data.rows) + np.sum(self.graph @ edge_charges(self.data))
        return float(
            2 * self.data.rows * self.found.value + charges + np.vdot(self.at.B, self.at.B)
        )

    @cached_property
    def imputed(self) -> Floats:
        """The residuals' pooled covariance, with those that were overwritten filled in."""
        root = np.linalg.cholesky(self.at.Psi)
        values, vectors = np.linalg.eigh(root.T @ self.found.by_Psi @ root)
        half = root @ vectors * np.sqrt(np.maximum(1 - 2 * values, LEAST_RATIO))
        return half @ half.T

    @property
    def unexplained(self) -> float:
        """The means' chi-square past twice its degrees of freedom, in the criterion's units.

        While it is positive, they stray by more than their sampling error.
        """
        left = self.data.means @ self.at.W.T - self.at.mu
        squares = self.data.shares @ np.vecdot(left @ self.found.P, left)
        for hit in self.found.hits:
            own = np.linalg.solve(hit.usual, hit.mean[:, :, None])[:, :, 0]
            squares -= hit.group.shares @ np.vecdot(own, hit.mean)
        return float(self.data.rows * squares - 2 * np.sum(~self.data.hit))

    def score(self) -> Floats:
        """The gradient by the table `[B | mu | log d]`, with `A` profiled out."""
        return self.information.profiled(*_gradients(self.at, self.found, self.data))

    def edge_errors(self) -> Floats:
        """The standard errors of the free entries of `B`, and 0 for the others."""
        errors, matrix = (
            np.zeros(self.graph.shape),
            self.information.matrix(free_entries(self.graph, self.at)),
        )
        variances = positive_inverse(matrix).diagonal()[: self.graph.sum()] / self.data.rows
        errors[self.graph] = np.sqrt(variances)
        return errors


def edge_charges(data: Standardised) -> Floats:
    """(n,) for an edge from each feature: the BIC's `log N`, and `2 log n` for the search."""
    # Equivalent graphs tie, and neither rounding nor the order of columns may choose among them.
    # So a feature costs a little more as a cause the better the others predict it.
    return np.log(data.rows) + 2 * np.log(data.size) + TIE_BREAK * data.predictability


def free_entries(graph: Bools, at: Parameters) -> Ints:
    """Flat indices into the table: first the graph's, then those of `mu` and `log d`."""
    size = len(graph)
    starts, (effect, cause) = np.arange(size) * (2 * size + 1), np.nonzero(graph)
    noise = (starts + size + 1 + np.arange(size))[: size * at.restricted]
    return np.concatenate([starts[effect] + cause, starts + size, noise])


def moved(at: Parameters, table: Floats, A: Floats) -> Parameters:
    size = len(at.B)
    log_step = table[:, size + 1 :].diagonal().clip(-LARGEST_LOG_STEP, LARGEST_LOG_STEP)
    return Parameters(
        at.B + table[:, :size], at.mu + table[:, size], at.A + A, at.d * np.exp(log_step)
    )


def as_table(values: Floats, entries: Ints, size: int) -> Floats:
    table = np.zeros((size, 2 * size + 1))
    table.flat[entries] = values
    return table


def refine(
    start: Parameters, graph: Bools, data: Standardised, effort: tuple[float, int] = ROUGH
) -> NetworkFit:
    """Entries of `B` outside `graph` keep their values. `start` must be feasible."""
    size, entries = data.size, free_entries(graph, start)
    latest = NetworkFit(data, start, graph, evaluate(start, data))

    def visit(at: Parameters) -> NetworkFit:
        nonlocal latest
        if latest.at is not at:
            latest = replace(latest, at=at, found=evaluate(at, data))
        return latest

    def objective(at: Parameters) -> tuple[float, Floats]:
        try:
            found = visit(at).found
        except np.linalg.LinAlgError:
            return np.inf, np.empty(0)
        by_table, by_A = _gradients(at, found, data)
        prior = np.vdot(at.B, at.B) - (np.log(at.d).sum() if at.restricted else 0.0)
        return found.value + prior / (2 * data.rows), np.concatenate(
            [by_table.flat[entries], by_A.ravel()]
        )

    def split(vector: Floats) -> tuple[Floats, Floats]:
        head, tail = vector[: len(entries)], vector[len(entries) :]
        return as_table(head, entries, size), tail.reshape(start.A.shape)

    def preconditioner(at: Parameters) -> Callable[[Floats], Floats]:
        curvature = visit(at).information
        inverse = positive_inverse(curvature.matrix(entries))

        def solve(gradient: Floats) -> Floats:
            by_table, by_A = split(gradient)
            step = inverse @ curvature.profiled(by_table, by_A).flat[entries]
            A = curvature.loadings_step(by_A) + curvature.absorbed(as_table(step, entries, size))
            return np.concatenate([step, A.ravel()])

        return solve

    best = minimize(
        objective,
        start,
        move=lambda at, step: moved(at, *split(step)),
        preconditioner=preconditioner,
        tolerance=effort[0] / data.rows,
        max_iterations=effort[1],
    )
    return visit(best.point)


def unrestricted(B: Floats, data: Standardised) -> Parameters:
    """A start: `mu` and `Psi` from the residuals where they are not overwritten, given `B`."""
    W, kept = np.eye(data.size) - B, data.shares[:, None] * ~data.hit
    mu = np.sum(kept * (data.means @ W.T), axis=0) / kept.sum(axis=0)
    Psi = W @ np.tensordot(data.shares, data.covariances, 1) @ W.T
    return Parameters(B, mu, np.linalg.cholesky(Psi), np.zeros(data.size))


def around(B: Floats, data: Standardised) -> NetworkFit:
    """The best `mu` and unrestricted `Psi` for a `B` that was found some other way."""
    return refine(unrestricted(B, data), np.zeros(B.shape, dtype=bool), data)


def _gradients(at: Parameters, found: Likelihood, data: Standardised) -> tuple[Floats, Floats]:
    """By the table and by `A`, with priors worth one row: a standard normal on each weight, which
    holds unidentified ones in bounds, and a barrier that keeps each noise variance off zero.
    """
    by_log_d = at.d * found.by_Psi.diagonal() - at.restricted / (2 * data.rows)
    table = np.hstack([found.by_B + at.B / data.rows, found.by_mu[:, None], np.diag(by_log_d)])
    return table, 2 * found.by_Psi @ at.A
