"""A random half of each context's rows, drawn as they stream past."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from unbraid.base.arrays import Bools, Ints, groups
from unbraid.rows import passes
from unbraid.rows.design import Design
from unbraid.rows.rows import ChosenRows
from unbraid.sources.source import Block, Tags

RUN = 4096  # a context's rows are halved this many at a time, so that no list of all is kept


def halved(rows: ChosenRows, seed: Any) -> ChosenRows:
    """Half of each context, rounded up.

    Whether a row is drawn depends on the seed and on its place among its context's rows, and not on
    how they are split into files or blocks. So workers need not hear from each other.
    """
    size = len(rows.design.labels)
    found = passes.fold_parts(rows.source, partial(_count, rows.design, size), rows.client)
    nothing = (np.zeros(size, dtype=np.intp),)
    *starts, totals = np.cumsum([nothing[0], *((part or nothing)[0] for part in found)], axis=0)
    stream = int(np.random.default_rng(seed).integers(2**63))
    parts = tuple(
        part.then(partial(_draw, rows.design, stream, totals, start))
        for part, start in zip(rows.source.parts, starts, strict=True)
    )
    return replace(rows, source=replace(rows.source, parts=parts))


def _strata(design: Design, block: Block) -> Ints:
    """Each row's context, or the first of them; -1 if it is left out."""
    kept, own = design.of(block)
    strata = np.full(len(kept), -1)
    strata[kept] = own.membership.indices[own.membership.indptr[:-1]]
    return strata


def _count(design: Design, size: int, block: Block) -> tuple[Ints]:
    contexts = _strata(design, block)
    return (np.bincount(contexts[contexts >= 0], minlength=size),)


def _draw(
    design: Design, seed: int, totals: Ints, starts: Ints, blocks: Iterator[Block]
) -> Iterator[Block]:
    """The blocks without the labels of rows not drawn. `starts` counts rows in earlier parts."""
    left_out = lru_cache(2 * len(totals))(partial(_left_out, seed, totals))
    seen = starts.tolist()
    for block in blocks:
        contexts = _strata(design, block)
        codes, names = block.tags["context"]
        codes, used = codes.copy(), np.flatnonzero(contexts >= 0)
        for context, at in groups(contexts[used]):
            rows, start = used[at], seen[context]
            seen[context] += len(rows)
            runs = range(start // RUN, (seen[context] - 1) // RUN + 1)
            out = np.concatenate([left_out(context, run) for run in runs])[start % RUN :]
            codes[rows[out[: len(rows)]]] = 0
        yield replace(block, tags={**block.tags, "context": Tags(codes, names)})


def _left_out(seed: int, totals: Ints, context: int, run: int) -> Bools:
    size = min(RUN, int(totals[context]) - run * RUN)
    return np.random.default_rng([seed, context, run]).permutation(size) < size // 2
