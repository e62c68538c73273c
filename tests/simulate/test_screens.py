"""Samples of the count protocols against the expectations that their truths state."""

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import unbraid as ub
from unbraid.simulate import cells, chain, misfit, network, planted

SMALL = {"n_latents": 3, "density": 1.0, "n_features": 100, "guides": 1, "n_inert": 1}


def real_cells(n):
    return pd.DataFrame(np.random.default_rng(0).poisson(np.linspace(2, 20, 70), (n, 70)))


def errors_of_fold_changes(sample):
    """Measured less true log ratios of mean counts, and their standard errors."""
    by_context = pd.DataFrame(sample.counts.toarray()).groupby(sample.labels, observed=True)
    means, variances = by_context.mean(), (by_context.sem() / by_context.mean()) ** 2
    measured = np.log(means.drop("control") / means.loc["control"]).to_numpy()
    errors = np.sqrt(variances.drop("control") + variances.loc["control"]).to_numpy()
    return measured - np.log(2) * sample.truth.log_fold_changes.to_numpy(), errors


@pytest.mark.parametrize(
    "truth",
    [
        network("drift", n_genes=5, n_bystanders=20),
        network("off target", n_genes=5, n_bystanders=20, off_target=0.5),
        planted(real_cells(30_000), density=1.0),
        planted(real_cells(30_000), density=1.0, cut=0.0, disjoint=True),
        cells("own genes", **SMALL, n_double=1, control_ratio=2),
        cells("half cut", **SMALL, control_ratio=2),
    ],
    ids=repr,
)
def test_mean_counts_follow_the_true_fold_changes(truth):
    gaps, errors = errors_of_fold_changes(truth.sample(3000))
    if isinstance(truth, ub.simulate.CellsTruth):  # scaling to a depth moves all genes alike
        gaps -= np.average(gaps, axis=1, weights=errors**-2, keepdims=True)
    assert np.abs(gaps / errors).max() < 4.5
    assert np.abs(truth.log_fold_changes.to_numpy() / errors).max() > 30


@pytest.mark.parametrize("cut", [0.0, 0.5, 1.0])
def test_latents_follow_their_equations(cut):
    truth = cells(**SMALL | {"n_features": 10}, cut=cut, control_ratio=2)
    sample = truth.sample(8000)
    z, labels = sample.latents.to_numpy(), sample.labels
    assert_allclose(z[labels == "control"].std(axis=0), 1, atol=0.03)
    unit_weights = np.abs(truth.weights * truth.noise_sd[:, None] / truth.noise_sd)
    assert_allclose(unit_weights[np.triu_indices(3, 1)], 0.65, atol=0.25)
    for shift, (guide, hit) in zip(truth.shifts, truth.hits.items(), strict=True):
        responds = sample.responds[labels == guide]
        assert responds.mean() == pytest.approx(truth.responding[guide], abs=0.02)
        rows, cuts = z[(labels == guide) & sample.responds], cut * np.isin(range(3), hit)
        noise = rows - (1 - cuts) * (rows @ truth.weights)
        assert_allclose(noise.mean(axis=0), shift, atol=0.05)
        assert_allclose(noise.std(axis=0), (1 - cuts / 2) * truth.noise_sd, rtol=0.04)
        assert_allclose(z[(labels == guide) & ~sample.responds].mean(axis=0), 0, atol=0.2)


def test_the_sizes_and_laws_of_cells():
    truth = cells()
    assert (np.count_nonzero(truth.G, axis=0) == 60).all()
    assert (truth.G > 0).sum() / 480 == pytest.approx(0.7, abs=0.07)
    assert sorted(truth.hits.values()) == [()] * 16 + sorted([(j,) for j in range(8)] * 3)
    sample = truth.sample(20)
    assert sample.counts.shape == (48 * 20, 1000)
    log_depth = np.log(sample.counts.sum(axis=1) / 3000)
    assert (log_depth.mean(), log_depth.std()) == pytest.approx((0, 0.4), abs=0.04)


def test_variants_change_what_they_name():
    shared = cells("shared genes")
    loaded = (shared.G != 0).astype(int)
    assert not shared.weights.any()
    assert (np.diag(loaded.T @ loaded, 1)[::2] >= 36).all()

    doubles = cells("doubles").hits
    parts = {label: label.split("+") for label in doubles if "+" in label}
    assert len({doubles[label] for label in parts}) == 8
    assert all(set(doubles[k]) == {*doubles[a], *doubles[b]} for k, (a, b) in parts.items())

    own = cells("own genes")
    assert (pd.Series(own.levels, own.features)[list(own.guides)] > 0.5).all()
    inert = next(guide for guide, hit in own.hits.items() if not hit)
    expected = np.log2(1 - 0.8 * own.responding[inert])
    assert own.log_fold_changes.loc[inert].sum() == pytest.approx(expected)
    assert own.log_fold_changes.loc[inert, inert] == pytest.approx(expected)

    wide = cells("genome-wide")
    aimed = pd.Series({guide: genes[0] for guide, genes in wide.targets.items()})
    assert set(aimed) == set(pd.Series(wide.levels, wide.features).nlargest(1000).index)
    assert pd.Series(wide.hits).groupby(aimed).nunique().max() == 1
    assert sum(map(len, wide.hits.values())) == 1500
    assert wide.n_cells * (len(wide.guides) + wide.control_ratio) == pytest.approx(1e6)


