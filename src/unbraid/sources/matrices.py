"""Matrices as sources: in memory, on disk or in Dask, each cut into spans of rows."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from unbraid.base.errors import InputError
from unbraid.base.names import column, find, text, unnamed_features
from unbraid.sources.regroup import Entries, Regrouped, regroup
from unbraid.sources.row_info import RowInfo
from unbraid.sources.source import (
    BLOCK_VALUES,
    Block,
    Matrix,
    Part,
    Request,
    Source,
    is_dask,
    is_sparse,
    row_run,
)

MAX_SPARSE_ROWS = 8192
MIN_SPARSE_BLOCKS = 8  # so that a sparse matrix is not dense all at once, unless it is tiny
MIN_PARTS = 16  # to keep several workers busy
MAX_BLOCKS_IN_A_PART = 32  # to lose little with a worker
TYPE_COLUMN = re.compile(r"(feature[ _.]?)?types?|modality|assay", re.IGNORECASE)
# Other columns of types may hold biotypes or gaps, so they set apart only the kinds in OTHER_TYPE.
CLASS_COLUMN = re.compile(r"(feature|library|gene|bio)[ _.]?(type|class)", re.IGNORECASE)
CELL_RANGER_GENES = "Gene Expression"  # marks a column of types, whatever its heading
GENE_TYPE = re.compile(r"gene[ _]?expression|gex|rna", re.IGNORECASE)
GUIDE_TYPE = re.compile(r"crispr|guide|(?<![a-z])s?grna|gdo", re.IGNORECASE)
OTHER_TYPE = re.compile(
    rf"{GUIDE_TYPE.pattern}|antibody|\badt\b|\bhto\b|multiplexing", re.IGNORECASE
)


@dataclass(frozen=True)
class DiskMatrix:
    """`open()` gives an array or a `sparse_dataset`, which reads only what is sliced from it."""

    open: Callable[[], AbstractContextManager[Any]]


class Span(NamedTuple):
    """Rows `start` to `stop`, which `load(data)` yields a block at a time."""

    start: int
    stop: int
    load: Callable[[Any], Iterator[Matrix]]
    data: Any


class Spans(NamedTuple):
    """A matrix's rows, and the fields of `Source` that say how it is held."""

    spans: Sequence[Span]
    width: int
    sparse: bool
    local: bool
    in_memory: bool = False


def matrix_source(
    matrix: Any,
    info: RowInfo,
    var: pd.DataFrame | None,
    request: Request,
    origin: str,
    **details: Any,
) -> Source:
    """`info` describes the matrix's rows, and `var` its columns, if anything does."""
    found = _spans(matrix)
    _check_sizes(found, info, var, origin)
    parts = []
    for start, stop, load, data in found.spans:
        own = info[start:stop]
        parts.append(
            Part(partial(_blocks, load, own, origin, start), data, stop - start, own.names)
        )
    if var is None:
        columns = _listed_names(request, found.width) or unnamed_features(found.width)
    else:
        columns = feature_names(var, request, origin)
        details |= {"auxiliary": _auxiliary(var), "var": var.set_axis(list(columns))}
    return Source(
        origin=origin,
        columns=columns,
        parts=tuple(parts),
        sparse=found.sparse,
        local=found.local,
        in_memory=found.in_memory,
        **details,
    )


def _check_sizes(found: Spans, info: RowInfo, var: pd.DataFrame | None, origin: str) -> None:
    rows = max((span.stop for span in found.spans), default=0)
    lists: list[Any] = [
        info.names,
        *info.numbers.values(),
        *(tags.codes for tags in info.tags.values()),
    ]
    for what, size, listed in [
        ("features", found.width, var),
        *(("rows", rows, own) for own in lists),
    ]:
        if listed is not None and len(listed) != size:
            raise InputError(
                f"{origin} has values for {size:,} {what}, but describes {len(listed):,}. "
                "Export it again."
            )


