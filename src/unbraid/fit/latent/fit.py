"""`fit_latent`: from an experiment to a latent model."""

from functools import partial
from numbers import Integral

from unbraid.base.errors import InputError
from unbraid.experiment.experiment import Experiment, require_experiment
from unbraid.fit.arguments import check_share, whole_seed
from unbraid.fit.latent.by_covariances import by_covariances, require_rows
from unbraid.fit.latent.by_programmes import by_programmes
from unbraid.fit.latent.responding import with_responders
from unbraid.fit.stability import check_bootstrap, match_refit_latents, with_stability
from unbraid.latent.estimate import LatentOptions
from unbraid.limits import MAX_LATENTS
from unbraid.model.findings.measured import with_measured
from unbraid.model.latent import LatentModel


def fit_latent(
    experiment: Experiment,
    *,
    method: str = "likelihood",
    interventions: str = "auto",
    n_latents: int | None = None,
    fdr: float = 0.01,
    gamma: float = 0.99,
    bootstrap: int = 0,
    seed: int = 0,
) -> LatentModel:
    """Find the hidden variables that the contexts hit, and the causal graph between them.

    Args:
        experiment: from `unbraid.read`. If it names no control, one is found.
        method: "likelihood", or "projection" for the algorithm of Squires et al. (2023).
        interventions: "auto" lets a context cut its target from its causes wholly, partly or not
            at all. "perfect" asserts whole cuts, as the paper does, and so identifies more edges.
            "soft" lets it change how they act in any way, which identifies only ancestry.
        n_latents: by default as many as the data show. One for each context other than the
            control skips the tests and the grouping.
        fdr: the false discovery rate at which a context is said to have an effect.
        gamma: the projection method's threshold for calling a matrix rank one.
        bootstrap: refits on resampled rows, which give each edge and grouping a `frequency`.
        seed: of those refits. The fit itself draws no random numbers.
    """
    require_experiment(experiment)
    if method not in ("likelihood", "projection"):
        raise InputError(f"`method` must be 'likelihood' or 'projection', not {method!r}.")
    if interventions not in ("auto", "perfect", "soft"):
        raise InputError(
            f"`interventions` must be 'auto', 'perfect' or 'soft', not {interventions!r}."
        )
    if not isinstance(n_latents, Integral | None):
        raise InputError(f"`n_latents` must be a whole number, not {n_latents!r}.")
    size = None if n_latents is None else int(n_latents)
    if size is not None and not 1 <= size <= MAX_LATENTS:
        raise InputError(f"`n_latents` must be from 1 to {MAX_LATENTS}, not {size}.")
    options = LatentOptions(method, interventions, size, float(fdr), float(gamma), whole_seed(seed))
    check_share("fdr", options.fdr)
    check_share("gamma", options.gamma)
    check_bootstrap(experiment, bootstrap)
    model = _fit(experiment, options)
    refit = partial(_fit, options=options, control=model.control)
    model = with_measured(with_responders(model, experiment), experiment)
    return with_stability(model, experiment, refit, match_refit_latents, n=bootstrap, seed=seed)


def _fit(experiment: Experiment, options: LatentOptions, control: str | None = None) -> LatentModel:
    """Where loadings are sparse, gene sets speak. Where they abstain, covariances decide alone."""
    control = experiment.control if control is None else control
    require_rows(experiment, control)
    model = by_programmes(experiment, options, control)
    return by_covariances(experiment, options, control) if model is None else model
