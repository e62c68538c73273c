"""Small data sets for the tests of reading, and a check of an experiment against pandas."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import unbraid as ub

LABELS = ["ctrl", "Müller", "IFN/é"]


def measurements(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, 3)) * [1, 3000, 0.01]
    frame = pd.DataFrame(values.round(5), columns=["a", "b", "c"])
    return frame.assign(label=rng.choice(LABELS, rows))[["label", "a", "b", "c"]]


def counts(rows=240, genes=12, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=rows)
    rates = rng.uniform(0.2, 1.2, (3, genes))[labels] * rng.uniform(0.5, 2, (rows, 1))
    frame = pd.DataFrame(rng.poisson(rates), columns=[f"g{j}" for j in range(genes)])
    frame.index = [f"cell{i}" for i in range(rows)]
    return frame.assign(label=np.array(LABELS)[labels])


def normalized(frame, depth):
    genes = frame.drop(columns="label")
    return np.log1p(genes.div(genes.sum(axis=1).clip(lower=1), axis=0) * depth).join(frame["label"])


def assert_moments(experiment, frame, tolerance=1e-9):
    """The experiment has the moments of `frame`, whose columns are `label` and its features."""
    assert sorted(experiment.features) == sorted(frame.columns.drop("label"))
    groups = {k: rows[list(experiment.features)] for k, rows in frame.groupby("label")}
    assert experiment.contexts == tuple(groups)
    sizes = [len(rows) for rows in groups.values()]
    covariances = np.array([np.atleast_2d(np.cov(rows.T, ddof=0)) for rows in groups.values()])
    pooled = np.average(covariances, axis=0, weights=sizes)
    scale = np.sqrt(np.diag(pooled))
    units, close = np.outer(scale, scale), {"atol": tolerance, "rtol": tolerance}
    assert experiment.counts.tolist() == sizes
    assert_allclose(experiment.means / scale, [r.mean() / scale for r in groups.values()], **close)
    assert_allclose(experiment.covariances() / units, covariances / units, **close)
    assert_allclose(experiment.pooled / units, pooled / units, **close)
    assert_allclose(
        experiment.variances / scale**2, np.einsum("kii->ki", covariances / units), **close
    )


def assert_measured_as(experiment, frame, tolerance=1e-7):
    """The experiment's features are measured as they are in `frame`, a plain table of counts."""
    plain = ub.read(frame, context="label", control=experiment.control, normalize="counts")
    plain = plain.of_features(map(plain.features.index, experiment.features))
    assert experiment.contexts == plain.contexts
    for name in ("counts", "means", "variances", "pooled", "mean_variances"):
        assert_allclose(getattr(experiment, name), getattr(plain, name), tolerance, tolerance)
    assert_allclose(experiment.covariances(), plain.covariances(), tolerance, tolerance)


def reported(result):
    """What an experiment or model says was left out, as one text."""
    return " ".join(omission.message for omission in result.omissions)


def in_small_blocks(monkeypatch):
    """Make small data take the paths of large data."""
    for name, value in {
        "sources.matrices.BLOCK_VALUES": 200,
        "sources.frames.BLOCK_VALUES": 200,
        "rows.passes.BLOCK_VALUES": 200,
        "sources.regroup.BLOCK_VALUES": 200,
        "sources.market.CHUNK_ENTRIES": 300,
        "sources.delimited.CHUNK_CHARACTERS": 700,
        "measure.measurement.DENSE_CELLS": 150,
        "measure.moments.HELD_CELLS": 0,
        "experiment.read.HELD_CELLS": 0,
        "measure.moments.KEPT_COVARIANCE_CELLS": 0,
    }.items():
        monkeypatch.setattr(f"unbraid.{name}", value)
