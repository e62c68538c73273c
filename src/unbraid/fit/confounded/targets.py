"""Which features each context intervenes on, and which context is the control."""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Bools
from unbraid.base.errors import InputError, counted, listing
from unbraid.base.names import suggestion
from unbraid.experiment.experiment import Experiment
from unbraid.limits import MIN_ROWS
from unbraid.numerics.central import most_central


@dataclass(frozen=True)
class Aims:
    """Arrays have a row for each of the experiment's contexts."""

    experiment: Experiment  # with its control
    hit: Bools  # contexts x features; empty for a context with a target that is not measured
    tested: Bools  # the control, and the contexts with enough rows and a target, known or to find
    cautions: tuple[str, ...]


def aims_of(experiment: Experiment, infer: bool) -> Aims:
    """If `infer`, the contexts that name no measured feature are tested too."""
    places = {name: j for j, name in enumerate(experiment.features)}
    hit = np.zeros((len(experiment.contexts), len(places)), dtype=bool)
    unaimed = np.ones(len(hit), dtype=bool)
    for k, label in enumerate(experiment.contexts):
        found = [places.get(name, -1) for name in experiment.targets.get(label, ())]
        if found and label != experiment.control:
            unaimed[k] = max(found) < 0
            hit[k, found] = min(found) >= 0
    if not hit.any() and not infer:
        raise InputError(_no_target(experiment))
    experiment, cautions = _with_control(experiment, unaimed)
    control = experiment.contexts.index(str(experiment.control))
    if (rows := experiment.counts[control]) < MIN_ROWS:
        raise InputError(
            f"The control {experiment.control!r} has {counted(int(rows), 'row')}, "
            f"and needs at least {MIN_ROWS}."
        )
    tested = (hit.any(axis=1) | unaimed & infer) & ~(experiment.counts < MIN_ROWS)
    tested[control] = True
    return Aims(experiment, hit, tested, cautions)


def _with_control(experiment: Experiment, unaimed: Bools) -> tuple[Experiment, tuple[str, ...]]:
    """If none is named: of the contexts without a measured target, the most like the others."""
    if experiment.control is not None:
        return experiment, ()
    if not unaimed.any():
        raise InputError(
            "Every context has a target, and the fit needs a control. "
            "Add rows without an intervention, or name the control in `read`."
        )
    central = most_central(experiment.means, experiment.variances.mean(axis=0), unaimed)
    label = experiment.contexts[central]
    caution = (
        f"No control was named, and {unaimed.sum()} contexts have no measured target. "
        f"{label!r} was taken, as the most like the others; name the control to be sure."
    )
    return experiment.against(label), (caution,) * bool(unaimed.sum() > 1)


def _no_target(experiment: Experiment) -> str:
    named = {name for names in experiment.targets.values() for name in names}
    if unknown := sorted(named - set(experiment.features)):
        advice = suggestion(unknown[0], experiment.features)
        return f"No target is a measured feature: the data has no {unknown[0]!r}. {advice}"
    return (
        f"No context's label ({listing(experiment.contexts, 4)}) is the name of a feature "
        f"({listing(experiment.features, 4)}). Say which feature each context intervenes on with "
        "`targets`, have them found with `infer_targets`, or use the latent model if the "
        "interventions hit nothing that was measured."
    )
