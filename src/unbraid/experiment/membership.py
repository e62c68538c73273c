"""Which of a model's contexts each row of new data is in."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from unbraid.base.errors import InputError
from unbraid.experiment import options
from unbraid.experiment.opening import Descriptions, open_described
from unbraid.measure.preparation import Preparation
from unbraid.rows import passes
from unbraid.rows.design import Plan, one_hot
from unbraid.rows.labels import LabelRule, name_contexts
from unbraid.sources.source import Matrix

TEXT_FORMAT = ("encoding", "delimiter", "decimal", "sheet")


def membership(
    data: Any,
    contexts: Sequence[str],
    preparation: Preparation,
    read_with: Mapping[str, Any],
    given: Mapping[str, Any],
) -> Matrix:
    """Rows x `contexts`, sparse. A row with a label that is none of them is in none.

    Labels are found as the options `read_with` found them, unless `given` says otherwise.
    """
    known: dict[str, Any] = {name: given.get(name) for name in ("context", "guides", "labels")}
    if known["context"] is None and known["guides"] is None:
        known |= {name: read_with.get(name) for name in ("context", "guides")}
    if lost := [name for name, value in known.items() if options.was_in_memory(value)]:
        raise InputError(f"The fit was handed its `{lost[0]}` in memory, so give `{lost[0]}` here.")
    least = read_with.get("min_guide_umis") if known["context"] is None else None
    rule = LabelRule.of(options.names(read_with.get("missing_label")), ())
    request = replace(
        options.text_format(*map(given.get, TEXT_FORMAT)),
        features=preparation.features,
        layer=given.get("layer") or preparation.layer,
        layer_optional=True,
    )
    described = Descriptions(**known, min_guide_umis=least)
    source, _ = open_described(data, described, Plan(rule=rule), request, None)
    pieces = [
        (source.guides, block.guides) if source.guides else _one_each(*block.tags["context"])
        for block in passes.blocks(source)
    ]
    controls = options.names(read_with.get("control"))
    # The model's own labels count for most, so that their spellings are the ones that stand.
    counts = Counter({label: 1 for labels, _ in pieces for label in (*labels, *controls)})
    counts.update(dict.fromkeys(contexts, len(counts)))
    separator = "" if source.guides else read_with.get("separator")
    name_of = name_contexts(counts, rule, controls, separator, source.origin).contexts
    place = {label: k for k, label in enumerate(contexts)}

    def onto_contexts(labels: Sequence[str]) -> Matrix:
        at = np.array([place.get(name_of.get(label, ""), -1) for label in labels], int)
        return one_hot(at, len(contexts))

    parts = [carried @ onto_contexts(labels) for labels, carried in pieces]
    return sparse.vstack(parts or [sparse.csr_array((0, len(contexts)))], format="csr")


def _one_each(codes: Any, labels: tuple[str, ...]) -> tuple[tuple[str, ...], Matrix]:
    return labels, one_hot(codes, len(labels))
