"""The edge table that both models report."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr

from unbraid.base.arrays import Bools, Floats
from unbraid.numerics.fdr import q_values


def edge_table(
    names: Sequence[str],
    listed: Bools,
    weights: Floats,
    errors: Floats,
    identified: Bools,
    n_tests: int | None = None,
    z_scores: Floats | None = None,
) -> pd.DataFrame:
    """Tabulate the `listed` entries of square arrays in which row causes column.

    `errors` is NaN where a method gives none, and 0 for exact moments. The q-values answer for
    `n_tests` tests: by default every ordered pair, since the listed ones were chosen among them.
    `z_scores` replaces weight over error, where a test is better made on another scale.
    """
    cause, effect = np.nonzero(listed)
    weight, error = weights[cause, effect], errors[cause, effect]
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * ndtr(-np.where(weight == 0, 0 * error, np.abs(weight) / error))
    if z_scores is not None:
        p_value = 2 * ndtr(-np.abs(z_scores[cause, effect]))
    labels = np.array(names, dtype=object)
    table = pd.DataFrame(
        {
            "cause": labels[cause],
            "effect": labels[effect],
            "weight": weight,
            "std_error": error,
            "p_value": p_value,
            "q_value": q_values(p_value, n_tests or len(names) * (len(names) - 1)),
            "identified": identified[cause, effect],
        }
    )
    return table.sort_values(
        ["identified", "cause", "effect"], ascending=[False, True, True], ignore_index=True
    )
