"""The one way in."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unbraid.experiment import options
from unbraid.experiment.experiment import Experiment
from unbraid.experiment.measuring import measured
from unbraid.experiment.opening import Descriptions, by_name, open_described
from unbraid.experiment.result_tables import holds_results, read_results
from unbraid.measure.moments import HELD_CELLS
from unbraid.measure.preparation import Preparation
from unbraid.rows import passes
from unbraid.rows.design import Plan
from unbraid.rows.intake import Choices, take_in
from unbraid.rows.labels import LabelRule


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
    covariates: Any = None,
    depth: Any = None,
    replicate: Any = None,
    targets: Any = None,
    separator: str | None = None,
    guides: Any = None,
    min_guide_umis: float | None = None,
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
        source: a table file; a folder, zip or list of tables, one a context; an .h5ad, .h5mu,
            .zarr, Cell Ranger or Matrix Market file or folder; a DataFrame, AnnData, MuData or
            array, in memory or in Dask; or a mapping from label to any of these. Tables may
            hold results, such as DESeq2's, in place of rows.
        context: the column of labels, or a label for each row.
        control: the control's label, or a list or pattern of labels to pool. None leaves the fit
            to find it.
        features: the names of the columns to use, or a file of them (one a line, or GMT).
        exclude: contexts to leave out, by name, pattern (`"NT-*"`) or regular expression
            (`"re:..."`). One that matches no context leaves out the columns that it matches.
        normalize: "none", "log", "log1p", "counts" (measure each gene's log rate, free of
            depth) or "auto", which is "counts" for counts and otherwise "none".
        layer: the AnnData layer to use in place of `X`, or "raw". For MuData, also a modality,
            or both, as in "rna:counts".
        batch: one or more categorical covariates, even if their levels are numbers.
        covariates: columns, numeric or categorical, whose effects are removed.
        depth: the column of each row's whole depth, for a panel of genes. It implies counts.
        replicate: the column of wells, donors or animals, which errors count as independent.
            Like `batch`, `covariates` and `depth`, it may also be a value for each row.
        targets: what each context aims at: a column of the data or of `var`, a mapping, or a
            file of labels and targets. By default a label that names a feature aims at it.
        separator: what joins the parts of a combination's label, or "" to keep labels whole. By
            default it is "+" or "|", if the labels bear that out.
        guides: in place of `context`, a table of rows x guides, of booleans or UMI counts: a
            DataFrame or file, an `obsm` key, a modality, a pattern for columns of the data, or
            True for Cell Ranger's guide features. Each guide is then a context.
        min_guide_umis: the least count that is a call. It is 5 by default.
        labels: a table, or its path, of row names, the `context` column and any others named.
        ignore: columns to leave out altogether, by name or pattern.
        gene_set: the set to take from a GMT file.
        n_variable: keep this many features, the most variable after normalising. With over 3,000
            features and no choice made, it is 2,000.
        keep_targets: whether to keep, beyond those, features that a context aims at. By default
            they are kept unless `n_variable` is given.
        feature_names: the `var` column that names the features, or a name for each column.
        missing_label: labels that mean "unknown", besides empty, NA and NaN. A list that
            includes "" replaces those.
        drop_nonfinite: leave out rows with NaN or infinity, rather than stop.
        encoding, delimiter, decimal: of a text file, if they are not recognised.
        sheet: of a workbook.
        client: a Dask client, or a scheduler's address, for the passes over rows.
    """
    given = dict(locals())
    settings = options.as_settings(given)
    if isinstance(features, int | np.integer):
        features, n_variable = None, int(features)
    options.check(normalize, n_variable, separator, depth is not None)
    request = options.text_format(encoding, delimiter, decimal, sheet)
    described = Descriptions(
        context=context,
        batches=by_name(batch, "batch"),
        covariates=by_name(covariates, "covariate"),
        replicate=replicate,
        depth=depth,
        labels=labels,
        guides=guides,
        min_guide_umis=min_guide_umis,
    )
    plan = Plan(
        rule=LabelRule.of(options.names(missing_label), options.names(exclude)),
        controls=options.names(control),
        separator=separator,
        batches=tuple(described.batches),
        covariates=tuple(described.covariates),
        has_replicate=replicate is not None,
        has_depth=depth is not None,
        targets=targets,
        encoding=request.encoding,
    )
    choices = Choices(
        plan=plan,
        wanted=options.wanted(features, gene_set, request.encoding),
        ignore=options.names(ignore),
        normalize=normalize if depth is None else "counts",
        n_variable=n_variable,
        keep_targets=n_variable is None if keep_targets is None else keep_targets,
        drop_nonfinite=drop_nonfinite,
    )
    request = replace(
        request,
        features=choices.wanted.names if choices.wanted else None,
        ignore=(*choices.ignore, *plan.rule.exclude),
        layer=layer,
        feature_names=feature_names,
    )
    client = passes.connect(client)
    data, plan = open_described(source, described, plan, request, client)
    if holds_results(data):
        return replace(read_results(source, data, request, choices, given), settings=settings)
    data = passes.held(data, HELD_CELLS) if client is None else data
    choices = replace(choices, plan=plan)
    depth_column = str(depth) if isinstance(depth, str | int) else "depth"
    column = feature_names if isinstance(feature_names, str) else None
    preparation = Preparation((), layer=layer, name_column=column)
    if depth is not None:
        preparation = replace(preparation, depth_column=depth_column)
    return replace(
        measured(take_in(data, choices, client), choices, preparation), settings=settings
    )
