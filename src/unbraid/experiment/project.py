"""Scoring new rows on a model's hidden variables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.errors import InputError
from unbraid.experiment import options
from unbraid.experiment.experiment import Experiment
from unbraid.measure.matching import check_raw, check_scale, normalizer_for
from unbraid.measure.moments import spread_of
from unbraid.measure.preparation import Preparation
from unbraid.rows import passes
from unbraid.rows.finite import guarded
from unbraid.rows.labels import NOT_FINITE
from unbraid.rows.survey import describe
from unbraid.sources.dispatch import open_source
from unbraid.sources.source import Block, is_sparse


def project(
    data: Any, preparation: Preparation, mean: pd.Series, readout: pd.DataFrame, **options: Any
) -> pd.DataFrame:
    """`readout @ (x - mean)` for each row of `data`. The options are those of `project_blocks`."""
    pieces = list(project_blocks(data, preparation, mean, readout, **options))
    return pd.concat(pieces) if pieces else pd.DataFrame(columns=readout.index, dtype=float)


def project_blocks(
    data: Any,
    preparation: Preparation,
    mean: pd.Series,
    readout: pd.DataFrame,
    *,
    layer: str | None = None,
    feature_names: str | Sequence[str] | None = None,
    drop_nonfinite: bool = False,
    check: bool = True,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    client: Any = None,
) -> Iterator[pd.DataFrame]:
    """The scores a block at a time, in the data's order and under its row names.

    Rows of several files, or of a mapping, are indexed by context and row. `drop_nonfinite` gives
    NaN scores to rows with a missing value. `check=False` takes data on any scale.
    """
    request = replace(
        options.text_format(encoding, delimiter, decimal, sheet),
        features=preparation.features,
        row_names=True,
        layer=layer or preparation.layer,
        layer_optional=layer is None,
        feature_names=feature_names,
        name_column=preparation.name_column,
    )
    if isinstance(data, Experiment):
        raise InputError(
            "An Experiment holds moments, not rows. Give the data that it was read from."
        )
    if isinstance(data, pd.Series):
        data = data.to_frame().T.infer_objects()
    elif isinstance(data, np.ndarray) and data.ndim == 1 and data.size:
        data = data[None]
    source = open_source(data, request)
    normalizer = normalizer_for(preparation, source)
    weights = readout.to_numpy(float).T
    centre, seen = mean.to_numpy(float), None
    for block in passes.blocks(source, passes.connect(client)):
        index = _index(block, source.several)
        block = guarded(normalizer.inputs, source.columns, _any_label, drop_nonfinite, block)
        kept = np.ones(len(index), dtype=bool)
        if "context" in block.tags:
            kept = block.tags["context"].each(NOT_FINITE.__ne__, bool)
        scores = np.full((len(index), len(readout)), np.nan)
        if kept.any():
            raw = block.values if kept.all() else block.values[kept]
            check_raw(preparation, normalizer, describe(raw), block.origin, strict=check)
            values = normalizer(raw)
            if check:
                seen = spread_of(values) if seen is None else seen + spread_of(values)
                variance = seen.squares / seen.count
                check_scale(preparation, seen.count, seen.mean, variance, source.origin)
            if is_sparse(values):
                scores[kept] = values @ weights - centre @ weights
            else:
                scores[kept] = (values - centre) @ weights
        yield pd.DataFrame(scores, index=index, columns=readout.index)


def _any_label(_: str) -> bool:
    return True


def _index(block: Block, several: bool) -> "pd.Index[Any]":
    names = block.positions if block.names is None else block.names
    if not several:
        return names
    labels = block.tags["context"].each(str, object)
    return pd.MultiIndex.from_arrays([labels, names.to_flat_index()], names=["context", "row"])
