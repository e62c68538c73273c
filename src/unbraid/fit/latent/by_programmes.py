"""The gene-set estimator on an experiment: its inputs, and the statuses and notes of its model."""

from dataclasses import replace

import numpy as np
import pandas as pd

from unbraid.base.arrays import Bools, Floats
from unbraid.base.errors import InputError, counted, listing
from unbraid.base.names import find
from unbraid.experiment.experiment import Experiment
from unbraid.fit.arguments import one_thread
from unbraid.fit.latent.assembly import assemble
from unbraid.fit.latent.combinations import numbered_parts
from unbraid.fit.latent.notes import control_cautions, small_contexts
from unbraid.latent.estimate import LatentOptions
from unbraid.latent.programmes.dense import Counts
from unbraid.latent.programmes.estimate import (
    FEWEST_FOR_GENE_SETS,
    ProgrammeEstimate,
    Within,
    are_sparse,
    estimate_programmes,
)
from unbraid.latent.result.canonical import namesakes
from unbraid.latent.result.solution import ContextResults
from unbraid.limits import MIN_ROWS
from unbraid.model.latent import LATENT_LEFT_OUT, OWN_FEATURE, SINGLE_FEATURES, LatentModel
from unbraid.numerics.central import most_central
from unbraid.numerics.contrasts import Contrasts


def by_programmes(
    experiment: Experiment, options: LatentOptions, control: str | None
) -> LatentModel | None:
    """None where gene sets abstain, and covariances can decide alone."""
    # The covariances of counts move with their means, so alone they would give false edges.
    values = experiment.like_covariances
    if options.method == "projection":
        if experiment.has_moments and not experiment.is_pooled:
            return None
        raise InputError(
            "The projection method needs a covariance for each context, which effects alone and "
            "rows with several guides do not give. Use the default `method`."
        )
    if experiment.exact or (values and len(experiment.features) < FEWEST_FOR_GENE_SETS):
        return None
    experiment = experiment.against(control or _central(experiment))
    small = experiment.counts < MIN_ROWS
    contrasts, aimed = _without(experiment.contrasts, small), _aimed(experiment)
    if values and not are_sparse(contrasts, options.fdr):
        return None
    parts = numbered_parts(experiment, np.flatnonzero(~small))
    within, size = _within(experiment), len(experiment.features)
    if within is not None and (options.n_latents or 0) > size:
        raise InputError(f"With {size} features, `n_latents` cannot be {options.n_latents}.")
    with one_thread():
        found = estimate_programmes(
            contrasts,
            aimed,
            parts,
            within,
            fdr=options.fdr,
            interventions=options.interventions,
            most=options.n_latents,
            least_p_values=np.nan_to_num(experiment.shift_p_values)
            if experiment.has_replicates
            else 0.0,
            may_abstain=values,
        )
    if found is None:
        return None
    if within is not None and options.n_latents:
        found = replace(found, solution=found.solution.padded_to(options.n_latents))
    model = _model(experiment, found, aimed, small, options)
    return replace(
        model, cautions=control_cautions(model, None if control else []) + model.cautions
    )


def _central(experiment: Experiment) -> str:
    """Where effects are sparse, the control is the context nearest to the others' median."""
    enough = experiment.counts >= MIN_ROWS
    return experiment.contexts[most_central(experiment.means, experiment.pooled.diagonal(), enough)]


def _without(contrasts: Contrasts, contexts: Bools) -> Contrasts:
    """Nothing is then known of these contexts."""
    if not contexts.any():
        return contrasts
    out = contexts[:, None]
    return replace(
        contrasts,
        estimate=contrasts.estimate * ~out,
        variance=np.where(out, np.inf, contrasts.variance),
        z_scores=np.where(out, 0.0, contrasts.z_scores),
    )


def _aimed(experiment: Experiment) -> Bools:
    """Contexts x features."""
    aimed = np.zeros((len(experiment.contexts), len(experiment.features)), bool)
    names = sorted({name for targets in experiment.targets.values() for name in targets})
    places = dict(zip(names, find(names, experiment.features), strict=True))
    for k, label in enumerate(experiment.contexts):
        aimed[k, [j for name in experiment.targets.get(label, ()) for j in places[name]]] = True
    return aimed


def _within(experiment: Experiment) -> Within | None:
    if not experiment.has_moments:
        return None
    return Within(
        experiment.control_mean,
        experiment.pooled,
        experiment.n_rows,
        experiment.summarize if experiment.has_rows else None,
        Counts(experiment.counts, experiment.summarize, experiment.covariances)
        if experiment.is_counts
        else None,
    )


