"""A random half of each context's rows, drawn as they stream past."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from unbraid.arrays import Ints
from unbraid.experiment.rows import Recipe, Rows
from unbraid.sources import passes
from unbraid.sources.source import Block, Tags


def halved(rows: Rows, size: int, seed: Any, client: Any) -> Rows:
    """Every half of each of the `size` contexts, rounded up, is equally likely.

    A context's quota is shared among parts, and then blocks, by hypergeometric draws. So no list
    of rows is kept, and workers need not hear from each other.
    """
    found = passes.fold_parts(rows.source, partial(_count, rows.recipe, size), client)
    nothing = (np.zeros(size, dtype=np.intp),)
    left = sum((total or nothing)[0] for total in found) + nothing[0]
    rng, quota, parts = np.random.default_rng(seed), (left + 1) // 2, []
    for part, total in zip(rows.source.parts, found, strict=True):
        (counts,) = total or nothing
        present = np.flatnonzero(counts)
        share = rng.hypergeometric(quota[present], (left - quota)[present], counts[present])
        left[present] -= counts[present]
        quota[present] -= share
        stream = int(rng.integers(2**63))
        draw = partial(_draw, rows.recipe, present, counts[present], share, stream)
        parts.append(part.then(draw))
    return replace(rows, source=replace(rows.source, parts=tuple(parts)))


def _count(recipe: Recipe, size: int, block: Block) -> tuple[Ints]:
    contexts, _ = recipe.indices(block)
    return (np.bincount(contexts[contexts >= 0], minlength=size),)


def _draw(
    recipe: Recipe, present: Ints, left: Ints, quota: Ints, seed: int, blocks: Iterator[Block]
) -> Iterator[Block]:
    rng = np.random.default_rng(seed)
    for block in blocks:
        contexts, _ = recipe.indices(block)
        rows = rng.permutation(np.flatnonzero(contexts >= 0))
        rows = rows[np.argsort(contexts[rows], kind="stable")]
        counts = np.bincount(np.searchsorted(present, contexts[rows]), minlength=len(present))
        share = rng.hypergeometric(quota, left - quota, counts)
        left, quota = left - counts, quota - share
        rank = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        codes, names = block.tags["context"]
        codes = codes.copy()
        codes[rows[rank >= np.repeat(share, counts)]] = 0
        yield replace(block, tags={**block.tags, "context": Tags(codes, names)})
