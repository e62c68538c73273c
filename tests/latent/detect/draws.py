"""Experiments in which every context but the control has the same law."""

import numpy as np

import unbraid as ub
from unbraid.latent.detect.scope import find_scope


def normal(width):
    return lambda rng, n: rng.normal(size=(n, width))


def scaled(width, spread):
    """Each row has a scale of its own, as cells have a size."""
    return lambda rng, n: rng.normal(size=(n, width)) * rng.lognormal(0, spread, (n, 1))


def drawn(draw, contexts, rows, controls, times=1.0, plus=0.0):
    """The control is "0". Other rows are multiplied by `times`, and get `plus`."""
    values = draw(np.random.default_rng(0), controls + contexts * rows)
    values[controls:] = values[controls:] * times + plus
    labels = np.repeat(np.arange(contexts + 1), [controls] + [rows] * contexts)
    return ub.read(values, context=labels, control=0, normalize="none")


def scope_of(experiment, control="0"):
    return find_scope(experiment, experiment.contexts.index(control))
