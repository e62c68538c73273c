"""The design of some rows as sparse matrices, and sums over the groups that they mark."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Floats, Ints, runs
from unbraid.rows.design import Design, RowDesign, one_hot
from unbraid.sources.source import Matrix, is_sparse

Csr = Any

CACHED_CELLS = 60_000  # of an array that is worked on a run at a time, to stay within the cache


def cached_runs(size: int, width: int) -> Iterator[slice]:
    """Of the rows of a (size, width) array, each of which stays within the cache."""
    return runs(size, CACHED_CELLS // max(width, 1) + 1)


def along_rows(matrix: Csr, values: Any) -> Any:
    """For each stored entry, the value of its row."""
    return np.repeat(values, np.diff(matrix.indptr))


def with_entries(matrix: Csr, entries: Floats) -> Csr:
    """A matrix with these in place of its stored entries."""
    return sparse.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)


@dataclass(frozen=True)
class Layout:
    """The columns of `Terms`. It is all that a worker needs to know of the design."""

    n_contexts: int
    baseline: int | None  # with several guides a row, the control: it then holds every row
    levels: tuple[int, ...]  # of each categorical covariate
    n_numeric: int
    n_replicates: int
    n_control_guides: int

    @classmethod
    def of(cls, design: Design) -> "Layout":
        return cls(
            len(design.labels),
            design.labels.index(design.control) if design.pooled and design.control else None,
            tuple(len(covariate.levels) for covariate in design.categorical),
            len(design.numeric),
            len(design.replicates),
            len(design.control_labels),
        )

    @property
    def n_covariates(self) -> int:
        """Columns: every level, then the numeric covariates. Those of replicates follow them."""
        return sum(self.levels) + self.n_numeric

    @property
    def has_units(self) -> bool:
        return self.n_replicates > 0 or self.n_control_guides > 1

    @property
    def is_discrete(self) -> bool:
        """Whether many rows share each design."""
        return self.baseline is None and not self.n_numeric

    @property
    def is_one_way(self) -> bool:
        """Whether a row's one context is all that it has, apart from its unit."""
        return self.baseline is None and not (self.n_covariates or self.n_replicates)

    def members(self, rows: RowDesign) -> Csr:
        if self.baseline is None:
            return rows.membership
        targeting = sparse.diags_array(1.0 * (np.arange(self.n_contexts) != self.baseline))
        everyone = one_hot(np.full(len(rows.controls), self.baseline), self.n_contexts)
        return sparse.csr_array(rows.membership @ targeting + everyone)

    def covariates(self, rows: RowDesign) -> Csr:
        columns = [one_hot(rows.categories[:, j], size) for j, size in enumerate(self.levels)]
        if self.n_numeric:
            columns.append(sparse.csr_array(rows.numbers))
        if rows.replicates is not None:
            columns.append(one_hot(rows.replicates, self.n_replicates))
        if not columns:
            return sparse.csr_array((len(rows.controls), 0))
        return sparse.hstack(columns, format="csr")

    def units(self, rows: RowDesign, members: Csr) -> Csr:
        """A unit is one context in one replicate or, with no replicates, one control guide."""
        if rows.replicates is None:
            return one_hot(rows.controls, self.n_control_guides * self.has_units)
        keys = members.indices.astype(np.int64) * self.n_replicates
        keys += along_rows(members, rows.replicates)
        shape = (members.shape[0], self.n_contexts * self.n_replicates)
        return sparse.csr_array((members.data, keys, members.indptr), shape)


class Terms(NamedTuple):
    members: Csr  # (n, K)
    covariates: Csr
    units: Csr


def terms_of(layout: Layout, rows: RowDesign) -> Terms:
    members = layout.members(rows)
    return Terms(members, layout.covariates(rows), layout.units(rows, members))


