"""Effects that the user supplies, as from bulk samples or a published screen, checked."""

from collections import Counter
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from unbraid import limits
from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError, counted, listing
from unbraid.base.names import text
from unbraid.base.omission import Omission
from unbraid.measure.shifts import any_score_p_values
from unbraid.numerics.contrasts import Contrasts
from unbraid.rows.selection import left_out

TELLING_FEATURES = 50  # with fewer, the errors' common part cannot be told from effects
COMPARED_PAIRS = 200
MOST_SHARED = 0.9  # of a feature's least variance


@dataclass(frozen=True, eq=False)
class GivenEffects:
    given: Contrasts
    # For the fits, with no variance below its usual size. Errors from a few samples are noisy, and
    # those that are small by chance would pass for precise effects.
    steadied: Contrasts

    @property
    def counts(self) -> Floats:
        return np.full(len(self.means), np.nan)

    @property
    def means(self) -> Floats:
        return self.given.estimate

    @property
    def counting_variance(self) -> Floats:
        return np.zeros(self.means.shape[1])

    def contrasts(self, control: int) -> Contrasts:
        if control != self.given.control:
            raise InputError("Effects that were given are against their own control, and no other.")
        return self.steadied

    def shift_p_values(self, contrasts: Contrasts) -> Floats:
        """Simes' test, which holds however the features are correlated."""
        p_values = any_score_p_values(contrasts.z_scores)
        p_values[contrasts.control] = np.nan
        return p_values

    def subset(self, kept: Ints) -> "GivenEffects":
        if self.given.control not in kept:
            raise InputError("A subset of effects must keep the control that they are against.")
        control = kept.tolist().index(self.given.control)
        return GivenEffects(*(x.of_contexts(kept, control) for x in (self.given, self.steadied)))

    def of_features(self, at: Ints) -> "GivenEffects":
        return GivenEffects(self.given.of_features(at), self.steadied.of_features(at))


def given_effects(
    estimate: Any, std_error: Any, unit: float
) -> tuple[tuple[str, ...], tuple[str, ...], GivenEffects, list[Omission]]:
    """The contexts, with a control added; the features; the effects times `unit`."""
    estimate, std_error = _table(estimate, "estimate"), _table(std_error, "std_error")
    for axis, what in enumerate(("contexts", "features")):
        if len(odd := estimate.axes[axis].symmetric_difference(std_error.axes[axis])):
            raise InputError(
                f"`estimate` and `std_error` must have the same {what}, but only one has "
                f"{listing(odd)}. In both, rows are contexts and columns are features."
            )
    estimate = estimate.loc[sorted(estimate.index)]
    std_error = std_error.loc[estimate.index, estimate.columns]
    if len(bad := np.argwhere(((std_error <= 0) & (estimate != 0) & estimate.notna()).to_numpy())):
        row, column = estimate.index[bad[0, 0]], estimate.columns[bad[0, 1]]
        raise InputError(f"`std_error` must be positive, and is not for {row!r} on {column!r}.")
    known = np.isfinite(estimate) & np.isfinite(std_error) & (std_error > 0)
    rows, columns = known.any(axis=1), known.any(axis=0)
    if not rows.any():
        raise InputError("No pair has both an estimate and a positive standard error.")
    omissions = left_out("with no estimate", list(rows.index[~rows]), "context")
    omissions += left_out("with no estimate", list(columns.index[~columns]), "feature")
    known = known.loc[rows, columns]
    if gaps := int((~known).to_numpy().sum()):
        omissions.append(Omission(f"Took {counted(gaps, 'pair')} with no estimate as unknown."))
    values = estimate.loc[rows, columns].where(known, 0.0).to_numpy() * unit
    variance = (std_error.loc[rows, columns].where(known, np.inf).to_numpy() * unit) ** 2
    names = (f"control {n}" if n > 1 else "control" for n in count(1))
    control = next(name for name in names if name not in known.index)
    labels = tuple(sorted([*known.index, control]))
    given = _contrasts(values, variance, labels.index(control))
    steadied = _contrasts(values, np.maximum(variance, _usual(variance)), labels.index(control))
    return labels, tuple(known.columns), GivenEffects(given, steadied), omissions


def _contrasts(values: Floats, variance: Floats, control: int) -> Contrasts:
    """With a row put in for the control."""
    z_scores = values / np.sqrt(variance)
    shared = _shared(z_scores, variance)
    arrays = np.insert(values, control, 0, 0), np.insert(variance - shared, control, shared, 0)
    return Contrasts(*arrays, np.insert(z_scores, control, 0, 0), control)


def _usual(variance: Floats) -> Floats:
    """Each pair's variance as its feature's median times its context's."""
    known = np.where(np.isfinite(variance), variance, np.nan)
    by_feature = np.nanmedian(known, axis=0)
    return np.outer(np.nanmedian(known / by_feature, axis=1), by_feature)


def _table(table: Any, what: str) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame) or table.empty:
        raise InputError(f"Give `{what}` as a DataFrame with a row a context, a column a feature.")
    limits.check_contexts(len(table))
    table = table.set_axis(list(map(text, table.index))).set_axis(
        list(map(text, table.columns)), axis=1
    )
    for names in table.axes:
        if repeated := [name for name, times in Counter(names).items() if times > 1]:
            raise InputError(f"`{what}` has more than one {listing(repeated)}. Keep one of each.")
    try:
        return table.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{what}` is not numeric: {error}.") from error


def _shared(z_scores: Floats, variance: Floats) -> Floats:
    """(p,) the part of the variance that is the control's, and so common to every context.

    It shows as a correlation between contexts that are unrelated, which most pairs are.
    """
    size, correlations = len(z_scores), []
    first, second = np.divmod(
        np.unique(np.linspace(0, size**2 - 1, 2 * COMPARED_PAIRS, dtype=int)), size
    )
    for a, b in zip(first[first < second], second[first < second], strict=True):
        both = np.isfinite(variance[a] + variance[b])
        if both.sum() >= TELLING_FEATURES:
            x, y = z_scores[a, both], z_scores[b, both]
            together, apart = np.median((x + y) ** 2), np.median((x - y) ** 2)
            correlations.append((together - apart) / max(together + apart, np.finfo(float).tiny))
    share = max(float(np.median(correlations or 0)), 0.0)
    typical = np.nanmedian(np.where(np.isfinite(variance), variance, np.nan), axis=0)
    return np.minimum(share * typical, MOST_SHARED * variance.min(axis=0))
