"""The effects that a report shows beside a model, cut to a size that can be saved and mailed."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd
from scipy.special import ndtr

from unbraid.base.arrays import Bools, Floats
from unbraid.base.findings import DETECTED, Findings, MeasuredEffects
from unbraid.base.rounding import rounded
from unbraid.experiment.effects import Effects
from unbraid.experiment.experiment import Experiment
from unbraid.model.base import Model
from unbraid.numerics.fdr import q_values, simes

ALL_PAIRS = 100_000  # up to this many are all kept: about 3 MB of a model file or a page
MOST_PAIRS = 200_000  # of the significant ones, which keeps a page under 20 MB
MOST_WITNESSED = 500  # edges whose evidence is kept whether or not it is significant


Fitted = TypeVar("Fitted", bound=Model)


def with_measured(model: Fitted, experiment: Experiment) -> Fitted:
    """Add the effects from the contrasts that the fit has used, so no row is read again."""
    if experiment.exact:
        return model
    contrasts = experiment.against(model.control).contrasts
    tested = np.flatnonzero(np.arange(len(experiment.contexts)) != contrasts.control)
    fold_changes = experiment.is_counts
    unit = np.log(2) if fold_changes else 1.0
    estimate, error, p_value = (
        table[tested] for table in (contrasts.estimate, contrasts.std_error, contrasts.z_scores)
    )
    ndtr(np.negative(np.abs(p_value, out=p_value), out=p_value), out=p_value)
    unknown = ~np.isfinite(error)  # given effects may lack some pairs
    for table, factor in ((estimate, 1 / unit), (error, 1 / unit), (p_value, 2)):
        table *= factor
        table[unknown] = np.nan
    axes = pd.Index(experiment.contexts)[tested], pd.Index(experiment.features)
    measured = _measured(
        pd.DataFrame(estimate, *axes, copy=False),
        error,
        p_value,
        q_values(p_value.ravel()).reshape(p_value.shape),
        fold_changes,
        lambda: [model.findings()],
    )
    return replace(model, measured=measured)


def measured_from(effects: Effects, models: Iterable[Findings]) -> MeasuredEffects:
    """What bears on the edges of `models` is kept whether or not it is significant."""
    return _measured(
        effects.estimate,
        effects.std_error.to_numpy(float),
        effects.p_value.to_numpy(float),
        effects.q_value.to_numpy(float),
        effects.unit == "log2 fold change",
        lambda: models,
    )


def _measured(
    estimate: pd.DataFrame,
    std_error: Floats,
    p_value: Floats,
    q_value: Floats,
    fold_changes: bool,
    models: Callable[[], Iterable[Findings]],
) -> MeasuredEffects:
    """Each table is contexts x features."""
    values, moves_any = estimate.to_numpy(float), q_values(_any_effect(p_value))
    detected = (q_value <= DETECTED) & (moves_any <= DETECTED)[:, None]
    kept = np.ones(values.shape, dtype=bool)
    if values.size > ALL_PAIRS:
        kept = _clearest(q_value, detected) | _witnesses(estimate, models())
    context, feature = np.nonzero(kept)
    numbers = {"estimate": values, "std_error": std_error, "q_value": q_value}
    return MeasuredEffects(
        contexts=tuple(map(str, estimate.index)),
        features=tuple(map(str, estimate.columns)),
        fold_changes=fold_changes,
        pairs=pd.DataFrame(
            {"context": context, "feature": feature}
            | {name: rounded(table[kept]) for name, table in numbers.items()}
        ),
        tally=pd.DataFrame(
            {
                "lowers": (detected & (values < 0)).sum(axis=1),
                "raises": (detected & (values > 0)).sum(axis=1),
                "q_value": moves_any,
            }
        ),
    )


def _any_effect(p_value: Floats) -> Floats:
    """Each row's p-value for holding any effect at all."""
    # A row at a time, as a genome-wide table would otherwise be held four times over.
    return np.array([simes(np.sort(row), len(row)) for row in p_value])


def _clearest(q_value: Floats, detected: Bools) -> Bools:
    """If there are too many, each context keeps its clearest, and each feature its very clearest,
    so that neither looks inert."""
    if detected.sum() <= MOST_PAIRS:
        return detected
    counts = detected.sum(axis=1)
    totals = np.cumsum(np.bincount(counts)[::-1])[::-1][1:].cumsum()  # kept at 1, 2, ... a context
    each = max(int(np.searchsorted(totals, MOST_PAIRS, side="right")), 1)
    first = np.zeros(detected.shape, dtype=bool)
    np.put_along_axis(first, np.argsort(q_value, axis=1, kind="stable")[:, :each], True, axis=1)
    np.put_along_axis(first, np.where(detected, q_value, 1).argmin(axis=0)[None], True, axis=0)
    return detected & first


def _witnesses(estimate: pd.DataFrame, models: Iterable[Findings]) -> Bools:
    needed = np.zeros(estimate.shape, dtype=bool)
    for findings in models:
        for cause, effect in findings.edges[["cause", "effect"]].to_numpy()[:MOST_WITNESSED]:
            rows, columns = (
                axis.get_indexer(pd.Index(names))
                for axis, names in zip(
                    estimate.axes, findings.witnesses(cause, effect), strict=True
                )
            )
            needed[np.ix_(rows[rows >= 0], columns[columns >= 0])] = True
    return needed
