"""What a latent fit says in plain words: how well it fits, and what the data cannot tell."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from unbraid.base.errors import counted, listing
from unbraid.base.omission import Omission
from unbraid.experiment.experiment import Experiment
from unbraid.latent.detect.scope import Scope
from unbraid.latent.estimate import LatentEstimate, LatentOptions
from unbraid.latent.result.solution import ContextResults
from unbraid.limits import MIN_ROWS
from unbraid.model.base import NO_EFFECT, SEVERAL_TARGETS
from unbraid.model.latent import LatentModel
from unbraid.numerics.misfit import verdict

UNRELIABLE = 0.5  # reliability below which a row's score is more noise than signal


def latent_verdict(labels: Sequence[str], results: ContextResults, fdr: float) -> str:
    if np.isnan(results.q_values).all():
        return "No context had enough rows to be tested."
    if not len(fitted := np.flatnonzero(~np.isnan(results.explained))):
        if (results.q_values < fdr).any():
            return "Contexts move single features but no programme, so there is no fit to judge."
        return "No context differs from the control by more than sampling noise."
    judged = (results.fit_p_values, results.explained, results.distortion)
    return verdict([labels[k] for k in fitted.tolist()], *(part[fitted] for part in judged))


def control_cautions(model: LatentModel, rivals: list[str] | None) -> tuple[str, ...]:
    """`rivals` is None if the control was named."""
    if rivals is None:
        return ()
    if rivals:
        return (
            f"The control is ambiguous: {model.control!r} was used, but {listing(rivals)} would "
            "fit about as well and give other latents. Name the control.",
        )
    found = f"No control was named, and {model.control!r} was found to be it."
    if len(alike := model.contexts.index[model.contexts["status"] == NO_EFFECT]):
        found += f" Which one is ambiguous but does not matter: {listing(alike)} look the same."
    return (found,)


def latent_cautions(
    latents: pd.DataFrame, contexts: pd.DataFrame, mechanisms: pd.DataFrame, options: LatentOptions
) -> tuple[str, ...]:
    """Those that follow from a model's tables, whichever method made them."""
    names, notes = latents.index, []
    detected = mechanisms[contexts["q_value"][mechanisms["context"]].to_numpy() < options.fdr]
    shown = names.isin(detected["latent"])
    isolated = names.isin(detected.drop_duplicates("context", keep=False)["latent"])
    if options.soft:
        notes.append(
            "Soft interventions identify ancestry, not direct edges: a link says that one latent "
            "is upstream of another. Each latent is identified only up to its ancestors, so the "
            "links' weights are one choice among many that fit equally."
        )
    if len(unhit := names[~latents["intervened"]]):
        notes.append(
            f"No context hits {listing(unhit)}. Such a latent is not identified, and neither is "
            "any edge into its children. An intervention on it would settle them."
        )
    if len(forced := names[latents["intervened"] & ~shown]):
        notes.append(
            f"{listing(forced)} had no detectable effect, and has a latent only because "
            "`n_latents` asked for it. That latent may be noise."
        )
    if len(blurred := names[shown & ~isolated & ~latents["identified"]]):
        notes.append(
            f"No context hits {listing(blurred)} alone, so neither it nor the latents hit with it "
            "are identified."
        )
    if len(several := contexts.index[contexts["status"] == SEVERAL_TARGETS]):
        notes.append(f"More than one latent is hit by {listing(several)}.")
    if len(faint := names[latents["reliability"] < UNRELIABLE]):
        notes.append(
            f"In a single control row, the score of {listing(faint)} is more noise than signal. "
            "Compare groups of rows, and expect edges at these latents to be missed."
        )
    return tuple(notes)


def estimate_cautions(
    scope: Scope, found: LatentEstimate, options: LatentOptions
) -> tuple[str, ...]:
    """Those that come of fitting covariances."""
    notes, size = [], len(found.solution.weights)
    if not found.converged:
        notes.append(
            "The fit did not converge, because effects multiply up along the graph to hundreds of "
            "standard deviations. No edge could be tested, so none is reported."
        )
    spare = scope.workspace.basis.shape[1] - size
    if size and spare and scope.workspace.is_noiseless:
        notes.append(
            f"The features also vary in {counted(spare, 'direction')} that no context changes. "
            "These may be latents that nothing hits, and their causes cannot be found."
        )
    if options.method == "projection":
        notes.append(
            "The projection method depends on the features' units, and selects edges by a cut on "
            "weight with no test. The default method is far more accurate."
        )
    return tuple(notes)


def small_contexts(experiment: Experiment) -> tuple[Omission, ...]:
    small = tuple(np.array(experiment.contexts, object)[experiment.counts < MIN_ROWS])
    return (Omission(f"Contexts with fewer than {MIN_ROWS} rows were not fitted.", small),) * bool(
        small
    )


def scope_omissions(experiment: Experiment, scope: Scope) -> tuple[Omission, ...]:
    found = [
        *small_contexts(experiment),
        Omission(
            "Features that do not vary within any context were not used.",
            tuple(np.array(experiment.features, object)[~scope.varying]),
        ),
    ]
    return tuple(omission for omission in found if omission.names)


def junk_omissions(given: Experiment, kept: Experiment) -> tuple[Omission, ...]:
    if kept is given:
        return ()
    lost = given.counts - kept.counts
    message = (
        f"The fit left out {counted(int(lost.sum()), 'junk row')}, "
        "far outside the rest of these contexts."
    )
    return (Omission(message, tuple(np.array(given.contexts, object)[lost > 0])),)
