"""The one way in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unbraid.base.errors import InputError, listing
from unbraid.base.omission import Omission
from unbraid.experiment import options
from unbraid.experiment.experiment import Experiment, moment_fields
from unbraid.measure import moments
from unbraid.measure.matching import with_scale
from unbraid.measure.normalize import Normalizer, description, normalizer_of
from unbraid.measure.preparation import Preparation
from unbraid.measure.residuals import HELD_CELLS, Residuals
from unbraid.rows import passes, selection
from unbraid.rows.intake import Choices, take_in
from unbraid.rows.joining import aligned, join_sequences, open_labelled
from unbraid.rows.labels import LabelRule
from unbraid.rows.rows import Rows
from unbraid.rows.selection import left_out
from unbraid.rows.survey import Columns
from unbraid.sources.source import Request, Source

# Past this many multiplications for the pooled covariance, counts and float32 data are multiplied
# in float32, a block at a time. That halves the time, and its error is far below sampling error.
SINGLE_PRECISION_WORK = 2e11


def read(
    source: Any,
    *,
    context: Any = None,
    control: Any = None,
    features: Any = None,
    exclude: Any = None,
    normalize: str = "auto",
    layer: str | None = None,
    batch: Any = None,
    labels: Any = None,
    ignore: Any = None,
    gene_set: str | None = None,
    n_variable: int | None = None,
    keep_targets: bool | None = None,
    feature_names: str | Sequence[str] | None = None,
    missing_label: Any = None,
    drop_nonfinite: bool = False,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    client: Any = None,
) -> Experiment:
    """Read an experiment. Whatever is left out is listed in its `omissions`.

    Args:
        source: a table file; a folder, zip or list of tables, one a context; an .h5ad, .zarr,
            Cell Ranger .h5 or Matrix Market file or folder; a DataFrame, AnnData or array, in
            memory or in Dask; or a mapping from label to any of these.
        context: the column of labels, or a label for each row.
        control: the control's label, or a list or pattern of labels to pool. None leaves the fit
            to find it.
        features: the names of the columns to use, or a file of them (one a line, or GMT).
        exclude: contexts to leave out, by name, pattern (`"NT-*"`) or regular expression
            (`"re:..."`). One that matches no context leaves out the columns that it matches.
        normalize: "none", "log", "log1p", "counts" (scale to the mean depth, then log1p) or
            "auto", which is "counts" for sparse counts and otherwise "none".
        layer: the AnnData layer to use in place of `X`, or "raw".
        batch: the column of batches, or a batch for each row. Their mean shifts are removed.
        labels: a table, or its path, of row names and the `context` and `batch` columns.
        ignore: columns to leave out altogether, by name or pattern.
        gene_set: the set to take from a GMT file.
        n_variable: keep this many features, the most variable after normalising. With over 3,000
            features and no choice made, it is 2,000.
        keep_targets: whether to keep, beyond those, features named like a context. By default
            they are kept unless `n_variable` is given.
        feature_names: the `var` column that names the features, or a name for each column.
        missing_label: labels that mean "unknown", besides empty, NA and NaN. A list that
            includes "" replaces those.
        drop_nonfinite: leave out rows with NaN or infinity, rather than stop.
        encoding, delimiter, decimal: of a text file, if they are not recognised.
        sheet: of a workbook.
        client: a Dask client, or a scheduler's address, for the passes over rows.
    """
    settings = options.as_settings(locals())
    if isinstance(features, int | np.integer):
        features, n_variable = None, int(features)
    options.check(normalize, n_variable)
    request = options.text_format(encoding, delimiter, decimal, sheet)
    choices = Choices(
        rule=LabelRule.of(options.names(missing_label), options.names(exclude)),
        controls=options.names(control),
        batched=batch is not None,
        wanted=options.wanted(features, gene_set, request.encoding),
        ignore=options.names(ignore),
        normalize=normalize,
        n_variable=n_variable,
        keep_targets=n_variable is None if keep_targets is None else keep_targets,
        drop_nonfinite=drop_nonfinite,
    )
    request = replace(
        request,
        features=choices.wanted.names if choices.wanted else None,
        ignore=(*choices.ignore, *choices.rule.exclude),
        layer=layer,
        feature_names=feature_names,
    )
    client = passes.connect(client)
    data = _open(source, request, {"context": context, "batch": batch}, labels, client)
    rows, facts, selected, omissions = take_in(data, choices, client)
    normalizer, design = normalizer_of(selected, facts), rows.design
    if normalize == "auto":
        omissions.append(Omission(description(normalizer)))
    normalizer, unvarying = _most_variable(rows, normalizer, choices)
    found, residuals, flat = _measure(rows, normalizer, facts)
    return Experiment(
        preparation=with_scale(_preparation(data, residuals.normalizer, facts, request), found),
        contexts=design.labels,
        control=design.control,
        omissions=(*design.omissions, *omissions, *unvarying, *flat),
        settings=settings,
        var=data.var,
        _rows=residuals,
        **moment_fields(found),
    )


def _open(
    source: Any, request: Request, roles: Mapping[str, Any], labels: Any, client: Any
) -> Source:
    named = {role: str(value) for role, value in roles.items() if options.is_name(value)}
    listed = {k: aligned(v, source) for k, v in roles.items() if v is not None and k not in named}
    if labels is not None and "context" not in named:
        raise InputError("Name the column of `labels` that holds the contexts with `context`.")
    data = open_labelled(source, replace(request, tags=named), labels, client)
    if roles["context"] is None and not data.several:
        candidates = data.annotations or data.text_columns
        hint = f" It may be one of {listing(candidates, most=12)}." if candidates else ""
        raise InputError(f"Name the column of labels in {data.origin} with `context`.{hint}")
    if not data.columns:
        raise InputError(
            f"{data.origin} has no numeric column. Its text columns are "
            f"{listing(data.text_columns) or 'none'}; check `delimiter` and `decimal`."
        )
    if listed:
        data = join_sequences(data, listed, client)
    return data if client is not None or data.in_memory else passes.held(data, HELD_CELLS)


def _most_variable(
    rows: Rows, normalizer: Normalizer, choices: Choices
) -> tuple[Normalizer, list[Omission]]:
    names, omissions = normalizer.features(rows.source), []
    count = selection.how_many(len(names), choices.n_variable, choices.wanted is not None)
    if count < len(names):
        targets = rows.design.labels if choices.keep_targets else ()
        variances = moments.overall_variances(rows, normalizer)
        kept, omission = selection.most_variable(variances, names, count, targets)
        normalizer, omissions = normalizer.keeping(kept), [omission]
    selection.require_distinct(normalizer.features(rows.source), rows.source.origin)
    return normalizer, omissions


def _measure(
    rows: Rows, normalizer: Normalizer, facts: Columns
) -> tuple[moments.Moments, Residuals, list[Omission]]:
    if facts.rows * len(normalizer.columns) ** 2 > SINGLE_PRECISION_WORK:
        normalizer = replace(normalizer, single=True)
    found, residuals = moments.measure(moments.centre(rows, normalizer))
    varies = found.varies()
    if varies.all():
        return found, residuals, []
    if not varies.any():
        raise InputError(
            f"No feature of {rows.source.origin} varies within a context. Each context needs "
            "several rows: check that `context` names the column of conditions."
        )
    flat = [
        name
        for name, kept in zip(normalizer.features(rows.source), varies, strict=True)
        if not kept
    ]
    found, residuals = moments.measure(moments.centre(rows, normalizer.keeping(varies)))
    return found, residuals, left_out("that the context or batch alone fixes", flat, "feature")


def _preparation(
    source: Source, normalizer: Normalizer, facts: Columns, request: Request
) -> Preparation:
    whole = bool(facts.whole[normalizer.columns].all())
    column = request.feature_names if isinstance(request.feature_names, str) else None
    preparation = Preparation(
        normalizer.features(source), normalizer.normalize, request.layer, column, whole=whole
    )
    if normalizer.counted is None:
        return preparation
    totals = facts.total[normalizer.counted]
    return replace(
        preparation,
        depth=normalizer.depth,
        depth_features=tuple(source.columns[i] for i in np.flatnonzero(normalizer.counted)),
        depth_shares=tuple(float(f"{share:.3g}") for share in totals / totals.sum()),
    )
