"""`fit_latent`: from an experiment to a latent model."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from numbers import Integral

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.base.errors import InputError
from unbraid.experiment.experiment import Experiment, require_experiment
from unbraid.fit.arguments import check_share, one_thread, whole_seed
from unbraid.fit.latent.assembly import assemble
from unbraid.fit.latent.notes import control_cautions
from unbraid.fit.latent.screening import Screening, screen
from unbraid.fit.latent.solvers import by_likelihood, by_projection, find_control, unsupported
from unbraid.fit.stability import check_bootstrap, match_latents, with_stability
from unbraid.limits import MAX_LATENTS
from unbraid.model.latent import LatentModel
from unbraid.numerics.fdr import q_values

CAUTIOUS = 3.0  # the lumpiness to assume of rows that have not been read


@dataclass(frozen=True)
class Options:
    method: str
    interventions: str
    n_latents: int | None
    fdr: float
    gamma: float
    seed: int

    def __post_init__(self) -> None:
        if self.method not in ("likelihood", "projection"):
            raise InputError(f"`method` must be 'likelihood' or 'projection', not {self.method!r}.")
        if self.interventions not in ("perfect", "soft"):
            raise InputError(
                f"`interventions` must be 'perfect' or 'soft', not {self.interventions!r}."
            )
        if self.n_latents is not None and not 1 <= self.n_latents <= MAX_LATENTS:
            raise InputError(f"`n_latents` must be from 1 to {MAX_LATENTS}, not {self.n_latents}.")
        check_share("fdr", self.fdr)
        check_share("gamma", self.gamma)


def fit_latent(
    experiment: Experiment,
    *,
    method: str = "likelihood",
    interventions: str = "perfect",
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
        interventions: "perfect" if a context cuts its target from its causes; "soft" if it only
            changes how they act, which identifies ancestry but not direct edges.
        n_latents: by default as many as the data show. One for each context other than the
            control skips the tests and the grouping.
        fdr: the false discovery rate at which a context is said to have an effect.
        gamma: the projection method's threshold for calling a matrix rank one.
        bootstrap: refits on resampled rows, which give each edge and grouping a `frequency`.
        seed: of those refits. The fit itself draws no random numbers.
    """
    require_experiment(experiment)
    if not isinstance(n_latents, Integral | None):
        raise InputError(f"`n_latents` must be a whole number, not {n_latents!r}.")
    size = None if n_latents is None else int(n_latents)
    options = Options(method, interventions, size, float(fdr), float(gamma), whole_seed(seed))
    check_bootstrap(experiment, bootstrap)
    model = _fit(experiment, options)
    refit = partial(_fit, options=options, control=model.control)
    return with_stability(model, experiment, refit, match_latents, n=bootstrap, seed=seed)


def screen_with_control(
    experiment: Experiment, control: str | None, fdr: float, soft: bool, least: int = 0
) -> tuple[Screening, list[str] | None]:
    """Also returns the control's rivals, or None if it was named."""
    if control is not None:
        return screen(experiment, control, least), None
    first = screen(experiment, None, least)
    with one_thread():
        found, rivals = find_control(first, fdr, soft)
    screening = first if found == first.control else screen(experiment, first.labels[found], least)
    return screening, [first.labels[k] for k in rivals]


def _fit(experiment: Experiment, options: Options, control: str | None = None) -> LatentModel:
    soft, n_latents = options.interventions == "soft", options.n_latents
    by_paper = options.method == "projection"
    size = len(experiment.features)
    least = (
        size
        if by_paper and experiment.counts.min() > size + 1 and size <= MAX_LATENTS
        else n_latents or 0
    )
    control = experiment.control if control is None else control
    screening, rivals = screen_with_control(experiment, control, options.fdr, soft, least)
    width = screening.moments.width
    if (n_latents or 0) > width:
        raise InputError(
            f"The rows vary in {width} directions, so `n_latents` cannot be {n_latents}."
        )
    q, gaussian = _q_values(screening, options)
    # A latent for every context is the paper's setting, and asking for it overrides the tests.
    active = ~np.isnan(q) if n_latents == len(q) - 1 else q < options.fdr
    with one_thread():
        if by_paper:
            solution, standing_in = by_projection(
                screening, active, soft=soft, n_latents=n_latents, gamma=options.gamma
            )
        else:
            solution, standing_in = (
                by_likelihood(screening, active, soft=soft, n_latents=n_latents),
                {},
            )
        kurtosis = np.ones(len(q)) if gaussian else screening.kurtosis
        model = assemble(screening, solution, q, standing_in, kurtosis, asdict(options))
    return replace(model, cautions=control_cautions(model, rivals) + model.cautions)


def _q_values(screening: Screening, options: Options) -> tuple[Floats, bool]:
    """Also says whether the rows went unread: the paper's method needs no more than moments, so
    it skips the pass if the means alone show that every context has an effect."""
    if options.method == "projection":
        by_mean = np.minimum(
            2
            * screening.mean_p_values(screening.control, np.full(len(screening.usable), CAUTIOUS)),
            1,
        )
        by_mean[screening.control] = np.nan
        if not (q_values(by_mean) >= options.fdr).any():
            return q_values(by_mean), True
    p_values = screening.p_values()
    q, family_wise = q_values(p_values), np.minimum(p_values * (len(p_values) - 1), 1)
    # A false discovery rate expects some false contexts, and each would become a latent. So one
    # that no other context supports must pass for the whole family of tests.
    active = q < options.fdr
    if (marginal := active & (family_wise >= options.fdr)).any():
        with one_thread():
            alone = unsupported(screening, active, marginal, options.interventions == "soft")
        q = np.where(alone, family_wise, q)
    return q, False
