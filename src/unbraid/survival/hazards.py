"""Tables of Cox models: scores or genes against a cohort's outcomes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy.special import ndtr, ndtri

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError, listing
from unbraid.base.names import text
from unbraid.numerics.fdr import q_values
from unbraid.survival.cox import CoxFit, fit_cox

Z_95 = float(ndtri(0.975))
EVENTS_A_PREDICTOR = 5  # with fewer, a joint Cox model's p-values are too small


class Cohort:
    """The outcomes as arrays, against which any score can be tested."""

    def __init__(self, outcomes: pd.DataFrame, covariates: Sequence[str]) -> None:
        self.time = outcomes["time"].to_numpy(dtype=float)
        self.event = outcomes["event"].to_numpy(dtype=bool)
        self.shared = np.empty((len(outcomes), 0))
        for i, name in enumerate(covariates):
            columns = self._columns(name, outcomes.iloc[:, 2 + i])
            self.shared = np.column_stack([self.shared, columns])
            fit = fit_cox(self.shared[None], self.shared[:, :0], self.time, self.event)
            if np.isnan(fit.errors).any():
                others = f"repeats {listing(covariates[:i])}, or " if i else ""
                raise InputError(
                    f"The covariate {name!r} cannot be fitted: it {others}tells exactly who has "
                    "the event first. Drop it from `covariates`."
                )

    def _columns(self, name: str, values: pd.Series) -> Floats:
        """A covariate's numbers, or an indicator of each of its levels but the first."""
        if values.nunique() < 2:
            raise InputError(
                f"The covariate {name!r} cannot be fitted: every patient has the same value. "
                "Drop it from `covariates`."
            )
        if is_numeric_dtype(values) and values.nunique() > 2:
            return values.to_numpy(float)
        if eventless := sorted(set(values) - set(values[self.event])):
            raise InputError(
                f"The covariate {name!r} cannot be fitted: no patient with the level "
                f"{listing(map(text, eventless))} has an event. Merge that level with another, "
                "or empty its cells to leave those patients out."
            )
        return pd.get_dummies(values, drop_first=True).to_numpy(float)

    def test_each(self, predictors: pd.DataFrame) -> pd.DataFrame:
        """One Cox model a column, on the patients who have a value."""
        values = predictors.to_numpy().T
        fits = np.full((2, len(values)), np.nan)
        present = ~np.isnan(values)
        patterns = pd.Series([row.tobytes() for row in present])
        for columns in patterns.groupby(patterns).indices.values():
            rows = present[columns[0]]
            if self.event[rows].any():
                own = values[columns][:, rows, None]
                fit = fit_cox(own, self.shared[rows], self.time[rows], self.event[rows])
                fits[:, columns] = np.stack(fit)[..., 0]
        coefficient, error = fits
        p_value = _p_values(CoxFit(coefficient, error))
        table = {
            "hazard_ratio": np.exp(coefficient),
            "low": np.exp(coefficient - Z_95 * error),
            "high": np.exp(coefficient + Z_95 * error),
            "coefficient": coefficient,
            "std_error": error,
            "p_value": p_value,
            "q_value": q_values(p_value),
        }
        return pd.DataFrame(table, index=predictors.columns)

    def test_jointly(self, predictors: pd.DataFrame) -> pd.Series:
        """Each column's p-value in one Cox model of them all, if there are events enough."""
        scored = predictors.dropna(axis="columns")
        width = scored.shape[1] + self.shared.shape[1]
        if scored.empty or self.event.sum() < EVENTS_A_PREDICTOR * width:
            return pd.Series(np.nan, index=predictors.columns)
        fit = fit_cox(scored.to_numpy()[None], self.shared, self.time, self.event)
        return pd.Series(_p_values(fit)[0], index=scored.columns)


def _p_values(fit: CoxFit) -> Floats:
    return 2 * ndtr(-np.abs(fit.coefficients / fit.errors))
