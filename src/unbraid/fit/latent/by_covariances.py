"""The covariance estimator on an experiment: its control, its junk rows and its notes."""

from dataclasses import replace

import numpy as np

from unbraid.base.errors import InputError, listing
from unbraid.base.names import natural
from unbraid.experiment.experiment import Experiment
from unbraid.fit.arguments import one_thread
from unbraid.fit.latent.assembly import assemble
from unbraid.fit.latent.combinations import numbered_parts
from unbraid.fit.latent.notes import (
    control_cautions,
    estimate_cautions,
    junk_omissions,
    scope_omissions,
)
from unbraid.latent.detect.scope import Scope, find_scope
from unbraid.latent.detect.screening import Screening, screen, screen_candidates
from unbraid.latent.estimate import LatentOptions, estimate, find_control
from unbraid.limits import MAX_LATENTS, MIN_ROWS
from unbraid.model.latent import LatentModel

JUNK_ROUNDS = 3  # the worst junk can hide some that is less far out


def by_covariances(
    experiment: Experiment, options: LatentOptions, control: str | None
) -> LatentModel:
    given = experiment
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
        preparation=given.preparation,  # whose range of scales has room for the junk
        cautions=control_cautions(model, rivals) + cautions,
        omissions=model.omissions
        + junk_omissions(given, experiment)
        + scope_omissions(experiment, scope),
    )


def scope_with_control(
    experiment: Experiment, control: str | None, options: LatentOptions, least: int = 0
) -> tuple[Scope, list[str] | None]:
    """Also returns the control's rivals, or None if it was named."""
    labels = experiment.contexts
    require_rows(experiment, control)
    if control is not None:
        return find_scope(experiment, labels.index(control), least), None
    scope = find_scope(experiment, None, least)
    candidates = screen_candidates(scope)
    with one_thread():
        found, rivals = find_control(candidates, options)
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


def require_rows(experiment: Experiment, control: str | None) -> None:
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
