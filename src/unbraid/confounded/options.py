"""The choices that a confounded fit is made with."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class NetworkOptions:
    """`fit_confounded` explains and checks them."""

    method: str
    n_confounders: int | None
    cycles: bool
    infer_targets: bool
    fdr: float
    seed: int
    decomposition: str
    joint: bool
    matching_penalty: float
    cut: float
