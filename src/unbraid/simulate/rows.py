"""Simulated rows, with the hidden variables that made them."""

from dataclasses import dataclass

import pandas as pd

from unbraid.experiment.experiment import Experiment
from unbraid.experiment.read import read

CONTEXT = "context"


@dataclass(frozen=True, eq=False)
class Rows:
    """`table` has a `context` column, then the features; `latents` has the same rows."""

    table: pd.DataFrame
    latents: pd.DataFrame
    control: str

    def experiment(self) -> Experiment:
        """The rows, read as a user's table would be."""
        return read(self.table, context=CONTEXT, control=self.control)