@dataclass(frozen=True, eq=False)
class Patterns:
    """The distinct designs that rows have. With them, a regression needs the rows only once."""

    terms: Terms
    totals: Floats  # (N, 3) rows, and the sums of their depths and of the depths' squares
    codes: Ints | None  # (N, j) what tells designs apart; None if nearly every row has its own

    @classmethod
    def of(cls, layout: Layout, rows: RowDesign, terms: Terms, depth: Floats) -> "Patterns":
        totals = np.column_stack([np.ones(len(depth)), depth, depth**2]).astype(float)
        if not layout.is_discrete:
            return cls(terms, totals, None)
        unit = rows.controls if rows.replicates is None else rows.replicates
        codes = np.column_stack([terms.members.indices, rows.categories, unit])
        return cls(terms, totals, codes).distinct()

    @classmethod
    def joined(cls, parts: Sequence["Patterns"]) -> "Patterns":
        if len(parts) == 1:
            return parts[0]
        stacks = zip(*(part.terms for part in parts), strict=True)
        codes = [part.codes for part in parts if part.codes is not None]
        return cls(
            Terms(*(sparse.vstack(stack, format="csr") for stack in stacks)),
            np.concatenate([part.totals for part in parts]),
            np.concatenate(codes) if codes else None,
        ).distinct()

    def deepened(self, factors: Floats) -> "Patterns":
        return replace(self, totals=self.totals * factors[:, None] ** np.arange(3))

    def distinct(self) -> "Patterns":
        if self.codes is None:
            return self
        order = np.lexsort(self.codes.T)
        starts = np.flatnonzero(np.diff(self.codes[order], axis=0, prepend=-2).any(axis=1))
        first = order[starts]
        totals = np.add.reduceat(self.totals[order], starts)
        return Patterns(Terms(*(term[first] for term in self.terms)), totals, self.codes[first])


@dataclass(frozen=True)
class PatternParts:
    """Patterns during a pass. Those that cannot shrink are joined once, at its end."""

    parts: list[Patterns]

    def __add__(self, other: "PatternParts") -> "PatternParts":
        parts = self.parts + other.parts
        return PatternParts(parts if parts[0].codes is None else [Patterns.joined(parts)])


@dataclass(frozen=True, eq=False)
class GroupSums:
    """Sums for the groups that are present, since a block seldom has them all."""

    keys: Ints  # ascending
    sums: Any  # a row for each; if that is smaller, the terms of those sums as a COO matrix
    size: int  # how many groups there could be

    @property
    def nbytes(self) -> int:
        return int(3 * self.sums.data.nbytes if is_sparse(self.sums) else self.sums.nbytes)

    @property
    def _has_room(self) -> bool:
        sums = self.sums
        return not is_sparse(sums) and sums.dtype == float and sums.flags.carray

    def __add__(self, other: "GroupSums") -> "GroupSums":
        """A partial total is used only once, so it is added to in place where it has room."""
        if not len(other.keys):
            return self
        total, keys = self, np.union1d(self.keys, other.keys)
        if len(keys) > len(self.keys) or not self._has_room:
            keys = np.arange(self.size) if 2 * len(keys) > self.size else keys
            total = GroupSums(keys, self.of(keys), self.size)
        other._add_to(total.sums, np.searchsorted(keys, other.keys))
        return total

    def _add_to(self, total: Floats, places: Ints) -> None:
        if is_sparse(self.sums):
            starts, terms = places * total.shape[1], self.sums
            for run in cached_runs(terms.nnz, 1):
                cells = starts.take(terms.row[run]) + terms.col[run]
                np.add.at(total.reshape(-1), cells, terms.data[run].astype(float))
        elif len(places) == len(total):
            total += self.sums
        else:
            for run in cached_runs(len(places), self.sums[:1].size):
                total[places[run]] += self.sums[run]

    def of(self, keys: Ints) -> Floats:
        """A new array of the sums of these groups, which are ascending and include its own."""
        sums = np.zeros((len(keys), *self.sums.shape[1:]))
        self._add_to(sums, np.searchsorted(keys, self.keys))
        return sums

    def dense(self) -> Floats:
        whole = len(self.keys) == self.size and self._has_room
        return np.asarray(self.sums) if whole else self.of(np.arange(self.size))


