"""Pairs of different models that give the same moments in every context.

Sections and propositions are those of Squires et al. (2023). Latents are in its order, causes last.
"""

from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError
from unbraid.numerics.equations import peaks
from unbraid.simulate import ConfoundedTruth, LatentTruth, latent

Twins = tuple[LatentTruth, LatentTruth]

ROUNDING = 1e-12  # an entry this small beside its row's diagonal was cancelled by construction


def motivating_twins() -> Twins:
    """Section 1.1: with only the cause intervened on, an edge looks like no edge."""
    truth = LatentTruth(
        H=np.linalg.inv([[-2.0, 2.0], [2.0, -1.0]]),
        B0=np.array([[1.0, 1.0], [0.0, 1.0]]),
        Bk={"guide1": np.array([[1.0, 1.0], [0.0, 2.0]])},
    )
    return _twins(truth, truth.B0)


def missing_intervention_twins(n_latents: int = 3, seed: int = 0) -> Twins:
    """Proposition 5: no context hits latent 0, so it can be swapped for its noise term.

    The first has a complete graph. In the second, latent 0 has no parents.
    """
    if n_latents < 2:
        raise InputError(
            f"A latent needs another to be its parent: give 2 or more, not {n_latents}."
        )
    truth = latent(n_latents=n_latents, density=1, seed=seed)
    kept = {label: truth.Bk[label] for label, node in truth.targets.items() if node != 0}
    mixture = np.eye(n_latents)
    mixture[0] = truth.B0[0]
    return _twins(replace(truth, Bk=kept), mixture)


def variance_only_twins() -> Twins:
    """Appendix B: a context that changes only a latent's noise makes it look like a source."""
    truth = LatentTruth(
        H=np.eye(2),
        B0=np.array([[1.0, 1.0], [0.0, 1.0]]),
        Bk={
            "guide1": np.array([[2.0, 2.0], [0.0, 1.0]]),
            "guide2": np.array([[1.0, 1.0], [0.0, 2.0]]),
        },
    )
    return _twins(truth, truth.B0)


def soft_parameter_twins(amount: float = 1.0, seed: int = 0) -> Twins:
    """Appendix J.1: under soft interventions, any `amount` of a cause can join its effect."""
    truth = latent(n_latents=2, n_features=2, density=1, interventions="soft", seed=seed)
    return _twins(truth, np.array([[1.0, amount], [0.0, 1.0]]))


def soft_graph_twins(seed: int = 0) -> Twins:
    """Appendix J.2: under soft interventions, a triangle looks like the chain inside it."""
    truth = latent(n_latents=3, n_features=3, density=1, interventions="soft", seed=seed)
    (label,) = (label for label, node in truth.targets.items() if node == 0)
    equations = np.array([truth.B0[0], truth.Bk[label][0]])
    # Two free shares of latent 2 cancel its weight in both versions of latent 0's equation.
    inverse = np.eye(3)
    inverse[:2, 2] = np.linalg.solve(equations[:, :2], -equations[:, 2])
    return _twins(truth, np.linalg.inv(inverse))


def few_interventions_twins() -> tuple[ConfoundedTruth, ConfoundedTruth]:
    """The chain x1 -> x2 -> x3 and the fork x2 <- x1 -> x3, with only x1 intervened on.

    Their whole distributions agree, not just their moments: what x2 passes to x3 in the chain
    reaches x3 straight from x1 and the confounders in the fork. A context on x2 tells them apart.
    """
    chain = ConfoundedTruth(
        features=("x1", "x2", "x3"),
        A=np.array([[1.0, 0.0], [0.5, 1.0], [-1.0, 0.0]]),
        B=np.array([[0.0, 0.0, 0.0], [0.8, 0.0, 0.0], [0.0, 0.5, 0.0]]),
        noise_sd=np.array([0.5, 0.0, 0.5]),  # x2's own noise is the second confounder
        laws=("laplace", "uniform"),
        targets={"x1": ("x1",)},
    )
    substitution = np.eye(3)
    substitution[2] += chain.B[2]
    fork = np.eye(3) - substitution @ (np.eye(3) - chain.B)
    return chain, replace(chain, A=substitution @ chain.A, B=fork)


def _twins(truth: LatentTruth, mixture: Floats) -> Twins:
    return _with_latents(truth, np.eye(len(mixture))), _with_latents(truth, mixture)


def _with_latents(truth: LatentTruth, mixture: Floats) -> LatentTruth:
    """The same law of `x`, with latents `mixture @ z` in the paper's scaling."""
    mixture = mixture / peaks(mixture @ truth.H)[:, None]
    inverse = np.linalg.inv(mixture)

    def rewritten(matrix: Floats) -> Floats:
        rows = np.array([row @ inverse for row in matrix])  # so that equal rows stay equal
        diagonal = np.diag(rows)[:, None]
        return np.where(np.abs(rows / diagonal) > ROUNDING, rows * np.sign(diagonal), 0.0)

    return LatentTruth(
        H=mixture @ truth.H,
        B0=rewritten(truth.B0),
        Bk={label: rewritten(matrix) for label, matrix in truth.Bk.items()},
    )
