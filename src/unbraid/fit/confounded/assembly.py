"""Names, units and tables for a confounded estimate."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from unbraid.base.arrays import Bools, Floats
from unbraid.base.errors import counted, listing
from unbraid.base.omission import Omission
from unbraid.confounded.detect.shifts import rescaled
from unbraid.confounded.estimate import NetworkEstimate
from unbraid.experiment.experiment import Experiment
from unbraid.fit.confounded.notes import cautions, reasons, verdict
from unbraid.fit.confounded.targets import Aims
from unbraid.limits import MAX_TOTAL_EFFECTS, MIN_ROWS
from unbraid.model.base import CONTROL, FITTED, NO_EFFECT, TOO_FEW_ROWS
from unbraid.model.confounded import NO_TARGET, ConfoundedModel
from unbraid.model.edges import pair_table

# Exact moments are fitted as a vast sample. Within this many of its standard errors, a total
# effect is rounding error.
ROUNDING = 0.1


def assemble(aims: Aims, estimate: NetworkEstimate, settings: Mapping[str, Any]) -> ConfoundedModel:
    experiment, observed, solution = aims.experiment, estimate.observed, estimate.solution
    names, scale = pd.Index(experiment.features), solution.scale
    back = np.argsort(observed.features)  # from the estimator's order to the experiment's
    hidden = pd.Index([f"confounder {j + 1}" for j in range(solution.count)], dtype=object)

    def square(values: Any) -> pd.DataFrame:
        return pd.DataFrame(values[np.ix_(back, back)], index=names, columns=names)

    readout, reliability = solution.readout()
    found, mechanisms = solution.confounders, _mechanisms(aims, estimate)
    contexts = _contexts(aims, estimate, mechanisms)
    total_effects, unlisted = _total_effects(aims, estimate)
    Psi = None if solution.fit is None else square(solution.fit.at.Psi * np.outer(scale, scale))
    model = ConfoundedModel(
        control=str(experiment.control),
        preparation=experiment.preparation,
        mean=pd.Series(experiment.control_mean, index=names),
        readout=pd.DataFrame((readout / scale)[:, back], hidden, names),
        contexts=contexts,
        edges=_edges(aims, estimate),
        verdict=verdict(_labels(aims, estimate), estimate),
        cautions=(),
        omissions=experiment.omissions + _left_out(contexts) + unlisted,
        settings={"read": dict(experiment.settings or {}), "fit": settings},
        confounders=pd.DataFrame(
            {
                "skewness": found.skewness,
                "kurtosis": found.kurtosis,
                "reliability": reliability,
                "identified": found.identified & estimate.is_trusted,
            },
            index=hidden,
        ),
        confounder_loadings=pd.DataFrame((found.A * scale[:, None])[back], names, hidden),
        weights=square(rescaled(solution.B, scale, np.ones(len(scale))).T),
        identified=square(estimate.standings.identified.T),
        total_effects=total_effects,
        next_interventions=_advice(aims, estimate),
        noise_variance=pd.Series(
            ((solution.noise - solution.counting).clip(0) * scale**2)[back], index=names
        ),
        residual_covariance=Psi,
        mechanisms=mechanisms,
        confounder_moves=pd.DataFrame(
            solution.moves,
            pd.Index(_labels(aims, estimate)[estimate.network.drift.moved], name="context"),
            hidden,
        ),
        off_targets=_off_targets(aims, estimate),
        knockouts=tuple(_features(aims, estimate)[estimate.network.knocked]),
        misfit=estimate.goodness.misfit,
    )
    loops = np.argwhere(estimate.network.equations.B != estimate.network.B)[:, ::-1]
    looped = [" -> ".join(pair) for pair in _features(aims, estimate)[loops]]
    return replace(model, cautions=aims.cautions + cautions(model, estimate, looped))


def _labels(aims: Aims, estimate: NetworkEstimate) -> Any:
    return np.array(aims.experiment.contexts, dtype=object)[estimate.observed.contexts]


def _features(aims: Aims, estimate: NetworkEstimate) -> Any:
    return np.array(aims.experiment.features, dtype=object)[estimate.observed.features]


def _edges(aims: Aims, estimate: NetworkEstimate) -> pd.DataFrame:
    solution, names, exact = estimate.solution, _features(aims, estimate), aims.experiment.exact
    at = effect, cause = np.nonzero(solution.edges)
    units, size = solution.scale[effect] / solution.scale[cause], len(names)
    return pair_table(
        names,
        (cause, effect),
        solution.B[at] * units,
        solution.errors[at] * units * (not exact),
        None if exact else ndtri(solution.p_values / 2),
        (size if solution.fit else len(estimate.network.direct.causes)) * (size - 1),
        identified=estimate.standings.identified[at],
        reason=np.array(reasons(names, estimate), dtype=object),
    )


def _total_effects(
    aims: Aims, estimate: NetworkEstimate
) -> tuple[pd.DataFrame, tuple[Omission, ...]]:
    totals, shifts, exact = estimate.totals, estimate.network.direct, aims.experiment.exact
    listed, n_tests = totals.most_significant(MAX_TOTAL_EFFECTS)
    at = row, effect = np.nonzero(listed)
    cause, reported = shifts.causes[row], _reported_units(estimate)[effect]
    units = shifts.scale[effect] / shifts.scale[cause]
    rounding = exact & (np.abs(totals.scores[at]) < ROUNDING)
    table = pair_table(
        _features(aims, estimate),
        (cause, effect),
        np.where(rounding, 0.0, totals.weights[at] * units),
        totals.errors[at] * units * (not exact),
        None if exact else totals.scores[at],
        n_tests,
        identified=np.ones(len(cause), dtype=bool),
        change=totals.changes[at] * reported,
        change_error=totals.change_errors[at] * reported * (not exact),
    )
    message = f"Of {n_tests:,} total effects, only the {len(table):,} most significant are listed."
    return table, (Omission(message, ()),) * (len(table) < n_tests)


def _reported_units(estimate: NetworkEstimate) -> Floats:
    """(n,) from the estimator's units to those of `effects`."""
    shifts = estimate.network.direct
    return shifts.scale / (np.log(2) if shifts.are_counts else 1.0)


