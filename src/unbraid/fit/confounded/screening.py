"""Choosing the contexts that a confounded model is fitted to."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from unbraid import limits
from unbraid.base.arrays import Bools, Floats
from unbraid.base.errors import InputError, counted
from unbraid.confounded.detect.effects import moved_p_values
from unbraid.confounded.standardised import Standardised, standardised
from unbraid.experiment.experiment import Experiment
from unbraid.fit.confounded.targets import Aims
from unbraid.numerics.fdr import q_values
from unbraid.numerics.fourth import Summarize


@dataclass(frozen=True)
class Screened:
    experiment: Experiment
    design: Aims
    q_values: Floats  # for each context: that it left its targets alone; NaN if it was not tested
    kept: Bools  # the control, and the contexts that moved a target
    used: Experiment  # of those
    data: Standardised  # of those

    @property
    def summarize(self) -> Summarize | None:
        return _summarize(self.used)


def screened(experiment: Experiment, design: Aims, fdr: float) -> Screened:
    label, size = experiment.contexts[design.control], len(experiment.features)
    if (rows := experiment.counts[design.control]) < limits.MIN_ROWS:
        raise InputError(
            f"The control {label!r} has {counted(int(rows), 'row')}, "
            f"and needs at least {limits.MIN_ROWS}."
        )
    is_control = np.arange(len(design.hit)) == design.control
    tested = is_control | design.hit.any(axis=1) & (experiment.counts >= limits.MIN_ROWS)
    if tested.sum() * size**2 > limits.MAX_CONFOUNDED_MOMENTS:
        raise InputError(
            f"The confounded model keeps a covariance of {size:,} features for each of "
            f"{tested.sum():,} contexts, and its limit is {limits.MAX_CONFOUNDED_MOMENTS:,} "
            "numbers. Choose fewer features, or give the contexts on one target one label."
        )

    def only(kept: Bools) -> tuple[Experiment, Standardised]:
        labels = [experiment.contexts[k] for k in np.flatnonzero(kept)]
        used = experiment if kept.all() else experiment.subset(labels)
        data = standardised(used.counts, used.means, used.covariances(), design.hit[kept])
        return used, data

    used, data = only(tested)
    q = np.full(len(tested), np.nan)
    q[tested] = q_values(moved_p_values(data, _summarize(used)))
    kept = is_control | (q < fdr)
    if (kept != tested).any():
        used, data = only(kept)
    return Screened(experiment, design, q, kept, used, data)


def fourth_cumulants_of(experiment: Experiment) -> Floats:
    """(K, n, n, n, n): those that came with the moments, or from a pass over the rows."""
    from unbraid.confounded.paper.cumulants import check_size, fourth_cumulants, fourth_moment_sums

    if experiment.cumulants is not None:
        return experiment.cumulants
    if not experiment.has_rows:
        raise InputError(
            "The tensor method, and more confounders than covariances can show, need fourth "
            "cumulants. Read the rows, or give `cumulants` to `Experiment.from_moments`."
        )
    check_size(len(experiment.features), len(experiment.contexts))
    (sums,) = experiment.summarize(partial(fourth_moment_sums, n_contexts=len(experiment.contexts)))
    return fourth_cumulants(sums, experiment.counts, experiment.covariances())


def _summarize(experiment: Experiment) -> Summarize | None:
    return experiment.summarize if experiment.has_rows else None
