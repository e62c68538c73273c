"""What a confounded model says about itself in plain words."""

import pandas as pd

from unbraid.base.errors import counted, listing
from unbraid.model.base import NO_EFFECT
from unbraid.model.confounded import ConfoundedModel
from unbraid.numerics.fdr import q_values

MISFIT_LEVEL = 0.001  # strict, since a verdict of misfit casts doubt on everything else
POOR_SHARE = 1 / 3  # of contexts that misfit, from which the whole model is in doubt
ROWS_A_FEATURE = 5  # with fewer rows than this for each feature, covariances are mostly noise


def misfits(contexts: pd.DataFrame) -> "pd.Index[str]":
    """The contexts that depart from the model, least explained first."""
    rejected = q_values(contexts["fit_p_value"].to_numpy()) < MISFIT_LEVEL
    return contexts[rejected].sort_values("fit", kind="stable").index


def confounders_in_doubt(contexts: pd.DataFrame) -> bool:
    """Without a graph that fits, whatever the model misses is taken up by confounders."""
    tested = contexts["fit_p_value"].count()
    return tested < 2 or len(misfits(contexts)) >= POOR_SHARE * tested


def verdict(model: ConfoundedModel) -> str:
    tested = model.contexts.dropna(subset="fit_p_value")
    if len(tested) < 2:
        return "No intervention moved its target, so there is no graph whose fit could be judged."
    if (rejected := misfits(tested)).empty:
        return "The model fits well: no context departs from it by more than sampling allows."
    where = f"{len(rejected)} of {counted(len(tested), 'context')} ({listing(rejected, 4)})"
    if len(rejected) < POOR_SHARE * len(tested):
        return (
            f"The model fits most contexts, but it misses part of what happens in {where}. "
            "They may have other targets too: doubt the edges that leave their targets."
        )
    feedback = "" if model.settings["fit"]["cycles"] else " may have feedback (see `cycles`), or"
    return (
        f"The model fits poorly: the data depart from it in {where}. The system{feedback} may not "
        "be linear, or interventions may act on more than their targets. Treat edges as tentative."
    )


def cautions(model: ConfoundedModel, explained: bool) -> tuple[str, ...]:
    """`explained` says whether the confounders account for the residuals' correlations."""
    notes = [_unsettled(model), _unmoved(model), _rotation(model), _few_rows(model)]
    if not explained:
        notes.append(
            f"The features are more entangled than {counted(len(model.confounders), 'confounder')} "
            "can explain, so the loadings are rough. The graph was fitted without relying on them."
        )
    if model.settings["fit"]["method"] == "tensor":
        notes.append(
            f"The tensor method keeps weights above {model.settings['fit']['cut']:g} standard "
            "deviations and gives no errors. Unless rows are very many, most of them are noise."
            * bool(model.contexts["rows"].lt(float("inf")).all())
        )
    return tuple(note for note in notes if note)


def _unsettled(model: ConfoundedModel) -> str:
    if model.edges["identified"].all():
        return ""
    note = "Edges that are not identified rest on sparsity alone; `total_effects` does not."
    if model.next_interventions.empty:
        return note
    best = model.next_interventions.iloc[0]
    return f"{note} Intervening on {best['feature']!r} would settle the most: {best['settles']:,}."


def _unmoved(model: ConfoundedModel) -> str:
    labels = model.contexts.index[model.contexts["status"] == NO_EFFECT]
    if labels.empty:
        return ""
    return (
        f"In {counted(len(labels), 'context')} the intervention did not move its target "
        f"({listing(labels)}), so those rows were left out."
    )


def _rotation(model: ConfoundedModel) -> str:
    mixed = model.confounders[~model.confounders["identified"]]
    if mixed.empty:
        return ""
    if confounders_in_doubt(model.contexts):
        return (
            "Without a graph that fits, confounders also stand in for missing edges and for "
            "effects that are not linear. Neither their number nor their loadings are findings."
        )
    reason = "look Gaussian"
    if mixed["kurtosis"].isna().all():
        reason = "are known only by their covariances"
    return (
        f"{len(mixed)} of {counted(len(model.confounders), 'confounder')} {reason}, so only the "
        "span of their loadings is identified: any rotation of them fits as well."
    )


def _few_rows(model: ConfoundedModel) -> str:
    rows = model.contexts["rows"][model.contexts["fit_p_value"].notna()].sum()
    if rows >= ROWS_A_FEATURE * len(model.features):
        return ""
    return (
        f"{counted(int(rows), 'row')} are few for {counted(len(model.features), 'feature')}: "
        "weights are shrunk toward zero, and only strong effects can show."
    )
