"""Cell Ranger's `outs/` and its `.h5`, which holds genes x cells by column: cells by row."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from scipy import sparse

from unbraid.base.errors import InputError
from unbraid.sources.location import Location
from unbraid.sources.matrices import DiskMatrix, matrix_source
from unbraid.sources.row_info import RowInfo
from unbraid.sources.source import Matrix, Request, Source
from unbraid.sources.stores import opened

FILTERED = re.compile(r"outs|(sample_)?filtered_(feature|gene)_bc_matri(x|ces)(_h5)?(\.h5)?")
# The columns of `var`, and where they are from version 3 on and before it.
FEATURE_COLUMNS = {
    "name": ("features/name", "gene_names"),
    "gene_ids": ("features/id", "genes"),
    "feature_types": ("features/feature_type",),
    "target_gene_name": ("features/target_gene_name",),
}


def filtered_matrix(entries: list[Location]) -> Location | None:
    """The way to the matrix of called cells, if these are the entries of a run or its `outs/`."""
    found = [entry for entry in entries if FILTERED.fullmatch(entry.name.name)]
    return max(found, key=lambda entry: entry.name.suffix == ".h5", default=None)


def guide_call_files(matrix: Location) -> list[Location]:
    """The tables in `outs/crispr_analysis/`."""
    folders = [outs / "crispr_analysis" for outs in (matrix.parent, matrix.parent.parent)]
    return [file for folder in folders if folder.path.is_dir() for file in folder.contents()]


def matrix_groups(location: Location) -> list[str]:
    """The groups that hold a matrix: "matrix", or before version 3 one for each genome."""
    with opened(location) as root:
        groups = [name for name in root if not hasattr(root[name], "shape")]
        return [name for name in groups if "barcodes" in root[name] and "indptr" in root[name]]


def cell_ranger_source(location: Location, request: Request) -> Source:
    groups = matrix_groups(location)
    with opened(location) as root:
        var = pd.concat([_features(root[group]) for group in groups])
        barcodes = pd.Index(root[groups[0]]["barcodes"].asstr("utf-8")[:])
        for group in groups[1:]:
            if not barcodes.equals(pd.Index(root[group]["barcodes"].asstr("utf-8")[:])):
                raise InputError(
                    f"{location.origin} lists other cells for {group!r} than for {groups[0]!r}. "
                    "Give the unfiltered file, or the folder of one genome's matrix."
                )
    matrix = DiskMatrix(partial(_open_matrix, location, groups))
    return matrix_source(matrix, RowInfo(names=barcodes), var, request, location.origin)


def _features(group: Any) -> pd.DataFrame:
    columns = {
        heading: group[path].asstr("utf-8")[:]
        for heading, paths in FEATURE_COLUMNS.items()
        for path in paths
        if path in group
    }
    return pd.DataFrame(columns).set_index("name")


@dataclass(frozen=True)
class _Genomes:
    """The genomes' matrices side by side, to be sliced by row as a `sparse_dataset` is."""

    groups: list[Any]
    format = "csr"

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.groups[0]["shape"][1]), sum(int(g["shape"][0]) for g in self.groups)

    @property
    def nnz(self) -> int:
        return sum(len(group["data"]) for group in self.groups)

    def __getitem__(self, rows: slice) -> Matrix:
        pieces = []
        for group in self.groups:
            pointers = group["indptr"][rows.start : rows.stop + 1]
            entries = slice(int(pointers[0]), int(pointers[-1]))
            arrays = (group["data"][entries], group["indices"][entries], pointers - pointers[0])
            pieces.append(sparse.csr_matrix(arrays, (len(pointers) - 1, int(group["shape"][0]))))
        return sparse.hstack(pieces, format="csr") if len(pieces) > 1 else pieces[0]


@contextmanager
def _open_matrix(location: Location, groups: list[str]) -> Iterator[_Genomes]:
    with opened(location) as root:
        yield _Genomes([root[group] for group in groups])
