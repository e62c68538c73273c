"""The test of a model's fit, the size of its misfit, and the verdict on it.

Real data never fit exactly. Each entry of a context's moments, in units of the standard deviations,
is taken to stray from the model with variance `1 / rows + misfit^2`. So no number of rows is worth
more than `1 / misfit^2`: evidence levels off as rows grow, and misfit does not become a finding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np
from scipy.special import chdtrc, chdtri

from unbraid.base.arrays import Floats
from unbraid.base.errors import counted, listing
from unbraid.numerics.fdr import q_values

# How often sampling alone gives a context some misfit. Every one would cost power.
BY_CHANCE = 0.01
REJECTION_LEVEL = 0.001  # strict, since a verdict of misfit casts doubt on everything else
# The least share of a context's change that is explained, and the most distortion, on average.
CLOSE, ROUGH = (0.85, 0.3), (0.5, 0.6)


def misfit_size(squares: Floats, noise: Floats, degrees: Floats | float) -> Floats:
    """The standard deviation by which each of `degrees` entries strays, beyond sampling.

    `squares` are sums of their squares, which by sampling alone are scaled chi-squares with mean
    `noise`. The estimate is 0 within sampling's reach, and grows from there without a jump.
    """
    degrees = np.maximum(degrees, 1)
    return np.sqrt(np.maximum(squares - noise * chdtri(degrees, BY_CHANCE) / degrees, 0) / degrees)


def effective_rows(rows: Floats, misfit: Floats | float) -> Floats:
    """How many rows would be as precise, if they followed the model exactly."""
    return 1 / (1 / rows + np.square(misfit))


@dataclass(frozen=True)
class Departure:
    """How far each context is from some law, in coordinates that make that law standard normal.

    Each array is (2, K): first for `|mean|^2`, then for `|covariance - I|^2 / 2`.
    A model of means alone gives (1, K).
    """

    squares: Floats
    noise: Floats  # their means under that law, by sampling
    degrees: Floats  # of the scaled chi-squares that they then follow

    @property
    def p_values(self) -> Floats:
        """(K,), by Bonferroni's rule."""
        each = chdtrc(self.degrees, np.maximum(self.squares, 0) / self.noise * self.degrees)
        return np.minimum(len(each) * each.min(axis=0), 1)

    @property
    def size(self) -> Floats:
        """(K,) the squared distance. Each part is net of its own noise, lest it drown the other."""
        return np.maximum(self.squares - self.noise, 0).sum(axis=0)

    @property
    def misfit(self) -> Floats:
        """(2, K)."""
        return misfit_size(self.squares, self.noise, self.degrees)

    @property
    def distortion(self) -> Floats:
        """(K,) the root mean square of the relative errors in the principal variances."""
        beyond = (self.misfit**2 * self.degrees)[1:].sum(axis=0)
        return np.sqrt(2 * beyond / self.degrees[0])

    def explained(self, change: "Departure") -> Floats:
        """(K,) the share of each `change` from the control that is explained, if this is left."""
        left = (self.misfit**2 * self.degrees).sum(axis=0)
        return 1 - left / np.maximum(change.size, left + np.finfo(float).tiny)


class Grade(Enum):
    WELL = "well"
    CLOSELY = "closely but not exactly"
    ROUGHLY = "only roughly"
    POORLY = "poorly"


ADVICE = {
    Grade.ROUGHLY: " Test an edge before relying on it.",
    Grade.POORLY: " Do not rely on the graph.",
}


def grade(p_values: Floats, explained: Floats, distortion: Floats | float = 0.0) -> Grade:
    """From each fitted context's test, share explained and distortion.

    A share alone will not do: one large change that is explained can hide any amount that is not.
    """
    if not (q_values(p_values) < REJECTION_LEVEL).any():
        return Grade.WELL
    for found, (least, most) in [(Grade.CLOSELY, CLOSE), (Grade.ROUGHLY, ROUGH)]:
        if explained.mean() >= least and np.mean(distortion) <= most:
            return found
    return Grade.POORLY


def verdict(
    labels: Sequence[str], p_values: Floats, explained: Floats, distortion: Floats | float = 0.0
) -> str:
    """The grade and its evidence, in plain words."""
    if (found := grade(p_values, explained, distortion)) is Grade.WELL:
        return "The model fits well: no context departs from it by more than sampling noise."
    rejected = np.flatnonzero(q_values(p_values) < REJECTION_LEVEL)
    worst = rejected[np.argsort(explained[rejected], kind="stable")[:3]]
    variances = np.mean(distortion)
    return (
        f"The model fits {found.value}: it explains on average {explained.mean():.0%} of a "
        "context's change"
        + (f" and misses its variances by {variances:.0%}" if variances > CLOSE[1] else "")
        + f", and {len(rejected)} of {counted(len(labels), 'context')} depart from it by more "
        f"than sampling noise, most of all {listing(labels[k] for k in worst)}."
        + ADVICE.get(found, "")
    )
