"""Giving new data a model's features and normalisation, and refusing it if on another scale."""

from dataclasses import replace
from functools import partial

import numpy as np

from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError, counted, listing
from unbraid.base.names import find
from unbraid.measure.counting import Depth
from unbraid.measure.counts import measure_counts
from unbraid.measure.measurement import Measurement
from unbraid.measure.normalize import Normalizer
from unbraid.measure.preparation import MIN_DEPTH_SHARE, Preparation
from unbraid.measure.values import measure_values
from unbraid.rows.counts import check_range, looks_like_counts
from unbraid.rows.guards import guarded
from unbraid.rows.rows import ChosenRows, Piece
from unbraid.rows.selection import require_distinct
from unbraid.rows.survey import Columns, describe
from unbraid.sources.source import Source

JUDGED_ROWS = 30  # fewer say little about spread, and may all be one strong intervention
JUDGED_CELLS = 100  # whole numbers in a row, before they are taken for raw counts
# How far the median feature may be from anything in the fitted data, in its standard deviations.
SPREAD_RATIO = 5.0
OFFSET = 15.0
OFFSET_OF_A_FEW_ROWS = 100.0
Z_SCORE_SLACK = 0.02
DEPTH_RATIO = 10.0  # by which given depths may be too small for the counts


def positions(features: tuple[str, ...], columns: tuple[str, ...], origin: str) -> Ints:
    found = find(features, columns)
    if absent := [name for name, at in zip(features, found, strict=True) if not at]:
        raise InputError(
            f"{origin} lacks {len(absent):,} of the model's {counted(len(features), 'feature')}: "
            f"{listing(absent)}. Its numeric columns are {listing(columns) or 'none'}. "
            "Give data with all of them, under the same names."
        )
    require_distinct([name for name, at in zip(features, found, strict=True) for _ in at], origin)
    return np.array([at[0] for at in found], dtype=np.intp)


def normalizer_for(preparation: Preparation, source: Source) -> Normalizer:
    """The columns that a model reads, and for all but rates how it normalises them."""
    names = _names(preparation, source)
    chosen = positions(preparation.features, names, source.origin)
    if not preparation.depth_features:
        return Normalizer(chosen, preparation.normalize)
    found, share = _depth_genes(preparation, names, source.origin)
    in_depth = np.isin(np.arange(len(names)), [i for at in found for i in at])
    return Normalizer(chosen, "counts", (preparation.depth or 1.0) * share, in_depth)


def depth_for(preparation: Preparation, source: Source) -> Depth:
    """A model's measure of depth, on these columns. Genes that they lack are made up for."""
    nothing = np.zeros(0, dtype=np.intp)
    if not preparation.depth_weights:
        return Depth(None, nothing, nothing, preparation.depth)
    found, share = _depth_genes(preparation, _names(preparation, source), source.origin)
    weights = np.zeros(len(source.columns))
    for at, weight in zip(found, preparation.depth_weights, strict=True):
        weights[at] = weight / share
    return Depth(weights, np.unique([i for at in found for i in at]), np.flatnonzero(weights))


def _names(preparation: Preparation, source: Source) -> tuple[str, ...]:
    """Columns are matched by name, and those of a bare array by position."""
    in_order = preparation.depth_features or preparation.features
    if not source.named and len(source.columns) == len(in_order):
        return in_order
    # A model that was fitted to a bare array has that array's names.
    if source.named or set(preparation.features) <= set(source.columns):
        return source.columns
    raise InputError(
        f"{source.origin} has {counted(len(source.columns), 'column')}, but the model "
        f"needs {len(in_order):,}: {listing(in_order)}. Give those in order, or name "
        "the columns with a DataFrame or `feature_names`."
    )


def _depth_genes(
    preparation: Preparation, names: tuple[str, ...], origin: str
) -> tuple[list[list[int]], float]:
    """Where each gene of the depth is, and the share of the depth that is there."""
    genes = preparation.depth_features
    found = find(genes, names)
    share = float(np.average([bool(at) for at in found], weights=preparation.depth_shares or None))
    if share < MIN_DEPTH_SHARE:
        absent = [name for name, at in zip(genes, found, strict=True) if not at]
        raise InputError(
            f"The model divides each row by its depth over {len(genes):,} genes, but those in "
            f"{origin} hold only {share:.0%} of the counts: it lacks {listing(absent)}. "
            "Give raw counts of all the genes."
        )
    return found, share


def lacks_depth(preparation: Preparation, origin: str) -> InputError:
    return InputError(
        f"The model was fitted with each row's depth from {preparation.depth_column!r}, and "
        f"{origin} does not give it. Add that column, and when reading name it with `depth`."
    )


