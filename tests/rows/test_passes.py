"""Passes on a real scheduler and two worker processes, which these tests start on loopback."""

import contextlib
import os
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import unbraid as ub
from benchmarks.scale import cluster
from tests.containers import read_in
from tests.screens import assert_measured_as, counts

distributed = pytest.importorskip("distributed")


def test_workers_give_the_local_model_even_if_one_is_killed(tmp_path):
    rows = ub.simulate.latent(n_latents=3, n_features=6, shift=2, seed=0).sample(400, seed=0)
    rows.table.to_parquet(path := tmp_path / "rows.parquet", row_group_size=200)
    options = {"context": "context", "control": rows.control}
    here = ub.read(path, **options)
    local = ub.fit_latent(here)
    with cluster(2) as (client, workers):
        for container in ("CSR h5ad", "Dask frame"):
            experiment = read_in(container, counts(), tmp_path, client=client)
            assert_measured_as(experiment, counts())

        shared = ub.read(path, **options, client=client.scheduler.address)
        assert_allclose(shared.resample(0).means, here.resample(0).means)

        assert len(shared.source.parts) > 4
        with distributed.get_task_stream(client) as stream:
            shared.on(client).summarize(lambda scores, _: (len(scores),))
        assert sum(task["key"].startswith("_fold_part") for task in stream.data) == 4

        def squares(mark, scores, _):
            # The first worker to get a share dies, whichever that is.
            with contextlib.suppress(FileExistsError):
                mark.symlink_to(str(os.getpid()))
                os.kill(os.getpid(), 9)
            return ((scores**2).sum(axis=0),)

        (total,) = shared.summarize(partial(squares, mark := tmp_path / "killed"))
        (killed,) = (worker for worker in workers if str(worker.pid) == mark.readlink().name)
        assert killed.wait(timeout=10) == -9
        assert_allclose(total, here.counts @ here.variances)
        model = ub.fit_latent(shared)
        shared.client.close()
    assert model.targets == local.targets
    assert_allclose(model.adjacency, local.adjacency, atol=1e-6)
    assert np.count_nonzero(local.adjacency)
