"""What each heat map shows. The report and `unbraid.plot` both draw these."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from unbraid.base.errors import counted
from unbraid.base.findings import DETECTED, Findings, MeasuredEffects
from unbraid.base.vocabulary import Vocabulary

NOT_KEPT = ", or not kept in this report."


@dataclass(frozen=True, kw_only=True, eq=False)
class HeatMap:
    values: pd.DataFrame  # NaN where nothing was detected
    kinds: tuple[str, str]  # what the rows and the columns are: "context", "feature" or "latent"
    vocabulary: Vocabulary
    unit: str
    meaning: str
    framed: Collection[tuple[str, str]] = ()
    notes: tuple[str, ...] = ()

    @property
    def suffixes(self) -> list[str]:
        """What follows the names of the rows, and of the columns."""
        return [self.vocabulary.say(kind) if kind == "latent" else "" for kind in self.kinds]

    @property
    def limit(self) -> float:
        """The value of the strongest colour. One huge effect must not bleach the rest, nor a
        slight one be stretched into a strong colour."""
        peak = self.values.abs().max(axis=1).fillna(0.0).quantile(0.9)
        return max(float(f"{peak:.2g}"), 1.0)

    def largest(self, rows: int, columns: int) -> "HeatMap":
        """At most this many rows and columns, in their order, with a note on any cut."""
        shown = self.values.iloc[_largest(self.values, rows)]
        shown = shown.iloc[:, _largest(shown.T, columns)]
        notes = [
            f"Only the {kept} of {counted(total, self.vocabulary.say(kind))} with the largest "
            "effects are drawn."
            for kept, total, kind in zip(shown.shape, self.values.shape, self.kinds, strict=True)
            if kept < total
        ]
        return replace(self, values=shown, notes=(*self.notes, *notes))


def model_map(findings: Findings, *, every_context: bool = False) -> HeatMap:
    """Contexts x latents, or intervened features x features."""
    if findings.total_effects is not None:
        meaning = (
            "Total effect of raising the feature at the left by one standard deviation (SD), in SD "
            f"of the feature above. Blank: not detected at q up to {DETECTED}."
        )
        return _between_nodes(findings, findings.total_effects, "total effect (SD)", meaning)
    assert findings.shifts is not None
    hits, shifts = findings.hits, findings.shifts.clear
    labels = [*(label for labels in hits.values() for label in labels), *findings.active]
    labels += list(shifts.index.drop(findings.control, errors="ignore")) if every_context else []
    rows = [label for label in dict.fromkeys(labels) if label in shifts.index]
    others = len(shifts.index.difference([*rows, findings.control]))
    say = findings.vocabulary.say
    framed = {(label, name) for name, labels in hits.items() for label in labels}
    return HeatMap(
        values=shifts.loc[rows],
        kinds=("context", "latent"),
        vocabulary=findings.vocabulary,
        unit="shift (SD)",
        meaning=say(
            "How far each context moves each latent, in standard deviations (SD) of the control. "
            "Outlined: its target. Blank: within noise."
        ),
        framed=framed,
        notes=(say(f"Not drawn: {counted(others, 'context')} with no effect on any latent."),)
        * bool(others),
    )


def edge_map(findings: Findings) -> HeatMap:
    """Causes x effects, which stays readable where lines tangle."""
    edges = findings.edges[findings.edges["identified"].to_numpy(bool)]
    meaning = "Direct effect of the cause at the left, in standard deviations (SD)."
    if findings.ancestry:
        edges, meaning = edges.assign(strength=1.0), "Filled: the one at the left is upstream."
    unit = "upstream" if findings.ancestry else "direct effect (SD)"
    return _between_nodes(findings, edges, unit, f"{meaning} Only findings are drawn.")


def effect_map(
    effects: MeasuredEffects, vocabulary: Vocabulary, rows: int, columns: int
) -> HeatMap:
    """The contexts that move most features, by each one's clearest, with like ones together."""
    found = effects.detected
    moved = found["context"].value_counts(sort=False).sort_values(ascending=False, kind="stable")
    found = found[found["context"].isin(moved.index[:rows])]
    in_turn = found.iloc[np.argsort(found.groupby("context").cumcount(), kind="stable")]
    features = [effects.features[k] for k in in_turn["feature"].unique()[:columns]]
    contexts = [effects.contexts[k] for k in moved.index[:rows]]
    detected = effects.grid("q_value", contexts, features) <= DETECTED
    values = pd.DataFrame(effects.grid("estimate", contexts, features), contexts, features)
    values = values.where(detected).dropna(how="all")
    unit = effects.unit
    if not effects.fold_changes:  # the features' units may differ
        values, unit = values / values.abs().max(), "share of the feature's largest change"
    totals = len(moved), effects.detected["feature"].nunique()
    notes = [
        f"Only the clearest {kept:,} of the {counted(total, noun)} with an effect are drawn."
        for kept, total, noun in zip(values.shape, totals, ("context", "feature"), strict=True)
        if kept < total
    ]
    return HeatMap(
        values=values.iloc[_alike_together(values), _alike_together(values.T)],
        kinds=("context", "feature"),
        vocabulary=vocabulary,
        unit=vocabulary.say(unit),
        meaning=vocabulary.say(
            f"What each context (left) does to each feature (top), as a {unit}. "
            f"Blank: not detected at q up to {DETECTED}{'.' if effects.complete else NOT_KEPT}"
        ),
        notes=tuple(map(vocabulary.say, notes)),
    )


def _between_nodes(findings: Findings, pairs: pd.DataFrame, unit: str, meaning: str) -> HeatMap:
    values = pairs.pivot(index="cause", columns="effect", values="strength")
    rows, columns = ([name for name in findings.nodes if name in axis] for axis in values.axes)
    kind = "latent" if findings.joins_hidden else "feature"
    return HeatMap(
        values=values.loc[rows, columns].astype(float),
        kinds=(kind, kind),
        vocabulary=findings.vocabulary,
        unit=unit,
        meaning=findings.vocabulary.say(meaning),
    )


def _largest(values: pd.DataFrame, most: int) -> list[int]:
    """The positions, in order, of the rows with the largest peaks."""
    peaks = values.abs().max(axis=1).fillna(0.0).to_numpy(float)
    return sorted(np.argsort(-peaks, kind="stable")[:most].tolist())


def _alike_together(values: pd.DataFrame) -> list[int]:
    from scipy.cluster.hierarchy import leaves_list, linkage

    if len(values) < 3:
        return list(range(len(values)))
    points = values.fillna(0.0).to_numpy(float)
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    tree = linkage(points / np.where(lengths, lengths, 1.0), "average", optimal_ordering=True)
    return leaves_list(tree).tolist()
