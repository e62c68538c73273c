"""Write the model files that every later release must open.

Run `python -m tests.model.saved.make` once, when a format version is about to be released. After
the release its files are never written again. Beside each model goes what it computed that day.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import unbraid as ub
from unbraid.model.storage import VERSION


def behaviour(model):
    """Numbers that rest on every field that a model computes with."""
    prediction = model.predict(model.edges["cause"].iloc[0])
    return {
        "adjacency": model.adjacency.to_numpy().tolist(),
        "mean": prediction.mean.tolist(),
        "covariance": prediction.covariance.to_numpy().tolist(),
        "scores": model.transform(prediction.mean.to_frame().T).to_numpy().tolist(),
    }


def counts(seed):
    """A table of counts with two programmes and two unevenly filled lanes, and how to read it."""
    rng, place = np.random.RandomState(seed), np.arange(1200)  # whose stream never changes
    label, lane = np.array(["NT", "A", "B"])[place % 3], rng.rand(1200) < 0.2 + place % 3 / 4
    hidden = rng.randn(1200, 2) - 2 * (label[:, None] == ["A", "B"])
    logs = hidden @ np.eye(2, 4).repeat(6, axis=1) / 2 + np.outer(lane, np.sin(np.arange(24)))
    table = pd.DataFrame(rng.poisson(np.exp(logs))).add_prefix("g")
    reading = {"context": "label", "control": "NT", "batch": "lane"}
    return table.assign(label=label, lane=np.where(lane, "p", "q")), reading


def count_behaviour(model):
    table, reading = counts(1)
    return {
        "mean": model.predict("A").mean.tolist(),
        "variances": np.diag(model.predict("A").covariance).tolist(),
        "scores": model.transform(table.head(10)).to_numpy().tolist(),
        "score": model.score(ub.read(table, **reading)),
    }


def write(model, name, found):
    stem = Path(__file__).parent / f"{name}-v{VERSION}"
    model.save(stem.with_suffix(".json"))
    stem.with_suffix(".expected").write_text(json.dumps(found) + "\n")


def write_counts():
    table, reading = counts(0)
    model = ub.fit_latent(ub.read(table, **reading))
    write(model, "counts", count_behaviour(model))


def main():
    latent = ub.simulate.latent(n_latents=3, n_features=6, shift=2, n_inert=1, noise=0.2)
    confounded = ub.simulate.confounded(5, 1)
    for model in (
        ub.fit_latent(latent.sample(500, seed=1).experiment(), bootstrap=4),
        ub.fit_confounded(confounded.sample(500, seed=1).experiment(), bootstrap=4),
    ):
        write(model, model.kind, behaviour(model))
    write_counts()


if __name__ == "__main__":
    main()
