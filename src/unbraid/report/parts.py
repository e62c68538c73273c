"""The parts of a report: the measured effects, and each model. Each has figures and tables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.errors import counted
from unbraid.base.findings import DETECTED, Findings, LatentShifts, MeasuredEffects
from unbraid.base.plaintext import some_names
from unbraid.report import sentences
from unbraid.report.charts import feature_panels, fit_chart
from unbraid.report.evidence import evidence
from unbraid.report.graph import MOST_LABELLED, graph_svg
from unbraid.report.heatmap import BLOCK_ROWS, MOST_COLUMNS, heat_map_panels
from unbraid.report.maps import HeatMap, edge_map, effect_map, model_map
from unbraid.report.svg import to_svg
from unbraid.report.tables import Table, Tables

TOP_FEATURES = 8
MOST_FINDINGS = 6  # of each kind, so that the opening stays short
MOST_EDGES = 1_500  # each with its sentence and pictures
MOST_LINES = 30_000  # of any other table of a model, which keeps a page under 20 MB
SHOWN_ENRICHMENT = 0.05  # the q-value up to which a gene set is named

DETAILS = {
    "combinations": "Combinations",
    "feature_effects": "Effects on single features",
    "off_targets": "Off-target effects",
    "confounder_moves": "Confounders that contexts move",
    "next_interventions": "Where to intervene next",
}


def effects_part(
    effects: MeasuredEffects, by_context: pd.DataFrame | None, tables: Tables
) -> dict[str, Any]:
    """`by_context` has more columns for the table of contexts."""
    tables.positions("context", effects.contexts)
    tables.positions("feature", effects.features)
    note = (
        f"This screen is large, so the report keeps {counted(len(effects.pairs), 'effect')} of "
        f"{len(effects.contexts) * len(effects.features):,}: those with q up to {DETECTED}, or "
        "each context's clearest if those are too many. `unbraid effects` writes them all."
    )
    named = effects.pairs.assign(
        context=pd.Categorical.from_codes(effects.pairs["context"], pd.Index(effects.contexts)),
        feature=pd.Categorical.from_codes(effects.pairs["feature"], pd.Index(effects.features)),
    )
    named = named.iloc[np.lexsort([-named["estimate"].abs(), named["q_value"]])]
    tables.add(
        "effects",
        Table("effects", "Measured effects", named, note=note * (not effects.complete)),
        {"effect": _effect_unit(effects)},
    )
    summary = _by_context(effects, by_context)
    faint = ~(summary["q_value"] <= DETECTED).to_numpy()
    tables.add(
        "by_context",
        Table("by_context", "As measured", summary, faint, about="context"),
        {"effect": _effect_unit(effects)},
    )
    return {
        "unit": effects.unit,
        "complete": effects.complete,
        "note": note * (not effects.complete),
        "tested": len(effects.contexts),
        "measured": len(effects.features),
        "moving": summary[~faint].to_dict("records"),
        "heat_map": _panels(effect_map(effects, tables.vocabulary, BLOCK_ROWS, MOST_COLUMNS)),
    }


def _by_context(effects: MeasuredEffects, more: pd.DataFrame | None) -> pd.DataFrame:
    found, names = effects.detected, np.array(effects.features, dtype=object)
    table = effects.tally.copy()
    for title, sign in (("lowered", -1), ("raised", 1)):
        top = found[sign * found["estimate"] > 0].groupby("context").head(sentences.NAMED_FEATURES)
        table[title] = (
            pd.Series(names[top["feature"]]).groupby(top["context"].to_numpy()).agg(", ".join)
        )
    table.insert(0, "context", effects.contexts)
    table = table if more is None else table.join(more, on="context")
    return table.iloc[np.lexsort([table["q_value"], -(table["lowers"] + table["raises"])])]


def opening(findings: Findings) -> dict[str, Any]:
    """What the first screen says of one model."""
    shown = findings.hidden.index[:MOST_FINDINGS]
    return {
        "findings": findings,
        "hidden": [
            {
                "name": name,
                "title": sentences.title(findings, name),
                "sentence": sentences.about_hidden(findings, name),
                "identified": findings.hidden["identified"][name],
            }
            for name in shown
        ],
        "edges": [
            _edge(findings, row) for row in findings.edges.head(MOST_FINDINGS).to_dict("records")
        ],
        "total_effects": [
            sentences.about_total(findings, row["cause"], row["effect"], row["weight"])
            for row in _leading_totals(findings)
        ],
        "settled": int(findings.edges["identified"].sum()),
        "graph": graph_svg(findings),
    }


def model_part(findings: Findings, tables: Tables) -> dict[str, Any]:
    """The opening, the figures and the views of one model. Its tables go to `tables`."""
    noun, node = findings.hidden_noun, _node_kind(findings)
    tables.positions("feature", findings.total.index)
    tables.positions(noun, findings.hidden.index)
    rows = findings.edges.head(MOST_EDGES).to_dict("records")
    edges = [_edge(findings, row) for row in rows]
    blanks = {
        "hidden": noun,
        "node": node,
        "target": "latent" if findings.joins_hidden else "text",
        "targets": "latents" if findings.joins_hidden else "text",
        "weight": _weight_unit(findings),
        "effect": _effect_unit(findings.measured),
    }
    for table in _tables(findings, edges):
        tables.add(f"{findings.kind}-{table.kind}", table, blanks)
    panels = feature_panels(findings, TOP_FEATURES)
    tangled = (
        findings.edges["identified"].sum() > MOST_LABELLED and len(findings.nodes) <= MOST_COLUMNS
    )
    return opening(findings) | {
        "panels": [
            {
                "svg": to_svg(panel, f"Top features of {name}"),
                "name": name,
                "identified": findings.hidden["identified"][name],
                "sets": _enriched(findings, name),
            }
            for name, panel in panels.items()
        ],
        "heat_map": _panels(model_map(findings)),
        "edge_map": _panels(edge_map(findings)) if tangled else [],
        "fit_chart": to_svg(fit_chart(findings), "How well each change is explained"),
        "details": {name: DETAILS[name] for name, table in findings.details.items() if len(table)},
        "views": {
            noun: {name: sentences.about_hidden(findings, name) for name in findings.hidden.index},
            f"{node}-edge": {
                edge["edge"]: evidence(findings, row) for edge, row in zip(edges, rows, strict=True)
            },
        },
    }


def _leading_totals(findings: Findings) -> list[dict[Any, Any]]:
    """The strongest total effect of each of the first few causes."""
    if findings.total_effects is None:
        return []
    return findings.total_effects.drop_duplicates("cause").head(3).to_dict("records")


def _edge(findings: Findings, row: dict[Any, Any]) -> dict[str, Any]:
    cause, effect = row["cause"], row["effect"]
    return {
        "kind": f"{_node_kind(findings)}-edge",
        "edge": sentences.edge_name(cause, effect),
        "title": sentences.edge_name(*(sentences.title(findings, end) for end in (cause, effect))),
        "verdict": "finding" if row["identified"] else "lead",
        "reason": sentences.reason(findings, row),
        "sentence": sentences.about_edge(findings, row),
    }


def _tables(findings: Findings, edges: list[dict[str, Any]]) -> Iterator[Table]:
    noun, model = findings.hidden_noun, "latent model" if findings.joins_hidden else "network"
    yield _edge_table(findings, edges)
    yield _context_table(findings, f"In the {model}")
    hidden = findings.hidden.rename_axis(noun).reset_index()
    yield Table("hidden", f"How well each {noun} is known", hidden, about=noun)
    each = MOST_LINES // max(len(hidden), 1)
    note = f"Only the top {each:,} features of each {noun} are listed." * (
        each < len(findings.total)
    )
    yield Table(
        "features",
        f"Features of {noun}s",
        findings.feature_table(each).sort_values("rank", kind="stable"),
        note=note,
    )
    if findings.shifts:
        yield _shift_table(findings.shifts, findings.control)
    if findings.total_effects is not None:
        columns = [
            "cause",
            "effect",
            "change",
            "change_error",
            "direct",
            "indirect",
            "total",
            "std_error",
            "q_value",
        ]
        yield _first("total_effects", "Total effects", findings.total_effects.filter(columns))
    if findings.enrichment is not None:
        passing = findings.enrichment[findings.enrichment["q_value"] <= SHOWN_ENRICHMENT]
        yield _first("enrichment", "Gene sets", passing, MOST_EDGES)
    for name, frame in findings.details.items():
        yield _first(name, DETAILS[name], frame)


def _edge_table(findings: Findings, edges: list[dict[str, Any]]) -> Table:
    shown = findings.edges.head(len(edges)).reset_index(drop=True)
    words = pd.DataFrame(edges, columns=["edge", "verdict", "reason", "sentence"])
    weights = [] if findings.ancestry else ["direct", "std_error", "indirect", "total"]
    numbers = shown.filter([*weights, "q_value", "evidence", "frequency"])
    frame = pd.concat([shown[["cause", "effect"]], words, numbers], axis="columns")
    note = _cut_note(len(shown), len(findings.edges))
    return Table("edges", "Edges", frame, ~shown["identified"].to_numpy(bool), note, "edge")


def _context_table(findings: Findings, title: str) -> Table:
    contexts = findings.contexts.rename_axis("context").reset_index()
    labels = contexts["context"]
    faint = ~labels.isin([findings.control, *findings.active, *findings.narrow]).to_numpy()
    size = contexts["effect_size"].astype(float).fillna(0.0)
    order = np.lexsort(
        np.array([-size, labels.isin(findings.untested), faint, labels != findings.control])
    )
    return Table("contexts", title, contexts.iloc[order], faint[order], about="context")


def _shift_table(whole: LatentShifts, control: str) -> Table:
    shifts = whole.mean.drop(control, errors="ignore")
    tables = shifts, whole.std_error, whole.clear
    shift, error, clear = (table.loc[shifts.index].to_numpy(float).ravel() for table in tables)
    order = np.argsort(-np.abs(shift), kind="stable")[:MOST_LINES]
    context, latent = np.divmod(order, max(shifts.shape[1], 1))
    frame = pd.DataFrame(
        {
            "context": shifts.index[context],
            "latent": shifts.columns[latent],
            "shift": shift[order],
            "std_error": error[order],
        }
    )
    faint = np.isnan(clear[order])
    return Table("shifts", "Shifts of latents", frame, faint, _cut_note(len(frame), len(shift)))


def _first(kind: str, title: str, frame: pd.DataFrame, most: int = MOST_LINES) -> Table:
    return Table(kind, title, frame.head(most), note=_cut_note(most, len(frame)))


def _cut_note(kept: int, total: int) -> str:
    return f"Only the strongest {kept:,} of {total:,} are listed. The model has all." * (
        kept < total
    )


def _enriched(findings: Findings, name: str) -> str:
    if (table := findings.enrichment) is None:
        return ""
    passing = table[table["q_value"] <= SHOWN_ENRICHMENT]
    return some_names(list(passing.loc[passing[findings.hidden_noun] == name, "gene_set"]), 2)


def _node_kind(findings: Findings) -> str:
    return "latent" if findings.joins_hidden else "feature"


def _effect_unit(effects: MeasuredEffects | None) -> str:
    if effects and effects.fold_changes:
        return "The log2 fold change against the control: -1 is half, and +1 is double"
    return "The difference from the control's mean, in the feature's own unit"


def _weight_unit(findings: Findings) -> str:
    if findings.joins_hidden:
        return "SD of the control"
    if findings.measured and findings.measured.fold_changes:
        return "log2 fold changes, so for a doubling of the cause"
    return "the features' own units"


def _panels(shown: HeatMap) -> list[str]:
    return [to_svg(panel, shown.meaning) for panel in heat_map_panels(shown)]
