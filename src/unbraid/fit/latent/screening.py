"""The first look at an experiment: a workspace, and which contexts differ from the control."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.base.errors import InputError, listing
from unbraid.base.omission import Omission
from unbraid.experiment.experiment import Experiment
from unbraid.latent.detect import effects, spikes
from unbraid.latent.detect.workspace import Workspace, find_workspace
from unbraid.limits import MIN_ROWS
from unbraid.numerics.moments import EXACT_ROWS, Moments

SPIKE_SHARE = 0.05  # of the level; the other tests are cautious enough to spare it
BEYOND_DOUBT = 1e-8
CONSTANT = 1e-24  # share of a feature's mean square below which its variance is only rounding


@dataclass(frozen=True, eq=False)
class Screening:
    """Contexts here are those with enough rows, and `control` is an index among them."""

    experiment: Experiment
    usable: Ints  # their indices in the experiment
    control: int
    workspace: Workspace
    moments: Moments  # in the workspace
    omissions: tuple[Omission, ...]

    @property
    def labels(self) -> list[str]:
        return [self.experiment.contexts[k] for k in self.usable]

    def for_all_contexts(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add the contexts that were too small to a table by label, and a column of row counts."""
        counts = self.experiment.counts
        table = table.reindex(pd.Index(self.experiment.contexts, name="context"))
        table.insert(0, "rows", counts if self.experiment.exact else counts.astype(int))
        return table

    @property
    def tested(self) -> Moments:
        """In the dimensions that were chosen without the labels, where tests need no allowance."""
        free, moments = self.workspace.label_free, self.moments
        return Moments(
            moments.counts, moments.means[:, :free], moments.covariances[:, :free, :free]
        )

    @cached_property
    def tails(self) -> effects.Tails:
        """Takes a pass over the rows."""
        if not self.experiment.has_rows or not self.tested.width:
            return effects.gaussian_tails(self.tested)
        summand = partial(
            effects.tail_sums, counts=self.experiment.counts, control=int(self.usable[self.control])
        )
        basis = self.workspace.basis[:, : self.tested.width]
        fourth, trimmed, removed, products = self.experiment.summarize(summand, basis)
        scatter = self.tested.counts[:, None, None] * self.tested.covariances - removed[self.usable]
        return effects.Tails(fourth[self.usable], trimmed[self.usable], scatter, products)

    @cached_property
    def kurtosis(self) -> Floats:
        return effects.kurtosis_factors(self.tested, self.tails)

    def mean_p_values(self, control: int, lumps: Floats) -> Floats:
        """For a shift of the mean, within the label-free dimensions or beyond them."""
        parts = [effects.mean_p_values(self.tested, control, lumps)] if self.tested.width else []
        if self.workspace.outside_p_values is not None:
            parts.append(self.workspace.outside_p_values)
        return np.minimum(len(parts) * np.min(parts, axis=0), 1)

    def p_values(self, control: int | None = None) -> Floats:
        """For any change from the control, NaN for itself. Another control is tested roughly."""
        tails = self.tails
        if control is None:
            control = self.control
        else:
            tails = replace(tails, control_products=np.zeros((0, 0)))
        counts = self.moments.counts
        lumps = effects.lumpiness(counts, tails, control) if self.tested.width else counts * 0
        p_values = self.mean_p_values(control, lumps)
        if self.tested.width:
            by_covariance = effects.covariance_p_values(counts, tails, control, lumps)
            p_values = np.minimum(2 * np.minimum(p_values, by_covariance), 1)
        p_values[control] = np.nan
        return np.minimum(p_values, self._spike_p_values(p_values, control) / SPIKE_SHARE)

    def _spike_p_values(self, others: Floats, control: int) -> Floats:
        """1 where the test is not valid, or where the `others` have left no doubt."""
        moments, p_values = self.tested, np.ones(len(others))
        ample = moments.counts > spikes.ROWS_A_DIMENSION * moments.width
        tested = np.flatnonzero(ample & (others > BEYOND_DOUBT))
        if moments.width <= spikes.WIDE or not ample[control] or not len(tested):
            return p_values
        both = [control, *tested]
        p_values[tested], directions = spikes.largest_roots(moments[both], self.kurtosis[both])
        telling = p_values[tested] < SPIKE_SHARE * others[tested]
        if self.experiment.has_rows and len(tested := tested[telling]):
            summand = partial(
                spikes.even_sums, owners=self.usable[tested], control=int(self.usable[control])
            )
            second, fourth = self.experiment.summarize(
                summand, self.workspace.basis[:, : moments.width] @ directions[telling].T
            )
            rows = np.stack(np.broadcast_arrays(moments.counts[control], moments.counts[tested]))
            p_values[tested[(rows * fourth >= spikes.LIGHT_TAILS * second**2).any(axis=0)]] = 1
        return p_values


