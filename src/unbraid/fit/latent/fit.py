"""`fit_latent`: from an experiment to a latent model."""

from dataclasses import replace
from functools import partial
from numbers import Integral

import numpy as np

from unbraid.base.errors import InputError, listing
from unbraid.base.names import natural
from unbraid.experiment.experiment import Experiment, require_experiment
from unbraid.fit.arguments import check_share, one_thread, whole_seed
from unbraid.fit.latent.assembly import assemble
from unbraid.fit.latent.combinations import numbered_parts
from unbraid.fit.latent.notes import (
    control_cautions,
    estimate_cautions,
    junk_omissions,
    scope_omissions,
)
from unbraid.fit.stability import check_bootstrap, match_latents, with_stability
from unbraid.latent.detect.scope import Scope, find_scope
from unbraid.latent.detect.screening import Screening, screen, screen_central
from unbraid.latent.estimate import LatentOptions, estimate, find_control
from unbraid.limits import MAX_LATENTS, MIN_ROWS
from unbraid.model.findings.measured import with_measured
from unbraid.model.latent import LatentModel

JUNK_ROUNDS = 3  # the worst junk can hide some that is less far out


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
    model = with_measured(model, experiment)
    return with_stability(model, experiment, refit, match_latents, n=bootstrap, seed=seed)


def scope_with_control(
    experiment: Experiment, control: str | None, options: LatentOptions, least: int = 0
) -> tuple[Scope, list[str] | None]:
    """Also returns the control's rivals, or None if it was named."""
    labels = experiment.contexts
    _require_rows(experiment, control)
    if control is not None:
        return find_scope(experiment, labels.index(control), least), None
    scope = find_scope(experiment, None, least)
    central = screen_central(scope)
    with one_thread():
        found, rivals = find_control(central, options)
    if found != scope.control:
        scope = find_scope(experiment, found, least)
    return scope, [labels[k] for k in rivals]


def _screened(
    experiment: Experiment, options: LatentOptions, control: str | None
) -> tuple[Screening, list[str] | None]:
    by_paper, size = options.method == "projection", len(experiment.features)
    # The paper's method takes every feature, where their covariances can be inverted.
    whole = by_paper and experiment.counts.min() > size + 1 and size <= MAX_LATENTS
    least = size if whole else options.n_latents or 0
    scope, rivals = scope_with_control(experiment, control, options, least)
    if (options.n_latents or 0) > (width := scope.workspace.basis.shape[1]):
        raise InputError(
            f"The rows vary in {width} directions, so `n_latents` cannot be {options.n_latents}."
        )
    forced = options.n_latents == len(scope.contexts) - 1
    return screen(scope, options.fdr, hold_all=forced, means_suffice=by_paper), rivals


def _fit(experiment: Experiment, options: LatentOptions, control: str | None = None) -> LatentModel:
    given, control = experiment, experiment.control if control is None else control
    screening, rivals = _screened(experiment, options, control)
    for _ in range(JUNK_ROUNDS):
        if screening.junk is None or options.method == "projection":
            break
        workspace = screening.scope.workspace
        experiment = experiment.without(screening.junk, workspace.basis[:, : workspace.label_free])
        screening, rivals = _screened(experiment, options, control)
    scope = screening.scope
    labels = experiment.contexts
    ranks = np.argsort(sorted(range(len(labels)), key=lambda k: natural(labels[k])))
    with one_thread():
        found = estimate(screening, ranks, numbered_parts(experiment, scope.contexts), options)
        model = assemble(experiment, found.solution, found.results, options)
    cautions = model.cautions + estimate_cautions(scope, found, options)
    return replace(
        model,
        cautions=control_cautions(model, rivals) + cautions,
        omissions=model.omissions
        + junk_omissions(given, experiment)
        + scope_omissions(experiment, scope),
    )


def _require_rows(experiment: Experiment, control: str | None) -> None:
    counts, labels = experiment.counts, experiment.contexts
    if control is not None and (rows := counts[labels.index(control)]) < MIN_ROWS:
        raise InputError(
            f"The control {control!r} has {int(rows)} rows, and needs at least {MIN_ROWS}."
        )
    if counts.max() < MIN_ROWS or len(labels) < 2:
        raise InputError(
            f"A fit needs a control of at least {MIN_ROWS} rows and another context. "
            f"The contexts are {listing(labels)}: check the column of labels."
        )
