"""What every reader gives: named columns, and rows that can be read again, a block at a time."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from scipy import sparse

from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError
from unbraid.base.names import column, find, text

Matrix = Any  # a dense array or a CSR matrix, of any numeric type

DAMAGE = (OSError, EOFError, ValueError, KeyError, zlib.error, BadZipFile)
LIST_SEPARATOR = "\x1f"  # joins the items of a label that is a list
BLOCK_VALUES = 4_000_000  # 32 MB as float64: enough rows to keep BLAS busy


def is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__")


def is_sparse(matrix: Any) -> bool:
    return bool(sparse.issparse(matrix._meta if is_dask(matrix) else matrix))


class Tags(NamedTuple):
    """A label for each row: `names[codes[i]]`. Code 0 is no label, and its name is ""."""

    codes: Ints
    names: tuple[str, ...]

    @classmethod
    def of(cls, values: Any) -> "Tags":
        if isinstance(values.dtype, pd.CategoricalDtype):
            categorical = pd.Categorical(values)
            return cls.coded(categorical.codes, categorical.categories)
        try:
            return cls.coded(*pd.factorize(values))
        except (TypeError, NotImplementedError):  # lists cannot be hashed
            return cls.coded(*pd.factorize(np.array([_label(v) for v in values], dtype=object)))

    @classmethod
    def coded(cls, codes: Ints, categories: Any) -> "Tags":
        """From pandas' coding, in which -1 is missing."""
        return cls(codes.astype(np.int32) + 1, ("", *map(_label, categories.tolist())))

    def each(self, function: Callable[[str], Any], dtype: Any) -> Any:
        """`function` of each row's label, called once for each label that is present."""
        present = np.flatnonzero(np.bincount(self.codes))
        results = np.zeros(len(self.names), dtype)
        results[present] = [function(self.names[code]) for code in present.tolist()]
        return results[self.codes]

    def take(self, rows: Any) -> "Tags":
        return Tags(self.codes[rows], self.names)


