"""Time and accuracy beside PerturbVI, on the "cells" protocol at 100 cells a guide.

    python -m venv peer && peer/bin/pip install perturbvi
    python benchmarks/beside_perturbvi.py peer/bin/python

Each side gets the same .h5ad of counts and the same cores, in a process of its own, and is timed
from the file to the fitted model, after its imports. It runs twice and the second run counts,
which spares PerturbVI the compilation by JAX. PerturbVI gets log-normalised counts, and is told how
many latents and nuisance factors there are. Accuracy is the mean correlation of each planted latent
with its best match among the scores. Linux only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

N_CELLS = 100
EFFECTS_A_FACTOR = 100  # PerturbVI's `l_dim`; a planted latent has 60 genes


def by_unbraid(path, _):
    import unbraid as ub

    model = ub.fit_latent(ub.read(path, context="context", control="control"))
    return lambda: model.transform(path).to_numpy()


def by_perturbvi(path, n_factors):
    import anndata
    import pandas as pd
    import perturbvi

    cells = anndata.read_h5ad(path)
    counts = cells.X.toarray()
    depth = counts.sum(axis=1, keepdims=True)
    values = np.log1p(counts * np.median(depth) / depth)
    guides = pd.get_dummies(cells.obs["context"]).drop(columns="control").to_numpy(float)
    fit = perturbvi.infer(values, guides, z_dim=n_factors, l_dim=EFFECTS_A_FACTOR, verbose=False)
    scores = np.asarray(fit.params.mean_z)  # which waits for JAX
    return lambda: scores


def timed(method, path, n_factors):
    for _ in range(2):
        start, start_cpu = time.perf_counter(), time.process_time()
        scores = globals()[f"by_{method}"](path, int(n_factors))
        seconds = time.perf_counter() - start, time.process_time() - start_cpu
    np.save(Path(path).with_name("scores.npy"), scores())
    print(json.dumps(seconds))


def main():
    import unbraid as ub

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peer", help="a Python that has perturbvi")
    parser.add_argument("--models", type=int, default=3)
    parser.add_argument("--variants", default="plain,pure shifts")
    parser.add_argument("--cores", type=int, default=1)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    print(
        "| Variant | Method | Seconds | CPU seconds | Correlation |\n| --- | --- |" + 3 * " ---: |"
    )
    for variant in options.variants.split(","):
        results = {"unbraid": [], "perturbvi": []}
        for seed in range(options.models):
            truth = ub.simulate.cells(variant, n_cells=N_CELLS, seed=seed)
            n_factors = len(truth.weights) + truth.nuisance.shape[1]
            with tempfile.TemporaryDirectory() as folder:
                cells = truth.write(path := Path(folder, "cells.h5ad"), seed=seed)
                for method, python in zip(results, (sys.executable, options.peer), strict=True):
                    line = [python, __file__, "--timed", method, path, str(n_factors)]
                    seconds = json.loads(subprocess.check_output(line).splitlines()[-1])
                    scores = np.load(path.with_name("scores.npy"))
                    results[method].append([*seconds, ub.metrics.mcc(scores, cells.latents)])
        ours, theirs = means = [np.mean(rows, axis=0) for rows in results.values()]
        for method, (wall, cpu, likeness) in zip(results, means, strict=True):
            print(f"| {variant} | {method} | {wall:.2f} | {cpu:.2f} | {likeness:.3f} |")
        print(f"| {variant} | ratio | {theirs[0] / ours[0]:.1f} | {theirs[1] / ours[1]:.1f} | |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--timed"]:
        timed(*sys.argv[2:])
    else:
        main()
