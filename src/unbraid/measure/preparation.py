"""What turns raw rows into a model's features, stored so that new data gets the same."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Preparation:
    """Every field is a JSON scalar or a tuple of them, since model files hold it."""

    features: tuple[str, ...]
    normalize: str = "none"
    layer: str | None = None
    name_column: str | None = None  # of an AnnData's `var`, if the features were named by one
    # For "counts": each row is scaled so that `depth_features` sum to `depth`.
    depth: float | None = None
    depth_features: tuple[str, ...] = ()
    depth_shares: tuple[float, ...] = ()  # of all counts, to judge the loss of some of them
    # To recognise data on another scale: whether the raw values were whole numbers, and each
    # feature's mean, and least and greatest spread over the contexts, after normalising.
    whole: bool | None = None
    centre: tuple[float, ...] = ()
    narrowest: tuple[float, ...] = ()
    widest: tuple[float, ...] = ()

    def reordered(self, at: list[int]) -> "Preparation":
        """With the features at these positions, in this order."""

        def taken(values: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(values[j] for j in at) if values else ()

        return replace(
            self,
            features=taken(self.features),
            centre=taken(self.centre),
            narrowest=taken(self.narrowest),
            widest=taken(self.widest),
        )
