"""Several sources as one, with columns matched by name."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from unbraid.base.errors import InputError, listing
from unbraid.base.names import find, key
from unbraid.sources.source import Block, Part, Request, Source, Tags


def labelled(source: Source, label: str) -> Source:
    """The source with every row in one context."""
    return replace(source.then(partial(_with_label, label)), several=True)


def combine(sources: Sequence[Source], request: Request, origin: str) -> Source:
    """Columns take their order and spelling from the commonest header."""
    filled = [source for source in sources if source.columns] or sources
    headers = [source.columns for source in filled if source.named] or [filled[0].columns]
    columns = max(dict.fromkeys(headers), key=headers.count)
    model = next(source for source in filled if source.columns == columns)
    ignored = set(map(key, request.ignore))
    needed = None if request.features is None else set(map(key, request.features))
    found = {id(source): _positions(source, model) for source in filled}
    dropped: dict[str, None] = {}
    for source in filled:
        lacking = [name for name, at in zip(columns, found[id(source)], strict=True) if at < 0]
        present = set(found[id(source)])
        extra = [name for i, name in enumerate(source.columns) if i not in present]
        for names, has, lacks in ((lacking, model, source), (extra, source, model)):
            if used := [n for n in names if (needed is None or key(n) in needed)]:
                _refuse([name for name in used if key(name) not in ignored], has, lacks)
        dropped |= dict.fromkeys(lacking + extra)
    kept = [i for i, name in enumerate(columns) if name not in dropped]
    parts: list[Part] = []
    for source in sources:
        take = [found[id(source)][i] for i in kept] if id(source) in found else []
        whole = take == list(range(len(source.columns)))
        parts += (source if whole else source.then(partial(_with_columns, take))).parts
    return Source(
        origin=origin,
        columns=tuple(columns[i] for i in kept),
        parts=tuple(parts),
        text_columns=tuple(dict.fromkeys(name for s in sources for name in s.text_columns)),
        auxiliary={
            new: model.auxiliary[old] for new, old in enumerate(kept) if old in model.auxiliary
        },
        id_columns=model.id_columns,
        described=model.described,
        annotations=model.annotations,
        companions=model.companions,
        var=None if model.var is None else model.var.iloc[kept],
        partial_columns=tuple(dropped),
        notes=tuple(note for source in sources for note in source.notes),
        several=model.several,
        named=model.named,
        sparse=any(source.sparse for source in sources),
        local=any(source.local for source in sources),
        in_memory=all(source.in_memory for source in sources),
    )


def _positions(source: Source, model: Source) -> list[int]:
    """Where each of the model's columns is in `source`, or -1."""
    if source.columns == model.columns or not source.named:
        if len(source.columns) != len(model.columns):
            raise InputError(
                f"{source.origin} has {len(source.columns)} columns, but {model.origin} has "
                f"{len(model.columns)}. Every context needs the same features."
            )
        return list(range(len(model.columns)))
    found = find(model.columns, source.columns)
    if repeated := [name for name, at in zip(model.columns, found, strict=True) if len(at) > 1]:
        raise InputError(
            f"{source.origin} has more than one column named {listing(repeated)}. Rename them."
        )
    return [at[0] if at else -1 for at in found]


def _refuse(names: list[str], has: Source, lacks: Source) -> None:
    if names:
        raise InputError(
            f"{lacks.origin} has no numeric column {listing(names)}, which {has.origin} has. "
            "Give every table the same columns, or choose among them with `features` or `ignore`."
        )


def _with_label(label: str, block: Block) -> Block:
    tags = Tags(np.ones(len(block.positions), dtype=np.intp), ("", label))
    return replace(block, tags={**block.tags, "context": tags})


def _with_columns(columns: list[int], block: Block) -> Block:
    words = {new: block.words[old] for new, old in enumerate(columns) if old in block.words}
    return replace(block, values=block.values[:, columns], words=words)
