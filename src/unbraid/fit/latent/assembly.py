"""Attach names and tables to a solution in the features' space, whichever method found it."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from itertools import chain, count

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.experiment.experiment import Experiment
from unbraid.fit.latent.combinations import combination_table
from unbraid.fit.latent.notes import latent_cautions, latent_verdict
from unbraid.latent.estimate import LatentOptions
from unbraid.latent.result.canonical import canonical, leading_signs, namesakes
from unbraid.latent.result.solution import ContextResults, Solution
from unbraid.model.base import CONTROL, FITTED, NO_EFFECT, SEVERAL_TARGETS, TOO_FEW_ROWS
from unbraid.model.edges import edge_table
from unbraid.model.latent import LatentModel


def assemble(
    experiment: Experiment,
    solution: Solution,
    results: ContextResults,
    options: LatentOptions,
    *,
    statuses: Mapping[int, str] | None = None,
    signs: Floats | None = None,
) -> LatentModel:
    """Contexts are numbered as in `experiment`. `statuses` overrule what their mechanisms imply.

    Each latent is multiplied by its entry of `signs`, which by default makes its largest
    standardised loading positive.
    """
    labels, names = experiment.contexts, _names(experiment, solution, results)
    if signs is None:
        signs = leading_signs(solution, np.sqrt(experiment.variances[results.control]))
    solution, order = canonical(solution, names, signs)
    names = [names[i] for i in order]
    features, nodes = pd.Index(experiment.features), pd.Index(names, dtype=object)
    contexts = _context_table(experiment, solution, results, names, statuses or {})
    latents = pd.DataFrame(
        {
            "intervened": np.isin(range(len(names)), [new.node for new in solution.mechanisms]),
            "identified": solution.identified,
            "reliability": solution.reliability(),
        },
        nodes,
    )
    mechanisms = pd.DataFrame(
        [(labels[m.context], names[m.node], m.intercept, m.variance) for m in solution.mechanisms],
        columns=["context", "latent", "intercept", "variance"],
    ).astype({"intercept": float, "variance": float})
    fitted = (contexts["status"] != TOO_FEW_ROWS).to_numpy()
    shifts = (experiment.means[fitted] - solution.mean) @ solution.readout.T
    model = LatentModel(
        control=labels[results.control],
        preparation=experiment.preparation,
        mean=pd.Series(solution.mean, features),
        readout=pd.DataFrame(solution.readout, nodes, features),
        contexts=contexts,
        edges=_edge_table(solution, names, exact=experiment.exact),
        verdict=latent_verdict(labels, results, options.fdr),
        cautions=latent_cautions(latents, contexts, mechanisms, options),
        omissions=experiment.omissions,
        settings={"read": dict(experiment.settings or {}), "fit": asdict(options)},
        latents=latents,
        unmixing=pd.DataFrame(solution.unmixing, nodes, features),
        unmixing_noise=pd.DataFrame(solution.unmixing_noise, nodes, nodes),
        mixing=pd.DataFrame(solution.mixing, features, nodes),
        weights=pd.DataFrame(solution.weights.T, nodes, nodes),
        noise_variance=pd.Series(solution.variances, nodes),
        mechanisms=mechanisms,
        mechanism_weights=pd.DataFrame(
            np.reshape([m.weights for m in solution.mechanisms], (len(mechanisms), len(nodes))),
            columns=nodes,
        ),
        shifts=pd.DataFrame(shifts, pd.Index(labels)[fitted], nodes),
        noise_factors=pd.DataFrame(solution.noise_factors, features),
        feature_noise=pd.Series(solution.feature_noise, features),
    )
    return replace(model, combinations=combination_table(experiment, model))


def context_frame(experiment: Experiment, columns: Mapping[str, object]) -> pd.DataFrame:
    """A table with a row for each context, and its number of rows first."""
    rows = experiment.counts.astype(int if np.isfinite(experiment.counts).all() else float)
    return pd.DataFrame({"rows": rows, **columns}, pd.Index(experiment.contexts, name="context"))


def _names(experiment: Experiment, solution: Solution, results: ContextResults) -> list[str]:
    """Each latent takes the name of its strongest context, or of the one part that this adds."""
    names, strongest = [""] * len(solution.weights), namesakes(solution, results)
    absent = {
        node: [
            part
            for part in experiment.parts.get(experiment.contexts[k], ())
            if part not in experiment.contexts
        ]
        for node, k in strongest.items()
    }
    for node in sorted(strongest, key=lambda node: len(absent[node])):
        new = [part for part in absent[node] if part not in names]
        names[node] = _unused(
            new[0] if len(new) == 1 else experiment.contexts[strongest[node]], names
        )
    for node in [node for node, name in enumerate(names) if not name]:
        names[node] = _unused("not targeted", [*names, *experiment.contexts])
    return names


def _unused(name: str, taken: list[str]) -> str:
    candidates = chain([name], (f"{name} {n}" for n in count(2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def _context_table(
    experiment: Experiment,
    solution: Solution,
    results: ContextResults,
    names: list[str],
    statuses: Mapping[int, str],
) -> pd.DataFrame:
    hits: list[list[str]] = [[] for _ in experiment.contexts]
    for mechanism in solution.mechanisms:
        hits[mechanism.context].append(names[mechanism.node])
    known = {
        **dict.fromkeys(np.flatnonzero(np.isnan(results.q_values)).tolist(), TOO_FEW_ROWS),
        **dict.fromkeys(results.several, SEVERAL_TARGETS),
        **statuses,
        results.control: CONTROL,
    }
    by_hits = (NO_EFFECT, FITTED, SEVERAL_TARGETS)
    return context_frame(
        experiment,
        {
            "status": [known.get(k, by_hits[min(len(hit), 2)]) for k, hit in enumerate(hits)],
            "target": pd.array([hit[0] if hit else None for hit in hits], dtype=object),
            "effect_size": results.effect_sizes,
            "q_value": results.q_values,
            "fit": results.explained,
            "fit_p_value": results.fit_p_values,
            "other_targets": [", ".join(hit[1:]) for hit in hits],
        },
    )


def _edge_table(solution: Solution, names: list[str], *, exact: bool) -> pd.DataFrame:
    weights, errors, z_scores, listed, identified = np.zeros((5, len(names), len(names)))
    for edge in solution.edges:
        at = edge.cause, edge.effect
        weights[at], errors[at], z_scores[at] = edge.weight, edge.error * (not exact), edge.z_score
        listed[at], identified[at] = True, edge.identified
    table = edge_table(names, listed > 0, weights, errors, identified > 0, z_scores=z_scores)
    by_ends = {(names[edge.cause], names[edge.effect]): edge for edge in solution.edges}
    edges = [by_ends[ends] for ends in zip(table["cause"], table["effect"], strict=True)]
    return table.assign(
        evidence=pd.array([edge.evidence for edge in edges], dtype=object),
        reason=pd.array([edge.reason.format(*names) for edge in edges], dtype=object),
    )
