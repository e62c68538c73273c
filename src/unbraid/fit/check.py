"""`check`: does each context have an effect, and does it look like one target?"""

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.base.progress import tracked
from unbraid.experiment.experiment import Experiment, require_experiment
from unbraid.fit.arguments import check_share, one_thread
from unbraid.fit.latent.fit import screen_with_control
from unbraid.fit.latent.screening import Screening
from unbraid.latent.algebra import power
from unbraid.latent.detect import effects
from unbraid.latent.detect.single_target import single_target_p_value
from unbraid.latent.paper.projection import rank_two_scores
from unbraid.latent.result.goodness import goodness
from unbraid.latent.result.solution import no_latents
from unbraid.latent.start.directions import shrunk
from unbraid.model.base import CONTROL, NO_EFFECT, TOO_FEW_ROWS
from unbraid.numerics.fdr import q_values

ONE_TARGET, NOT_ONE_TARGET, UNTESTED = "one target", "not one target", "too few rows to test"


def check(experiment: Experiment, *, fdr: float = 0.01) -> pd.DataFrame:
    """Examine each context against the control, without fitting a graph.

    Returns a row a context:

    - `effect_size`, `p_value`, `q_value`: its change, in the control's standard deviations.
    - `rank_two_score`: Appendix G's, which is 1 in a population if it has at most one target.
    - `fit_p_value`, `fit_q_value`: a calibrated test of "it has at most one target".
    - `status`: both tests in words, at the false discovery rate `fdr`.

    `attrs["fit_p_value"]` tests that every context has at most one target.
    """
    require_experiment(experiment)
    check_share("fdr", fdr)
    screening, _ = screen_with_control(experiment, experiment.control, fdr, soft=True)
    moments, control = screening.moments, screening.control
    p_values = screening.p_values()
    with one_thread():
        fit_p_values = _single_target_p_values(screening)
        unchanged = no_latents(moments.means[control], shrunk(moments[[control]]).covariances[0])
        change = goodness(unchanged, moments, screening.kurtosis).change
    q, fit_q = q_values(p_values), q_values(fit_p_values)
    status = np.select(
        [np.isnan(q), q >= fdr, np.isnan(fit_q), fit_q < fdr],
        [CONTROL, NO_EFFECT, UNTESTED, NOT_ONE_TARGET],
        ONE_TARGET,
    )
    table = pd.DataFrame(
        {
            "status": status,
            "effect_size": np.where(np.isnan(q), np.nan, np.sqrt(change)),
            "p_value": p_values,
            "q_value": q,
            "rank_two_score": _rank_two_scores(screening),
            "fit_p_value": fit_p_values,
            "fit_q_value": fit_q,
        },
        index=screening.labels,
    )
    table = screening.for_all_contexts(table).fillna({"status": TOO_FEW_ROWS})
    table.attrs["fit_p_value"] = float(table["fit_q_value"].min())  # Simes' test
    return table


def _single_target_p_values(screening: Screening) -> Floats:
    moments, control = screening.moments, screening.control
    p_values = np.full(len(moments.counts), np.nan)
    uneven = (
        effects.unevenness(moments.counts, screening.tails, control)
        if screening.tested.width
        else 1.0
    )
    for k in tracked([k for k in range(len(p_values)) if k != control], "Testing contexts"):
        # The smaller sample contributes most of the noise.
        kurtosis = np.average(
            screening.kurtosis[[control, k]], weights=moments.counts[[k, control]]
        )
        p_values[k] = single_target_p_value(moments[[control, k]], float(kurtosis), uneven)
    return p_values


def _rank_two_scores(screening: Screening) -> Floats:
    """In the features' own units, as in the paper, on the workspace."""
    moments, control = screening.moments, screening.control
    scores = np.full(len(moments.counts), np.nan)
    others = np.flatnonzero(
        (moments.counts > moments.width + 1) & (np.arange(len(scores)) != control)
    )
    if moments.width and len(others):
        embedding = screening.workspace.embedding
        units = power(embedding.T @ embedding, -0.5)
        precisions = np.linalg.pinv(moments.covariances[[control, *others]], hermitian=True)
        scores[others] = rank_two_scores(units @ precisions @ units)
    return scores
