import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import unbraid as ub
from unbraid.sklearn import ConfoundedTransformer, LatentTransformer

TRUTH = ub.simulate.latent("shrink", n_latents=3, n_features=6, density=0.5, shift=2, seed=0)
ROWS = TRUTH.sample(400, seed=0)
X, Y = ROWS.table.drop(columns="context"), ROWS.table["context"]


@pytest.fixture(scope="module")
def expected():
    model = ub.fit_latent(ub.read(ROWS.table, context="context", control=TRUTH.control))
    return model.transform(X)


@pytest.mark.parametrize(
    "form", [lambda x: x, np.asarray, csr_matrix], ids=["frame", "array", "csr"]
)
def test_it_gives_the_library_s_scores(form, expected):
    transformer = LatentTransformer(TRUTH.control)
    np.testing.assert_allclose(transformer.fit_transform(form(X), Y), expected, atol=1e-3)
    assert list(transformer.get_feature_names_out()) == list(expected.columns)
    assert list(X.columns) == list(ROWS.table.columns.drop("context"))


def test_a_cloned_pipeline_recovers_the_latents():
    pipeline = clone(make_pipeline(StandardScaler(), LatentTransformer(TRUTH.control, seed=3)))
    scores = pipeline.set_output(transform="pandas").fit(X, Y).transform(X)
    assert pipeline[-1].model_.settings["fit"]["seed"] == 3
    assert scores.index.equals(X.index)
    assert LinearRegression().fit(scores, ROWS.latents).score(scores, ROWS.latents) > 0.99


def test_labels_may_be_integers(expected):
    labels, codes = np.unique(Y, return_inverse=True)
    transformer = LatentTransformer(list(labels).index(TRUTH.control)).fit(X, codes)
    assert transformer.transform(X).shape == expected.shape


def test_cross_validation_scores_held_out_rows():
    folds = StratifiedKFold(2, shuffle=True, random_state=0)
    assert (cross_val_score(LatentTransformer(TRUTH.control), X, Y, cv=folds) > 0.5).all()


def test_confounder_scores_are_the_library_s():
    truth = ub.simulate.confounded(n_features=6, n_confounders=1, seed=0)
    table = truth.sample(500, seed=0).table
    rows = table.drop(columns="context")
    model = ub.fit_confounded(ub.read(table, context="context", control=truth.control))
    scores = clone(ConfoundedTransformer(truth.control)).fit_transform(rows, table["context"])
    assert scores.shape == (len(rows), 1)
    np.testing.assert_allclose(scores, model.transform(rows), atol=1e-6)


def test_misuse_is_named():
    with pytest.raises(NotFittedError):
        LatentTransformer().transform(X)
    for labels in (None, Y[1:]):
        with pytest.raises(ub.InputError, match="context label of each"):
            LatentTransformer().fit(X, labels)


def test_counts_in_a_sparse_matrix_and_targets_that_are_inferred():
    truth = ub.simulate.network(n_genes=4, n_bystanders=30)
    cells = truth.sample(200)
    transformer = ConfoundedTransformer("control", infer_targets=True)
    assert np.isfinite(transformer.fit_transform(cells.counts, cells.labels)).all()
    assert transformer.model_.contexts["target"].dropna().tolist() == ["x0", "x1", "x2", "x3"]
    assert transformer.score(cells.counts, cells.labels) > 0
