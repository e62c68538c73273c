"""Sparse matrices that are not stored by row, regrouped once so that they can be read by row."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from math import ceil
from pathlib import Path

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError
from unbraid.sources.matrices import Span, slices
from unbraid.sources.source import BLOCK_CELLS, Matrix

Entries = tuple[Ints, Ints, Floats]  # rows, columns, values
ENTRY = np.dtype([("row", np.int32), ("column", np.int32), ("value", np.float64)])


class Scratch:
    """A temporary folder that lasts as long as this object. Copies in workers do not own it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="unbraid-"))
        weakref.finalize(self, _remove, self.path, os.getpid())


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)


def regroup(entries: Iterable[Entries], shape: tuple[int, int], stored: int) -> list[Span]:
    """Sort `stored` entries into buckets of rows, each about a block, in temporary files."""
    step = max(ceil(shape[0] / max(ceil(stored / BLOCK_CELLS), 1)), 1)
    starts, scratch = range(0, shape[0], step), Scratch()
    for rows, columns, values in entries:
        records = np.empty(len(rows), ENTRY)
        buckets = (rows // step).astype(np.min_scalar_type(len(starts)))  # small types radix-sort
        records["row"], records["column"], records["value"] = rows % step, columns, values
        ends = np.bincount(buckets).cumsum()
        for bucket, piece in enumerate(np.split(records[buckets.argsort(kind="stable")], ends)):
            if len(piece):
                _append(scratch.path / str(bucket), piece.tobytes())
    spans = []
    for bucket, start in enumerate(starts):
        stop = min(start + step, shape[0])
        _append(scratch.path / str(bucket), b"")
        spans.append(Span(start, stop, partial(_load, bucket, (stop - start, shape[1])), scratch))
    return spans


def _append(path: Path, content: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(content)
    except OSError as error:
        raise InputError(
            f"Cannot write a temporary copy of the matrix in {path.parent}: {error.strerror}. "
            f"It takes {ENTRY.itemsize} bytes an entry; point TMPDIR at a disk with room."
        ) from error


def _load(bucket: int, shape: tuple[int, int], scratch: Scratch) -> Iterator[Matrix]:
    records = np.fromfile(scratch.path / str(bucket), ENTRY)
    return slices(sparse.csr_array((records["value"], (records["row"], records["column"])), shape))
