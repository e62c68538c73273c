"""The parts of combinations as an estimator takes them, and the table of their interactions."""

from dataclasses import astuple

import numpy as np
import pandas as pd

from unbraid.base.arrays import Ints
from unbraid.experiment.experiment import Experiment
from unbraid.latent.combinations import Parts
from unbraid.latent.result.interactions import interaction, redundancy_of
from unbraid.model.base import TOO_FEW_ROWS
from unbraid.model.latent import LatentModel, no_combinations
from unbraid.numerics.fdr import q_values


def numbered_parts(experiment: Experiment, usable: Ints) -> Parts:
    """A part that is none of the `usable` contexts gets a negative number."""
    number = {experiment.contexts[k]: k for k in usable.tolist()}
    absent = sorted({part for parts in experiment.parts.values() for part in parts} - set(number))
    number |= {part: -1 - i for i, part in enumerate(absent)}
    return {
        number[label]: tuple(number[part] for part in parts)
        for label, parts in experiment.parts.items()
        if label in number
    }


def combination_table(experiment: Experiment, model: LatentModel) -> pd.DataFrame:
    """A row for each combination whose parts were all run alone. The features that the parts aim
    at are left out, since no latent stands for them."""
    fitted = (model.contexts["status"] != TOO_FEW_ROWS).to_numpy()
    whole = {
        k: parts
        for k, parts in numbered_parts(experiment, np.flatnonzero(fitted)).items()
        if min(parts) >= 0
    }
    if not whole:
        return no_combinations()
    labels, contrasts = experiment.contexts, experiment.against(model.control).contrasts
    redundancy = 1.0
    if experiment.has_moments:
        redundancy = redundancy_of(experiment.pooled, float(experiment.counts.sum()))
    features, mixing, found = pd.Index(experiment.features), model.mixing.to_numpy(), []
    for k, parts in sorted(whole.items()):
        names = [labels[part] for part in parts]
        predicted = mixing @ model.latent_moments(names)[0]
        used = ~features.isin(experiment.targets.get(labels[k], ()))
        result = interaction(contrasts, k, list(parts), predicted, used, redundancy)
        found.append((", ".join(names), *astuple(result)))
    index = pd.Index([labels[k] for k in sorted(whole)], name="context")
    table = pd.DataFrame(found, index, no_combinations().columns[:-1])
    return table.assign(q_value=q_values(table["p_value"].to_numpy()))
