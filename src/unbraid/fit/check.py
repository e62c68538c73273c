"""`check`: does each context have an effect, and does it look like one target?"""

import numpy as np
import pandas as pd

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError
from unbraid.experiment.experiment import Experiment, require_experiment
from unbraid.fit.arguments import check_share, one_thread
from unbraid.fit.latent.assembly import context_frame
from unbraid.fit.latent.by_covariances import scope_with_control
from unbraid.fit.latent.by_programmes import by_programmes
from unbraid.latent.check import context_checks, one_programme_p_values
from unbraid.latent.estimate import LatentOptions
from unbraid.latent.programmes.noise import solved
from unbraid.model.base import CONTROL, NO_EFFECT, TOO_FEW_ROWS
from unbraid.numerics.fdr import q_values

ONE_TARGET, NOT_ONE_TARGET, UNTESTED = "one target", "not one target", "too few rows to test"


def check(experiment: Experiment, *, fdr: float = 0.01) -> pd.DataFrame:
    """Examine each context against the control. No graph is reported.

    Returns a row a context:

    - `effect_size`, `p_value`, `q_value`: its change, in the control's standard deviations.
    - `rank_two_score`: Appendix G's, which is 1 in a population if it has at most one target.
    - `fit_p_value`, `fit_q_value`: a calibrated test of "it has at most one target". For counts
      it tests that the context shifts at most one of the screen's programmes.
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
        found = context_checks(scope)
    fit_p = found.single_target_p_values
    if experiment.is_counts:
        fit_p = np.where(
            np.isnan(found.p_values), np.nan, _by_shifts(experiment, scope.control, fdr)
        )
    q, fit_q = q_values(found.p_values), q_values(fit_p)
    status = np.select(
        [np.arange(len(q)) == scope.control, np.isnan(q), q >= fdr, np.isnan(fit_q), fit_q < fdr],
        [CONTROL, TOO_FEW_ROWS, NO_EFFECT, UNTESTED, NOT_ONE_TARGET],
        ONE_TARGET,
    )
    table = context_frame(
        experiment,
        {
            "status": status,
            "effect_size": found.effect_sizes,
            "p_value": found.p_values,
            "q_value": q,
            "rank_two_score": found.rank_two_scores,
            "fit_p_value": fit_p,
            "fit_q_value": fit_q,
        },
    )
    table.attrs["fit_p_value"] = float(table["fit_q_value"].min())  # Simes' test
    return table


def _by_shifts(experiment: Experiment, control: int, fdr: float) -> Floats:
    """Whatever it cuts, a context with one target shifts one noise term."""
    model = by_programmes(experiment, LatentOptions(fdr=fdr), experiment.contexts[control])
    assert model is not None  # gene sets never abstain on counts
    effects = experiment.against(model.control).contrasts.estimate.copy()
    if (apart := model.feature_effects) is not None:
        at = model.contexts.index.get_indexer(pd.Index(apart["context"]))
        effects[at, model.mixing.index.get_indexer(pd.Index(apart["feature"]))] -= apart["shift"]
    # Where most genes move, a context's offset for composition is only rough, so it is fitted too.
    system = np.eye(len(model.nodes)) - model.weights.to_numpy().T
    loadings = model.mixing.to_numpy() @ np.linalg.inv(system)
    design = np.vstack([loadings.T, np.ones(len(loadings))])
    pull = solved(model.noise_factors.to_numpy(), model.feature_noise.to_numpy(), design)
    blur = np.linalg.pinv(pull @ design.T)[:-1]
    spread = np.sqrt(model.noise_variance.to_numpy() + blur.diagonal())
    rows = np.maximum(experiment.counts, 1)
    return one_programme_p_values(effects @ (blur @ pull).T / spread, 1 / rows + 1 / rows[control])
