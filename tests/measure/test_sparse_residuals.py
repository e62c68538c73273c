import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import unbraid as ub
from unbraid.measure.sparse_residuals import SparseResiduals


def scatter(scores, *_):
    return scores.T @ scores, scores.sum(axis=0)


@pytest.mark.parametrize("given_depth", [False, True])
@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("n_contexts", [4, 300])
def test_sparse_rows_give_what_dense_rows_do(given_depth, single, n_contexts, monkeypatch):
    monkeypatch.setattr("unbraid.measure.moments.KEPT_COVARIANCE_CELLS", 100_000)
    monkeypatch.setattr("unbraid.sources.matrices.BLOCK_VALUES", 30_000)
    if single:
        monkeypatch.setattr("unbraid.experiment.measuring.SINGLE_PRECISION_COUNTS", 0)
    rng = np.random.default_rng(0)
    label, depth = rng.integers(n_contexts, size=3000), rng.lognormal(0, 0.5, 3000)
    counts = rng.poisson(np.outer(depth, rng.lognormal(-2, 1.3, 80)))
    counts[label == 1, :40], counts[7] = 0, 0  # damped genes, and a row with no depth
    options = {"context": label, "control": 0, "depth": 1000 * depth if given_depth else None}
    options["features"] = [f"x{j}" for j in rng.permutation(80)[:60]]
    dense, thin = (ub.read(x, **options) for x in (counts, sparse.csr_array(counts)))
    residuals = thin._known.measurement.residuals
    assert isinstance(residuals, SparseResiduals)
    assert residuals.damping.nnz

    def moments(experiment):
        yield from (experiment.means, experiment.variances, experiment.pooled)
        yield experiment.subset(["0", "1", "3"]).pooled
        for width in (3, 60):  # by sparse products, and by dense ones
            basis = np.random.default_rng(1).normal(size=(60, width))
            yield experiment.covariances(basis, [2, 1])
            yield from experiment.summarize(scatter, basis)
            yield from experiment.sum_scores(scatter, basis)

    for found, expected in zip(moments(thin), moments(dense), strict=True):
        assert_allclose(found, expected, atol=(1e-4 if single else 1e-9) * np.abs(expected).max())
