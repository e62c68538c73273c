"""The files of a fit, and tables that a spreadsheet opens safely."""

import os
import re

import networkx as nx
import pandas as pd

from unbraid.files import all_or_nothing, atomic
from unbraid.model.base import Model
from unbraid.report.graph import graph_svg
from unbraid.report.page import report_html
from unbraid.report.svg import xml_text

# What a spreadsheet would run as a formula. A negative number is not one.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)\s*[=+\-@]")


def write_results(model: Model, directory: str | os.PathLike[str]) -> None:
    """Write the seven files of a fit: all of them, or none if anything goes wrong."""
    with all_or_nothing(directory) as new:
        graph = graph_svg(model)
        model.save(new / "model.json")
        write_table(model.edges, new / "edges.csv")
        write_table(model.contexts.rename_axis("context"), new / "contexts.csv")
        write_table(model.loadings.rename_axis("feature"), new / "loadings.csv")
        nx.write_graphml(_portable_graph(model), new / "graph.graphml")
        (new / "graph.svg").write_text(graph, encoding="utf-8")
        (new / "report.html").write_text(report_html(model, graph), encoding="utf-8")


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write CSV atomically, with the index unless it merely numbers the rows.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    numbered = frame.index.name is None and pd.api.types.is_integer_dtype(frame.index)
    table = frame.copy(deep=False) if numbered else frame.reset_index(allow_duplicates=True)
    table.columns = pd.Index([_as_text(name) for name in table.columns], dtype=object)
    plain = all(str(name).isascii() for name in table.columns)
    for position, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = [_as_text(cell) for cell in table.iloc[:, position].tolist()]
            plain = plain and all(str(cell).isascii() for cell in cells)
            table.isetitem(position, pd.array(cells, dtype=object))
    with atomic(path) as scratch:
        # Excel reads UTF-8 only after a byte order mark. With CRLF, either in a cell is quoted.
        encoding = "utf-8" if plain else "utf-8-sig"
        table.to_csv(scratch, index=False, encoding=encoding, lineterminator="\r\n")


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _portable_graph(model: Model) -> "nx.DiGraph[str]":
    """The graph without missing values, which GraphML readers spell in different ways."""
    graph = nx.relabel_nodes(model.to_networkx(), xml_text)
    for _, _, values in graph.edges(data=True):
        for name in [name for name, value in values.items() if pd.isna(value)]:
            del values[name]
    return graph
