"""Matrices and label columns inside HDF5 files and Zarr stores, read a slice at a time."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from unbraid.base.errors import InputError
from unbraid.sources.location import Location
from unbraid.sources.matrices import RowInfo, Span, block_rows, part_bounds
from unbraid.sources.regroup import Entries, regroup
from unbraid.sources.source import BLOCK_CELLS, Matrix, Tags, reading


@contextmanager
def opened(location: Location) -> Iterator[Any]:
    """The root group."""
    with reading(location.origin, RuntimeError, IndexError):
        if location.path.is_dir():
            import zarr

            yield zarr.open_group(location.path, mode="r")
        elif location.name.name == location.path.name:
            import h5py

            with h5py.File(location.path, "r") as root:
                yield root
        else:
            raise InputError(f"{location.origin} cannot be read compressed. Decompress it first.")


def stored_spans(
    location: Location, element: str, shape: tuple[int, int], layout: str
) -> list[Span]:
    """`layout` is "array", "csr_matrix" or "csc_matrix", as AnnData calls them."""
    with opened(location) as root:
        stored = root[element]["data"].shape[0] if layout != "array" else None
        if layout == "csc_matrix":
            return regroup(_column_entries(root[element]), shape, stored or 0)
    step = block_rows(shape, stored)
    return [
        Span(start, stop, partial(_slices, element, shape[1], range(start, stop, step)), location)
        for start, stop in part_bounds(shape[0], step)
    ]


def _slices(element: str, width: int, starts: range, location: Location) -> Iterator[Matrix]:
    with opened(location) as root:
        node = root[element]
        for start in starts:
            stop = min(start + starts.step, starts.stop)
            if hasattr(node, "shape"):
                yield node[start:stop]
                continue
            pointers = node["indptr"][start : stop + 1]
            entries = slice(int(pointers[0]), int(pointers[-1]))
            pointers = (pointers - pointers[0]).astype(np.int32)
            indices = node["indices"][entries].astype(np.int32, copy=False)
            matrix = sparse.csr_array(
                (node["data"][entries], indices, pointers), shape=(stop - start, width)
            )
            matrix.check_format()  # SciPy's kernels trust the indices
            yield matrix


def _column_entries(node: Any) -> Iterator[Entries]:
    pointers = node["indptr"][:]
    for start in range(0, int(pointers[-1]), BLOCK_CELLS):
        stop = min(start + BLOCK_CELLS, int(pointers[-1]))
        columns = np.repeat(np.arange(len(pointers) - 1), np.diff(pointers.clip(start, stop)))
        yield node["indices"][start:stop], columns, node["data"][start:stop]


def read_column(node: Any, rows: slice = slice(None)) -> Any:
    """A slice of a column of an AnnData table, as something pandas takes."""
    if hasattr(node, "shape"):
        if node.dtype.kind in "OS" and hasattr(node, "asstr"):
            return node.asstr("utf-8")[rows]
        values = node[rows]
        return values.astype(object) if values.dtype.kind in "TU" else values
    if "codes" in node:
        return pd.Categorical.from_codes(node["codes"][rows], read_column(node["categories"]))
    return np.where(node["mask"][rows], None, read_column(node["values"], rows))


@dataclass(frozen=True)
class StoredRows:
    """A `RowInfo` that stays on disk until a worker wants it."""

    location: Location
    tags: Mapping[str, str]  # role -> element
    names: str | None
    rows: tuple[int, int] = (0, 0)

    def between(self, start: int, stop: int) -> "StoredRows":
        return replace(self, rows=(start, stop))

    def load(self) -> RowInfo:
        rows = slice(*self.rows)
        with opened(self.location) as root:
            tags = {role: Tags.of(read_column(root[at], rows)) for role, at in self.tags.items()}
            names = None if self.names is None else pd.Index(read_column(root[self.names], rows))
        return RowInfo(tags, names)
