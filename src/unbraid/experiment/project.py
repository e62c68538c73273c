"""Scoring new rows on a model's hidden variables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.errors import InputError
from unbraid.experiment import options
from unbraid.experiment.experiment import Experiment
from unbraid.measure.preparation import Preparation
from unbraid.measure.readout import LogReadout
from unbraid.measure.scoring import Scorer
from unbraid.rows import passes
from unbraid.rows.covariates import role_of
from unbraid.rows.guards import guarded
from unbraid.rows.labels import NOT_FINITE
from unbraid.sources.dispatch import open_source
from unbraid.sources.source import Block


def project(
    data: Any, preparation: Preparation, mean: pd.Series, readout: pd.DataFrame, **options: Any
) -> pd.DataFrame:
    """`readout @ (x - mean)` for each row of `data`. The options are those of `project_blocks`.

    For counts it is `readout @ (x / expected - 1)`, unless `logs` reads them out.
    """
    pieces = list(project_blocks(data, preparation, mean, readout, **options))
    return pd.concat(pieces) if pieces else pd.DataFrame(columns=readout.index, dtype=float)


def project_blocks(
    data: Any,
    preparation: Preparation,
    mean: pd.Series,
    readout: pd.DataFrame,
    *,
    logs: LogReadout | None = None,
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
    preparation.require_rows("Scoring rows")
    request = replace(
        options.text_format(encoding, delimiter, decimal, sheet),
        features=preparation.features,
        row_names=True,
        layer=layer or preparation.layer,
        layer_optional=layer is None,
        feature_names=feature_names,
        name_column=preparation.name_column,
        **_design_columns(drawn := preparation.for_samples()),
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
    if drawn.depth_column in source.described:
        preparation = drawn
    scorer = Scorer(preparation, source, mean.to_numpy(float), readout.to_numpy(float), check, logs)
    for block in passes.blocks(source, passes.connect(client)):
        index = _index(block, source.several)
        block = guarded(scorer.inputs, source.columns, _any_label, drop_nonfinite, block)
        kept = np.ones(len(index), dtype=bool)
        if "context" in block.tags:
            kept = block.tags["context"].each(NOT_FINITE.__ne__, bool)
        scores = np.full((len(index), len(readout)), np.nan)
        if kept.any():
            scores[kept] = scorer(block, kept)
        yield pd.DataFrame(scores, index=index, columns=readout.index)


def _design_columns(preparation: Preparation) -> dict[str, Any]:
    """The fields of a `Request` for the covariates and the depth, where the data has them."""
    tags = {role_of(covariate.name): covariate.name for covariate in preparation.covariates}
    numeric = {role_of(c.name) for c in preparation.covariates if not c.levels}
    if preparation.depth_column is not None:
        tags, numeric = tags | {"depth": preparation.depth_column}, numeric | {"depth"}
    return {"tags": tags, "quantities": frozenset(numeric), "optional": frozenset(tags)}


def _any_label(_: str) -> bool:
    return True


def _index(block: Block, several: bool) -> "pd.Index[Any]":
    names = block.positions if block.names is None else block.names
    if not several:
        return names
    labels = block.tags["context"].each(str, object)
    return pd.MultiIndex.from_arrays([labels, names.to_flat_index()], names=["context", "row"])
