"""Sparse matrices that are not stored by row, regrouped once so that they can be read by row."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError
from unbraid.sources.source import BLOCK_VALUES, Matrix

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


@dataclass(frozen=True)
class Regrouped:
    """A sparse matrix in temporary files, one for each bucket of `step` rows."""

    shape: tuple[int, int]
    step: int
    scratch: Scratch

    def bounds(self) -> list[tuple[int, int]]:
        rows = self.shape[0]
        return [(start, min(start + self.step, rows)) for start in range(0, rows, self.step)]

    def bucket(self, start: int) -> Matrix:
        records = np.fromfile(self.scratch.path / str(start // self.step), ENTRY)
        shape = (min(self.step, self.shape[0] - start), self.shape[1])
        places = records["row"] - np.int32(start), np.ascontiguousarray(records["column"])
        return sparse.csr_array((np.ascontiguousarray(records["value"]), places), shape)


def regroup(entries: Iterable[Entries], shape: tuple[int, int], stored: int) -> Regrouped:
    """Sort `stored` entries into buckets of rows, each about a block, in temporary files."""
    step = max(ceil(shape[0] / max(ceil(stored / BLOCK_VALUES), 1)), 1)
    starts, scratch = range(0, shape[0], step), Scratch()
    for rows, columns, values in entries:
        records = np.empty(len(rows), ENTRY)
        buckets = (rows // step).astype(np.min_scalar_type(len(starts)))  # small types radix-sort
        order, ends = buckets.argsort(kind="stable"), np.bincount(buckets).cumsum()
        for name, field in (("row", rows), ("column", columns), ("value", values)):
            records[name] = field.take(order)
        for bucket, piece in enumerate(np.split(records, ends)):
            if len(piece):
                _append(scratch.path / str(bucket), piece.data)
    for bucket in range(len(starts)):
        _append(scratch.path / str(bucket), b"")
    return Regrouped(shape, step, scratch)


def _append(path: Path, content: bytes | memoryview) -> None:
    try:
        with path.open("ab") as file:
            file.write(content)
    except OSError as error:
        raise InputError(
            f"Cannot write a temporary copy of the matrix in {path.parent}: {error.strerror}. "
            f"It takes {ENTRY.itemsize} bytes an entry; point TMPDIR at a disk with room."
        ) from error
