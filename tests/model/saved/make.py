"""Write the model files that every later release must open.

Run `python tests/model/saved/make.py` once, when a format version is about to be released. After
the release its files are never written again. Beside each model goes what it computed that day.
"""

import json
from pathlib import Path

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


def main():
    latent = ub.simulate.latent(n_latents=3, n_features=6, shift=2, n_inert=1, noise=0.2)
    confounded = ub.simulate.confounded(5, 1)
    for model in (
        ub.fit_latent(latent.sample(500, seed=1).experiment(), bootstrap=4),
        ub.fit_confounded(confounded.sample(500, seed=1).experiment(), bootstrap=4),
    ):
        stem = Path(__file__).parent / f"{model.kind}-v{VERSION}"
        model.save(stem.with_suffix(".json"))
        stem.with_suffix(".expected").write_text(json.dumps(behaviour(model)) + "\n")


if __name__ == "__main__":
    main()
