"""An experiment from tables of results, such as DESeq2's: a row for each context and feature."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from unbraid.base.errors import InputError, counted
from unbraid.base.names import find, key
from unbraid.base.omission import Omission
from unbraid.experiment.experiment import Experiment
from unbraid.rows import passes, selection
from unbraid.rows.intake import Choices
from unbraid.rows.labels import matching
from unbraid.sources.dispatch import open_source
from unbraid.sources.source import Block, Request, Source, stray_word

# The headings of DESeq2, edgeR and limma, scanpy, Seurat, sceptre and `unbraid effects`.
FOLD_CHANGES = (
    "log2FoldChange",
    "logFC",
    "logfoldchanges",
    "avg_log2FC",
    "log_2_fold_change",
    "log2FC",
)
ESTIMATES = (*FOLD_CHANGES, "estimate")
STD_ERRORS = ("lfcSE", "std_error")
P_VALUES = ("pvalue", "P.Value", "p_value", "pvals", "p_val", "pval")
ADJUSTED = ("padj", "FDR", "adj.P.Val", "q_value", "pvals_adj", "p_val_adj")
FEATURE_HEADING = re.compile(r"feature|gene|symbol|names?$|response|id$|^row", re.IGNORECASE)

# Below this z-score, rounding in the table spoils the error that a p-value implies.
TELLING_Z = 0.1
STRAYING = 2.0  # the factor by which such an error may exceed the usual one by chance
# A table with no p-value above this was cut to its hits; a whole one has many.
CUT_P_VALUE = 0.1
NEEDS_ROWS = ("batch", "covariates", "depth", "replicate", "guides", "labels")
ROW_NAMES = "the rows' names"


def holds_results(source: Source) -> bool:
    """Whether the columns are the statistics of tests, and not measured features."""
    errors = (*STD_ERRORS, *P_VALUES, *ADJUSTED)
    return source.var is None and all(
        _position(names, source) is not None for names in (ESTIMATES, errors)
    )


def read_results(
    data: Any, opened: Source, request: Request, choices: Choices, options: Mapping[str, Any]
) -> Experiment:
    """`opened` is `data` as `read` first opened it, and `options` are those of `read`."""
    if given := [name for name in NEEDS_ROWS if options[name] is not None]:
        raise InputError(
            f"`{given[0]}` needs cells or samples, and {opened.origin} holds results. Leave it out."
        )
    if choices.normalize not in ("auto", "counts", "none"):
        raise InputError(f"{opened.origin} holds results, which take no `normalize`. Leave it out.")
    names_column, targets = options["feature_names"], options["targets"]
    headings = [*opened.text_columns, *opened.described]
    targets_column = targets if isinstance(targets, str) and find([targets], headings)[0] else None
    candidates = [names_column] if isinstance(names_column, str) else list(opened.text_columns)
    tags = {f"text {name}": name for name in candidates}
    optional = frozenset() if isinstance(names_column, str) else frozenset(tags)
    tags |= {} if options["context"] is None else {"context": str(options["context"])}
    tags |= {} if targets_column is None else {"targets": targets_column}
    request = replace(
        request,
        tags=tags,
        optional=optional,
        row_names=True,
        feature_names=None,
        features=None,
        ignore=(),
    )
    source = open_source(data, request)
    numbers, words = _gathered(source)

    _check_whole(numbers, source.origin)
    kept, omissions = _rows_kept(words["context"], choices)
    numbers, words = numbers[kept], words[kept]
    feature_column = _feature_column(words, source.origin)
    pairs = pd.DataFrame({"context": words["context"], "feature": words[feature_column]})
    estimate, error, notes = _wide(pairs.join(numbers), source.origin)
    estimate, absent = _features_asked(estimate, source, choices)
    heading = source.columns[_position(ESTIMATES, source) or 0]
    is_log2 = _plain(heading) in map(_plain, FOLD_CHANGES)
    if targets_column is not None:
        targets = words.groupby("context")["targets"].unique().map(list)
    experiment = Experiment.from_effects(
        estimate,
        error[estimate.columns],
        log2=is_log2 if choices.normalize == "auto" else choices.normalize == "counts",
        targets=targets,
    )
    how = (
        f"Read {source.origin} as results: {heading!r} of the features in "
        f"{feature_column.removeprefix('text ')!r}."
    )
    said = (Omission(how), *omissions, *notes, *absent)
    return _most_moved(replace(experiment, omissions=(*said, *experiment.omissions)), choices)


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", key(heading))


def _position(headings: Sequence[str], source: Source) -> int | None:
    """Of the first of `headings` that the source has, whatever its case and punctuation."""
    present = [_plain(name) for name in source.columns]
    return next((present.index(name) for name in map(_plain, headings) if name in present), None)


def _gathered(source: Source) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The statistics that the source has, and its columns of text."""
    kinds = {"estimate": ESTIMATES, "std_error": STD_ERRORS, "p_value": P_VALUES}
    places = {k: at for k, names in kinds.items() if (at := _position(names, source)) is not None}
    if len(places) < 2:
        raise InputError(
            f"{source.origin} holds results with adjusted p-values only. Export their standard "
            "errors, as `std_error`, or their unadjusted p-values, as `p_value`."
        )

    def frames(block: Block) -> tuple[pd.DataFrame, pd.DataFrame]:
        for at in set(places.values()).intersection(block.words):
            row, word = block.words[at]
            raise stray_word(block.place(row), source.columns[at], word)
        words = {role: np.array(t.names, object)[t.codes] for role, t in block.tags.items()}
        if block.names is not None and not pd.api.types.is_numeric_dtype(block.names):
            words[f"text {ROW_NAMES}"] = block.names.to_numpy(object)
        values = np.asarray(block.values[:, list(places.values())], float)
        return pd.DataFrame(values, columns=list(places)), pd.DataFrame(words)

    numbers, words = zip(*map(frames, passes.blocks(source)), strict=True)
    return pd.concat(numbers, ignore_index=True), pd.concat(words, ignore_index=True)


