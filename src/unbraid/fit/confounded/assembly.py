"""Names, units and tables for a confounded estimate."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.arrays import Bools, Floats
from unbraid.confounded.detect.effects import shift_scores, shown_in_means, total_effects
from unbraid.confounded.estimate import NetworkEstimate, path_errors
from unbraid.confounded.likelihood.optimum import NetworkFit
from unbraid.confounded.result.goodness import misfit
from unbraid.confounded.result.identification import CHANGED, evidence, next_interventions, settled
from unbraid.confounded.start.start import from_means
from unbraid.fit.confounded.notes import cautions, confounders_in_doubt, misfits, verdict
from unbraid.fit.confounded.screening import Screened
from unbraid.limits import MIN_ROWS
from unbraid.model.base import CONTROL, FITTED, NO_EFFECT, TOO_FEW_ROWS
from unbraid.model.confounded import NO_TARGET, ConfoundedModel
from unbraid.model.edges import edge_table

# Exact moments are fitted as a vast sample. Within this many of its standard errors, a total
# effect is rounding error.
ROUNDING = 0.1
# Standard errors mean little under misfit, so two weights agree if they differ by this share.
SAME_WEIGHT = 0.25


def assemble(
    screen: Screened, estimate: NetworkEstimate, settings: Mapping[str, Any]
) -> ConfoundedModel:
    experiment, data, fit = screen.experiment, screen.data, estimate.fit
    names, scale = pd.Index(experiment.features), data.scale
    mechanisms = _mechanisms(screen, fit)
    contexts = _contexts(screen, fit, mechanisms)
    trusted = misfits(contexts).empty
    identified, advice = _identification(screen, estimate, settings["cycles"], trusted)
    errors = np.full(fit.at.B.shape, np.nan)
    if estimate.edge_covariance is not None:
        errors[estimate.edges] = np.sqrt(estimate.edge_covariance.diagonal())
    confounders, A = _confounders(estimate)
    confounders["identified"] &= not confounders_in_doubt(contexts)

    def square(values: Any) -> pd.DataFrame:
        return pd.DataFrame(values, index=names, columns=names)

    model = ConfoundedModel(
        control=screen.used.contexts[data.control],
        preparation=experiment.preparation,
        mean=pd.Series(screen.used.means[data.control], index=names),
        readout=pd.DataFrame(A.T @ fit.found.P @ fit.at.W / scale, confounders.index, names),
        contexts=contexts,
        edges=_table(screen, estimate.edges, fit.at.B, errors, identified),
        verdict="",
        cautions=(),
        omissions=experiment.omissions + screen.design.omissions,
        settings={"read": dict(experiment.settings or {}), "fit": settings},
        confounders=confounders,
        confounder_loadings=pd.DataFrame(A * scale[:, None], names, confounders.index),
        weights=square(fit.at.B.T * scale / scale[:, None]),
        identified=square(identified.T),
        total_effects=_total_effects(screen, estimate, identified),
        next_interventions=advice,
        noise_variance=pd.Series(_noise(fit, A) * scale**2, index=names),
        residual_covariance=square(fit.at.Psi * np.outer(scale, scale)),
        mechanisms=mechanisms,
    )
    notes = screen.design.cautions + cautions(model, estimate.explained)
    return replace(model, verdict=verdict(model), cautions=notes)


def _table(
    screen: Screened,
    listed: Bools,
    weights: Floats,
    errors: Floats,
    identified: Bools,
    n_tests: int | None = None,
) -> pd.DataFrame:
    """Arrays laid out as `B`, in standard units, as an edge table."""
    units, exact = screen.data.scale[:, None] / screen.data.scale, screen.used.exact
    weights, errors = weights * units, errors * units * (not exact)
    return edge_table(screen.used.features, listed.T, weights.T, errors.T, identified.T, n_tests)


def _identification(
    screen: Screened, estimate: NetworkEstimate, cycles: bool, trusted: bool
) -> tuple[Bools, pd.DataFrame]:
    """`trusted` says that the model fits. If not, an entry must also show in plain means."""
    data, edges = screen.data, estimate.edges
    B, scores = estimate.fit.at.B * edges, shift_scores(data)
    # A clamp at the target's own mean shows its effects only through a quadratic, with two roots.
    telling = (data.hit & (~data.clamped | (np.abs(scores) > CHANGED))).any(axis=1)
    known = evidence(B, data.hit[telling], scores[telling])
    ruled_out, determined = settled(known, cycles, np.arange(data.size))
    identified = np.where(edges, determined & estimate.borne_out, determined | ruled_out)
    if not trusted:
        # The likelihood spreads a misfit, such as a loop that it may not draw, over other edges.
        # A regression on the contexts' means takes each feature's equation on its own.
        agrees = np.abs(from_means(data, cycles=True) - B) <= SAME_WEIGHT * np.abs(B)
        identified &= agrees & (~edges | shown_in_means(data))
    features, counts = next_interventions(B, known, cycles, edges & ~identified)
    advice = pd.DataFrame({"feature": np.array(screen.used.features)[features], "settles": counts})
    best_first = advice.sort_values(["settles", "feature"], ascending=[False, True])
    return identified, best_first[best_first["settles"] > 0].reset_index(drop=True)


def _total_effects(screen: Screened, estimate: NetworkEstimate, identified: Bools) -> pd.DataFrame:
    """From mean changes alone wherever a context shifted one target; else from the graph."""
    data, G = screen.data, estimate.fit.found.G
    effects, errors, measured = total_effects(data)
    causes = data.hit.any(axis=0)
    for t in np.flatnonzero(causes & ~measured).tolist():
        effects[:, t], errors[:, t] = G[:, t] / G[t, t], path_errors(estimate, t)
    least = ROUNDING * errors if screen.used.exact else 0.0
    effects[np.abs(effects) < np.maximum(least, np.finfo(float).eps ** 0.75)] = 0.0
    listed = causes & ~np.eye(data.size, dtype=bool)
    settles = listed & (measured | identified.all())
    return _table(screen, listed, effects, errors, settles, int(listed.sum()))


def _confounders(estimate: NetworkEstimate) -> tuple[pd.DataFrame, Floats]:
    """Strongest first, each signed so that its largest standardised loading is positive."""
    found, data = estimate.confounders, estimate.fit.data
    sd = np.sqrt(data.variances[data.control])
    # A feature that is constant in the control is measured against its usual spread.
    standard = found.A / np.where(data.clamped[data.control], 1.0, sd)[:, None]
    peaks = standard[np.abs(standard).argmax(axis=0), np.arange(standard.shape[1])]
    signs, order = np.where(peaks < 0, -1.0, 1.0), np.argsort(-np.sum(standard**2, axis=0))
    table = pd.DataFrame(
        {
            "skewness": found.skewness * signs,
            "kurtosis": found.kurtosis,
            "reliability": np.sum(found.A * (estimate.fit.found.P @ found.A), axis=0).clip(0, 1),
            "identified": found.identified,
        }
    )
    names = pd.Index([f"confounder {j + 1}" for j in range(len(order))], dtype=object)
    return table.iloc[order].set_axis(names), (found.A * signs)[:, order]


def _noise(fit: NetworkFit, A: Floats) -> Floats:
    left = fit.at.d if fit.at.restricted else fit.at.Psi.diagonal() - np.sum(A**2, axis=1)
    return np.maximum(left, 0.0)


def _mechanisms(screen: Screened, fit: NetworkFit) -> pd.DataFrame:
    data = screen.data
    gain, added = np.zeros(data.hit.shape), np.zeros(data.hit.shape)
    for hit in fit.found.hits:
        cells = hit.group.contexts[:, None], hit.group.targets
        gain[cells] = hit.gain
        added[cells] = np.einsum("kii->ki", hit.fresh - hit.gain[:, :, None] ** 2 * hit.usual)
    gain[data.clamped] = added[data.clamped] = 0.0
    shifts = data.means - data.means[data.control]
    contexts, targets = np.nonzero(data.hit)
    return pd.DataFrame(
        {
            "context": np.array(screen.used.contexts, dtype=object)[contexts],
            "target": np.array(screen.used.features, dtype=object)[targets],
            "gain": gain[data.hit],
            "intercept": ((shifts - gain * (shifts @ fit.at.B.T)) * data.scale)[data.hit],
            "added_variance": (added * data.scale**2)[data.hit],
        }
    )


def _contexts(screen: Screened, fit: NetworkFit, mechanisms: pd.DataFrame) -> pd.DataFrame:
    experiment, design = screen.experiment, screen.design
    labels, has_target = pd.Index(experiment.contexts), design.hit.any(axis=1)
    is_control = np.arange(len(labels)) == design.control
    cases = [is_control, screen.kept, experiment.counts < MIN_ROWS, has_target]
    explained, p_values = np.full((2, len(labels)), np.nan)
    explained[screen.kept], p_values[screen.kept] = misfit(fit, screen.summarize)
    usual = experiment.variances[design.control]
    sd = np.sqrt(np.where(usual > 0, usual, screen.data.scale**2))
    shifts = np.abs(experiment.means - experiment.means[design.control]) / sd
    return pd.DataFrame(
        {
            "rows": experiment.counts if experiment.exact else experiment.counts.astype(int),
            "status": np.select(cases, [CONTROL, FITTED, TOO_FEW_ROWS, NO_EFFECT], NO_TARGET),
            "target": [", ".join(design.named.get(label, ())) or None for label in labels],
            "effect_size": np.where(has_target, (shifts * design.hit).max(axis=1), np.nan),
            "q_value": screen.q_values,
            "fit": np.where(is_control, np.nan, explained),
            "fit_p_value": p_values,
            "gain": mechanisms.groupby("context")["gain"].mean().reindex(labels).to_numpy(),
        },
        index=labels.rename("context"),
    )
