"""The one way in."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from unbraid.experiment.experiment import Experiment


def read(source: Any, *, context: str | None = None, control: str | None = None) -> Experiment:
    """Read a DataFrame with a column of labels, or a mapping from label to rows."""
    if not isinstance(source, Mapping):
        source = {str(k): g.drop(columns=context) for k, g in source.groupby(context)}
    frames = {label: pd.DataFrame(source[label]).rename(columns=str) for label in sorted(source)}
    experiment = Experiment.from_moments(
        {label: frame.cov(ddof=0) for label, frame in frames.items()},
        counts={label: len(frame) for label, frame in frames.items()},
        means={label: frame.mean() for label, frame in frames.items()},
        control=control,
    )
    return replace(experiment, _rows=tuple(np.asarray(f, dtype=float) for f in frames.values()))
