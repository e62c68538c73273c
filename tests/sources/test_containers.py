import gc
import gzip
import pickle
import tempfile
import tracemalloc

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from threadpoolctl import threadpool_limits

import unbraid as ub
from tests import containers
from tests.containers import CONTAINERS, read_in
from tests.screens import (
    assert_measured_as,
    assert_moments,
    counts,
    in_small_blocks,
    reported,
)

FRAME = counts(rows=120)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_moments(container, streamed, tmp_path, monkeypatch):
    if streamed:
        in_small_blocks(monkeypatch)
    experiment = read_in(container, FRAME, tmp_path)
    assert_measured_as(pickle.loads(pickle.dumps(experiment)), FRAME)


def test_threads_do_not_change_the_moments(tmp_path):
    with threadpool_limits(2):
        experiment = read_in("CSR AnnData", FRAME, tmp_path, normalize="none")
    assert_moments(experiment, FRAME)


def test_guide_counts_are_left_out_and_reported(tmp_path):
    assert "gene expression: 'guide'" in reported(read_in("Cell Ranger h5", FRAME, tmp_path))


def test_sparse_data_is_never_dense_whole():
    rng, shape = np.random.default_rng(0), (40_000, 200)
    matrix = sparse.random_array(shape, density=0.01, format="csr", rng=rng)
    tracemalloc.start()
    ub.read(matrix, context=rng.integers(3, size=shape[0]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(shape) / 2


def test_memory_does_not_follow_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("unbraid.experiment.read.HELD_CELLS", 0)
    monkeypatch.setattr("unbraid.sources.matrices.BLOCK_VALUES", 40_000)
    monkeypatch.setattr("unbraid.rows.passes.BLOCK_VALUES", 40_000)
    peaks = []
    for rows in (4_000, 40_000):
        source, _ = CONTAINERS["dense h5ad"](counts(rows, genes=20), tmp_path)
        tracemalloc.start()
        ub.read(source, context="label")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_the_temporary_copy_of_a_matrix_goes_with_the_experiment(tmp_path, monkeypatch):
    in_small_blocks(monkeypatch)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    experiment = read_in("CSC h5ad", FRAME, tmp_path)
    assert any(scratch.iterdir())
    del experiment
    gc.collect()
    assert not any(scratch.iterdir())


def test_a_truncated_matrix_is_refused(tmp_path):
    containers.cells_by_genes(FRAME, tmp_path)
    (path,) = tmp_path.glob("*.mtx.gz")
    path.write_bytes(b"".join(gzip.decompress(path.read_bytes()).splitlines(True)[:-5]))
    with pytest.raises(ub.InputError, match=r"promises .* truncated"):
        ub.read(path, context="label")


def test_cells_without_a_label_are_counted_and_conflicts_refused(tmp_path):
    labels = FRAME[["label"]]
    experiment = read_in("Cell Ranger folder", FRAME, tmp_path, labels=labels.iloc[7:])
    assert "7 rows with a missing label" in reported(experiment)
    twice = pd.concat([labels, labels.head(1).assign(label="other")])
    with pytest.raises(ub.InputError, match="different labels to 'cell0'"):
        read_in("Cell Ranger folder", FRAME, tmp_path, labels=twice)
    with pytest.raises(ub.InputError, match="holds the row names"):
        read_in("Cell Ranger folder", FRAME, tmp_path, labels=labels.rename(index="x{}".format))


def test_label_columns_of_any_type_and_names_from_var(tmp_path):
    adata = containers.annotated(FRAME)
    dose = np.arange(len(FRAME)) % 3
    adata.obs["dose"] = pd.array(np.where(dose == 2, None, dose), dtype="Int64")
    adata.var["symbol"] = adata.var_names.str.upper()
    adata.write_h5ad(path := tmp_path / "cells.h5ad")
    for source in (path, ad.read_h5ad(path)):
        experiment = ub.read(source, context="dose", control=0, feature_names="symbol")
        assert (experiment.contexts, experiment.control) == (("0", "1"), "0")
        assert experiment.features[0] == "G0"
        with pytest.raises(ub.InputError, match="no layer 'counts'"):
            ub.read(source, context="dose", layer="counts")


def test_without_a_context_the_columns_of_obs_are_offered(tmp_path):
    obs = pd.DataFrame({"guide": ["a", "b"]}, index=["x", "y"])
    adata = ad.AnnData(np.eye(2), obs=obs)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    for source in (adata, tmp_path / "cells.h5ad"):
        with pytest.raises(ub.InputError, match="one of 'guide'"):
            ub.read(source)
