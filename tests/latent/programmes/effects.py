"""Screens known only by their effects, drawn straight from the gene-set model."""

from dataclasses import dataclass, field

import numpy as np

from unbraid.latent.programmes.estimate import Within, estimate_programmes
from unbraid.numerics.contrasts import of_means

FEATURES, SIZE, ERROR = 600, 40, 0.05


@dataclass
class Effects:
    """Programme `j` has the features from `j * SIZE` to itself. Context 0 is the control."""

    n_latents: int
    edges: dict = field(default_factory=dict)  # (cause, effect) -> weight
    seed: int = 0

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        self.direct = np.zeros((self.n_latents, FEATURES))
        for j in range(self.n_latents):
            signs = self.rng.choice([1, 1, -1], SIZE)
            self.direct[j, j * SIZE : (j + 1) * SIZE] = signs * self.rng.uniform(0.3, 0.8, SIZE)
        self.rows, self.own, self.parts = [np.zeros(FEATURES)], {}, {}

    @property
    def total(self):
        weights = np.zeros((self.n_latents,) * 2)
        for ends, weight in self.edges.items():
            weights[ends] = weight
        return np.linalg.inv(np.eye(self.n_latents) - weights) @ self.direct

    def add(self, hits=(), *, extra=(), own=None, parts=None):
        """A context that shifts programmes and `extra` features, both by position."""
        row = sum((size * self.total[j] for j, size in dict(hits).items()), np.zeros(FEATURES))
        for feature, size in dict(extra).items():
            row[feature] += size
        if own is not None:
            row[own] -= 1.5
            self.own[len(self.rows)] = own
        if parts is not None:
            self.parts[len(self.rows)] = parts
        self.rows.append(row)
        return len(self.rows) - 1

    def with_guides(self, guides=2, inert=4):
        for j in range(self.n_latents):
            for _ in range(guides):
                self.add({j: -self.rng.uniform(0.7, 1)})
        for _ in range(inert):
            self.add()
        return self

    def varying(self, factors):
        """What rows of unit noise add, if they also vary along the rows of `factors`."""
        pooled = factors.T @ factors + np.eye(FEATURES)
        return Within(np.zeros(FEATURES), pooled, 50_000, None)

    def fit(self, error=ERROR, control_error=ERROR / 2, within=None, most=None, floor=0.0):
        errors = np.full((len(self.rows), FEATURES), error)
        errors[0] = control_error
        means = np.array(self.rows) + errors * self.rng.normal(size=errors.shape)
        aimed = np.zeros(errors.shape, bool)
        aimed[list(self.own), list(self.own.values())] = True
        contrasts = of_means(means, errors**2, 0)
        self.found = estimate_programmes(
            contrasts,
            aimed,
            self.parts,
            within,
            fdr=0.01,
            interventions="auto",
            most=most,
            least_p_values=floor,
        )
        return self

    @property
    def planted(self):
        """The planted programme that each fitted latent is most like."""
        solution, total = self.found.solution, self.total
        fitted = solution.mixing @ np.linalg.inv(np.eye(len(solution.weights)) - solution.weights)
        return np.abs(total @ fitted / np.linalg.norm(total, axis=1)[:, None]).argmax(axis=0)

    def hit_by(self, context):
        mechanisms = self.found.solution.mechanisms
        return sorted(self.planted[new.node] for new in mechanisms if new.context == context)

    def graph(self, identified=True):
        return {
            (self.planted[edge.cause], self.planted[edge.effect])
            for edge in self.found.solution.edges
            if edge.identified or not identified
        }

    @property
    def size(self):
        return len(self.found.solution.weights)
