"""Read the latents, their equations and standard errors off the fitted likelihood."""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.algebra import critical, dots, power
from unbraid.latent.directions import best_cuts
from unbraid.latent.likelihood.information import Links
from unbraid.latent.likelihood.objective import geometry
from unbraid.latent.likelihood.optimum import information_on
from unbraid.latent.result.identification import identified
from unbraid.latent.result.solution import Edge, Mechanism, Solution, noise_factors
from unbraid.latent.search.links import settled_overlaps
from unbraid.latent.search.structure import Structure
from unbraid.latent.start.active import Active
from unbraid.numerics.moments import Moments

CLAMPED_VARIANCE = 1e-12  # of an intervened latent, so that a clamped one still has a `B_k`
UNDETERMINED = 1e-10  # share of a link's information below which its error is simply huge


@dataclass(frozen=True)
class ReadOff:
    """The latents of a fit. `loadings` (d, r) maps their noise terms to `u`."""

    active: Active
    structure: Structure
    leading: Ints  # each hit node's strongest mechanism
    total: Floats  # (d, d) total effects
    innovations: Floats  # its inverse
    loadings: Floats

    def solution(self, contexts: Ints, detected: Bools) -> Solution:
        """`contexts` numbers the active contexts as the solution should, and `detected` says which
        of them passed the test for an effect."""
        problem, fit = self.structure.problem, self.structure.fit
        total, loadings, (d, r) = self.total, self.loadings, self.loadings.shape
        weights = np.eye(d) - self.innovations
        if not problem.soft:
            weights = np.pad(fit.state.weights, ((0, d - len(self.leading)), (0, 0)))
        dual, forward = (
            power(loadings @ loadings.T, -1),
            fit.state.whitening @ self.active.whitening,
        )
        backward = np.linalg.inv(forward)
        places = {k: place for place, k in enumerate(self.structure.members)}
        mechanisms = [
            mechanism
            for k, (label, nodes) in enumerate(
                zip(contexts.tolist(), self.structure.targets, strict=True)
            )
            for mechanism in self._mechanisms(
                label, self.active.contexts[k : k + 1], nodes, places.get(k)
            )
        ]
        errors, z_scores = _standard_errors(self.structure, total, self.leading)
        edges = (total - np.eye(d) if problem.soft else weights) * (not fit.stranded)
        solution = Solution(
            mean=self.active.origin - backward @ fit.state.offset,
            mixing=backward @ loadings.T @ self.innovations,
            unmixing=total @ dual @ loadings @ forward,
            readout=total @ loadings @ forward,
            unmixing_noise=total @ (dual - np.eye(d)) @ total.T,
            noise_factors=backward @ noise_factors(np.eye(r) - loadings.T @ loadings),
            feature_noise=np.zeros(r),
            weights=weights,
            variances=np.ones(d),
            mechanisms=mechanisms,
            edges=[
                Edge(j, i, edges[i, j], errors[i, j], z_scores[i, j])
                for i, j in np.argwhere(edges).tolist()
            ],
            identified=np.ones(d, bool),
        )
        doubtful, uncut = self.structure.doubtful, _only_shifted(self.structure)
        return identified(solution, contexts[detected], doubtful, problem.interventions, uncut)

    def measure(self, label: int, moments: Moments, nodes: list[int]) -> list[Mechanism]:
        """The equations that a context outside the fit gives `nodes`, from the workspace."""
        return self._mechanisms(
            label, moments.mapped(self.active.whitening, self.active.origin), nodes, None
        )

    def _mechanisms(
        self, label: int, moments: Moments, nodes: list[int], place: int | None
    ) -> list[Mechanism]:
        """From the context's own mean and variance. `place` is its own in the problem, if any."""
        problem, state = self.structure.problem, self.structure.fit.state
        loadings, own = self.loadings, np.equal.outer(nodes, np.arange(len(self.total)))
        lengths = np.linalg.norm(loadings[nodes], axis=1)
        q, spread = loadings[nodes] / lengths[:, None], moments.covariances[0]
        # The part of its parents' effect that the context takes away from each target's noise term.
        cut = self.total[nodes] - own
        if place is not None:
            cut[0] = state.weights[place] if problem.soft else problem.cuts[place] * cut[0]
        elif problem.interventions == "auto":
            whole = q + _across(lengths[:, None] * (cut @ loadings), q)
            shares, information = best_cuts(q @ state.whitening, whole @ state.whitening, spread)
            partial = moments.counts[0] * information * (1 - shares) ** 2 > critical(1)
            cut *= np.where(partial, np.clip(shares, 0, 1), 1)[:, None]
        weights = (self.total[nodes] - own - cut) @ self.innovations
        pull = lengths[:, None] * (cut @ loadings)
        lengthwise, b = dots(pull, q), q + _across(pull, q)
        # The readouts are the targets themselves, so their means are known best.
        mean, readouts = state.whitening @ moments.means[0] + state.offset, b @ state.whitening
        means = self.total[:, nodes] @ np.linalg.lstsq(b @ loadings[nodes].T, b @ mean)[0]
        left = dots(readouts @ spread, readouts) + dots(pull, pull) - lengthwise**2 + 2 * lengthwise
        variances = np.maximum(1 - dots(cut, cut) + (left - 1) / lengths**2, CLAMPED_VARIANCE)
        return [
            Mechanism(label, node, float(means[node] - row @ means), float(variance), row)
            for node, variance, row in zip(nodes, variances, weights, strict=True)
        ]


