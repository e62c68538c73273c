"""Simulated rows, with the hidden variables that made them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from unbraid.experiment.experiment import Experiment
from unbraid.experiment.read import read

CONTEXT = "context"
CONTROL_LABEL = "control"
MISFIT_SHIFT_SD = 0.5
MISFIT_CURVATURE = 0.1


@dataclass(frozen=True, eq=False)
class Rows:
    """`table` has a `context` column, then the features; `latents` has the same rows."""

    table: pd.DataFrame
    latents: pd.DataFrame
    control: str

    def experiment(self) -> Experiment:
        """The rows, read as a user's table would be."""
        return read(self.table, context=CONTEXT, control=self.control)


def misfit(rows: Rows, seed: int = 0) -> Rows:
    """Distort rows: each context's features get a shift N(0, 0.5²), and then `0.1 x²` is added."""
    codes, labels = pd.factorize(rows.table[CONTEXT])
    table = rows.table.drop(columns=CONTEXT)
    rng = np.random.default_rng([seed, 2])  # not the stream of the model, nor of its rows
    table += rng.normal(0.0, MISFIT_SHIFT_SD, (len(labels), table.shape[1]))[codes]
    table += MISFIT_CURVATURE * table**2
    return replace(rows, table=pd.concat([rows.table[CONTEXT], table], axis=1))
