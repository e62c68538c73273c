from dataclasses import replace

import numpy as np
import pandas as pd

from tests.report.models import confounded_model, latent_model, random_weights


def test_responses_match_simulated_rows():
    model, rng, n = latent_model(random_weights(3, 1)), np.random.default_rng(0), 100_000
    noise = rng.normal(size=(n, 3)) * np.sqrt(model.noise_variance.to_numpy())
    latents = noise @ np.linalg.inv(np.eye(3) - model.weights)
    rows = latents @ model.mixing.to_numpy().T + rng.normal(size=(n, len(model.features)))
    # Moving a latent's own noise moves it and what is downstream, and nothing upstream.
    slopes = np.linalg.lstsq(noise, rows / rows.std(axis=0))[0]
    np.testing.assert_allclose(model.findings().total, slopes.T, atol=0.015)


def test_a_loud_feature_does_not_lead_a_faithful_one():
    model = latent_model(np.zeros((1, 1)), features=["loud", "faithful"])
    model = replace(
        model,
        mixing=pd.DataFrame({"z0": [50.0, -0.1]}, model.features),
        feature_noise=pd.Series([1e6, 1e-3], model.features),
    )
    assert list(model.findings().top_features("z0", 2).index) == ["faithful", "loud"]


def test_edges_rank_in_standard_deviations_with_identified_ones_first():
    weights = np.zeros((6, 6))
    weights[0, 1], weights[2, 3], weights[4, 5] = 5, 1, 9
    model = confounded_model(weights, 0, unhit=["x4"])
    noise = pd.DataFrame(np.diag([1, 1e4, 1, 1, 1, 1]), model.features, model.features)
    ranked = replace(model, residual_covariance=noise).findings().edges
    assert list(ranked["cause"]) == ["x2", "x0", "x4"]
    np.testing.assert_allclose(ranked["strength"], [2**-0.5, 5 / 10025**0.5, 9 / 82**0.5])