def _check_whole(numbers: pd.DataFrame, origin: str) -> None:
    if "p_value" in numbers:
        p_values = numbers["p_value"].dropna()
    else:
        p_values = (
            2 * (-numbers["estimate"].abs() / numbers["std_error"]).transform(ndtr)
        ).dropna()
    if "p_value" in numbers and not p_values.between(0, 1).all():
        raise InputError(f"The p-values in {origin} are not all from 0 to 1. Check that column.")
    if p_values.max() < CUT_P_VALUE:
        raise InputError(
            f"{origin} holds only significant results, so it cannot show what a context leaves "
            "alone. Export every feature that was tested."
        )


def _rows_kept(labels: pd.Series, choices: Choices) -> tuple[pd.Series, list[Omission]]:
    """Results are already against the control, so any that are the control's own are left out."""
    present, plan = list(labels.unique()), choices.plan
    controls = {label for pattern in plan.controls for label in matching(pattern, present)}
    dropped = [label for label in present if label in controls or not plan.rule.keeps(label)]
    if len(dropped) == len(present):
        raise InputError("No context is left. Check `context`, `control` and `exclude`.")
    why = "that is a control, excluded or unlabelled"
    return ~labels.isin(dropped), selection.left_out(why, dropped, "context")


def _feature_column(words: pd.DataFrame, origin: str) -> str:
    """The column that names each of a context's rows, with names that the contexts share."""
    several = words["context"].nunique() > 1

    def rank(role: str) -> tuple[bool, bool, bool]:
        # Binding tables in R makes their rows' names unique, so that contexts share none.
        shared = not several or words[role].nunique() <= 0.75 * len(words)
        distinct = words.duplicated(["context", role]).mean() < 0.5
        symbols = not words[role].head(100).astype(str).str.fullmatch(r"ENS\w+[\d.]+|\d+").all()
        return (
            shared and distinct,
            role == f"text {ROW_NAMES}" or bool(FEATURE_HEADING.search(role[5:])),
            symbols,
        )

    ranks = {role: rank(role) for role in words.columns if role.startswith("text ")}
    best = max(ranks, key=ranks.__getitem__, default=None)
    if best is None or not ranks[best][0]:
        raise InputError(
            f"{origin} holds results, but no column names each row's feature, once in each "
            "context. Name it with `feature_names`, and check `context`."
        )
    return str(best)


def _wide(long: pd.DataFrame, origin: str) -> tuple[pd.DataFrame, pd.DataFrame, list[Omission]]:
    """Estimates and their errors, as contexts x features."""
    unnamed = long["feature"].isna() | long["feature"].isin(["", "NA"])
    long = long[~unnamed].drop_duplicates()
    repeated = list(long.loc[long.duplicated(["context", "feature"]), "feature"].unique())
    long = long[~long["feature"].isin(repeated)]
    notes = selection.left_out("with several results in one context", repeated, "feature")
    notes += [Omission(f"Left out {counted(int(unnamed.sum()), 'row')} with no feature.")] * bool(
        unnamed.any()
    )
    if long.empty:
        raise InputError(
            f"{origin} has no feature with one result in each context. Check `context`."
        )
    wide: Any = long.pivot(index="context", columns="feature")
    wide = wide.reindex(columns=long["feature"].unique(), level="feature")
    estimate = wide["estimate"]
    error = wide["std_error"] if "std_error" in long else _implied_errors(estimate, wide["p_value"])
    if "p_value" in long:  # DESeq2 withholds the p-value where an outlier made the estimate
        estimate = estimate.where(wide["p_value"].notna())
    return estimate, error, notes


def _implied_errors(estimate: pd.DataFrame, p_value: pd.DataFrame) -> pd.DataFrame:
    """Errors from p-values, as edgeR and limma print none.

    A normal test gives the p-value under one error. With few samples that is too noisy to weigh a
    pair by, so each gets the usual one of its feature and context, unless its own is far larger.
    """
    z_scores = -p_value.clip(lower=np.finfo(float).tiny).div(2).apply(ndtri)
    own = (estimate.abs() / z_scores).where((z_scores > TELLING_Z) & (estimate != 0))
    by_feature = own.median().fillna(own.stack().median())
    by_context = (own / by_feature).T.median().fillna(1.0)
    least = estimate.abs() / z_scores.clip(lower=TELLING_Z) / STRAYING
    return least.clip(lower=np.outer(by_context, by_feature))


def _features_asked(
    estimate: pd.DataFrame, source: Source, choices: Choices
) -> tuple[pd.DataFrame, list[Omission]]:
    features = replace(source, columns=tuple(estimate.columns))
    ignored = selection.named_columns(choices.ignore, features)
    wanted = choices.wanted or selection.Wanted(features.columns)
    chosen, omissions = wanted.locate(features)
    return estimate.iloc[:, chosen[~ignored[chosen]]], omissions


def _most_moved(experiment: Experiment, choices: Choices) -> Experiment:
    """With no rows to vary, the most variable features are those that the contexts move most."""
    features = experiment.features
    count = selection.how_many(len(features), choices.n_variable, choices.wanted is not None)
    if count == len(features):
        return experiment
    aimed = [name for names in experiment.targets.values() for name in names]
    moved = np.mean(experiment.contrasts.z_scores**2, axis=0)
    kept, omission = selection.most_variable(moved, features, count, aimed * choices.keep_targets)
    fewer = experiment.of_features(np.flatnonzero(kept).tolist())
    return replace(fewer, omissions=(*fewer.omissions, omission))