def array_source(array: Any, request: Request, origin: str) -> Source:
    """A bare matrix, with no labels of its own."""
    if request.required:
        raise InputError(
            f"An array has no column {next(iter(request.required.values()))!r}. "
            "Give its values themselves, one for each row."
        )
    named = request.feature_names is not None
    stored = isinstance(array, DiskMatrix) or _is_zarr(array)
    return matrix_source(
        array if stored else _checked(array, origin), RowInfo(), None, request, origin, named=named
    )


def _is_zarr(matrix: Any) -> bool:
    """An array or a `sparse_dataset`. Unlike those of HDF5, their handles can go to workers."""
    return type(getattr(matrix, "group", matrix)).__module__.startswith("zarr")


def _checked(array: Any, origin: str) -> Any:
    if not (is_dask(array) or is_sparse(array)):
        try:
            array = np.ma.filled(array.astype(float), np.nan) if np.ma.isMA(array) else array
            array = np.asarray(array)
            array = array if array.dtype.kind in "iufc" else array.astype(float)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Cannot read {origin}, a {type(array).__name__}, as numbers: {error}. "
                "Give a path, a DataFrame, an AnnData, or a mapping from label to rows."
            ) from error
    if array.ndim == 1 and not array.size:
        array = array.reshape(0, 0)
    if array.ndim != 2 or array.dtype.kind == "c":
        raise InputError(
            f"{origin} must be real, with a row a sample and a column a feature, "
            f"but it has shape {array.shape} and type {array.dtype}."
        )
    return array


def feature_names(var: pd.DataFrame, request: Request, origin: str) -> tuple[str, ...]:
    """The names that the user listed, or the column of `var` that they chose, or its index."""
    headings, heading = [text(name) for name in var.columns], request.feature_names
    if heading is None and request.name_column and find([request.name_column], headings)[0]:
        heading = request.name_column
    if isinstance(heading, str):
        return tuple(map(text, var.iloc[:, column(heading, headings, f"The `var` of {origin}")]))
    return _listed_names(request, len(var)) or tuple(map(text, var.index))


def _listed_names(request: Request, width: int) -> tuple[str, ...] | None:
    names = request.feature_names
    if names is None or isinstance(names, str):
        return None
    if len(names) != width:
        raise InputError(f"`feature_names` has {len(names)} names for {width} columns.")
    return tuple(map(text, names))


def _auxiliary(var: pd.DataFrame) -> dict[int, str]:
    """The features that a column of types sets apart from the genes, and their types."""
    for heading, values in var.items():
        worded = values.dtype.kind not in "biuf" and CELL_RANGER_GENES in map(str, values.tolist())
        typed = TYPE_COLUMN.fullmatch(text(heading))
        if typed or worded or CLASS_COLUMN.search(text(heading)):
            kinds = [text(kind) for kind in values]
            genes = set(filter(GENE_TYPE.fullmatch, set(kinds))) if typed else set()
            # CELLxGENE's `feature_type` holds biotypes, such as lncRNA, which are all genes.
            genes = genes or {kind for kind in set(kinds) if not OTHER_TYPE.search(kind)}
            others = {i: kind for i, kind in enumerate(kinds) if kind not in genes}
            if 0 < len(others) < len(kinds):
                return others
    return {}


def _spans(matrix: Any) -> Spans:
    if isinstance(matrix, Regrouped):
        buckets = [Span(a, b, _bucket_slices, (matrix, a)) for a, b in matrix.bounds()]
        return Spans(buckets, matrix.shape[1], sparse=True, local=True)
    if isinstance(matrix, DiskMatrix):
        return _disk_spans(matrix)
    if is_dask(matrix):
        return _dask_spans(matrix)
    if _is_zarr(matrix):
        return _disk_spans(DiskMatrix(partial(nullcontext, matrix)))
    matrix = matrix.tocsr() if is_sparse(matrix) else np.asarray(matrix)
    whole = [Span(0, matrix.shape[0], _slices, matrix)]
    return Spans(whole, matrix.shape[1], is_sparse(matrix), local=True, in_memory=True)


