"""Simulated experiments that depart from the paper's protocols, and how fits of them are judged."""

from dataclasses import replace

import numpy as np
import pandas as pd

import unbraid as ub


def counts(model, truth, leads=False):
    """True and false edges."""
    return tuple(ub.metrics.edge_counts(model, truth, leads=leads))[:2]


def shd(truth, experiment):
    return ub.metrics.latent_errors(ub.fit_latent(experiment), truth).shd


def read(table):
    return ub.read(table, context="context", control="control", separator="+")


def from_moments(covariances, means, rows):
    """The first context is the control."""
    names = [f"x{j}" for j in range(len(means[0]))]
    labels = ["control", *(f"guide{k}" for k in range(1, len(means)))]
    frames = [pd.DataFrame(each, names, names) for each in covariances]
    return ub.Experiment.from_moments(
        dict(zip(labels, frames, strict=True)),
        means=dict(zip(labels, means, strict=True)),
        counts=rows,
        control="control",
    )


def with_stray_means(truth, rows, size, seed):
    """Each feature's mean strays in each context by `size` standard deviations."""
    sample, rng = truth.sample_moments(rows, seed), np.random.default_rng(seed)
    covariances = sample.covariances()
    strays = size * np.sqrt(covariances[0].diagonal()) * rng.normal(size=sample.means.shape)
    return from_moments(covariances, sample.means + strays, rows)


def curved(truth, rows, seed):
    """Standardised features, plus 5% of their squares."""
    table = truth.sample(rows, seed).table
    values = table[truth.features] / table[table["context"] == "control"][truth.features].std()
    return read((values + 0.05 * values**2).assign(context=table["context"]))


def with_doubles(truth, pairs, never_alone=None):
    """Add a context `a+b` for each pair of latents, and drop the one on `never_alone`."""
    label = {node: name for name, node in truth.targets.items()}
    matrices, intercepts = dict(truth.Bk), dict(truth.intercepts)
    for first, second in pairs:
        name = f"{label[first]}+{label[second]}"
        matrices[name] = truth.Bk[label[first]].copy()
        matrices[name][second] = truth.Bk[label[second]][second]
        intercepts[name] = truth.intercepts[label[first]] + truth.intercepts[label[second]]
    matrices.pop(label.get(never_alone), None)
    return replace(truth, Bk=matrices, intercepts=intercepts)
