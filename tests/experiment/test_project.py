import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from numpy.testing import assert_allclose

import unbraid as ub
from tests.containers import CONTAINERS
from tests.screens import counts, in_small_blocks, measurements, normalized
from unbraid.experiment.project import project

COUNTS, FRAME = counts(), measurements(200)
GENES, VALUES = COUNTS.drop(columns="label"), FRAME.drop(columns="label")


def scorer(frame, **options):
    """A function like `transform`, and the same for values that are already normalised."""
    experiment = ub.read(frame, context="label", **options)
    features = list(experiment.features)
    mean = pd.Series(experiment.means[0], features)
    readout = pd.DataFrame(
        np.random.default_rng(0).normal(size=(2, len(mean))), ["u", "v"], features
    )

    def transform(data, **options):
        return project(data, experiment.preparation, mean, readout, **options)

    def literal(rows):
        known = experiment.preparation
        if not known.is_rates:
            return (rows[features] - mean) @ readout.T
        depth = rows[list(known.depth_features)] @ known.depth_weights
        weights = pd.Series(known.depth_weights, known.depth_features)
        sizes = np.add.outer(
            depth.values, weights @ np.array(known.depth_shares) - weights[features].values
        )
        return (rows[features] / sizes / np.exp(mean) - 1).mul(depth > 0, axis=0) @ readout.T

    return transform, literal


@pytest.mark.parametrize(
    "container", ["DataFrame", "CSV", "Parquet", "CSR AnnData", "CSC h5ad", "Cell Ranger h5"]
)
def test_scores_repeat_the_normalisation_and_keep_row_names(container, tmp_path, monkeypatch):
    transform, literal = scorer(COUNTS, n_variable=5)
    in_small_blocks(monkeypatch)
    new = counts(seed=1)
    scores = transform(CONTAINERS[container](new, tmp_path)[0])
    assert list(scores.index) == list(new.index)
    assert_allclose(scores, literal(new))


def test_columns_match_by_name_or_for_arrays_by_position():
    transform, literal = scorer(COUNTS, n_variable=5)
    other = GENES.iloc[:, ::-1].rename(columns=str.upper).assign(score=np.nan, lane=40)
    assert_allclose(transform(other), literal(COUNTS))
    assert_allclose(transform(GENES.to_numpy()), literal(COUNTS))
    assert_allclose(transform(GENES.iloc[3]), literal(COUNTS)[3:4])
    assert transform(GENES.head(0)).shape == (0, 2)
    with pytest.raises(ub.InputError, match="needs 12"):
        transform(GENES.to_numpy()[:, :5])


def test_a_depth_from_too_few_genes_is_refused():
    transform, _ = scorer(COUNTS, features=["g0", "g1"])
    with pytest.raises(ub.InputError, match="raw counts of all the genes"):
        transform(GENES[["g0", "g1"]])
    with pytest.raises(ub.InputError, match="lacks 1 of the model's 2 features: 'g1'"):
        transform(GENES.drop(columns="g1"))


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (COUNTS, np.log1p(GENES)),
        (normalized(COUNTS, 10), GENES),
        (FRAME, VALUES * 1000),
        (FRAME, VALUES / 100),
        (FRAME, VALUES + 1e6),
        ((VALUES / VALUES.std() + 5).join(FRAME["label"]), (VALUES - VALUES.mean()) / VALUES.std()),
    ],
)
def test_another_scale_is_refused(fitted, new):
    transform, _ = scorer(fitted)
    with pytest.raises(ub.InputError, match="another scale"):
        transform(new)
    assert len(transform(new, check=False)) == len(new)


def test_a_single_row_and_a_strong_intervention_are_not():
    transform, literal = scorer(FRAME)
    for rows in (VALUES.head(1), VALUES.head(5) + 30 * VALUES.std(), VALUES + 8 * VALUES.std()):
        assert_allclose(transform(rows), literal(rows))


def test_missing_values_stop_it_or_give_nan():
    transform, _ = scorer(FRAME)
    holed = VALUES.assign(b=VALUES["b"].mask(VALUES.index == 4))
    with pytest.raises(ub.InputError, match=r"row 5 .*'b'"):
        transform(holed)
    assert np.flatnonzero(transform(holed, drop_nonfinite=True)["u"].isna()).tolist() == [4]


def test_rows_of_a_mapping_are_indexed_by_context():
    transform, literal = scorer(FRAME)
    scores = transform({"x": VALUES[:50], "y": VALUES[50:]})
    assert_allclose(scores.loc["y"], literal(VALUES[50:]))


def test_features_are_named_by_the_column_that_named_them_when_read(tmp_path):
    var = pd.DataFrame({"symbol": VALUES.columns}).rename(index="ENSG{}".format)
    obs = FRAME[["label"]].rename(index=str)
    adata = AnnData(VALUES.to_numpy(), obs=obs, var=var)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    transform, literal = scorer(adata, feature_names="symbol")
    by_index = AnnData(adata.X, var=var.set_index("symbol"))
    for data in (adata, tmp_path / "cells.h5ad", by_index, VALUES):
        assert_allclose(transform(data), literal(VALUES), atol=1e-9)


def test_an_experiment_is_not_rows():
    with pytest.raises(ub.InputError, match="moments, not rows"):
        scorer(FRAME)[0](ub.read(FRAME, context="label"))
