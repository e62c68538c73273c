"""Attach names, units and tables to a solution."""

from collections.abc import Mapping
from itertools import chain, count
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.fit.latent.notes import cautions, verdict
from unbraid.fit.latent.screening import Screening
from unbraid.latent.algebra import dots
from unbraid.latent.result.goodness import Goodness, goodness
from unbraid.latent.result.identification import identification
from unbraid.latent.result.solution import Solution
from unbraid.model.base import CONTROL, FITTED, NO_EFFECT, SEVERAL_TARGETS, TOO_FEW_ROWS
from unbraid.model.edges import edge_table
from unbraid.model.latent import LatentModel
from unbraid.numerics.closure import transitive_closure

NEGLIGIBLE_NOISE = 1e-9  # share of the control's variance below which a noise factor is rounding


def assemble(
    screening: Screening,
    solution: Solution,
    q: Floats,
    standing_in: Mapping[int, int],
    kurtosis: Floats,
    options: Mapping[str, Any],
) -> LatentModel:
    """`standing_in` maps a context that the method set aside to the one that it resembles."""
    experiment, workspace, labels = screening.experiment, screening.workspace, screening.labels
    solution = solution.also_for(standing_in).padded_to(options["n_latents"] or 0)
    fit = goodness(solution, screening.moments, kurtosis)
    solution, names = _canonical(screening, solution, fit)
    features, nodes = pd.Index(experiment.features), pd.Index(names, dtype=object)
    basis, (factors, feature_noise) = workspace.shortest_basis(), _noise(screening, solution)
    shifts = (screening.moments.means - solution.origin) @ solution.unmixing.T
    contexts = context_table(screening, q, fit, solution, names)
    known = identification(solution, q < options["fdr"], soft=options["interventions"] == "soft")
    reliability = np.minimum(dots(solution.readout @ solution.covariance, solution.readout), 1)
    latents = pd.DataFrame(
        {"intervened": known.hit, "identified": known.latents, "reliability": reliability}, nodes
    )
    errors = solution.errors.T * (0.0 if experiment.exact else 1.0)
    weights, z_scores = solution.edges.T, solution.z_scores.T
    edges = edge_table(names, weights != 0, weights, errors, known.edges.T, z_scores=z_scores)
    return LatentModel(
        control=labels[screening.control],
        preparation=experiment.preparation,
        mean=pd.Series(_control_mean(screening, solution), index=features),
        readout=pd.DataFrame(solution.readout @ basis.T, nodes, features),
        contexts=contexts,
        edges=edges,
        verdict=verdict(contexts),
        cautions=cautions(screening, solution, known, latents, contexts, options),
        omissions=experiment.omissions + screening.omissions,
        settings={"read": dict(experiment.settings or {}), "fit": dict(options)},
        latents=latents,
        unmixing=pd.DataFrame(solution.unmixing @ basis.T, nodes, features),
        unmixing_noise=pd.DataFrame(solution.unmixing_noise, nodes, nodes),
        mixing=pd.DataFrame(workspace.embedding @ solution.mixing, features, nodes),
        weights=pd.DataFrame(solution.weights.T, nodes, nodes),
        noise_variance=pd.Series(solution.variances, nodes),
        mechanisms=pd.DataFrame(
            [
                (labels[m.context], names[m.node], m.intercept, m.variance)
                for m in solution.mechanisms
            ],
            columns=["context", "latent", "intercept", "variance"],
        ).astype({"intercept": float, "variance": float}),
        mechanism_weights=pd.DataFrame(
            [m.weights for m in solution.mechanisms], columns=nodes, dtype=float
        ),
        shifts=pd.DataFrame(shifts, pd.Index(labels), nodes),
        noise_factors=pd.DataFrame(factors, features),
        feature_noise=pd.Series(feature_noise, features),
    )


def context_table(
    screening: Screening, q: Floats, fit: Goodness, solution: Solution, names: list[str]
) -> pd.DataFrame:
    hits: list[list[str]] = [[] for _ in q]
    for mechanism in solution.mechanisms:
        hits[mechanism.context].append(names[mechanism.node])
    status = [(NO_EFFECT, FITTED, SEVERAL_TARGETS)[min(len(hit), 2)] for hit in hits]
    for k in solution.set_aside:
        status[k] = SEVERAL_TARGETS
    status[screening.control] = CONTROL
    active = np.array([bool(hit) for hit in hits])
    table = pd.DataFrame(
        {
            "status": status,
            "target": pd.array([hit[0] if hit else None for hit in hits], dtype=object),
            "effect_size": np.where(np.isnan(q), np.nan, np.sqrt(fit.change)),
            "q_value": q,
            "fit": np.where(active, fit.explained, np.nan),
            "fit_p_value": np.where(active, fit.p_values, np.nan),
            "other_targets": [", ".join(hit[1:]) for hit in hits],
        },
        index=screening.labels,
    )
    return screening.for_all_contexts(table).fillna({"status": TOO_FEW_ROWS, "other_targets": ""})


def _canonical(
    screening: Screening, solution: Solution, fit: Goodness
) -> tuple[Solution, list[str]]:
    """Name each latent after its strongest context, put causes first, and fix scale and sign."""
    labels, names = screening.labels, [""] * len(solution.weights)
    contexts = [new.context for new in solution.mechanisms]
    ranked = sorted(
        solution.mechanisms,
        key=lambda new: (
            contexts.count(new.context) + (new.context in solution.set_aside),
            -fit.change[new.context],
        ),
    )
    for new in ranked:
        if not names[new.node]:
            names[new.node] = _unused(labels[new.context], names)
    for node in [node for node, name in enumerate(names) if not name]:
        names[node] = _unused("not targeted", names + labels)
    depth = transitive_closure(solution.weights != 0).sum(axis=1)
    order = np.array(sorted(range(len(names)), key=lambda i: (depth[i], names[i])), int)
    embedding = screening.workspace.embedding
    spread = np.sqrt(screening.experiment.variances[screening.usable[screening.control]])
    standardised = embedding @ solution.mixing / np.where(spread > 0, spread, np.inf)[:, None]
    signs = np.sign(standardised[np.abs(standardised).argmax(axis=0), np.arange(len(names))])
    factors = np.where(signs, signs, 1) / np.sqrt(np.diag(solution.latent_covariance()))
    return solution.rescaled(order, factors[order]), [names[i] for i in order]


def _unused(name: str, taken: list[str]) -> str:
    candidates = chain([name], (f"{name} {n}" for n in count(2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def _control_mean(screening: Screening, solution: Solution) -> Floats:
    measured = screening.experiment.means[screening.usable[screening.control]]
    return measured + screening.workspace.embedding @ solution.origin


def _noise(screening: Screening, solution: Solution) -> tuple[Floats, Floats]:
    """The features' noise covariance as factors and a diagonal."""
    workspace = screening.workspace
    diagonal: Floats = np.zeros(len(workspace.basis))
    noise = solution.covariance - solution.mixing @ solution.latent_covariance() @ solution.mixing.T
    if workspace.outside_p_values is not None and workspace.feature_noise is not None:
        diagonal = workspace.feature_noise
        noise = noise - workspace.basis.T * diagonal @ workspace.basis
    values, vectors = np.linalg.eigh(noise)
    kept = values > NEGLIGIBLE_NOISE
    return workspace.embedding @ vectors[:, kept] * np.sqrt(values[kept]), diagonal