def _dask_spans(matrix: Any) -> Spans:
    if np.isnan(matrix.shape).any():
        matrix = matrix.compute_chunk_sizes()
    matrix = matrix.rechunk({1: -1})
    bounds = np.cumsum([0, *matrix.chunks[0]]).tolist()
    spans = [
        Span(bounds[i], bounds[i + 1], _slices, chunk)
        for i, chunk in enumerate(matrix.to_delayed().ravel())
    ]
    return Spans(spans, matrix.shape[1], is_sparse(matrix), local=False)


def _disk_spans(matrix: DiskMatrix) -> Spans:
    with matrix.open() as dataset:
        (rows, width), layout = dataset.shape, getattr(dataset, "format", None)
        stored = None if layout is None else _stored_entries(dataset)
        if layout == "csc":
            if (stored or 0) <= 2 * BLOCK_VALUES:  # no more than regrouping would hold
                # On `[:, :]` anndata reopens Zarr at the root, where an archive may have no store.
                return _spans(_checked_entries(dataset[:, 0:width]))
            return _spans(regroup(_column_entries(dataset), (rows, width), stored or 0))
    step = _block_rows((rows, width), stored)
    size = step * min(max(rows // (step * MIN_PARTS), 1), MAX_BLOCKS_IN_A_PART)
    bounds = [(start, min(start + size, rows)) for start in range(0, rows, size)]
    spans = [Span(a, b, partial(_disk_slices, range(a, b, step)), matrix) for a, b in bounds]
    return Spans(spans, width, sparse=layout is not None, local=False)


def _stored_entries(dataset: Any) -> int:
    return int(dataset.group["data"].shape[0] if hasattr(dataset, "group") else dataset.nnz)


def _column_entries(dataset: Any) -> Iterator[Entries]:
    width = dataset.shape[1]
    step = max(BLOCK_VALUES * width // max(_stored_entries(dataset), 1), 1)
    for start in range(0, width, step):
        piece = dataset[:, start : start + step].tocoo()
        yield piece.row, piece.col + start, piece.data


def _block_rows(shape: tuple[int, int], stored: int | None = None) -> int:
    """How many rows to read at once. `stored` counts the entries of a sparse matrix."""
    rows, width = shape
    if stored is None:
        return max(BLOCK_VALUES // max(width, 1), 1)
    fitting = BLOCK_VALUES * rows // max(stored, 1)
    share = ceil(max(rows, BLOCK_VALUES / max(width, 1)) / MIN_SPARSE_BLOCKS)
    return max(min(fitting, MAX_SPARSE_ROWS, share), 1)


def _slices(matrix: Any) -> Iterator[Matrix]:
    if is_sparse(matrix):
        matrix = matrix.tocsr()
    step = _block_rows(matrix.shape, matrix.nnz if is_sparse(matrix) else None)
    for start in range(0, max(matrix.shape[0], 1), step):
        yield row_run(matrix, start, start + step)


def _bucket_slices(bucket: tuple[Regrouped, int]) -> Iterator[Matrix]:
    matrix, start = bucket
    return _slices(matrix.bucket(start))


def _disk_slices(starts: range, matrix: DiskMatrix) -> Iterator[Matrix]:
    with matrix.open() as dataset:
        for start in starts:
            yield _checked_entries(dataset[start : min(start + starts.step, starts.stop)])


def _checked_entries(values: Matrix) -> Matrix:
    if is_sparse(values):
        values.check_format()  # SciPy's kernels trust the indices
    return values


def _blocks(
    load: Callable[[Any], Iterator[Matrix]], info: RowInfo, origin: str, offset: int, data: Any
) -> Iterator[Block]:
    start = 0
    for values in load(data):
        stop = start + values.shape[0]
        if is_sparse(values):
            values = values if isinstance(values, sparse.csr_array) else sparse.csr_array(values)
            if not values.has_canonical_format:
                values = values.copy()
                values.sum_duplicates()
        positions = pd.RangeIndex(offset + start, offset + stop)
        yield info[start:stop].onto(Block(values, {}, origin, positions))
        start = stop
