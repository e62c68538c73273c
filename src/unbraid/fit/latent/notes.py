"""What a latent fit says in plain words: how well it fits, and what the data cannot tell."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.errors import counted, listing
from unbraid.fit.latent.screening import Screening
from unbraid.latent.result.identification import Identification
from unbraid.latent.result.solution import Solution
from unbraid.model.base import NO_EFFECT, SEVERAL_TARGETS
from unbraid.model.latent import LatentModel
from unbraid.numerics.fdr import q_values

MISFIT_LEVEL = 0.01
CLOSE, ROUGH = 0.85, 0.5  # shares of the contexts' change explained
FAINT = 0.5  # reliability below which a row's score is more noise than signal


def verdict(contexts: pd.DataFrame) -> str:
    fitted = contexts.dropna(subset="fit")
    if contexts["q_value"].isna().all():
        return "No context had enough rows to be tested."
    if fitted.empty:
        return "No context differs from the control by more than sampling noise."
    rejected = fitted.index[q_values(fitted["fit_p_value"].to_numpy()) < MISFIT_LEVEL]
    if rejected.empty:
        return "The model fits well: no context departs from it by more than sampling noise."
    share = float(fitted["fit"].mean())
    worst = fitted.loc[rejected, "fit"].sort_values(kind="stable").index
    evidence = (
        f"it explains on average {share:.0%} of a context's change, and {len(rejected)} of "
        f"{counted(len(fitted), 'context')} depart from it by more than sampling noise, "
        f"most of all {listing(worst[:3])}"
    )
    if share >= CLOSE:
        return f"The model fits closely but not exactly: {evidence}."
    if share >= ROUGH:
        return f"The model fits only roughly: {evidence}. Treat the edges as leads to test."
    return f"The model fits poorly: {evidence}. Do not rely on the graph."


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


def cautions(
    screening: Screening,
    solution: Solution,
    known: Identification,
    latents: pd.DataFrame,
    contexts: pd.DataFrame,
    options: Mapping[str, Any],
) -> tuple[str, ...]:
    names, notes = latents.index, []
    if not solution.converged:
        notes.append(
            "The fit did not converge, because effects multiply up along the graph to hundreds of "
            "standard deviations. No edge could be tested, so none is reported."
        )
    if options["interventions"] == "soft":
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
    if len(forced := names[known.hit & ~known.shown]):
        notes.append(
            f"{listing(forced)} had no detectable effect, and has a latent only because "
            "`n_latents` asked for it. That latent may be noise."
        )
    if len(blurred := names[known.shown & ~known.isolated]):
        notes.append(
            f"No context hits {listing(blurred)} alone, so neither it nor the latents hit with it "
            "are identified."
        )
    if len(several := contexts.index[contexts["status"] == SEVERAL_TARGETS]):
        notes.append(f"More than one latent is hit by {listing(several)}.")
    if pairs := [
        f"{names[j]} -> {names[i]}"
        for i, j in np.argwhere(solution.doubtful & (solution.edges != 0))
    ]:
        notes.append(
            f"The direction of {listing(pairs)} is in doubt: the reverse fits almost as well."
        )
    if len(faint := names[latents["reliability"] < FAINT]):
        notes.append(
            f"In a single control row, the score of {listing(faint)} is more noise than signal. "
            "Compare groups of rows, and expect edges at these latents to be missed."
        )
    spare = screening.moments.width - len(names)
    if len(names) and spare and screening.workspace.is_noiseless:
        notes.append(
            f"The features also vary in {counted(spare, 'direction')} that no context changes. "
            "These may be latents that nothing hits, and their causes cannot be found."
        )
    if options["method"] == "projection":
        notes.append(
            "The projection method depends on the features' units, and selects edges by a cut on "
            "weight with no test. The default method is far more accurate."
        )
    return tuple(notes)
