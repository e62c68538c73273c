from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import unbraid as ub


@dataclass
class Study:
    """A screen with a known truth, its model, and cohorts that follow the screen's control."""

    truth: "ub.simulate.LatentTruth"
    model: "ub.LatentModel"

    def cohort(self, seed=0, n=300, effect=0.5):
        """Expression on a scale of its own, and outcomes whose hazard follows latent 0."""
        rng = np.random.default_rng([seed, 1])
        rows = self.truth.sample(1, seed + 100, n_control=n)
        control = rows.table["context"] == rows.control
        ids = pd.Index([f"P-{i:04}" for i in range(n)], name="sample")
        genes = rows.table[control].drop(columns="context").set_axis(ids)
        genes = genes * rng.uniform(0.1, 30, genes.shape[1]) + rng.uniform(0, 50, genes.shape[1])
        latent = rows.latents[control].iloc[:, 0].to_numpy()
        death = rng.exponential(np.exp(-effect * latent / latent.std()))
        leaving = rng.exponential(1.5, n)
        outcomes = {
            "time": np.ceil(24 * np.minimum(death, leaving)),
            "dead": (death <= leaving).astype(int),
            "age": rng.integers(40, 90, n),
            "stage": rng.choice(["I", "II", "III"], n),
        }
        return genes, pd.DataFrame(outcomes, index=ids)

    def analyze(self, expression, outcomes, **options):
        options = {"time": "time", "event": "dead", **options}
        return ub.survival.analyze(self.model, expression, outcomes, **options)


@pytest.fixture(scope="session")
def study():
    truth = ub.simulate.latent("screen", n_latents=4, n_features=30, guides=1, n_inert=0)
    return Study(truth, ub.fit_latent(truth.sample(600, seed=1).experiment()))
