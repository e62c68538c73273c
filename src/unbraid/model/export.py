"""The files of a fit, and the report of a whole screen."""

import os
from dataclasses import replace

import networkx as nx
import pandas as pd

from unbraid.base.errors import InputError
from unbraid.base.files import all_or_nothing
from unbraid.base.findings import Findings
from unbraid.base.outputs import EFFECT_FILES, MODEL_FILES, REPORT
from unbraid.base.vocabulary import GENERAL
from unbraid.experiment.effects import Effects
from unbraid.model.base import Model
from unbraid.model.enrichment import GeneSets, with_enrichment
from unbraid.model.findings.common import vocabulary_for
from unbraid.model.findings.measured import measured_from
from unbraid.report.graph import graph_svg
from unbraid.report.page import Report, report_html, write_report
from unbraid.report.spreadsheet import write_rows, write_table
from unbraid.report.svg import xml_text

TOP_FEATURES = 100  # of each hidden variable, in top_features.csv


def write_results(
    model: Model,
    directory: str | os.PathLike[str],
    *,
    effects: Effects | None = None,
    gene_sets: GeneSets | None = None,
    report: bool = True,
) -> None:
    """Write the files of a fit: all of them, or none if anything goes wrong.

    With `effects`, the report also covers the features that the model left out.
    """
    findings = with_enrichment(model.findings(), gene_sets)
    if effects is not None:
        findings = replace(findings, measured=measured_from(effects, [findings]))
    with all_or_nothing(directory, replacing=MODEL_FILES) as new:
        model.save(new / "model.json")
        write_table(model.edges, new / "edges.csv")
        write_table(model.contexts.rename_axis("context"), new / "contexts.csv")
        write_table(model.loadings.rename_axis("feature"), new / "loadings.csv")
        write_table(findings.feature_table(TOP_FEATURES), new / "top_features.csv")
        if findings.enrichment is not None:
            write_table(findings.enrichment, new / "enrichment.csv")
        nx.write_graphml(_portable_graph(model), new / "graph.graphml")
        (new / "graph.svg").write_text(graph_svg(findings), encoding="utf-8")
        if report:
            (new / REPORT).write_text(report_html(Report.of(findings)), encoding="utf-8")


def write_effects(
    effects: Effects, directory: str | os.PathLike[str], *, format: str = "csv"
) -> None:
    """Write the long table of effects, as "csv" or "parquet", and the table by context."""
    if format not in ("csv", "parquet"):
        raise InputError(f"`format` must be 'csv' or 'parquet', not {format!r}.")
    with all_or_nothing(directory, replacing=EFFECT_FILES) as new:
        tables = (table.set_index(["context", "feature"]) for table in effects.tables())
        write_rows(tables, new / f"effects.{format}")
        write_table(effects.contexts, new / "effects_by_context.csv")


def write_screen_report(
    path: str | os.PathLike[str],
    *,
    effects: Effects | str,
    latent: Model | str,
    confounded: Model | str,
    gene_sets: GeneSets | None = None,
) -> None:
    """Write one report of a screen. In place of a part that could not run, give the reason."""
    models: dict[str, Findings | str] = {
        "latent": latent
        if isinstance(latent, str)
        else with_enrichment(latent.findings(), gene_sets),
        "confounded": confounded if isinstance(confounded, str) else confounded.findings(),
    }
    fitted = [part for part in models.values() if isinstance(part, Findings)]
    if isinstance(effects, str):
        vocabulary = fitted[0].vocabulary if fitted else GENERAL
        report = Report(vocabulary=vocabulary, effects=effects, models=models)
    else:
        measured = measured_from(effects, fitted)
        own = vocabulary_for(measured.fold_changes, {}, effects.contexts["rows"])
        report = Report(
            vocabulary=(fitted[0].vocabulary if fitted else own).sparing(measured.contexts),
            effects=measured,
            models={
                kind: part if isinstance(part, str) else replace(part, measured=measured)
                for kind, part in models.items()
            },
            # The report counts the features that move at its own, stricter q.
            by_context=effects.contexts.drop(columns="features_moved"),
            omissions=effects.omissions,
        )
    write_report(report, path)


def _portable_graph(model: Model) -> "nx.DiGraph[str]":
    """The graph without missing values, which GraphML readers spell in different ways."""
    graph = nx.relabel_nodes(model.to_networkx(), xml_text)
    for _, _, values in graph.edges(data=True):
        for name, value in list(values.items()):
            if pd.isna(value):
                del values[name]
            elif isinstance(value, str):
                values[name] = xml_text(value)
    return graph
