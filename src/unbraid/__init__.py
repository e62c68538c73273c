"""Hidden variables and causal graphs from intervention experiments."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unbraid.base.errors import InputError
from unbraid.base.version import __version__ as __version__

if TYPE_CHECKING:
    from unbraid import metrics, plot, simulate, survival, theory
    from unbraid.experiment.effects import Effects, effects
    from unbraid.experiment.experiment import Experiment
    from unbraid.experiment.read import read
    from unbraid.fit.check import check
    from unbraid.fit.confounded.fit import fit_confounded
    from unbraid.fit.latent.fit import fit_latent
    from unbraid.fit.screen import screen
    from unbraid.model.confounded import ConfoundedModel
    from unbraid.model.latent import LatentModel
    from unbraid.model.load import load
    from unbraid.model.screen import ScreenResults

__all__ = [
    "ConfoundedModel",
    "Effects",
    "Experiment",
    "InputError",
    "LatentModel",
    "ScreenResults",
    "check",
    "effects",
    "fit_confounded",
    "fit_latent",
    "load",
    "metrics",
    "plot",
    "read",
    "screen",
    "simulate",
    "survival",
    "theory",
]

# Names resolve on first use, so that `unbraid --help` imports no numerical library.
_HOMES = {
    "ConfoundedModel": "model.confounded",
    "Effects": "experiment.effects",
    "Experiment": "experiment.experiment",
    "LatentModel": "model.latent",
    "ScreenResults": "model.screen",
    "check": "fit.check",
    "effects": "experiment.effects",
    "fit_confounded": "fit.confounded.fit",
    "fit_latent": "fit.latent.fit",
    "load": "model.load",
    "read": "experiment.read",
    "screen": "fit.screen",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"unbraid.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"unbraid.{name}")
    raise AttributeError(f"module 'unbraid' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
