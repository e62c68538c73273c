"""Tables whose columns already have types: pandas, Dask, Parquet and Feather."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from unbraid.base.names import text
from unbraid.sources.column_uses import ColumnUses, column_uses
from unbraid.sources.location import Location
from unbraid.sources.numbers import HEAD_ROWS, TextCells, holds_numbers
from unbraid.sources.row_info import RowInfo
from unbraid.sources.source import BLOCK_VALUES, Block, Part, Request, Source, reading

Keys = tuple[tuple[str, str], ...]

MAX_PARQUET_PARTS = 64  # each reads the footer, which grows with the number of row groups


def frame_source(frame: pd.DataFrame, request: Request, origin: str) -> Source:
    frame = _with_levels(frame, request.tags.values())
    uses = _uses(frame.head(HEAD_ROWS), request, origin)
    names = frame.index if uses.key is None else pd.Index(frame.iloc[:, uses.key])
    part = Part(partial(_blocks, uses, origin, 0), frame.copy(deep=False), len(frame), names)
    named = not isinstance(frame.columns, pd.RangeIndex)
    return uses.source(origin, [part], named=named, in_memory=True, local=True)


def dask_frame_source(frame: Any, request: Request, origin: str) -> Source:
    uses = _uses(frame._meta, request, origin)
    parts = [
        Part(partial(_blocks, uses, f"{origin}, partition {i}", 0), partition)
        for i, partition in enumerate(frame.to_delayed())
    ]
    return uses.source(origin, parts)


def parquet_source(location: Location, request: Request, keys: Keys = ()) -> Source:
    """Each part is a run of row groups. `keys` are the columns that a partition's path gives."""
    import pyarrow.parquet as pq

    with location.open() as stream, reading(location.origin, pa.ArrowException):
        file = pq.ParquetFile(stream)
        sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
        head = next(file.iter_batches(HEAD_ROWS), file.schema_arrow.empty_table())
        uses = _uses(_frame(head, keys, request.tags.values()), request, location.origin)
    starts = np.cumsum([0, *sizes]).tolist()
    groups, step = range(len(sizes)), len(sizes) // MAX_PARQUET_PARTS + 1
    parts = []
    for i in groups[::step]:
        batches = partial(_row_groups, list(groups[i : i + step]), _block_rows(uses))
        parts.append(Part(partial(_arrow_blocks, batches, uses, keys, starts[i]), location))
    return uses.source(location.origin, parts)


def feather_source(location: Location, request: Request) -> Source:
    with location.open() as stream, reading(location.origin, pa.ArrowException):
        head = next(_record_batches(stream), None) or pa.ipc.open_file(stream).schema.empty_table()
        uses = _uses(_frame(head[:HEAD_ROWS], (), request.tags.values()), request, location.origin)
    part = Part(partial(_arrow_blocks, _record_batches, uses, (), 0), location)
    return uses.source(location.origin, [part])


def _row_groups(groups: list[int], rows: int, stream: IO[bytes]) -> Any:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
    return file.iter_batches(rows, groups, use_threads=False)


def _record_batches(stream: IO[bytes]) -> Iterator[Any]:
    file = pa.ipc.open_file(stream)
    return map(file.get_batch, range(file.num_record_batches))


def _arrow_blocks(
    batches: Callable[[IO[bytes]], Any],
    uses: ColumnUses,
    keys: Keys,
    start: int,
    location: Location,
) -> Iterator[Block]:
    with location.open() as stream, reading(location.origin, pa.ArrowException):
        for batch in batches(stream):
            frame = _frame(batch, keys, [uses.names[i] for i in uses.tags.values()])
            if isinstance(frame.index, pd.RangeIndex):
                frame.index = pd.RangeIndex(start, start + len(frame))
                if uses.row_names is not None:
                    frame.index = pd.Index(frame.iloc[:, uses.row_names])
            yield from _blocks(uses, location.origin, start, frame)
            start += len(frame)


def _frame(batch: Any, keys: Keys, labels: Iterable[str]) -> pd.DataFrame:
    frame = batch.to_pandas(use_threads=False)
    for name, value in keys:
        frame[name] = pd.Categorical.from_codes(np.zeros(len(frame), int), pd.Index([value]))
    return _with_levels(frame, labels)


def _with_levels(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Labels may be in the index."""
    levels = [name for name in names if name in frame.index.names and name not in frame.columns]
    return frame.assign(**{n: frame.index.get_level_values(n) for n in levels}) if levels else frame


def _uses(head: pd.DataFrame, request: Request, origin: str) -> ColumnUses:
    booleans = [request.booleans and dtype.kind == "b" for dtype in head.dtypes]
    numeric = (holds_numbers(head) | np.array(booleans, dtype=bool)).tolist()
    unique = [
        i
        for i, dtype in enumerate(head.dtypes)
        if pd.api.types.is_string_dtype(dtype)
        and not numeric[i]
        and head.iloc[:, i].map(str).is_unique
    ]
    return column_uses(
        [text(name) for name in head.columns], numeric, request, origin, None, unique
    )


def _blocks(uses: ColumnUses, origin: str, offset: int, frame: pd.DataFrame) -> Iterator[Block]:
    step = _block_rows(uses)
    for start in range(0, max(len(frame), 1), step):
        rows = frame.iloc[start : start + step]
        measured = rows.iloc[:, _as_slice(uses.numeric)]
        words: dict[int, tuple[int, str]] = {}
        for j in [j for j, dtype in enumerate(measured.dtypes) if dtype.kind not in "iufb"]:
            cells = TextCells.of_frame(measured.iloc[:, [j]])
            parsed, stray = cells.parse(origin)
            measured = measured.copy(deep=False)
            measured.isetitem(j, parsed[:, 0])
            words |= {} if stray is None else {j: cells.first_words(stray)[0]}
        columns = {role: rows.iloc[:, i] for role, i in uses.tags.items()}
        info = RowInfo.of_columns(columns, uses.quantities, origin)
        positions = pd.RangeIndex(offset + start, offset + start + len(rows))
        values = _values(measured)
        names = rows.index if uses.key is None else pd.Index(rows.iloc[:, uses.key])
        yield info.onto(Block(values, {}, origin, positions, names, words=words))


def _values(frame: pd.DataFrame) -> Any:
    kinds = set(frame.dtypes)
    if (
        all(isinstance(kind, np.dtype) for kind in kinds)
        and (values := frame.to_numpy()).dtype != object
    ):
        return values
    return frame.to_numpy(float, na_value=np.nan)


def _block_rows(uses: ColumnUses) -> int:
    return max(BLOCK_VALUES // max(len(uses.names), 1), 1)


def _as_slice(positions: list[int]) -> slice | list[int]:
    """pandas takes a slice of columns without copying them."""
    if positions and positions[-1] - positions[0] == len(positions) - 1:
        return slice(positions[0], positions[-1] + 1)
    return positions
