"""Models whose truth is known, as rows, counts or exact moments. See docs/simulation.md."""

from unbraid.simulate.cells import CellsTruth, cells
from unbraid.simulate.chain import chain
from unbraid.simulate.confounded import ConfoundedTruth, confounded
from unbraid.simulate.latent_protocols import latent
from unbraid.simulate.latent_truth import LatentTruth
from unbraid.simulate.network import NetworkTruth, network
from unbraid.simulate.planted import PlantedTruth, planted
from unbraid.simulate.rows import Rows, misfit
from unbraid.simulate.screen import Cells

__all__ = [
    "Cells",
    "CellsTruth",
    "ConfoundedTruth",
    "LatentTruth",
    "NetworkTruth",
    "PlantedTruth",
    "Rows",
    "cells",
    "chain",
    "confounded",
    "latent",
    "misfit",
    "network",
    "planted",
]