def read_off(active: Active, structure: Structure) -> ReadOff:
    problem, state = structure.problem, structure.fit.state
    shape, d, r = geometry(problem, state), problem.n_nodes, len(state.offset)
    strength = problem.membership @ active.each.gains[structure.members]
    leading = np.where(problem.own.T[np.unique(problem.target)], strength, -np.inf).argmax(axis=1)
    # Soft interventions fix a latent only up to its ancestors. Of all those choices, take the one
    # for which its strongest context is perfect.
    total = np.eye(d)
    total[: len(leading)] = shape.total[leading]
    loadings = np.pad(np.sqrt(state.reliability)[:, None] * shape.directions, ((0, 0), (0, r - d)))
    return ReadOff(active, structure, leading, total, np.linalg.inv(total), loadings)


def _only_shifted(structure: Structure) -> Bools:
    """(d,) nodes with no parent and no change of variance: nothing shows that they were cut."""
    problem, fit = structure.problem, structure.fit
    node, d = problem.target[problem.mechanism], problem.n_nodes
    rows = 1 / (1 / problem.weights + 1 / problem.baseline.counts[0])
    changed = np.bincount(node, rows * np.log(fit.at.variances) ** 2 / 2, d)
    parents = np.bincount(problem.target, fit.state.edges.sum(axis=1), d)
    return (changed < critical(np.bincount(node, minlength=d).astype(float))) & (parents == 0)


def _across(vectors: Floats, directions: Floats) -> Floats:
    """Each vector less its part along its own unit direction."""
    return vectors - dots(vectors, directions)[:, None] * directions


def _standard_errors(structure: Structure, total: Floats, leading: Ints) -> tuple[Floats, Floats]:
    """Of the edges when latents have variance 1, by the delta method, and the weights' z-scores."""
    problem, state = structure.problem, structure.fit.state
    row, parent = np.nonzero(state.edges)
    child, errors = problem.target[row], np.full(total.shape, np.nan)
    if structure.fit.stranded or not len(row):
        return errors, errors
    links = Links.of(state.edges, state.overlapping & ~settled_overlaps(problem, structure.fit))
    information = information_on(problem, structure.fit, links)
    scale = np.sqrt(np.abs(np.diag(information)))
    inverse = power(information / scale / scale[:, None], -1, UNDETERMINED) / scale / scale[:, None]
    covariance, shown = total @ total.T, np.isin(row, leading)
    variance = np.diag(covariance)
    # How each weight moves each latent's log standard deviation.
    if problem.soft:
        by_weight = np.eye(len(total))[:, child] * total[:, parent] * shown / variance[:, None]
    else:
        by_weight = total[:, child] * covariance[:, parent] / variance[:, None]
    jacobian = np.eye(len(row)) + state.weights[row, parent, None] * (
        by_weight[parent] - by_weight[child]
    )
    spread = dots(jacobian @ inverse[: len(row), : len(row)], jacobian)
    errors[child[shown], parent[shown]] = np.sqrt(spread * variance[parent] / variance[child])[
        shown
    ]
    z_scores = np.full(total.shape, np.nan)
    raw = state.weights[row, parent] / np.sqrt(np.diag(inverse)[: len(row)])
    z_scores[child[shown], parent[shown]] = raw[shown]
    return errors, z_scores