def test_the_guides_of_a_pooled_cell_add_up():
    truth = cells("pooled", n_features=10)
    sample = truth.sample()
    assert sample.guides.shape == (12_000, 100)
    assert sample.guides.to_numpy().mean() == pytest.approx(0.04, abs=0.001)
    assert sample.acting.nnz / sample.carried.nnz == pytest.approx(0.8, abs=0.01)
    z = sample.latents.to_numpy()
    noise = z - z @ truth.weights - sample.acting @ truth.shifts
    assert_allclose(noise.std(axis=0), truth.noise_sd, rtol=0.03)


def test_a_knock_down_spreads_along_the_network():
    truth = network("off target")
    assert len(truth.off_targets) == 6
    total = np.linalg.inv(np.eye(330) - truth.adjacency.to_numpy())
    total = pd.DataFrame(total, truth.features, truth.features)
    for guide, (gene,) in truth.targets.items():
        moved = -1.6 * total.loc[gene]
        if guide in truth.off_targets:
            moved -= 0.8 * total.loc[truth.off_targets[guide]]
        expected = np.log2(1 + truth.responding[guide] * np.expm1(moved))
        assert_allclose(truth.log_fold_changes.loc[guide], expected, atol=1e-12)


def test_planting_only_thins_the_most_expressed_genes():
    real = real_cells(900)
    counts = planted(real, disjoint=True).sample(100).counts.toarray()
    assert (counts <= real.to_numpy()).all()
    assert set(np.flatnonzero((counts != real).any())) == set(real.mean().nlargest(60).index)


def test_a_file_written_in_blocks_is_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("unbraid.simulate.screen.BLOCK_ENTRIES", 3000)
    truth = cells("genome-wide", **SMALL, control_ratio=2)
    written, sample = truth.write(tmp_path / "s.h5ad", 10, seed=3), truth.sample(10, seed=3)
    stored = anndata.read_h5ad(tmp_path / "s.h5ad")
    assert (sample.counts != stored.X).nnz == 0
    assert stored.obs.to_csv() == sample.to_anndata().obs.to_csv()
    pd.testing.assert_frame_equal(written.latents, sample.latents)
    aimed = stored.obs.dropna()
    assert aimed["context"].str.split("_").str[0].tolist() == aimed["target"].tolist()


def test_a_context_of_the_chain_keeps_a_share_of_the_parent():
    truth = chain([0.0, 0.4])
    rows = truth.sample(5000)
    by_context = rows.latents.groupby(rows.table["context"])
    assert by_context.size()["control"] == 10_000
    units = np.diag(truth.B0)
    found = []
    for label in (label for label, hit in truth.hits.items() if hit == (1,)):
        z = by_context.get_group(label) * units
        found.append(tuple(np.polyfit(z["z2"], z["z1"], 1)))
    assert_allclose(sorted(found), [(0, -2), (0.4 * 0.8, -1.6)], atol=0.05)
    noise = rows.table[truth.features].to_numpy() - rows.latents.to_numpy() @ truth.G.T
    assert (noise.std(), np.mean(noise**4) / 0.3**4) == pytest.approx((0.3, 3), rel=0.02)


def test_misfit_shifts_each_context_and_bends_the_features():
    rows = ub.simulate.latent(n_features=100).sample(5)
    bent = misfit(rows).table.set_index("context")
    shifts = (np.sqrt(1 + 0.4 * bent) - 1) / 0.2 - rows.table.set_index("context")
    assert shifts.groupby("context").std().to_numpy().max() < 1e-9
    assert shifts.groupby("context").mean().var().mean() == pytest.approx(0.25, rel=0.2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cells("halved"), "no protocol 'halved'.*'half cut'"),
        (lambda: cells(n_genes=5), "'n_genes' is no option"),
        (lambda: cells(cut=2), "'cut' must be from 0 to 1"),
        (lambda: cells("own genes", n_features=50), "Raise `n_features`"),
        (lambda: cells("doubles", n_latents=3), "3 pairs"),
        (lambda: cells("pooled", n_features=5).sample(5).labels, "no one label"),
        (lambda: network().sample(0), "at least 1 cell"),
        (lambda: planted(real_cells(50) / 3), "raw counts"),
        (lambda: planted(real_cells(50)).sample(), "no control among 50"),
        (lambda: chain(1.5), "'kept' must be from 0 to 1"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ub.InputError, match=message):
        call()
