"""What `print(model)` shows: a screenful, whatever the model's size."""

import pandas as pd

from unbraid.base.findings import Findings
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


def summary(findings: Findings) -> str:
    """What was found, how well it fits, what is unidentified and what was left out."""
    sections = [
        [*wrapped(findings.description), *wrapped(findings.headline), *wrapped(findings.verdict)],
        _hidden_variables(findings),
        _edges(findings),
        _total_effects(findings),
        bullets("Other contexts", _other_contexts(findings)),
        bullets("What the data cannot tell", findings.cautions),
        bullets("Left out or changed", [omission.message for omission in findings.omissions]),
    ]
    return paragraphs(sections)


def _hidden_variables(findings: Findings) -> list[str]:
    rows, hits = [], findings.hits
    for name in findings.hidden.index:
        settled = "" if findings.hidden["identified"][name] else "not identified"
        row = [
            shortened(name),
            some_names(list(findings.notable_features(name, MOST_NAMES).index)),
            settled,
        ]
        if findings.joins_hidden:
            row.insert(1, some_names(hits[name], 3) or "no context")
        rows.append(row)
    if findings.joins_hidden:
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


def _total_effects(findings: Findings) -> list[str]:
    """Where edges are unsettled, these are what the interventions do show."""
    if findings.total_effects is None or findings.edges["identified"].all():
        return []
    effects, heading = findings.total_effects, "Weight"
    if "change" in effects:
        effects = effects.assign(weight=effects["change"], std_error=effects["change_error"])
        unit = findings.measured.unit if findings.measured else "change"
        heading = f"Observed ({unit})"
    return aligned(["Total effect", heading, "", ""], _edge_rows(effects), "total_effects")


def _edges(findings: Findings) -> list[str]:
    rows = _edge_rows(findings.edges)
    if findings.ancestry:
        unweighted = [[row[0], *row[2:]] for row in rows]
        return aligned(["Ancestry, not direct effects", "", ""], unweighted, "edges")
    return aligned(["Edge", "Weight", "", ""], rows, "edges")


def _other_contexts(findings: Findings) -> list[str]:
    others = findings.contexts.drop([findings.control, *findings.fitted])
    return [
        f"{str(status).capitalize()}: {some_names(list(group.index), MOST_ROWS)}"
        for status, group in others.groupby("status", observed=True)
    ]
