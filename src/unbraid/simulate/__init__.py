"""Models whose truth is known, as rows or as exact moments."""

from unbraid.simulate.confounded import ConfoundedTruth, confounded
from unbraid.simulate.latent_truth import LatentTruth
from unbraid.simulate.protocols import latent
from unbraid.simulate.rows import Rows

__all__ = ["ConfoundedTruth", "LatentTruth", "Rows", "confounded", "latent"]
