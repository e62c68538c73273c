"""Tables of Cox models: scores or genes against a cohort's outcomes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy.special import ndtr

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError, listing
from unbraid.numerics.fdr import q_values
from unbraid.survival.cox import CoxFit, fit_cox
from unbraid.survival.curves import Z_95

EVENTS_A_PREDICTOR = 5  # with fewer, a joint Cox model's p-values are too small


class Cohort:
    """The outcomes as arrays, against which any score can be tested."""

    def __init__(self, outcomes: pd.DataFrame, covariates: Sequence[str]) -> None:
        self.time = outcomes["time"].to_numpy(dtype=float)
        self.event = outcomes["event"].to_numpy(dtype=bool)
        columns = [
            column if is_numeric_dtype(column) else pd.get_dummies(column, drop_first=True)
            for _, column in outcomes.iloc[:, 2:].items()
        ]
        self.shared = np.column_stack([np.empty((len(outcomes), 0)), *columns]).astype(float)
        none = self.shared[:, :0]
        if covariates and (
            any(column.empty for column in columns)
            or np.isnan(fit_cox(self.shared[None], none, self.time, self.event).errors).any()
        ):
            raise InputError(
                f"The `covariates` {listing(covariates)} cannot be fitted: one is constant, "
                "repeats the others or has a level with no event. Drop it or merge its levels."
            )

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
