"""AnnData and MuData inside HDF5 files and Zarr stores, read an element at a time.

The classes here stand in for the few attributes of an `AnnData` that reading needs. They hold
paths and no open file, so that workers can be sent them.
"""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.errors import InputError
from unbraid.sources.location import Location
from unbraid.sources.matrices import DiskMatrix
from unbraid.sources.source import reading


@contextmanager
def opened(location: Location) -> Iterator[Any]:
    """The root group."""
    with reading(location.origin, RuntimeError, IndexError):
        if location.member or location.name.name != location.path.name:
            raise InputError(f"{location.origin} cannot be read compressed. Decompress it first.")
        if location.kind() == "hdf5":
            import h5py

            with h5py.File(location.path, "r") as root:
                yield root
            return
        import zarr

        if location.path.is_dir():
            yield zarr.open_group(location.path, mode="r")
        else:
            with closing(zarr.storage.ZipStore(location.path, mode="r")) as store:
                yield zarr.open_group(store, mode="r", path=location.zarr_root())


@dataclass(frozen=True)
class Element:
    location: Location
    path: str = ""

    def __truediv__(self, name: str) -> "Element":
        return Element(self.location, f"{self.path}/{name}")

    @contextmanager
    def open(self) -> Iterator[Any]:
        with opened(self.location) as root:
            yield root[self.path.strip("/")] if self.path else root

    def exists(self) -> bool:
        with opened(self.location) as root:
            return self.path.strip("/") in root

    def members(self) -> "dict[str, Element]":
        """What this group holds. An array holds nothing, nor does an element that is absent."""
        with opened(self.location) as root:
            node = root.get(self.path.strip("/"))
            names = [] if node is None or hasattr(node, "shape") else list(node)
        return {name: self / name for name in names}

    def attribute(self, name: str) -> list[str]:
        with self.open() as node:
            value = node.attrs.get(name)
        # R writes a single name as a vector, and may write a vector of one as a single name.
        return (
            []
            if value is None
            else [
                item.decode() if isinstance(item, bytes) else str(item) for item in np.ravel(value)
            ]
        )

    def read(self) -> Any:
        from anndata.io import read_elem

        with self.open() as node, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # anndata advises rewriting files of older layouts
            with reading(self.location.origin, Exception):  # an unknown encoding has a private type
                return read_elem(node)

    def matrix(self) -> DiskMatrix | pd.DataFrame | None:
        if self.attribute("encoding-type") in (["dataframe"], ["null"]):
            table: pd.DataFrame | None = self.read()
            return table
        return DiskMatrix(partial(_open_matrix, self))


@contextmanager
def _open_matrix(element: Element) -> Iterator[Any]:
    from anndata.io import sparse_dataset

    with element.open() as node:
        yield node if hasattr(node, "shape") else sparse_dataset(node, should_cache_indptr=False)


def detached(matrix: Any) -> Any:
    """A matrix that an open HDF5 file backs, as one that opens the file for itself."""
    node = getattr(matrix, "group", matrix)  # of a `sparse_dataset`
    if not type(node).__module__.startswith("h5py"):
        return matrix
    return Element(Location.of(node.file.filename), node.name).matrix()


@dataclass(frozen=True)
class StoredTable:
    """`obs` or `var`. Only the columns that are asked for are read."""

    element: Element

    @cached_property
    def columns(self) -> list[str]:
        return self.element.attribute("column-order")

    @cached_property
    def index(self) -> "pd.Index[Any]":
        return pd.Index(self[self.element.attribute("_index")[0]])

    def __getitem__(self, name: str) -> Any:
        values, levels = (self.element / name).read(), self.element / "__categories" / name
        if not levels.exists():
            return values
        # Seurat's converter writes a factor's levels here, without the link that anndata follows.
        with reading(self.element.location.origin):
            codes = np.where(values >= 0, values, -1).astype(int)  # R's NA is the least integer
            return pd.Categorical.from_codes(codes, pd.Index(np.ravel(levels.read())))

    def to_memory(self) -> pd.DataFrame:
        return pd.DataFrame({name: self[name] for name in self.columns}, index=self.index)


@dataclass(frozen=True)
class StoredAnnData:
    """An AnnData, its `raw`, or a MuData, whose modalities are in `mod`."""

    element: Element

    @cached_property
    def obs(self) -> StoredTable:
        return StoredTable(self.element / "obs")

    @cached_property
    def var(self) -> StoredTable:
        return StoredTable(self.element / "var")

    @property
    def X(self) -> Element | None:
        return self.element / "X" if (self.element / "X").exists() else None

    @property
    def raw(self) -> "StoredAnnData | None":
        raw = StoredAnnData(self.element / "raw")
        return None if raw.X is None else raw

    @property
    def layers(self) -> dict[str, Element]:
        return (self.element / "layers").members()

    @property
    def obsm(self) -> dict[str, Element]:
        return (self.element / "obsm").members()

    @cached_property
    def mod(self) -> "dict[str, StoredAnnData]":
        return {name: StoredAnnData(own) for name, own in (self.element / "mod").members().items()}


def open_store(location: Location) -> Any:
    """An AnnData or MuData on disk, or what stands in for one."""
    root = Element(location)
    if not (root / "obs").exists():
        raise InputError(
            f"{location.origin} is neither AnnData, MuData nor Cell Ranger's output. "
            "Open it with the program that made it and save it as .h5ad."
        )
    if (root / "obs").attribute("_index"):
        return StoredAnnData(root)
    import anndata  # before version 0.7, tables were records, and their categories were in `uns`

    with opened(location) as store, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        is_zarr = location.kind() == "zarr"
        return anndata.read_zarr(store) if is_zarr else anndata.read_h5ad(location.path)
