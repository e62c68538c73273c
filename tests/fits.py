"""A simulated screen for each model, and what it means for two fits to be the same."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import unbraid as ub


@dataclass(frozen=True)
class Case:
    """`table` has a `label` column. A confounded model's labels name their targets."""

    kind: str
    table: pd.DataFrame

    @property
    def features(self):
        return list(self.table.columns.drop("label"))

    def fit_experiment(self, experiment, **options):
        return getattr(ub, f"fit_{self.kind}")(experiment, **options)

    def fit(self, source, **options):
        options = {"context": "label", "control": "control"} | options
        return self.fit_experiment(ub.read(source, **options))

    @cached_property
    def model(self):
        return self.fit(self.table)


@cache
def case(kind):
    if kind == "latent":
        truth = ub.simulate.latent(n_latents=3, n_features=5, density=1, shift=2, seed=0)
    else:
        truth = ub.simulate.confounded(5, 1, seed=0)
    table = truth.sample(500, seed=0).table.rename(columns={"context": "label"})
    return Case(kind, table.replace({"label": {truth.control: "control"}}))


def assert_same(model, clean, tolerance=1e-3):
    """The same named graph, whatever the features' units."""
    assert sorted(model.nodes) == sorted(clean.nodes)
    assert model.contexts["status"].to_dict() == clean.contexts["status"].to_dict()
    if model.kind == "latent":
        assert model.targets == clean.targets
    found, expected = (m.edges.set_index(["cause", "effect"]).sort_index() for m in (model, clean))
    assert found.index.tolist() == expected.index.tolist()
    sizes = [(edges["weight"] / edges["std_error"]) for edges in (found, expected)]
    assert_allclose(*sizes, rtol=tolerance)


def assert_finite(model):
    for values in (model.adjacency, model.loadings, model.readout, model.mean):
        assert np.isfinite(values.to_numpy(float)).all()
