"""What turns raw rows into a model's features, stored so that new data gets the same."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preparation:
    """Every field is a JSON scalar or a tuple of them, since model files hold it."""

    features: tuple[str, ...]
    normalize: str = "none"
    depth: float | None = None
    layer: str | None = None
