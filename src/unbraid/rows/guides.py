"""Several guides a row: from a table of booleans or UMI counts to each row's calls."""

import math
import os
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from unbraid.base.arrays import Ints
from unbraid.base.errors import InputError, counted, listing
from unbraid.base.names import find, key, suggestion
from unbraid.rows import passes
from unbraid.rows.joining import listed, open_keyed
from unbraid.rows.labels import LEFT_OUT, POOLED, LabelRule, matching
from unbraid.sources.dispatch import open_source
from unbraid.sources.matrices import GUIDE_TYPE
from unbraid.sources.row_info import RowInfo, are_row_numbers, as_text, attached, row_names
from unbraid.sources.source import Block, Matrix, Request, Source, Tags, stray_word

MIN_GUIDE_UMIS = 5  # fewer are usually ambient molecules
MIN_IDS = 50  # so many different values in a row are no guide's counts


@dataclass(frozen=True, eq=False)
class Calls:
    """Which guides each row carries."""

    matrix: Matrix  # rows x guides, sparse booleans
    guides: tuple[str, ...]
    rows: "pd.Index[str] | None"  # None if they go by position
    origin: str
    notes: tuple[str, ...]
    var: Any = None  # the guides' own table, indexed by their names


def guide_sources(source: Source) -> list[str]:
    """What looks like guides among a source's types of feature and its companions."""
    names = dict.fromkeys([*source.auxiliary.values(), *source.companions])
    return [name for name in names if GUIDE_TYPE.search(name)]


def with_guides(
    source: Source,
    data: Any,
    guides: Any,
    min_umis: float | None,
    request: Request,
    rule: LabelRule,
    client: Any,
) -> tuple[Source, Any]:
    """`source`, which was opened from `data`, with its rows' guides; and the guides' `var`."""
    source = listed(source, client)
    read = partial(_calls, min_umis=min_umis, client=client)
    plain = Request(
        encoding=request.encoding, decimal=request.decimal, row_names=True, booleans=True
    )
    if guides is True:
        guides = _only_guides(source)
    if isinstance(guides, str) and (found := find([guides], source.companions)[0]):
        own = replace(plain, companion=source.companions[found[0]], layer=request.layer)
        calls = read(open_source(data, replace(own, layer_optional=True)))
    elif patterns := _patterns(guides):
        table = source
        if source.text_columns:  # some may be booleans
            table = open_source(data, replace(request, tags={}, booleans=True))
        calls = replace(read(table, _guide_columns(table, patterns)), rows=None)
        source = _set_apart(
            source, set(calls.guides) - {source.columns[i] for i in source.auxiliary}
        )
    else:
        origin = None if isinstance(guides, str | os.PathLike) else "`guides`"
        calls = read(open_keyed(guides, plain, origin=origin))
    names = None if calls.rows is None else row_names(source)
    calls = _oriented(calls, names)
    info = _row_info(calls, _pairing(source, names, calls), rule)
    source = replace(
        attached(source, info), guides=calls.guides, notes=(*source.notes, *calls.notes)
    )
    return source, calls.var


def _only_guides(source: Source) -> str:
    if len(found := guide_sources(source)) != 1:
        has = f"has guides in {listing(found)}" if found else "has no guide features or modality"
        raise InputError(f"{source.origin} {has}. Name their table with `guides`.")
    return found[0]


def _patterns(guides: Any) -> list[str]:
    """The names in `guides`, unless it is a table or the path of one."""
    names = [guides] if isinstance(guides, str) else guides
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        return []
    return [] if all(Path(name).expanduser().exists() for name in names) else list(names)


def _set_apart(source: Source, guides: set[str]) -> Source:
    """The source with these columns of its own kept from the features."""
    apart = {i: "guide" for i, name in enumerate(source.columns) if name in guides}
    others = tuple(name for name in source.text_columns if name not in guides)
    return replace(source, auxiliary={**source.auxiliary, **apart}, text_columns=others)


def _guide_columns(source: Source, patterns: list[str]) -> Ints:
    """The source's own columns that are guides, by type of feature, name or pattern."""
    found: list[int] = []
    for pattern in patterns:
        named = set(matching(pattern, source.columns))
        own = [i for i, kind in source.auxiliary.items() if key(kind) == key(pattern)]
        if not (own := own or [i for i, name in enumerate(source.columns) if name in named]):
            raise InputError(_not_found(source, pattern))
        found += own
    return np.unique(np.array(found, dtype=np.intp))


def _not_found(source: Source, name: str) -> str:
    if find([name], (*source.annotations, *source.text_columns))[0]:
        return (
            f"`guides` takes a table of rows x guides, and {name!r} is a column of labels. "
            "Give it as `context`, with the `separator` that joins its guides."
        )
    known = [*source.companions, *set(source.auxiliary.values())]
    return (
        f"`guides` is {name!r}, which is no file, and no `obsm` key, modality or type of feature "
        f"of {source.origin}. {suggestion(name, known) if known else ''}"
    )