def single_sum(total: Floats) -> GroupSums:
    """As the sum of one group, which later ones are added to in place and in float64."""
    return GroupSums(np.zeros(1, np.intp), total[None], 1)


def present(groups: Csr) -> tuple[Ints, Csr]:
    """The columns of `groups` that have an entry, and the matrix with only those."""
    keys, at = _numbered(groups)
    return keys, sparse.csr_array((groups.data, at, groups.indptr), (groups.shape[0], len(keys)))


def _numbered(groups: Csr) -> tuple[Ints, Ints]:
    """The columns that have an entry, and each entry's place among them."""
    if groups.shape[1] > len(groups.indices):
        return np.unique(groups.indices, return_inverse=True)
    used = np.bincount(groups.indices, minlength=groups.shape[1]) > 0
    return np.flatnonzero(used), (np.cumsum(used, dtype=np.int32) - 1).take(groups.indices)


def sums_by(groups: Csr, values: Matrix, weights: Floats | None = None) -> GroupSums:
    """`groups.T @ values`, with a weight for each row."""
    (n_rows, size), width = groups.shape, values.shape[1]
    if not groups.nnz:
        return GroupSums(np.zeros(0, np.intp), np.zeros((0, width)), size)
    keys, at = _numbered(groups)
    factors = groups.data if weights is None else groups.data * along_rows(groups, weights)
    factors = factors.astype(values.dtype, copy=False)
    if not is_sparse(values) or groups.nnz > n_rows:
        by_group = sparse.csc_array((factors, at, groups.indptr), (len(keys), n_rows))
        sums = (by_group.tocsr() @ values).toarray() if is_sparse(values) else by_group @ values
        return GroupSums(keys, sums, size)
    # Far faster than the product: the rows of a group become one row with repeated entries.
    if not np.array_equal(owners := along_rows(groups, np.arange(n_rows)), np.arange(n_rows)):
        values = values[owners]
    entries = values.data if (factors == 1).all() else values.data * along_rows(values, factors)
    places = along_rows(values, at.astype(values.indices.dtype)), values.indices
    terms = sparse.coo_array((entries, places), (len(keys), width))
    return GroupSums(keys, terms if len(keys) * width > terms.nnz else terms.toarray(), size)


def scatters_by(groups: Csr, scores: Floats) -> GroupSums:
    """Each group's `scores.T @ scores`, weighted by its entries."""
    size = groups.shape[1]
    keys, groups = present(groups)
    by_group, width = groups.T.tocsr(), scores.shape[1]
    scatters, weighted = np.empty((len(keys), width, width)), (by_group.data != 1).any()
    in_order = np.array_equal(by_group.indices, np.arange(len(scores)))
    for scatter, (start, stop) in zip(scatters, pairwise(by_group.indptr), strict=True):
        own = scores[slice(start, stop) if in_order else by_group.indices[start:stop]]
        np.matmul(own.T * by_group.data[start:stop] if weighted else own.T, own, out=scatter)
    return GroupSums(keys, scatters, size)


@dataclass(frozen=True, eq=False)
class Predictor:
    """Each row's fitted value, from coefficients for the contexts and then the covariates."""

    layout: Layout
    coefficients: Floats
    alike: bool = False  # whether one row of coefficients stands for all the contexts

    def __call__(self, rows: RowDesign, dtype: Any = float) -> Floats:
        size, table = 1 if self.alike else self.layout.n_contexts, self.coefficients
        if self.alike:
            fitted = np.tile(table[0].astype(dtype), (len(rows.controls), 1))
        elif rows.contexts is not None:
            fitted = table[rows.contexts].astype(dtype, copy=False)
        else:
            fitted = (self.layout.members(rows) @ table[:size]).astype(dtype, copy=False)
        if len(table) > size:
            fitted += self.layout.covariates(rows)[:, : len(table) - size] @ table[size:]
        return fitted
