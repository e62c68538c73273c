"""Each context against the control, with its sampling error: what estimators get of the means."""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Natural-log fold changes for counts, and otherwise differences. Every array is (K, p)."""

    estimate: Floats  # free of depth, covariates and composition; finite; 0 in the control's row
    variance: Floats  # each context's own part; the control's row is the part that all share
    z_scores: Floats  # standard normal under no effect; 0 in the control's row
    control: int

    @property
    def std_error(self) -> Floats:
        """Of `estimate`: a context's own part and the control's together."""
        return np.sqrt(self.variance + self.variance[self.control])

    def of_contexts(self, kept: Ints, control: int) -> "Contrasts":
        """`control` is the same control's place among those `kept`."""
        return Contrasts(self.estimate[kept], self.variance[kept], self.z_scores[kept], control)

    def of_features(self, at: Ints) -> "Contrasts":
        return Contrasts(
            self.estimate[:, at], self.variance[:, at], self.z_scores[:, at], self.control
        )


def of_means(means: Floats, variance: Floats, control: int) -> Contrasts:
    """From independent `means` and their sampling `variance`. Exact ones give infinite scores."""
    estimate = means - means[control]
    with np.errstate(divide="ignore", invalid="ignore"):
        z_scores = np.where(estimate, estimate / np.sqrt(variance + variance[control]), 0.0)
    return Contrasts(estimate, variance, z_scores, control)
