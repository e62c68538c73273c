"""Working on several blocks at once, within the number of threads that BLAS was given.

Sparse blocks spend much of their time outside BLAS, where its own threads would stand idle.
"""

import contextvars
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import islice
from typing import Any

from threadpoolctl import ThreadpoolController

MAX_THREADS = 4  # each holds a dense block
RESULT_BYTES = 200_000_000  # that may wait to be merged


def threaded_map(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """`map`, in order. The first result shows how many can be in flight."""
    items, size = iter(items), 1
    for result in map(function, islice(items, 1)):
        size += _bytes(result)
        yield result
    blas = _blas()
    allowed = min((library["num_threads"] for library in blas.info()), default=1)
    threads = min(allowed, MAX_THREADS, RESULT_BYTES // size)
    if threads < 2:
        yield from map(function, items)
        return
    with blas.limit(limits=allowed // threads), ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[Any]] = deque()
        for item in items:
            waiting.append(pool.submit(contextvars.copy_context().run, function, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


@cache
def _blas() -> Any:
    """Finding the libraries takes longer than a small pass."""
    return ThreadpoolController().select(user_api="blas")


def _bytes(result: Any) -> int:
    if isinstance(result, tuple | dict):
        return sum(map(_bytes, result.values() if isinstance(result, dict) else result))
    return int(getattr(result, "nbytes", 0))
