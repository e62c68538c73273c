"""What the estimator is given, and which contexts and directions of it are examined."""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Bools, Ints
from unbraid.base.errors import InputError
from unbraid.latent.detect.workspace import Workspace, find_workspace
from unbraid.limits import MIN_ROWS
from unbraid.numerics.central import most_central
from unbraid.numerics.measured import Measured
from unbraid.numerics.moments import EXACT_ROWS, Moments

CONSTANT = 1e-24  # share of a feature's mean square below which its variance is only rounding


@dataclass(frozen=True)
class Scope:
    """Contexts are numbered as in `measured`."""

    measured: Measured
    contexts: Ints  # those with enough rows, ascending
    control: int
    varying: Bools  # (p,) the features that are used
    workspace: Workspace

    def read_moments(self, contexts: Ints) -> Moments:
        """In the workspace, about the control's mean. It may take a pass over the rows."""
        measured, basis = self.measured, self.workspace.basis
        return Moments(
            np.minimum(measured.counts[contexts], EXACT_ROWS),
            (measured.means[contexts] - measured.means[self.control]) @ basis,
            measured.covariances(basis, contexts)
            if basis.size
            else np.zeros((len(contexts), 0, 0)),
        )


def find_scope(measured: Measured, control: int | None, least: int = 0) -> Scope:
    """The workspace gets at least `least` dimensions, if the rows span that many.

    Without a `control`, the context with the most central mean stands in for it.
    """
    counts = np.minimum(measured.counts, EXACT_ROWS)
    usable = np.flatnonzero(counts >= MIN_ROWS)
    # Contexts that are too small to fit still lost a degree of freedom each in the pool.
    kept = (1 - len(usable) / counts[usable].sum()) / (1 - len(counts) / counts.sum())
    means, variances = measured.means[usable], np.diag(measured.pooled)
    varying = variances > CONSTANT * (means**2).max(axis=0)
    if not varying.any():
        raise InputError("No feature varies within a context, so there is nothing to fit.")
    if control is None:
        control = int(usable[most_central(means, variances * varying)])
    spreads = measured.variances
    if not measured.like_rows:  # those of rows that would give the means their errors
        spreads = measured.mean_variances * (counts - 1)[:, None]
    workspace = find_workspace(
        counts[usable],
        means[:, varying],
        spreads[usable][:, varying],
        kept * measured.pooled[np.ix_(varying, varying)],
        int(np.searchsorted(usable, control)),
        least,
    )
    return Scope(
        measured, usable, control, varying, workspace.in_units(np.ones(varying.sum()), varying)
    )
