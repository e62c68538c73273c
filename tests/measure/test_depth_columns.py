import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import unbraid as ub


def panel(seed=0, rows=600):
    """Context 1 is deeper, and raises the whole panel thirtyfold."""
    rng, label = np.random.default_rng(seed), np.arange(rows) % 2
    depth = rng.lognormal(8 + 0.2 * label, 0.3)
    rates = np.outer(depth * 30.0**label, np.full(8, 1e-3)) * rng.gamma(4, 1 / 4, (rows, 8))
    return rng.poisson(rates), label, depth


@pytest.mark.parametrize("logged", [np.log, np.log1p, np.log2, np.log10])
def test_logged_depths_are_refused(logged):
    counts, label, depth = panel()
    with pytest.raises(ub.InputError, match="`depth` seems to hold logarithms"):
        ub.read(sparse.csr_array(counts), context=label, control=0, depth=logged(depth))


@pytest.mark.parametrize("rows", [8, 600])
@pytest.mark.parametrize("unit", [1e3, 3e3, 1e6])
def test_depths_in_any_unit_are_not(unit, rows):
    counts, label, depth = panel(int(unit), rows)
    whole, scaled = (ub.read(counts, context=label, depth=d) for d in (depth, depth / unit))
    assert_allclose(scaled.means, whole.means)


def test_one_depth_for_all_rows_is_not():
    counts, label, _ = panel()
    assert ub.read(counts, context=label, depth=np.full(len(label), 7.3)).is_counts


@pytest.fixture(scope="module")
def cells():
    drawn = ub.simulate.cells(n_latents=2, n_features=300, guides=1, n_inert=1).sample()
    table = pd.DataFrame(drawn.counts.toarray(), columns=drawn.truth.features)
    return table, {"context": drawn.labels.to_numpy(), "control": drawn.truth.control}


def test_a_model_refuses_logged_depths_and_takes_shallow_rows(cells):
    table, reading = cells
    table = table.assign(total=table.sum(axis=1))
    model = ub.fit_latent(ub.read(table, depth="total", **reading))
    shallow = table.apply(np.random.default_rng(0).binomial, p=0.02)
    assert np.isfinite(model.transform(shallow)).all(axis=None)
    logged = table.assign(total=np.log(table["total"]))
    with pytest.raises(ub.InputError, match="as a logarithm would be"):
        model.transform(logged)
    with pytest.raises(ub.InputError, match="logarithm"):
        model.score(ub.read(table.assign(total=8.0), depth="total", **reading))


def test_a_model_of_some_genes_reads_its_own_samples(cells, tmp_path):
    table, reading = cells
    model = ub.fit_latent(ub.read(table, features=list(table.columns[:200]), **reading))
    label = model.nodes[0]
    drawn = model.sample(2000, label)
    drawn.to_csv(tmp_path / "drawn.csv", index=False)
    scores = model.transform(drawn)
    assert_allclose(model.transform(tmp_path / "drawn.csv"), scores)
    real = model.transform(table[reading["context"] == label])
    assert real[label].mean() < -1
    assert_allclose(scores.mean(), real.mean(), atol=0.3)
    with pytest.raises(ub.InputError, match="hold only"):
        model.transform(table.iloc[:, :200])
