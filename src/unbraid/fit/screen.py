"""`screen`: the effects and both models, from one experiment."""

from collections.abc import Callable
from typing import TypeVar

from unbraid.base.errors import InputError
from unbraid.experiment.effects import effects
from unbraid.experiment.experiment import Experiment, require_experiment
from unbraid.fit.arguments import check_share, whole_seed
from unbraid.fit.confounded.fit import fit_confounded
from unbraid.fit.latent.fit import fit_latent
from unbraid.fit.stability import check_bootstrap
from unbraid.model.screen import ScreenResults

Part = TypeVar("Part")

NO_TARGETS = (
    "No context aims at a feature that was measured. Say what each aims at with `targets`, or "
    "look for the targets with `infer_targets`."
)


def screen(
    experiment: Experiment,
    *,
    interventions: str = "auto",
    n_latents: int | None = None,
    n_confounders: int | None = None,
    cycles: bool = False,
    infer_targets: bool = False,
    fdr: float = 0.01,
    bootstrap: int = 0,
    seed: int = 0,
) -> ScreenResults:
    """Measure the effects, and fit the latent model and, if targets are measured, the confounded.

    The parts share whatever they take from the rows. One that cannot run is None, with its reason
    in `skipped`, and the others still run. The options are those of `fit_latent` and
    `fit_confounded`.

    Examples:
        >>> import unbraid as ub
        >>> truth = ub.simulate.cells(n_latents=2, n_features=300, guides=1, n_inert=1)
        >>> found = ub.screen(truth.sample().experiment())
        >>> found.effects.estimate.shape, len(found.latent.nodes), list(found.skipped)
        ((3, 300), 2, ['confounded'])
    """
    require_experiment(experiment)
    check_share("fdr", fdr)
    check_bootstrap(experiment, bootstrap)
    whole_seed(seed)
    skipped: dict[str, str] = {}

    def attempt(name: str, run: Callable[[], Part]) -> Part | None:
        try:
            return run()
        except InputError as error:
            skipped[name] = str(error)
        except MemoryError:
            skipped[name] = "It ran out of memory. Use fewer features, or a larger machine."
        return None

    latent = attempt(
        "latent",
        lambda: fit_latent(
            experiment,
            interventions=interventions,
            n_latents=n_latents,
            fdr=fdr,
            bootstrap=bootstrap,
            seed=seed,
        ),
    )
    # A control that was not named is the one that the latent fit found.
    compared = experiment if latent is None else experiment.against(latent.control)
    confounded = attempt(
        "confounded",
        lambda: fit_confounded(
            compared if infer_targets else _with_measured_targets(compared),
            infer_targets=infer_targets,
            n_confounders=n_confounders,
            cycles=cycles,
            fdr=fdr,
            bootstrap=bootstrap,
            seed=seed,
        ),
    )
    # Last, since its five tables would otherwise be held through both fits.
    measured = attempt("effects", lambda: effects(compared))
    if len(skipped) == 3:
        raise InputError(skipped["latent"])
    return ScreenResults(effects=measured, latent=latent, confounded=confounded, skipped=skipped)


def _with_measured_targets(experiment: Experiment) -> Experiment:
    aimed = {name for names in experiment.targets.values() for name in names}
    if aimed.isdisjoint(experiment.features):
        raise InputError(NO_TARGETS)
    return experiment