def _advice(aims: Aims, estimate: NetworkEstimate) -> pd.DataFrame:
    features, counts = estimate.standings.advice
    advice = pd.DataFrame({"feature": _features(aims, estimate)[features], "settles": counts})
    best_first = advice.sort_values(["settles", "feature"], ascending=[False, True])
    return best_first[best_first["settles"] > 0].reset_index(drop=True)


def _mechanisms(aims: Aims, estimate: NetworkEstimate) -> pd.DataFrame:
    contexts, targets = np.nonzero(estimate.observed.hit)
    names = {
        "context": _labels(aims, estimate)[contexts],
        "target": _features(aims, estimate)[targets],
    }
    table = pd.DataFrame(names | vars(estimate.new_equations))
    return table[estimate.acted[contexts]].reset_index(drop=True)


def _off_targets(aims: Aims, estimate: NetworkEstimate) -> pd.DataFrame:
    network = estimate.network
    at = contexts, features = np.nonzero(network.off_target())
    scale = _reported_units(estimate)[features]
    return pd.DataFrame(
        {
            "context": _labels(aims, estimate)[contexts],
            "feature": _features(aims, estimate)[features],
            "change": network.equations.off_target[at] * scale,
            "std_error": np.sqrt(network.direct.total_variance[at]) * scale,
        }
    )


def _contexts(aims: Aims, estimate: NetworkEstimate, mechanisms: pd.DataFrame) -> pd.DataFrame:
    experiment, observed, names = aims.experiment, estimate.observed, _features(aims, estimate)
    labels, control = pd.Index(experiment.contexts, name="context"), experiment.contrasts.control
    hit, targets = aims.hit.copy(), [experiment.targets.get(label, ()) for label in labels]
    rivals: list[str | None] = [None] * len(labels)
    for k, found in estimate.targets.items():
        hit[k, observed.features[found[0]]], targets[k] = True, (names[found[0]],)
        rivals[k] = ", ".join(names[found[1:]]) or None
    fitted, is_control = np.zeros(len(labels), dtype=bool), np.arange(len(labels)) == control
    fitted[observed.contexts[estimate.acted]], targets[control] = True, ()
    cases = [is_control, fitted, experiment.counts < MIN_ROWS, aims.tested]
    explained, p_values = np.full((2, len(labels)), np.nan)
    explained[observed.contexts] = estimate.goodness.explained
    p_values[observed.contexts] = estimate.goodness.left.p_values
    whole = np.isfinite(experiment.counts).all()
    table = pd.DataFrame(
        {
            "rows": experiment.counts.astype(int) if whole else experiment.counts,
            "status": np.select(cases, [CONTROL, FITTED, TOO_FEW_ROWS, NO_EFFECT], NO_TARGET),
            "target": [", ".join(own) or None for own in targets],
            "effect_size": _effect_sizes(experiment, hit),
            "q_value": [estimate.q_values.get(k, np.nan) for k in range(len(labels))],
            "fit": np.where(fitted & ~is_control, explained, np.nan),
            "fit_p_value": np.where(fitted, p_values, np.nan),
            "gain": mechanisms.groupby("context")["gain"].mean().reindex(labels).to_numpy(),
        },
        index=labels,
    )
    return (
        table.assign(rivals=np.array(rivals, dtype=object))
        if (aims.tested & ~aims.hit.any(axis=1)).sum() > 1
        else table
    )


def _effect_sizes(experiment: Experiment, hit: Bools) -> Floats:
    """Each context's largest shift of a target, in control sds; unknown from effects alone."""
    sizes = np.full(len(hit), np.nan)
    if experiment.has_moments:
        contexts, targets = at = np.nonzero(hit)
        usual, anywhere = (
            experiment.variances[experiment.contrasts.control],
            experiment.pooled.diagonal(),
        )
        sd = np.sqrt(np.select([usual > 0, anywhere > 0], [usual, anywhere], np.nan))
        np.fmax.at(sizes, contexts, np.abs(experiment.contrasts.estimate[at]) / sd[targets])
    return sizes


def _left_out(contexts: pd.DataFrame) -> tuple[Omission, ...]:
    idle = tuple(contexts.index[contexts["status"] == NO_TARGET])
    message = f"{counted(len(idle), 'context')} left out for want of a measured target"
    return (Omission(f"{message}: {listing(idle)}.", idle),) * bool(idle)
