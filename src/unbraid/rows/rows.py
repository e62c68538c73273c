"""The rows that count, with their design: how to read them again and sum over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from unbraid.base.arrays import Bools
from unbraid.rows import passes
from unbraid.rows.design import Design, RowDesign
from unbraid.sources.source import Block, Matrix, Source, Tags, row_run


class Piece(NamedTuple):
    """The rows of one block that count."""

    values: Matrix
    design: RowDesign

    def take(self, start: int, stop: int) -> "Piece":
        return Piece(row_run(self.values, start, stop), self.design.take(slice(start, stop)))


@dataclass(frozen=True, eq=False)
class ChosenRows:
    source: Source
    design: Design
    client: Any = None  # the Dask client that passes run on

    def fold(self, function: Callable[[Piece], Any]) -> Any:
        """The sum of `function`, which gives a tuple, over pieces with all the source's columns."""
        source = passes.coalesced(self.source, self.client)
        return passes.fold(source, partial(_apply, self.design, function), self.client)

    def without(self, picked: Callable[[Piece], Bools]) -> "ChosenRows":
        """Less the rows that `picked`, which must pickle, marks in each piece."""
        return replace(self, source=self.source.then(partial(_unlabelled, self.design, picked)))

    def pieces(self) -> Iterator[Piece]:
        """Every piece in order, in this process."""
        for block in passes.blocks(self.source):
            if (piece := piece_of(self.design, block)) is not None:
                yield piece


def piece_of(design: Design, block: Block) -> Piece | None:
    kept, own = design.of(block)
    if not kept.any():
        return None
    return Piece(block.values if kept.all() else block.values[kept], own)


def _unlabelled(design: Design, picked: Callable[[Piece], Bools], block: Block) -> Block:
    kept, own = design.of(block)
    if not kept.any():
        return block
    piece = Piece(block.values if kept.all() else block.values[kept], own)
    codes, names = block.tags["context"]
    codes = codes.copy()
    codes[np.flatnonzero(kept)[picked(piece)]] = 0
    return replace(block, tags={**block.tags, "context": Tags(codes, names)})


def _apply(design: Design, function: Callable[[Piece], Any], block: Block) -> Any:
    piece = piece_of(design, block)
    return None if piece is None else function(piece)
