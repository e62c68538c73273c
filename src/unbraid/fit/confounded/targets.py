"""Which features each context intervenes on, and which context is the control."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from unbraid.base.arrays import Bools
from unbraid.base.errors import InputError, counted, listing
from unbraid.base.names import find, key, suggestion, text
from unbraid.base.omission import Omission
from unbraid.experiment.experiment import Experiment
from unbraid.numerics.central import most_central

Targets = Mapping[str, str | Iterable[str] | None] | str | os.PathLike[str] | None


@dataclass(frozen=True)
class Aims:
    named: dict[str, tuple[str, ...]]  # each context's targets, measured or not
    hit: Bools  # contexts x features; empty for a context with a target that is not measured
    control: int
    omissions: tuple[Omission, ...]
    cautions: tuple[str, ...]


def design_of(experiment: Experiment, targets: Targets) -> Aims:
    """A label that is a feature's name targets it, unless `targets` says otherwise."""
    labels, features = experiment.contexts, experiment.features
    given = {**experiment.targets, **_pairs(experiment, targets)}
    named: dict[str, tuple[str, ...]] = {}
    strays = []
    for (label, names), found in zip(given.items(), find(given, labels), strict=True):
        if found:
            named[labels[found[0]]] = (*named.get(labels[found[0]], ()), *names)
        else:
            strays.append(label)
    if experiment.control in named:
        _check_control(experiment.control, named.pop(experiment.control), features)
    unknown = sorted(set().union(*named.values()))
    places = dict(zip([*unknown, *labels], find([*unknown, *labels], features), strict=True))
    hit = np.zeros((len(labels), len(features)), dtype=bool)
    for k, label in enumerate(labels):
        names = named.get(label, (label,))
        if label != experiment.control and all(len(places[name]) == 1 for name in names):
            hit[k, [places[name][0] for name in names]] = True
            named[label] = tuple(features[i] for i in np.flatnonzero(hit[k]))
    unknown = [name for name in unknown if len(places[name]) != 1]
    if not hit.any():
        raise InputError(_no_target(experiment, unknown, strays))
    control, cautions = _control(experiment, named)
    idle = [label for k, label in enumerate(labels) if k != control and not hit[k].any()]
    return Aims(named, hit, control, _omissions(strays, unknown, idle), cautions)


def _pairs(experiment: Experiment, targets: Targets) -> dict[str, tuple[str, ...]]:
    if isinstance(targets, pd.Series):
        return _grouped(targets.explode().items())
    if isinstance(targets, Mapping):
        return _grouped(pd.Series(dict(targets), dtype=object).explode().items())
    if targets is None:
        return {}
    if not isinstance(targets, str | os.PathLike):
        raise InputError(
            "`targets` is a mapping from a label to its features, the path of a two-column file, "
            f"or the name of a `var` column, not a {type(targets).__name__}."
        )
    if Path(targets).is_file():
        return _from_file(Path(targets), experiment.contexts)
    name, var = os.fspath(targets), experiment.var
    headings = [] if var is None else [text(heading) for heading in var.columns]
    if not (found := find([name], headings)[0]):
        known = f" {suggestion(name, headings)}" if headings else ""
        raise InputError(f"`targets` is {name!r}: neither a file nor a column of `var`.{known}")
    # Most features' entries name no context, as in a column of gene symbols.
    pairs = [(label, feature) for feature, label in var.iloc[:, found[0]].dropna().items()]
    places = find([label for label, _ in pairs], experiment.contexts)
    return _grouped(pair for pair, place in zip(pairs, places, strict=True) if place)


def _from_file(path: Path, labels: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    from unbraid.sources.tables import read_table

    table = read_table(path, text=True)
    if table.shape[1] == 3 and table.columns[0] == "":  # the row numbers that R and pandas add
        table = table.iloc[:, 1:]
    if table.shape[1] != 2:
        raise InputError(
            f"{path} has {counted(table.shape[1], 'column')}. A targets file has two, a context's "
            "label and the feature it targets, with a row for each target."
        )
    # A file without a header has its first pair where the header would be.
    first = [tuple(table.columns)] if find(table.columns[:1], labels)[0] else []
    return _grouped([*first, *table.itertuples(index=False)])


def _grouped(pairs: Iterable[tuple[object, ...]]) -> dict[str, tuple[str, ...]]:
    grouped: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for label, name in pairs:
        grouped[text(label)] += () if pd.isna([name])[0] or not text(name) else (text(name),)
    return dict(grouped)


def _check_control(control: str, names: tuple[str, ...], features: tuple[str, ...]) -> None:
    if any(find(names, features)):
        raise InputError(
            f"The control {control!r} is given the target {listing(names)}. "
            "Take it out of `targets`, or name another control."
        )


def _control(
    experiment: Experiment, named: Mapping[str, tuple[str, ...]]
) -> tuple[int, tuple[str, ...]]:
    """If none is named: of the contexts without a measured target, the most like the others."""
    if experiment.control is not None:
        return experiment.contexts.index(experiment.control), ()
    measured = set(map(key, experiment.features))
    labels = experiment.contexts
    free = [k for k, at in enumerate(labels) if measured.isdisjoint(map(key, named.get(at, ())))]
    if not free:
        raise InputError(
            "Every context has a target, and the fit needs a control. "
            "Add rows without an intervention, or name the control in `read`."
        )
    among = np.isin(np.arange(len(labels)), free)
    control = most_central(experiment.means, experiment.variances.mean(axis=0), among)
    caution = (
        f"No control was named, and {len(free)} contexts have no measured target. "
        f"{labels[control]!r} was taken, as the most like the others; name the control to be sure."
    )
    return control, (caution,) * (len(free) > 1)


def _no_target(experiment: Experiment, unknown: list[str], strays: list[str]) -> str:
    if unknown:
        advice = suggestion(unknown[0], experiment.features)
        return f"No target is a measured feature: the data has no {unknown[0]!r}. {advice}"
    if strays:
        advice = suggestion(strays[0], experiment.contexts)
        return f"`targets` names no context: the data has no label {strays[0]!r}. {advice}"
    return (
        f"No context's label ({listing(experiment.contexts, 4)}) is the name of a feature "
        f"({listing(experiment.features, 4)}). Say which feature each context intervenes on with "
        "`targets`, or use the latent model if the interventions hit nothing that was measured."
    )


def _omissions(strays: list[str], unknown: list[str], idle: list[str]) -> tuple[Omission, ...]:
    kinds = [
        (unknown, "target", "not among the features"),
        (idle, "context", "left out for want of a measured target"),
        (strays, "label", "in `targets` but not in the data"),
    ]
    return tuple(
        Omission(f"{counted(len(names), noun)} {what}: {listing(names)}.", tuple(names))
        for names, noun, what in kinds
        if names
    )
