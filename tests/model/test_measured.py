import numpy as np
import pytest

import unbraid as ub
from tests.report.models import effects_of, latent_model, random_weights
from unbraid.model.findings import measured

MODEL = latent_model(random_weights(4, 0.5), guides=2, inert=20)


def test_a_fit_keeps_each_difference_of_means_and_so_does_its_file(tmp_path):
    truth = ub.simulate.latent(n_latents=2, n_features=4, shift=2, seed=0)
    rows = truth.sample(300, seed=0)
    ub.fit_latent(rows.experiment()).save(tmp_path / "model.json")
    kept = ub.load(tmp_path / "model.json").measured
    groups = rows.table.groupby("context")
    means, variances = groups.mean(), groups.var().div(groups.size(), axis=0)
    axes = list(kept.contexts), list(kept.features)
    difference, variance = (
        means - means.loc[truth.control],
        variances + variances.loc[truth.control],
    )
    np.testing.assert_allclose(kept.grid("estimate", *axes), difference.loc[axes], rtol=1e-3)
    np.testing.assert_allclose(kept.grid("std_error", *axes) ** 2, variance.loc[axes], rtol=0.01)
    assert np.isnan(kept.grid("estimate", ["absent", axes[0][1]], ["absent"])).all()


def test_a_large_screen_keeps_what_is_significant_and_the_evidence_of_its_edges(monkeypatch):
    monkeypatch.setattr(measured, "ALL_PAIRS", 10)
    effects, findings = effects_of(MODEL, error=1.0), MODEL.findings()
    alone, kept = (measured.measured_from(effects, models) for models in ([], [findings]))
    assert len(alone.pairs) == (effects.q_value <= 0.01).sum().sum() < len(kept.pairs)
    assert not kept.complete
    for cause, effect in MODEL.edges[["cause", "effect"]].to_numpy():
        assert np.isfinite(kept.grid("estimate", *findings.witnesses(cause, effect))).all()


@pytest.mark.parametrize("most", [8, 30, 50])
def test_past_the_limit_every_context_and_feature_keeps_its_clearest(most, monkeypatch):
    monkeypatch.setattr(measured, "ALL_PAIRS", 10)
    whole = measured.measured_from(effects_of(MODEL), [])
    monkeypatch.setattr(measured, "MOST_PAIRS", most)
    kept = measured.measured_from(effects_of(MODEL), [])
    assert len(kept.pairs) <= most + len(kept.features) < len(whole.pairs)
    assert set(kept.detected["context"]) == set(whole.detected["context"])
    assert set(kept.detected["feature"]) == set(whole.detected["feature"])
    assert kept.tally.equals(whole.tally)
