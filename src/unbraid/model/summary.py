"""What `print(model)` shows: a screenful, whatever the model's size."""

import pandas as pd

from unbraid.base.errors import counted
from unbraid.base.plaintext import (
    MOST_NAMES,
    MOST_ROWS,
    aligned,
    bullets,
    paragraphs,
    shortened,
    some_names,
    wrapped,
)
from unbraid.model.base import CONTROL, FITTED, Model
from unbraid.model.features import detected_effects, notable, strongest_first, top_features
from unbraid.model.kinds import (
    as_confounded,
    contexts_by_target,
    hidden_table,
    is_ancestry,
)
from unbraid.model.latent import LatentModel


def summary(model: Model) -> str:
    """What was found, how well it fits, what is unidentified and what was left out."""
    sections = [
        [*wrapped(describe(model)), *wrapped(model.headline()), *wrapped(model.verdict)],
        _hidden_variables(model),
        _edges(model),
        _total_effects(model),
        bullets("Other contexts", _other_contexts(model)),
        bullets("What the data cannot tell", limits(model)),
        bullets("Left out or changed", [omission.message for omission in model.omissions]),
    ]
    return paragraphs(sections)


def describe(model: Model) -> str:
    """One line on the kind of model and the data behind it."""
    total = model.contexts["rows"].astype(float).sum()
    rows = counted(int(total), "row") if 0 < total < float("inf") else "exact moments"
    return (
        f"{model.kind.capitalize()} model of {counted(len(model.features), 'feature')}, "
        f"from {rows} in {counted(len(model.contexts), 'context')} (control: {model.control})."
    )


def limits(model: Model) -> list[str]:
    """The model's cautions, after a count of the edges that are not identified."""
    unsettled = len(model.edges) - int(model.edges["identified"].sum())
    # A confounded fit gives this count itself, with the intervention that would settle the most.
    if not unsettled or not isinstance(model, LatentModel):
        return list(model.cautions)
    count = (
        f"The interventions do not settle {unsettled:,} of {counted(len(model.edges), 'edge')}: "
        "other graphs explain the data as well, so these are not findings."
    )
    return [count, *model.cautions]


def _hidden_variables(model: Model) -> list[str]:
    rows, hits = [], contexts_by_target(model)
    for name, top in top_features(model, MOST_NAMES).items():
        settled = "" if hidden_table(model)["identified"][name] else "not identified"
        row = [shortened(name), some_names(list(notable(top).index)), settled]
        if isinstance(model, LatentModel):
            row.insert(1, some_names(hits[name], 3) or "no context")
        rows.append(row)
    if isinstance(model, LatentModel):
        return aligned(["Latent", "Hit by", "Top features", ""], rows, "latents")
    return aligned(["Confounder", "Top features", ""], rows, "confounders")


def _edge_rows(edges: pd.DataFrame) -> list[list[str]]:
    return [
        [
            f"{shortened(edge['cause'])} -> {shortened(edge['effect'])}",
            f"{edge['weight']:+.3g}"
            + (f" ± {edge['std_error']:.2g}" if edge["std_error"] > 0 else ""),
            f"in {edge['frequency']:.0%} of refits" if "frequency" in edge else "",
            "" if edge["identified"] else "not identified",
        ]
        for edge in edges.to_dict("records")
    ]


def _total_effects(model: Model) -> list[str]:
    """Where edges are unsettled, these are what the interventions do show."""
    if isinstance(model, LatentModel) or model.edges["identified"].all():
        return []
    rows = _edge_rows(detected_effects(as_confounded(model)))
    return aligned(["Total effect", "Weight", "", ""], rows, "total_effects")


def _edges(model: Model) -> list[str]:
    rows = _edge_rows(strongest_first(model, model.edges))
    if is_ancestry(model):
        unweighted = [[row[0], *row[2:]] for row in rows]
        return aligned(["Ancestry, not direct effects", "", ""], unweighted, "edges")
    return aligned(["Edge", "Weight", "", ""], rows, "edges")


def _other_contexts(model: Model) -> list[str]:
    others = model.contexts[~model.contexts["status"].isin([CONTROL, FITTED])]
    return [
        f"{str(status).capitalize()}: {some_names(list(group.index), MOST_ROWS)}"
        for status, group in others.groupby("status", observed=True)
    ]