def screen(experiment: Experiment, control: str | None, least: int = 0) -> Screening:
    """Without a `control`, the context with the most central mean stands in for it."""
    counts = np.minimum(experiment.counts, EXACT_ROWS)
    usable = np.flatnonzero(counts >= MIN_ROWS)
    labels = [experiment.contexts[k] for k in usable]
    _require_rows(experiment, labels, control)
    # Contexts that are too small to fit still lost a degree of freedom each in the pool.
    kept = (1 - len(usable) / counts[usable].sum()) / (1 - len(counts) / counts.sum())
    means, counts = experiment.means[usable], counts[usable]
    varying = np.diag(experiment.pooled) > CONSTANT * (means**2).max(axis=0)
    if not varying.any():
        raise InputError("No feature varies within a context, so there is nothing to fit.")
    if control is None:
        spread = (means - np.median(means, axis=0))[:, varying] ** 2
        index = int(np.argmin(spread @ (1 / np.diag(experiment.pooled)[varying])))
    else:
        index = labels.index(control)
    workspace = find_workspace(
        counts,
        means[:, varying],
        experiment.variances[usable][:, varying],
        kept * experiment.pooled[np.ix_(varying, varying)],
        index,
        least,
    ).in_units(np.ones(varying.sum()), varying)
    width = workspace.basis.shape[1]
    covariances = (
        experiment.covariances(workspace.basis)[usable] if width else np.zeros((len(usable), 0, 0))
    )
    moments = Moments(counts, (means - means[index]) @ workspace.basis, covariances)
    return Screening(
        experiment,
        usable,
        index,
        workspace,
        moments,
        _omissions(experiment, labels, varying, workspace),
    )


def _require_rows(experiment: Experiment, labels: list[str], control: str | None) -> None:
    if control is not None and control not in labels:
        rows = int(experiment.counts[experiment.contexts.index(control)])
        raise InputError(f"The control {control!r} has {rows} rows, and needs at least {MIN_ROWS}.")
    if not labels or len(experiment.contexts) < 2:
        raise InputError(
            f"A fit needs a control of at least {MIN_ROWS} rows and another context. "
            f"The contexts are {listing(experiment.contexts)}: check the column of labels."
        )


def _omissions(
    experiment: Experiment, labels: list[str], varying: Bools, workspace: Workspace
) -> tuple[Omission, ...]:
    small = tuple(sorted(set(experiment.contexts) - set(labels)))
    steady = tuple(np.array(experiment.features, object)[~varying])
    found = [
        Omission(f"Contexts with fewer than {MIN_ROWS} rows were not fitted.", small),
        Omission("Features that do not vary within any context were not used.", steady),
        Omission(
            f"There was room for {workspace.basis.shape[1]} dimensions, which hold only part of "
            "some contexts' shifts. Fit fewer contexts at a time to find their latents.",
            tuple(labels[k] for k in workspace.crowded_out),
        ),
    ]
    return tuple(omission for omission in found if omission.names)
