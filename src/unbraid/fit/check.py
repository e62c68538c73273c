"""`check`: does each context have an effect, and does it look like one target?"""

import numpy as np
import pandas as pd

from unbraid.base.errors import InputError
from unbraid.experiment.experiment import Experiment, require_experiment
from unbraid.fit.arguments import check_share, one_thread
from unbraid.fit.latent.assembly import by_context
from unbraid.fit.latent.by_covariances import scope_with_control
from unbraid.latent.check import check_contexts
from unbraid.latent.estimate import LatentOptions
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
    if not experiment.has_moments:
        raise InputError(
            "The check needs the rows or their covariances, and the experiment was made from "
            "effects. To see which contexts move anything, use `unbraid effects`."
        )
    options = LatentOptions(interventions="soft", fdr=fdr)
    scope, _ = scope_with_control(experiment, experiment.control, options)
    with one_thread():
        found = check_contexts(scope)
    q, fit_q = q_values(found.p_values), q_values(found.single_target_p_values)
    status = np.select(
        [np.arange(len(q)) == scope.control, np.isnan(q), q >= fdr, np.isnan(fit_q), fit_q < fdr],
        [CONTROL, TOO_FEW_ROWS, NO_EFFECT, UNTESTED, NOT_ONE_TARGET],
        ONE_TARGET,
    )
    table = by_context(
        experiment,
        {
            "status": status,
            "effect_size": found.effect_sizes,
            "p_value": found.p_values,
            "q_value": q,
            "rank_two_score": found.rank_two_scores,
            "fit_p_value": found.single_target_p_values,
            "fit_q_value": fit_q,
        },
    )
    table.attrs["fit_p_value"] = float(table["fit_q_value"].min())  # Simes' test
    return table
