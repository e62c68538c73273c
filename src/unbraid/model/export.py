"""The files of a fit."""

import os

import networkx as nx
import pandas as pd

from unbraid.base.files import all_or_nothing
from unbraid.model.base import Model
from unbraid.report.graph import graph_svg
from unbraid.report.page import report_html
from unbraid.report.spreadsheet import write_table
from unbraid.report.svg import xml_text


def write_results(model: Model, directory: str | os.PathLike[str]) -> None:
    """Write the seven files of a fit: all of them, or none if anything goes wrong."""
    with all_or_nothing(directory) as new:
        findings = model.findings()
        graph = graph_svg(findings)
        model.save(new / "model.json")
        write_table(model.edges, new / "edges.csv")
        write_table(model.contexts.rename_axis("context"), new / "contexts.csv")
        write_table(model.loadings.rename_axis("feature"), new / "loadings.csv")
        nx.write_graphml(_portable_graph(model), new / "graph.graphml")
        (new / "graph.svg").write_text(graph, encoding="utf-8")
        (new / "report.html").write_text(report_html(findings, graph), encoding="utf-8")


def _portable_graph(model: Model) -> "nx.DiGraph[str]":
    """The graph without missing values, which GraphML readers spell in different ways."""
    graph = nx.relabel_nodes(model.to_networkx(), xml_text)
    for _, _, values in graph.edges(data=True):
        for name in [name for name, value in values.items() if pd.isna(value)]:
            del values[name]
    return graph
