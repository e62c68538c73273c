"""From a row's counts to its hidden variables, which act on log rates.

A linear read-out of `x / expected - 1` is right for small changes. It flattens a silenced
programme and stretches a raised one, so it is applied instead to the working response of the
log-linear model, until the scores reproduce themselves:

    fitted = reach @ scores
    scores = readout @ (fitted + weight * (x / expected / exp(fitted) - 1))

The equation is linear in the counts and its weights ignore depth, so depth does not move its mean.
Only a count far above what the scores explain is cut: one gene that a context raises a thousandfold
would otherwise move every score through its chance weight in the read-out.
"""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.measure.dispersion import TYPICAL

SETTLED = 0.02  # a step, in the hidden variables' standard deviations, after which a row is done
MAX_STEPS = 30
LONGEST_STEP = 1.5  # in a gene's log rate
LARGEST_CHANGE = 12.0  # in log rate, past which nothing is told apart
LEAST_SLOPE = 0.1
# A count is cut at this many times its fitted mean, plus some counts. With a dispersion of 1 or
# less, chance takes fewer than 1 in 10,000 there.
MOST_FOLD, SPARE_COUNTS = 10.0, 5.0


@dataclass(frozen=True, eq=False)
class LogReadout:
    readout: Floats  # (p, d)
    reach: Floats  # (d, p) each hidden variable's effect on the log rates
    level: Floats  # (p,) that makes the rates average 1 in the control, as the scores vary
    counting: Floats  # (p,) the Poisson share of each gene's noise

    @classmethod
    def of(
        cls, readout: Floats, reach: Floats, cross: Floats, counting_variance: Floats
    ) -> "LogReadout":
        """`readout` is (d, p). `reach` and the covariance `cross` are (p, d)."""
        level = -np.vecdot(reach @ (readout @ cross), reach) / 2
        return cls(readout.T, reach.T, level, counting_variance / (counting_variance + TYPICAL))

    def __call__(self, changes: Floats, counts: Floats) -> Floats:
        """(n, d), from `x / expected - 1` and `x`. Each score takes Newton steps of its own."""
        readout, reach, level, counting = self.readout, self.reach, self.level, self.counting
        explained, both = reach @ readout, readout * reach.T
        longest = LONGEST_STEP / np.maximum(np.abs(reach).max(axis=1), np.finfo(np.float32).eps)
        scores = np.clip(changes @ readout, -longest, longest)
        going, ratios = np.arange(len(scores)), changes + 1
        spare = SPARE_COUNTS * ratios / np.maximum(counts, 1)
        for _ in range(MAX_STEPS):
            now = scores[going]
            rates = now @ reach + level
            np.exp(np.clip(rates, -LARGEST_CHANGE, LARGEST_CHANGE, out=rates), out=rates)
            # A gene's noise at this rate, over its noise in the control.
            noise = rates * (1 - counting)
            noise += counting
            residuals = np.minimum(ratios, MOST_FOLD * rates + spare)
            residuals -= rates
            residuals /= noise
            rates /= noise
            gap = now @ explained + residuals @ readout - now
            slope = np.maximum(1 - explained.diagonal() + rates @ both, LEAST_SLOPE)
            step = np.clip(gap / slope, -longest, longest)
            scores[going] += step
            moving = np.abs(step).max(axis=1, initial=0) > SETTLED
            if not moving.any():
                break
            if not moving.all():
                going, ratios, spare = going[moving], ratios[moving], spare[moving]
        return scores
