"""What each context does to each feature."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from unbraid.base.arrays import Floats, runs
from unbraid.base.errors import InputError, counted
from unbraid.base.names import find
from unbraid.base.omission import Omission
from unbraid.experiment.experiment import Experiment, require_experiment
from unbraid.numerics.fdr import q_values
from unbraid.numerics.shrinkage import shrink

MOVED = 0.05  # the q-value below which a feature counts as moved
COLUMNS = ("estimate", "std_error", "p_value", "q_value", "shrunk")
HELD_PAIRS = 500_000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Effects:
    """What `unbraid.effects` finds. The five tables are contexts x features, without the control.

    Attributes:
        estimate: a log2 fold change for counts, and otherwise a difference in the feature's units.
        std_error: of the estimate, from the context's own spread and the control's.
        p_value: two-sided, for no change.
        q_value: the false discovery rate, over all pairs.
        shrunk: the estimate with its likely noise taken out. Rank and plot by this.
        contexts: a row a context, with `rows`; its `target`, and that feature's `target_estimate`
            and `target_q_value`; for counts `knock_down`, the share of it that is lost;
            `features_moved` at q < 0.05; and `guide_agreement`, the cosine between its shrunk
            effects and those of the other contexts with the same target.
        control: the control's label.
        unit: "log2 fold change" or "difference".
        omissions: whatever was left out or changed.
    """

    estimate: pd.DataFrame
    std_error: pd.DataFrame
    p_value: pd.DataFrame
    q_value: pd.DataFrame
    shrunk: pd.DataFrame
    contexts: pd.DataFrame
    control: str
    unit: str
    omissions: tuple[Omission, ...]

    def table(self) -> pd.DataFrame:
        """The long form: `context`, `feature` and the five numbers, a row a pair."""
        return self._long(slice(None))

    def tables(self) -> Iterator[pd.DataFrame]:
        """The long form, a few contexts at a time."""
        size, width = self.estimate.shape
        return map(self._long, runs(size, HELD_PAIRS // width + 1))

    def _long(self, contexts: slice) -> pd.DataFrame:
        labels, features = self.estimate.index[contexts], self.estimate.columns
        names = {
            "context": labels.repeat(len(features)),
            "feature": features.take(np.tile(np.arange(len(features)), len(labels))),
        }
        numbers = {name: getattr(self, name).to_numpy()[contexts].ravel() for name in COLUMNS}
        return pd.DataFrame(names | numbers)

    def __repr__(self) -> str:
        size, width = self.estimate.shape
        moved = self.contexts["features_moved"]
        most = moved[moved > 0].sort_values(ascending=False, kind="stable").head(10)
        return "\n".join(
            [
                f"Effects of {counted(size, 'context')} on {counted(width, 'feature')}, each a "
                f"{self.unit} from {self.control!r}.",
                f"At q < {MOVED}, {counted(int(moved.sum()), 'pair')} moved, in "
                f"{counted(int((moved > 0).sum()), 'context')}.",
                *(f"  {label}: {counted(int(n), 'feature')}" for label, n in most.items()),
                *(omission.message for omission in self.omissions),
            ]
        )


def effects(experiment: Experiment) -> Effects:
    """Estimate what each context does to each feature, and not only to the most variable ones.

    Errors allow for the covariates, replicates and control guides that `unbraid.read` was given.

    >>> import unbraid as ub
    >>> counts = np.random.default_rng(0).poisson(2.0, (2, 2000, 30))
    >>> counts[1, :, 0] = np.random.default_rng(1).poisson(0.5, 2000)
    >>> found = ub.effects(ub.read({"NT": counts[0], "x0": counts[1]}, control="NT"))
    >>> found.contexts[["target_estimate", "knock_down", "features_moved"]].round(1).values.tolist()
    [[-2.1, 0.8, 1.0]]
    """
    require_experiment(experiment)
    features, shared, compared = experiment.compared()
    labels = [label for label in experiment.contexts if label != experiment.control]
    if not labels:
        raise InputError("Every row is a control. Check `context` and `control`.")
    is_tested = np.array([label != experiment.control for label in experiment.contexts])
    unit = np.log(2) if experiment.is_counts else 1.0
    estimate, error, p, shrunk = (np.empty((len(labels), len(features))) for _ in range(4))
    # Shrinkage needs one scale for all features, which fold changes have.
    scale: Floats | float | None = 1.0 if experiment.is_counts else None
    for contexts, change, variance, z_scores in compared:
        tested, start = is_tested[contexts], int(is_tested[: contexts.start].sum())
        at, variance = slice(start, start + int(tested.sum())), variance[tested] + shared
        change, z_scores, known = change[tested], z_scores[tested], np.isfinite(variance)
        if len(change):
            scale = _typical_errors(shared, variance) if scale is None else scale
            estimate[at] = np.where(known, change / unit, np.nan)
            error[at] = np.where(known, np.sqrt(variance) / unit, np.nan)
            p[at] = np.where(known, 2 * ndtr(-np.abs(z_scores)), np.nan)
            shrunk[at] = np.where(known, _shrunk(change, variance, z_scores, scale) / unit, np.nan)
    q = q_values(p.ravel()).reshape(p.shape)
    axes = pd.Index(labels, name="context"), pd.Index(features, name="feature")
    arrays = (estimate, error, p, q, shrunk)
    tables = {
        name: pd.DataFrame(x, *axes, copy=False) for name, x in zip(COLUMNS, arrays, strict=True)
    }
    by_context = _by_context(experiment, tables)
    rows = pd.Series(experiment.counts[is_tested], by_context.index).replace(np.inf, np.nan)
    by_context.insert(0, "rows", rows.round().astype("Int64"))
    by_context["guide_agreement"] = _agreement(by_context, shrunk, scale)
    added = set(features) - set(experiment.features)  # so no longer left out
    return Effects(
        **tables,
        contexts=by_context,
        control=str(experiment.control),
        unit="log2 fold change" if experiment.is_counts else "difference",
        omissions=tuple(
            o for o in experiment.omissions if not (o.names and added.issuperset(o.names))
        ),
    )


def _typical_errors(shared: Floats, variance: Floats) -> Floats:
    """(p,) the control's error, or where it has none the least of some contexts'."""
    least = np.where(shared > 0, shared, np.where(variance > 0, variance, np.inf).min(axis=0))
    return np.sqrt(np.where(np.isfinite(least), least, 1.0))


def _shrunk(estimate: Floats, variance: Floats, z_scores: Floats, scale: Any) -> Floats:
    """Where the test doubts an estimate more than its error does, as after a burst, it rules."""
    doubted = np.maximum(variance, estimate**2 / np.maximum(z_scores**2, 1))
    mean = shrink(estimate / scale, doubted / scale**2).mean * scale
    return np.where(variance > 0, mean, estimate)


def _by_context(experiment: Experiment, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Of several measured targets, the one that moved least is shown."""
    labels, features = tables["estimate"].axes
    estimate, q = tables["estimate"].to_numpy(), tables["q_value"].to_numpy()
    aimed = sorted({name for names in experiment.targets.values() for name in names})
    places = dict(zip(aimed, find(aimed, tuple(features)), strict=True))
    own = np.full((len(labels), 2), np.nan)
    for k, label in enumerate(labels):
        if at := [j for name in experiment.targets.get(label, ()) for j in places[name]]:
            least = at[int(np.argmin(np.abs(estimate[k, at])))]
            own[k] = estimate[k, least], q[k, least]
    columns = {
        "target": [", ".join(experiment.targets.get(label, ())) or None for label in labels],
        "target_estimate": own[:, 0],
        "target_q_value": own[:, 1],
        "knock_down": 1 - 2 ** own[:, 0] if experiment.is_counts else np.nan,
        "features_moved": (q < MOVED).sum(axis=1),
    }
    return pd.DataFrame(columns, index=labels)


def _agreement(by_context: pd.DataFrame, shrunk: Floats, scale: Any) -> Floats:
    """NaN for a target's only guide, and where none of its guides moves anything."""
    found, siblings = np.full(len(shrunk), np.nan), defaultdict(list)
    moved = by_context["features_moved"].to_numpy()
    for k, target in enumerate(by_context["target"].fillna("")):
        siblings[target].append(k)
    for target, guides in siblings.items():
        if target and len(guides) > 1 and moved[guides].any():
            own = np.nan_to_num(shrunk[guides]) / scale
            others = own.sum(axis=0) - own
            lengths = np.linalg.norm(own, axis=1) * np.linalg.norm(others, axis=1)
            found[guides] = np.vecdot(own, others) / np.maximum(lengths, np.finfo(float).tiny)
    return found