def _calls(
    table: Source, columns: Ints | None = None, *, min_umis: float | None, client: Any
) -> Calls:
    """One pass. A table of nothing but 0 and 1 holds calls already."""
    if columns is None:  # a file may hold genes too
        typed = [i for i, kind in table.auxiliary.items() if GUIDE_TYPE.search(kind)]
        columns = np.array(typed or range(len(table.columns)), dtype=np.intp)
    if not len(columns):
        raise InputError(
            f"{table.origin} has no column of numbers or booleans. `guides` takes a table with a "
            "row for each cell and a column for each guide."
        )
    names = [table.columns[i] if table.named else f"guide{i}" for i in columns]
    if ids := _id_columns(table, columns):
        columns = np.delete(columns, ids)
        names = [name for j, name in enumerate(names) if j not in ids]
    found = passes.fold(table, partial(_block_calls, columns, names, min_umis), client)
    pieces, counted_umis, labels = found or ([], [], [])
    least = min_umis or (MIN_GUIDE_UMIS if any(counted_umis) else 1)
    if least > 1:  # a block of stray single molecules is no table of booleans
        pieces = [
            p if umis else sparse.csr_array(p.shape, dtype=bool)
            for p, umis in zip(pieces, counted_umis, strict=True)
        ]
    if not sum(piece.nnz for piece in pieces):
        raise InputError(
            f"No guide in {table.origin} reaches {counted(math.ceil(least), 'UMI')} in any row. "
            "Check the table, or lower `min_guide_umis`."
        )
    rows = as_text([name for piece in labels for name in piece.tolist()]) if labels else None
    notes = (f"Called each guide in the rows that have {least:g} UMIs or more.",) * (least != 1)
    var = None if table.var is None else table.var.iloc[columns]
    return Calls(sparse.vstack(pieces, "csr"), tuple(names), rows, table.origin, notes, var)


def _id_columns(table: Source, columns: Ints) -> list[int]:
    """Those of `columns` that number the rows."""
    if table.sparse or (first := passes.first_block(table)) is None or len(first.values) < MIN_IDS:
        return []
    head = first.values[:MIN_IDS, columns].astype(float)
    distinct = (np.diff(np.sort(head, axis=0), axis=0) >= 1).all(axis=0)
    if (unordered := distinct & (np.diff(head, axis=0) != 1).any(axis=0)).any():
        raise InputError(
            f"In {table.origin}, {table.columns[columns[unordered.argmax()]]!r} has another number "
            "in every row, so it is no guide. If it names the rows, empty its heading; "
            "otherwise remove it."
        )
    found: list[int] = np.flatnonzero(distinct).tolist()
    return found


def _block_calls(
    columns: Ints, names: list[str], min_umis: float | None, block: Block
) -> tuple[list[Matrix], list[bool], list[Any]]:
    """The calls, whether they were made from UMIs rather than given, and the rows' names."""
    for j, column in enumerate(columns.tolist() if block.words else ()):
        if column in block.words:
            raise stray_word(block.place(block.words[column][0]), names[j], block.words[column][1])
    whole = len(columns) == block.values.shape[1]
    values = sparse.csr_array(block.values if whole else block.values[:, columns], dtype=float)
    values.data[np.isnan(values.data)] = 0  # as a pivot table leaves them
    if min_umis is None and (np.abs(np.rint(np.nan_to_num(values.data))) != values.data).any():
        raise InputError(
            f"{block.origin} holds neither booleans nor UMI counts. Give the raw counts, or the "
            "least value that is a call as `min_guide_umis`."
        )
    umis = min_umis is not None or values.data.max(initial=0) > 1
    calls = values >= (min_umis or (MIN_GUIDE_UMIS if umis else 1))
    return [calls], [bool(umis)], [] if block.names is None else [block.names]


def _oriented(calls: Calls, names: "pd.Index[str] | None") -> Calls:
    """R packages keep a row for each guide."""
    if names is None or calls.rows is None or are_row_numbers(names):
        return calls
    if names.isin(calls.guides).sum() <= names.isin(calls.rows).sum():
        return calls
    turned, cells = calls.matrix.T.tocsr(), as_text(calls.guides)
    return replace(calls, matrix=turned, guides=tuple(calls.rows), rows=cells, var=None)


def _pairing(source: Source, names: "pd.Index[str] | None", calls: Calls) -> Ints:
    """Each row's place in the table of guides: by name if both have names, else in order."""
    size, own = sum(part.size or 0 for part in source.parts), calls.rows
    if own is None or names is None or own.equals(names) or any(map(are_row_numbers, (own, names))):
        if calls.matrix.shape[0] != size:
            raise InputError(
                f"{calls.origin} has {counted(calls.matrix.shape[0], 'row')} and {source.origin} "
                f"has {size:,}. Give both the same rows in one order, or name the rows of both."
            )
        if (
            own is not None
            and names is not None
            and not own.equals(names)
            and own.isin(names).all()
        ):
            raise InputError(
                f"{calls.origin} and {source.origin} have the same row numbers in another order, "
                "so their pairing is in doubt. Give both the same index, in the same order."
            )
        return np.arange(size)
    if repeated := [name for index in (own, names) for name in index[index.duplicated()][:3]]:
        raise InputError(
            f"The rows of {calls.origin} are found by name, but {listing(repeated)} is not unique. "
            "Make the names unique, or give both tables the same rows in the same order."
        )
    if ((places := own.get_indexer(names)) < 0).all():
        raise InputError(
            f"{calls.origin} names its rows like {own[0]!r}, and {source.origin} like "
            f"{names[0]!r}. Give both the same names."
        )
    return places


def _row_info(calls: Calls, places: Ints, rule: LabelRule) -> RowInfo:
    """A row that carries an excluded guide takes that guide's label, and so is left out."""
    if repeated := [name for name, count in Counter(calls.guides).items() if count > 1]:
        raise InputError(f"{calls.origin} has more than one guide named {listing(repeated)}.")
    matrix = calls.matrix[places]
    excluded = [j for j, name in enumerate(calls.guides) if not rule.keeps(name)]
    labels = (
        "",
        POOLED,
        f"{LEFT_OUT}no entry in the table of guides",
        *(calls.guides[j] for j in excluded),
    )
    codes, carried = np.ones(len(places), dtype=np.int32), matrix[:, excluded].tocoo()
    codes[carried.row] = len(labels) - len(excluded) + carried.col
    codes[places < 0] = 2
    return RowInfo({"context": Tags(codes, labels)}, guides=matrix)
