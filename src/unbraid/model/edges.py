"""The edge table that both models report."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.numerics.fdr import q_values


def edge_table(
    names: Sequence[str],
    listed: Bools,
    weights: Floats,
    errors: Floats,
    identified: Bools,
    z_scores: Floats | None = None,
) -> pd.DataFrame:
    """Tabulate the `listed` entries of square arrays in which row causes column.

    `errors` is NaN where a method gives none, and 0 for exact moments. The q-values answer for
    every ordered pair, since the listed ones were chosen among them.
    `z_scores` replaces weight over error, where a test is better made on another scale.
    """
    at = np.nonzero(listed)
    scores = None if z_scores is None else z_scores[at]
    n_tests = len(names) * (len(names) - 1)
    return pair_table(
        names, at, weights[at], errors[at], scores, n_tests, identified=identified[at]
    )


def pair_table(
    names: Sequence[str],
    pairs: tuple[Ints, ...],
    weight: Floats,
    error: Floats,
    z_scores: Floats | None,
    n_tests: int,
    **columns: Any,
) -> pd.DataFrame:
    """The same from an entry for each of the `pairs` of cause and effect, findings first.

    The q-values answer for `n_tests` tests. `columns` are `identified` and any others.
    """
    if z_scores is None:
        with np.errstate(divide="ignore", invalid="ignore"):
            z_scores = np.where(weight == 0, 0 * error, weight / error)
    p_value, labels = 2 * ndtr(-np.abs(z_scores)), np.array(names, dtype=object)
    table = pd.DataFrame(
        {
            "cause": labels[pairs[0]],
            "effect": labels[pairs[1]],
            "weight": weight,
            "std_error": error,
            "p_value": p_value,
            "q_value": q_values(p_value, n_tests),
            **columns,
        }
    )
    return table.sort_values(
        ["identified", "cause", "effect"], ascending=[False, True, True], ignore_index=True
    )