def _label(value: Any) -> str:
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return LIST_SEPARATOR.join(sorted(filter(None, map(_label, value))))
    return "" if value is None or value is pd.NA else text(value)


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive rows of a source."""

    values: Matrix
    tags: Mapping[str, Tags]  # by role, such as "context"
    origin: str
    positions: "pd.Index[int]"  # among the origin's data rows, from 0
    names: "pd.Index[Any] | None" = None
    first_line: int | None = None  # of the origin's data rows, if it is text or a sheet
    # Where a cell holds no number, `values` has NaN. Here is each column's first: (row, word).
    words: Mapping[int, tuple[int, str]] = field(default_factory=dict)
    numbers: Mapping[str, Floats] = field(default_factory=dict)  # by role, such as "depth"
    guides: Matrix = None  # rows x `Source.guides`, sparse: which guides each row carries

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        position = int(self.positions[row])
        if self.first_line is not None:
            return f"{self.origin}, line {self.first_line + position} (data row {position + 1})"
        name = "" if self.names is None else f" (index {text(self.names[row])!r})"
        return f"{self.origin}, row {position + 1}{name}"


@dataclass(frozen=True, eq=False)
class Part:
    """Rows that one worker reads: `read(data)` yields them. `data` may be a Dask `Delayed`."""

    read: Callable[[Any], Iterator[Block]]
    data: Any
    size: int | None = None  # the number of rows, if it is known without reading them
    names: "pd.Index[Any] | None" = None  # of the rows, if they have names and `size` is known

    def then(self, change: Callable[[Iterator[Block]], Iterator[Block]]) -> "Part":
        return replace(self, read=partial(_chained, self.read, change))


def _chained(
    read: Callable[[Any], Iterator[Block]],
    change: Callable[[Iterator[Block]], Iterator[Block]],
    data: Any,
) -> Iterator[Block]:
    return change(read(data))


@dataclass(frozen=True, kw_only=True, eq=False)
class Source:
    origin: str
    columns: tuple[str, ...]  # the numeric ones
    parts: tuple[Part, ...]
    text_columns: tuple[str, ...] = ()
    id_columns: tuple[str, ...] = ()  # those of `text_columns` whose first rows all differ
    described: tuple[str, ...] = ()  # the columns that have a role, and so are no features
    annotations: tuple[str, ...] = ()  # the columns of an AnnData's `obs`
    var: Any = None  # an AnnData's table of features, indexed by `columns`
    partial_columns: tuple[str, ...] = ()  # left out because some of its tables lack them
    # Columns used only if asked for, such as guide counts, and the type of feature that each is.
    auxiliary: Mapping[int, str] = field(default_factory=dict)
    companions: tuple[str, ...] = ()  # other tables of the same rows: `obsm` keys and modalities
    guides: tuple[str, ...] = ()  # the columns of `Block.guides`
    notes: tuple[str, ...] = ()  # anything else that was left out, a sentence each
    named: bool = True  # False for a bare array, whose columns go by position
    several: bool = False  # whether each file, or entry of a mapping, is a context
    sparse: bool = False
    local: bool = False  # only this machine can read it
    in_memory: bool = False

    def then(self, change: Callable[[Block], Block]) -> "Source":
        """The same source with `change`, which must pickle, made to every block."""
        return replace(self, parts=tuple(part.then(partial(map, change)) for part in self.parts))


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a reader needs to know of the user's options."""

    tags: Mapping[str, str] = field(default_factory=dict)  # role -> the column that holds it
    quantities: frozenset[str] = frozenset()  # the roles that are numbers if their column is
    optional: frozenset[str] = frozenset()  # the roles whose column may be absent
    companion: str | None = None  # one of `Source.companions`, to read in place of the values
    booleans: bool = False  # whether True and False are numbers
    features: Sequence[str] | None = None  # if given, other columns may differ between files
    ignore: Sequence[str] = ()
    key: str | None = None  # the column that names the rows, in place of any names they have
    row_names: bool = False  # whether they are needed, where they cost time to read
    layer: str | None = None
    layer_optional: bool = False
    feature_names: str | Sequence[str] | None = None
    name_column: str | None = None  # of `var`: stands in for `feature_names`, where there is one
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    sheet: str | None = None

    @property
    def required(self) -> dict[str, str]:
        return {role: name for role, name in self.tags.items() if role not in self.optional}

    def located(self, headings: Sequence[str], origin: str) -> dict[str, int]:
        """The position of each role's column."""
        return {
            role: column(name, headings, origin)
            for role, name in self.tags.items()
            if role not in self.optional or find([name], headings)[0]
        }


def stray_word(place: str, column: str, word: str) -> InputError:
    return InputError(
        f"{place}, column {column!r}, holds {word!r} among numbers. "
        "Correct the cell, or leave the column out."
    )


@contextmanager
def reading(origin: str, *errors: type[BaseException]) -> Iterator[None]:
    """Turn what libraries raise on a damaged file into an `InputError`."""
    damage: tuple[type[BaseException], ...] = DAMAGE + errors
    try:
        yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"Cannot decode {origin}: {error}. Name its encoding with `encoding`, "
            "or save it as UTF-8."
        ) from error
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot open {origin}: {error}.") from error
    except damage as error:
        raise InputError(
            f"Cannot read {origin}: {error}. It may be truncated or corrupt; "
            "copy or export it again."
        ) from error


def row_run(matrix: Matrix, start: int, stop: int) -> Matrix:
    """`matrix[start:stop]` as a view. SciPy's own slice of CSR is a copy, and a slow one."""
    if not is_sparse(matrix):
        return matrix[start:stop]
    pointers = matrix.indptr[start : stop + 1]
    entries = slice(pointers[0], pointers[-1])
    run = sparse.csr_array((len(pointers) - 1, matrix.shape[1]), dtype=matrix.dtype)
    # Set afterwards, since the constructor would copy them.
    run.data, run.indices = matrix.data[entries], matrix.indices[entries]
    run.indptr = pointers - pointers[0]
    return run
