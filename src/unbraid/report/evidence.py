"""The measurements behind an edge, as the points of scatter plots."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.base.findings import Findings, MeasuredEffects
from unbraid.base.plaintext import shortened
from unbraid.base.rounding import rounded
from unbraid.report.sentences import title

MOST_CONTEXTS = 8  # on each end of the edge, and again of the others

Scatter = dict[str, Any]  # as the page's script draws it


def evidence(findings: Findings, edge: dict[Any, Any]) -> list[Scatter]:
    """The pictures that the results can give of one row of `findings.edges`."""
    return [picture for picture in _pictures(findings, edge) if picture["points"]]


def _pictures(findings: Findings, edge: dict[Any, Any]) -> Iterator[Scatter]:
    cause, effect, measured = edge["cause"], edge["effect"], findings.measured
    slope = np.nan if findings.ancestry else edge["total"]
    if measured and not findings.joins_hidden:
        labels = measured.contexts if measured.complete else findings.witnesses(cause, effect)[0]
        values, errors = (
            measured.grid(k, labels, [cause, effect]) for k in ("estimate", "std_error")
        )
        yield _over_contexts(findings, cause, effect, labels, values, errors, slope, measured.unit)
    if not (whole := findings.shifts):
        return
    if measured and findings.push(cause) and findings.push(effect):
        yield _over_features(findings, measured, whole.mean, cause, effect, slope)
    shifts, errors = (
        np.column_stack([table[cause], table[effect]]) for table in (whole.mean, whole.std_error)
    )
    labels = whole.mean.index.tolist()
    picture = _over_contexts(findings, cause, effect, labels, shifts, errors, slope, "shift in SD")
    if edge.get("evidence", "covariance") != "gene sets":
        picture["caption"] += findings.vocabulary.say(
            " The edge also rests on how the two vary together within each context."
        )
    yield picture


def _over_features(
    findings: Findings,
    measured: MeasuredEffects,
    shifts: pd.DataFrame,
    cause: str,
    effect: str,
    slope: float,
) -> Scatter:
    """A cause moves its effect's features as the effect's own context does, in one proportion."""
    (upstream, own), features = findings.witnesses(cause, effect)
    # A knockout's own transcript says nothing of what its programme does.
    features = [name for name in features if name not in (upstream, own)]
    values, errors = (
        measured.grid(k, [own, upstream], features).T for k in ("estimate", "std_error")
    )
    ratio = shifts[cause][upstream] / shifts[effect][own]
    say = findings.vocabulary.say
    return {
        "kind": "feature",
        "x": f"Under {shortened(own)} ({measured.unit})",
        "y": f"Under {shortened(upstream)} ({measured.unit})",
        "slope": _plain(np.array([slope * ratio]))[0],
        "points": _points(features, values, errors, ["plain"] * len(features)),
        "caption": f"{say('Each point is a feature of the')} {title(findings, effect)}. If the "
        "edge is real they lie along the dashed line, but for any that the cause also moves "
        "directly. Bars are 95% intervals.",
    }


def _over_contexts(
    findings: Findings,
    cause: str,
    effect: str,
    labels: Sequence[str],
    values: Floats,
    errors: Floats,
    slope: float,
    unit: str,
) -> Scatter:
    """Moving a cause moves its effect, and moving the effect leaves the cause where it was."""
    roles = dict.fromkeys(findings.hits[effect], "effect")
    roles |= dict.fromkeys(findings.hits[cause], "cause")
    role = np.array([roles.get(label, "other") for label in labels], dtype=object)
    order = np.argsort(-np.nan_to_num(np.abs(values)).max(axis=1), kind="stable")
    chosen = [
        k for r in ("other", "effect", "cause") for k in order[role[order] == r][:MOST_CONTEXTS]
    ]
    ends = [shortened(title(findings, name), 24) for name in (cause, effect)]
    return {
        "kind": "context",
        "x": f"{ends[0]} ({unit})",
        "y": f"{ends[1]} ({unit})",
        "slope": _plain(np.array([slope]))[0],
        "points": _points(
            [labels[k] for k in chosen], values[chosen], errors[chosen], role[chosen]
        ),
        "caption": findings.vocabulary.say(
            "Each point is a context. Those that hit the cause (green) should move both, along "
            "the dashed line of the total effect. Those that hit the effect (orange) should leave "
            "the cause at zero. Grey ones hit something else. Bars are 95% intervals."
        ),
    }


def _points(names: Sequence[str], values: Floats, errors: Floats, roles: Any) -> list[list[Any]]:
    """Each point's name, role, two coordinates and their errors."""
    return [
        [name, role, *_plain(numbers)]
        for name, role, numbers in zip(names, roles, np.hstack([values, errors]), strict=True)
        if np.isfinite(numbers[:2]).all()
    ]


def _plain(numbers: Floats) -> list[float | None]:
    return [number if np.isfinite(number) else None for number in rounded(numbers).tolist()]
