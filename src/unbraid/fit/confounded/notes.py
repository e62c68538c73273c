"""What a confounded model says about itself in plain words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unbraid.base.errors import counted, listing
from unbraid.confounded.estimate import NetworkEstimate
from unbraid.confounded.result.findings import Standing
from unbraid.model.base import NO_EFFECT
from unbraid.model.confounded import ConfoundedModel
from unbraid.numerics import misfit

ROWS_A_FEATURE = 5  # with fewer rows than this for each feature, covariances are mostly noise

REASONS = {
    Standing.FINDING: "Intervening on {cause} moves {effect}, and no other measured feature that "
    "moves with {cause} can carry that.",
    Standing.NO_INTERVENTION: "No intervention moves {cause} apart from the other causes of "
    "{effect}, so this edge rests on the graph being sparse.",
    Standing.RIVAL: "{rival} moves with {cause} and could carry this effect on {effect}; an "
    "intervention on {rival} would tell.",
    Standing.TARGET_IN_DOUBT: "{cause} is only the likeliest target of a context that moves "
    "{effect}, and a rival target could be the cause.",
    Standing.PAST_KNOCKOUT: "The path through {rival} could carry this effect on {effect}, since "
    "the size of {rival}'s knockout was not measured.",
    Standing.AMONG_MOVES: "Contexts move the confounders, and features are too few to tell that "
    "from an effect of {cause} on {effect}.",
    Standing.NOT_BORNE_OUT: "Covariances suggest that {cause} acts on {effect}, but the "
    "interventions alone do not bear it out.",
    Standing.FLEETING: "The effect of {cause} on {effect} comes and goes as the other edges and "
    "the confounders are refitted.",
    Standing.WEAK: "Intervening on {cause} moves {effect} by no more than chance could among so "
    "many pairs.",
}


def reasons(names: Any, estimate: NetworkEstimate) -> list[str]:
    """A sentence for each edge, in the order of `np.nonzero(edges)`."""
    effects, causes = np.nonzero(estimate.solution.edges)
    found = zip(
        estimate.standings.standings, causes, effects, estimate.standings.rivals, strict=True
    )
    return [
        REASONS[standing].format(cause=names[cause], effect=names[effect], rival=names[rival])
        for standing, cause, effect, rival in found
    ]


def verdict(labels: Any, estimate: NetworkEstimate) -> str:
    if estimate.acted.sum() < 2:
        return "No intervention moved its target, so there is no graph whose fit could be judged."
    return misfit.verdict(list(labels[estimate.acted]), *estimate.goodness.of(estimate.acted))


def cautions(
    model: ConfoundedModel, estimate: NetworkEstimate, looped: Sequence[str]
) -> tuple[str, ...]:
    """`looped` names the edges that were left out for closing a cycle."""
    notes = [
        _unsettled(model),
        _unmoved(model),
        _knockouts(model),
        _moves(model),
        _off_targets(model),
        _rotation(model, estimate.is_trusted),
        _few_rows(model),
    ]
    if looped:
        notes.append(
            f"The effects show feedback. {counted(len(looped), 'edge')} that would close a loop "
            f"({listing(looped, 3)}) had to be left out; allow loops with `cycles`."
        )
    if not estimate.observed.whole.has_moments:
        notes.append(
            "Effects alone show only those confounders that most contexts move. A change that a "
            "few contexts share, as in cell cycle or cell-type mix, counts as edges or leads."
        )
    if not estimate.solution.explained:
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


def _knockouts(model: ConfoundedModel) -> str:
    if not model.knockouts:
        return ""
    return (
        f"The transcript of {listing(model.knockouts, 4)} moves less than what it acts on, as "
        "after a Cas9 knockout. Edges from there have a direction and a sign, but their weights "
        "assume that a knockout leaves a quarter of the activity. The `change` of each total "
        "effect assumes nothing."
    )


def _moves(model: ConfoundedModel) -> str:
    if model.confounder_moves.empty:
        return ""
    labels = model.confounder_moves.index
    return (
        f"The confounders differ from the control's in {counted(len(labels), 'context')} "
        f"({listing(labels, 4)}). What they carry is in `confounder_moves` and `total_effects`, "
        "and is no edge."
    )


def _off_targets(model: ConfoundedModel) -> str:
    if not len(labels := model.off_targets["context"].unique()):
        return ""
    return (
        f"{counted(len(model.off_targets), 'effect')} of {listing(labels, 4)} did not recur in "
        "other contexts on the same target. Such effects are in `off_targets`, and are no edges."
    )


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
        f"({listing(labels)}), so no edge rests on those rows."
    )


def _rotation(model: ConfoundedModel, trusted: bool) -> str:
    mixed = model.confounders[~model.confounders["identified"]]
    if mixed.empty:
        return ""
    if not trusted:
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
    if not 0 < rows < ROWS_A_FEATURE * len(model.features):
        return ""
    return (
        f"{counted(int(rows), 'row')} are few for {counted(len(model.features), 'feature')}: "
        "weights are shrunk toward zero, and only strong effects can show."
    )
