"""A pass over a source: one function of a block, summed here or on Dask workers."""

import operator
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from unbraid.base.errors import InputError
from unbraid.base.progress import tracked
from unbraid.rows.threads import threaded_map
from unbraid.sources.source import (
    BLOCK_VALUES,
    Block,
    Matrix,
    Part,
    Source,
    Tags,
    is_dask,
    is_sparse,
)

Total = TypeVar("Total")

# A task's total may hold several tables of contexts x features, so tasks are few, and pairs merge.
TASKS_A_THREAD = 2
CONNECT_SECONDS = 10


def add(total: tuple[Any, ...], more: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(operator.add, total, more))


def fold(
    source: Source,
    function: Callable[[Block], Total | None],
    client: Any = None,
    merge: Callable[[Any, Any], Any] = add,
) -> Total | None:
    """Merge `function` of every block. It returns None to pass a block over."""
    if not _distributed(source, client):
        apply = threaded_map if source.sparse else map
        return merged(merge, apply(function, tracked(blocks(source), "Reading blocks")))
    from dask import delayed

    # A fixed tree: the sum's rounding then does not depend on which worker finishes first.
    level = _tasks(_shared_out(source.parts, client), function, merge)
    while len(level) > 1:
        level = [delayed(partial(merged, merge))(level[i : i + 2]) for i in range(0, len(level), 2)]
    return _compute(level, client)[0] if level else None


def fold_parts(
    source: Source, function: Callable[[Block], Total], client: Any = None
) -> list[Total | None]:
    """The sum of `function` over each part."""
    if _distributed(source, client):
        return _compute(_tasks(source.parts, function, add), client)
    return [_fold_part(add, function, part.read, part.data) for part in source.parts]


def blocks(source: Source, client: Any = None) -> Iterator[Block]:
    """Every block in order, in this process."""
    for part in source.parts:
        yield from part.read(_compute([part.data], client)[0] if is_dask(part.data) else part.data)


def first_block(source: Source) -> Block | None:
    return next((block for block in blocks(source) if len(block.positions)), None)


def held(source: Source, size: int) -> Source:
    """The source with its blocks kept in memory, if they have no more than `size` values."""
    least = 0 if source.sparse else len(source.columns) * sum(p.size or 0 for p in source.parts)
    if least > size or any(is_dask(part.data) for part in source.parts):
        return source
    parts = []
    for part in source.parts:
        kept = []
        for block in part.read(part.data):
            if (size := size - np.size(block.values)) < 0:
                return source
            kept.append(block if source.sparse else replace(block, values=_by_row(block.values)))
        parts.append(replace(part, read=iter, data=kept))
    return replace(source, parts=tuple(parts), local=True, in_memory=True)


def _by_row(values: Matrix) -> Matrix:
    """A table's values come by column, and every sum over groups of rows would copy them."""
    return values if is_sparse(values) else np.ascontiguousarray(values)


def coalesced(source: Source, client: Any) -> Source:
    """The source with small blocks joined, since each block costs a sum over all contexts.

    Row names and places are lost. Parts that go to workers stay apart.
    """
    if len(source.parts) == 1 or source.sparse or _distributed(source, client):
        return source
    return replace(source, parts=(Part(_joined_blocks, source),))


def _joined_blocks(source: Source) -> Iterator[Block]:
    waiting: list[Block] = []
    size = 0
    for block in blocks(source):
        if waiting and _roles(block) != _roles(waiting[0]):
            yield _joined(waiting)
            waiting, size = [], 0
        waiting.append(block)
        if (size := size + block.values.size) >= BLOCK_VALUES // 2:
            yield _joined(waiting)
            waiting, size = [], 0
    if waiting:
        yield _joined(waiting)


def _roles(block: Block) -> tuple[set[str], set[str]]:
    return set(block.tags), set(block.numbers)


def _joined(pieces: list[Block]) -> Block:
    first = pieces[0]
    if len(pieces) == 1:
        return first
    tags = {}
    for role in first.tags:
        each = [piece.tags[role] for piece in pieces]
        starts = np.cumsum([0, *(len(names) for _, names in each)])
        codes = np.concatenate(
            [tag.codes + start for tag, start in zip(each, starts, strict=False)]
        )
        tags[role] = Tags(codes, tuple(name for _, names in each for name in names))
    values = np.concatenate([piece.values for piece in pieces if len(piece.values)] or [[]])
    numbers = {k: np.concatenate([piece.numbers[k] for piece in pieces]) for k in first.numbers}
    guides = None if first.guides is None else sparse.vstack([p.guides for p in pieces], "csr")
    positions = pd.RangeIndex(len(values))
    return Block(values, tags, first.origin, positions, numbers=numbers, guides=guides)


def connect(client: Any) -> Any:
    """A Dask client, from itself or from its scheduler's address."""
    if not isinstance(client, str):
        return client
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("A scheduler needs Dask: pip install 'unbraid[dask]'.") from error
    try:
        return Client(client, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {client!r}: {error}. "
            "Start one with `dask scheduler` and give the address that it prints."
        ) from error


def _distributed(source: Source, client: Any) -> bool:
    lazy = any(is_dask(part.data) for part in source.parts)
    return lazy or (client is not None and not source.local)


def _shared_out(parts: Sequence[Part], client: Any) -> Sequence[Part]:
    """Runs of parts as one, a few for each thread that the cluster has now."""
    if any(is_dask(part.data) for part in parts):
        return parts
    count = min(TASKS_A_THREAD * sum(client.nthreads().values()) or len(parts), len(parts))
    bounds = np.linspace(0, len(parts), count + 1).round().astype(int).tolist()
    return [Part(_in_turn, parts[start:stop]) for start, stop in pairwise(bounds)]


def _in_turn(parts: Sequence[Part]) -> Iterator[Block]:
    return chain.from_iterable(part.read(part.data) for part in parts)


def _tasks(parts: Sequence[Part], function: Any, merge: Any) -> list[Any]:
    from dask import delayed

    # Partials keep Dask from searching the arguments; the function, with its arrays, is sent once.
    shared = delayed(partial(_returning, function))()
    return [
        delayed(partial(_fold_part, merge, read=part.read))(shared, data=part.data)
        if is_dask(part.data)
        else delayed(partial(_fold_part, merge, read=part.read, data=part.data))(shared)
        for part in parts
    ]


def _returning(value: Any) -> Any:
    return value


def _compute(tasks: list[Any], client: Any) -> list[Any]:
    import dask

    with warnings.catch_warnings():
        # What is scattered instead would be lost with the worker that holds it.
        warnings.filterwarnings("ignore", "Sending large graph")
        return list(dask.compute(*tasks, scheduler=client))


def _fold_part(merge: Any, function: Any, read: Any, data: Any) -> Any:
    return merged(merge, map(function, read(data)))


def merged(merge: Any, totals: Iterable[Any]) -> Any:
    result = None
    for total in totals:
        if total is not None:
            result = total if result is None else merge(result, total)
        del total  # before the next is formed
    return result