def measured_as(preparation: Preparation, rows: ChosenRows) -> Measurement:
    """The same rows, with a model's features and normalisation. Checking them takes a pass."""
    source, normalizer = rows.source, normalizer_for(preparation, rows.source)
    guard = partial(guarded, normalizer.inputs, source.columns, rows.design.keeps, False)
    rows = replace(rows, source=source.then(guard))
    if (found := rows.fold(_describe)) is not None:
        check_raw(preparation, normalizer, found[0], source.origin)
    if preparation.is_rates:
        if preparation.depth_column and not rows.design.has_depth:
            raise lacks_depth(preparation, source.origin)
        counts = measure_counts(rows, normalizer.columns, depth_for(preparation, source))
        if preparation.depth_column:
            n_rows, depth, _ = counts.regression.patterns.totals.sum(axis=0)
            total = counts.rates.sums[:, counts.at].sum(dtype=float)
            check_depth(preparation, n_rows, depth, total, source.origin)
        return replace(counts, given_counting_variance=np.array(preparation.counting_variance))
    values = measure_values(rows, normalizer, preparation.equalize)
    mean = np.average(values.means, axis=0, weights=values.counts)
    spread = values.variances + (values.means - mean) ** 2
    variance = np.average(spread, axis=0, weights=values.counts)
    check_scale(preparation, values.n_rows, mean, variance, source.origin)
    return values


def _describe(piece: Piece) -> tuple[Columns]:
    return (describe(piece.values),)


def check_raw(
    preparation: Preparation,
    normalizer: Normalizer,
    facts: Columns,
    origin: str,
    strict: bool = True,
) -> None:
    """Judge the values before they are normalised. Unless `strict`, only that they can be."""
    used = np.isin(np.arange(len(facts.low)), normalizer.columns)
    counts = preparation.normalize == "counts" and preparation.whole
    if strict and counts and not facts.whole[used].all():
        raise _another_scale(origin, "the model was fitted to raw counts, and these are not")
    check_range(preparation.normalize, facts.low[normalizer.columns], preparation.features, origin)
    enough = strict and facts.nonzero[used].sum() >= JUDGED_CELLS
    if preparation.whole is False and enough and looks_like_counts(facts, used):
        raise _another_scale(origin, "these are raw counts, and the model's data was not")


def check_depth(
    preparation: Preparation, n_rows: float, depth: float, total: float, origin: str
) -> None:
    """Judge a column of depths by the rows' summed `depth`, over the typical one, and the `total`
    of their counts. Shallow rows have few counts too."""
    expected = depth * np.sum(1 / np.array(preparation.counting_variance))
    if DEPTH_RATIO * depth < n_rows and total > DEPTH_RATIO * max(expected, 1):
        raise _another_scale(
            origin,
            f"its {preparation.depth_column!r} is {total / expected:.3g} times too small for its "
            "counts, as a logarithm would be",
        )


def check_scale(
    preparation: Preparation, count: float, mean: Floats, variance: Floats, origin: str
) -> None:
    """Judge `count` rows after they are normalised, by the median feature."""
    known = np.array(preparation.widest) > 0
    if not known.any():
        return
    centre, narrowest, widest = (
        np.array(values)[known]
        for values in (preparation.centre, preparation.narrowest, preparation.widest)
    )
    mean, spread = mean[known], np.sqrt(variance[known])
    offset = np.median(np.abs(mean - centre) / widest)
    if count >= JUDGED_ROWS:
        varies = (spread > 0) & (narrowest > 0)
        if (ratio := np.median(spread / widest)) > SPREAD_RATIO:
            raise _another_scale(origin, f"its features vary {ratio:.3g} times as much")
        if varies.any() and (ratio := np.median(narrowest[varies] / spread[varies])) > SPREAD_RATIO:
            raise _another_scale(origin, f"its features vary {ratio:.3g} times less")
        z_scores = np.abs([mean, spread - 1]).max() < Z_SCORE_SLACK
        if z_scores and np.median(np.abs(centre) + np.abs(widest - 1)) > 1:
            raise _another_scale(origin, "these are z-scores, and the model's data was not")
    if offset > (OFFSET if count >= JUDGED_ROWS else OFFSET_OF_A_FEW_ROWS):
        raise _another_scale(origin, f"its features lie {offset:.3g} standard deviations away")


def _another_scale(origin: str, evidence: str) -> InputError:
    return InputError(
        f"{origin} is on another scale than the data that the model was fitted to: {evidence}. "
        "Give values in the same units as those, before any normalisation that the model repeats."
    )