def _model(
    experiment: Experiment,
    found: ProgrammeEstimate,
    aimed: Bools,
    small: Bools,
    options: LatentOptions,
) -> LatentModel:
    labels, features = (np.array(v, object) for v in (experiment.contexts, experiment.features))
    results = replace(found.results, q_values=np.where(small, np.nan, found.results.q_values))
    unhit = ~np.isin(np.arange(len(labels)), [new.context for new in found.solution.mechanisms])
    single = unhit & found.apart.any(axis=1)
    statuses = {
        int(k): OWN_FEATURE if found.own_moved[k] else SINGLE_FEATURES
        for k in np.flatnonzero(single)
    }
    statuses |= dict.fromkeys(np.flatnonzero(unhit & found.beyond).tolist(), LATENT_LEFT_OUT)
    model = assemble(
        experiment,
        found.solution,
        results,
        options,
        statuses=statuses,
        signs=_signs(found, aimed, results),
    )
    rows, columns = np.nonzero(found.apart)
    feature_effects = pd.DataFrame(
        {
            "context": labels[rows],
            "feature": features[columns],
            "shift": found.apart[rows, columns],
            "own": aimed[rows, columns],
        }
    )
    return replace(
        model,
        shifts=model.shifts if experiment.has_moments else _across_gaps(model, experiment),
        feature_effects=feature_effects,
        cautions=model.cautions + _cautions(experiment, model, found, options),
        omissions=model.omissions + small_contexts(experiment),
    )


def _across_gaps(model: LatentModel, experiment: Experiment) -> pd.DataFrame:
    """The shifts, with a missing effect taken to be as the model expects, and not 0."""
    shifts, gaps = model.shifts.copy(), np.isinf(experiment.contrasts.variance)
    for k in np.flatnonzero(gaps.any(axis=1) & model.contexts["target"].notna().to_numpy()):
        label = experiment.contexts[k]
        expected = model.mixing.to_numpy() @ model.latent_moments([label])[0]
        shifts.loc[label] += model.readout.to_numpy() @ (expected * gaps[k])
    return shifts


def _signs(found: ProgrammeEstimate, aimed: Bools, results: ContextResults) -> Floats:
    """A latent moves under the context that names it as that context's own feature does. If that
    is not seen, it moves as most own features in the screen do, and otherwise falls.

    A weight then reads as one between the genes: positive if one activates the other.
    """
    solution, signs = found.solution, np.ones(len(found.solution.weights))
    shift = {(new.node, new.context): new.intercept for new in solution.mechanisms}
    own = np.sign(np.sum(found.apart, axis=1, where=aimed))
    for node, k in namesakes(solution, results).items():
        signs[node] = np.sign(shift[node, k]) * (own[k] or np.sign(own.sum()) or -1)
    return signs


def _cautions(
    experiment: Experiment, model: LatentModel, found: ProgrammeEstimate, options: LatentOptions
) -> tuple[str, ...]:
    notes = []
    if found.beyond.any():
        notes.append(
            "`n_latents` leaves out a programme that is moved by "
            f"{listing(model.contexts.index[found.beyond])}. Predictions lack it."
        )
    names, targets = model.latents.index, model.contexts["target"]
    if len(sums := names[names.isin(targets.iloc[found.on_sums])]):
        notes.append(
            f"{listing(sums)} is seen only in combinations of parts that were never run alone, so "
            "it may be several latents. Running those parts alone would settle it."
        )
    if (copies := found.forced & (found.results.q_values < options.fdr)).any():
        notes.append(
            f"{listing(targets.index[copies])} moves no programme of its own, and has a latent "
            "only because `n_latents` asked for it. Edges at that latent are leads."
        )
    if len(model.nodes) < (options.n_latents or 0):
        notes.append(
            f"`n_latents` is {options.n_latents}, but the contexts move only "
            f"{counted(len(model.nodes), 'programme')}, and these data can show no other latent."
        )
    dense = names[names.isin(targets.iloc[found.on_dense])]
    if len(dense) and len(names) > 1:
        notes.append(
            f"{listing(dense)} moves no clear set of features, so gene sets cannot show its "
            "causes. A missing edge into it says nothing, and a weight is a lower bound in size."
        )
    if model.nodes and not experiment.has_moments:
        notes.append(
            "Effects alone do not show how much a latent varies between rows, or whether a context "
            "cuts it from its causes. Weights are on the scale of each latent's strongest "
            "context, and predictions take every cut to be whole."
        )
    return tuple(notes)
