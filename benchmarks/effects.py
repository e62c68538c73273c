"""The measurement of screens, and `unbraid.effects`: calibration, accuracy, speed and memory.

    python benchmarks/effects.py [--quick] [--peers PYTHON] [PART ...]

The real screens are read from the folder that UNBRAID_DATA names. `--peers` is an interpreter that
has scanpy, if this one has not.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import unbraid as ub

DATA = Path(os.environ.get("UNBRAID_DATA", "data"))
METADATA = {"papalexi": 4, "tap-seq": 4, "gasperini": 6}  # columns before the genes
GLOBINS = ("HBB", "HBD", "HBE1", "HBG1", "HBG2")


@cache
def screen(name):
    """A real screen's other columns, and its counts."""
    table = pd.read_csv(DATA / name / "cells.csv.gz", engine="pyarrow")
    return table.iloc[:, : METADATA[name]], table.iloc[:, METADATA[name] :]


@cache
def guide_umis(name):
    return pd.read_csv(DATA / name / "guide_umis.csv.gz", engine="pyarrow")


def controls(name):
    """A screen's control cells: their counts, and their one guide or ""."""
    cells, counts = screen(name)
    if name == "papalexi":
        kept, guide = cells["target"] == "non-targeting", cells["grna"]
    elif name == "tap-seq":
        kept = cells["perturbation"] == "control"
        guide = cells["guides"].where(cells["n_guides"] == 1, "")
    else:
        calls, kept = guide_umis(name) >= 5, cells["perturbation"] == "control"
        guide = calls.idxmax(axis=1).where(calls.sum(axis=1) == 1, "")
    return counts[kept], guide[kept].to_numpy(str)


def tail_shares(p_values):
    p = np.concatenate([np.ravel(part) for part in p_values])
    return {level: float(np.mean(p < level)) for level in (0.05, 0.01, 0.001)}


def random_splits(name, size, repeats):
    """Half of the cells stay the control, and the rest form contexts of `size`."""
    counts, rng = controls(name)[0].iloc[:6000], np.random.default_rng(0)
    for _ in range(repeats):
        place = rng.permutation(len(counts))
        labels = np.where(place < len(counts) // 2 // size * size, place // size, -1)
        yield ub.effects(ub.read(counts, context=labels, control=-1)).p_value


def guide_against_guides(name, pooled, repeats):
    """A third of the guides are contexts. The rest are the control, under one label if `pooled`."""
    (counts, guide), rng = controls(name), np.random.default_rng(0)
    counts, guide = counts[guide != ""], guide[guide != ""]
    for _ in range(repeats):
        for third in np.array_split(rng.permutation(np.unique(guide)), 3):
            rest = "NT" if pooled else np.char.add("NT ", guide)
            labels = np.where(np.isin(guide, third), np.char.add("as if ", guide), rest)
            yield ub.effects(ub.read(counts, context=labels, control="NT*")).p_value


def calibration(quick):
    repeats, found = 3 if quick else 10, {}
    for name in METADATA:
        for size in (30, 100, 500):
            found[name, f"random, {size} cells"] = tail_shares(random_splits(name, size, repeats))
        for pooled, label in ((True, "one control label"), (False, "a label a guide")):
            p_values = guide_against_guides(name, pooled, repeats // 3)
            found[name, f"guides, {label}"] = tail_shares(p_values)
    print("Share of p-values below each level, in percent")
    print((100 * pd.DataFrame(found).T).round(2))


def thinned(seed):
    """Papalexi's control cells, of which three parts keep 45, 60 and 80% of their counts."""
    counts, rng = controls("papalexi")[0], np.random.default_rng(seed)
    part = np.minimum(rng.permutation(len(counts)) // 400, 3)
    kept = rng.binomial(counts, np.array([0.45, 0.6, 0.8, 1.0])[part, None])
    return ub.read(pd.DataFrame(kept, columns=counts.columns), context=part, control=3)


def designed(kind, counts, seed, effect=0.0):
    """Six contexts and a control that differ only by `kind`, and by `effect` in context 1."""
    rng, width = np.random.default_rng(seed), 200 if counts else 20
    well = np.repeat(np.arange(32), 75)
    label, size = np.maximum(well // 4 - 1, 0), len(well)
    loadings = rng.normal(size=(3, width)) * (rng.random((3, width)) < 0.3)
    latents = rng.normal(size=(size, 3))
    latents[:, 0] -= effect * (label == 1)
    values, options = latents @ loadings + rng.normal(size=(size, width)), {}
    if kind == "wells":
        offsets = rng.normal(size=(32, 3)) @ loadings + rng.normal(size=(32, width))
        values, options = values + 0.3 * offsets[well], {"replicate": well}
    elif kind == "covariate":
        number = rng.normal(size=size) + rng.normal(size=7)[label]
        values += np.outer(number, rng.normal(size=width))
        options = {"covariates": number}
    elif kind == "spread":
        noisy = rng.random(size) < np.array([0.5, 0.5, 0.1, 0.9, 0.0, 1.0, 0.3])[label]
        values += noisy[:, None] * (rng.normal(size=width) + 1.5 * rng.normal(size=(size, width)))
        options = {"batch": noisy.astype(int)}
    if counts:
        depth = rng.lognormal(0, 0.4, (size, 1))
        values = rng.poisson(depth * np.exp(0.3 * values + rng.normal(0, 1.3, width)))
    return ub.read(values, context=label, control=0, **options)


def false_latents(quick):
    seeds, found = range(10 if quick else 60), {}
    makers = {"thinned cells": lambda seed, effect: thinned(seed)}
    for kind in ("wells", "covariate", "spread"):
        for counts in (True, False):
            name = f"{kind}, {'counts' if counts else 'plain values'}"
            makers[name] = lambda seed, effect, k=kind, c=counts: designed(k, c, seed, effect)
    for name, make in makers.items():
        inert = [make(seed, 0.0) for seed in seeds]
        found[name] = {
            "a latent": np.mean([bool(ub.fit_latent(x).nodes) for x in inert]),
            "an effect in check": np.mean([(ub.check(x)["q_value"] < 0.01).any() for x in inert]),
        }
        if name != "thinned cells":
            fits = (ub.fit_latent(make(seed, 2.0)) for seed in seeds[:20])
            found[name]["a real one found"] = np.mean([fit.nodes == ["1"] for fit in fits])
    print("Share of data sets")
    print(pd.DataFrame(found).T)


def gasperini_controls(through_guides, **options):
    """The q-values of the ten promoters that are positive controls."""
    cells, counts = screen("gasperini")
    if through_guides:
        groups = pd.read_csv(DATA / "gasperini" / "guides.csv", index_col=0)["grna_group"]
        calls = (guide_umis("gasperini") >= 5).T.groupby(groups).any().T
        options |= {"guides": calls, "control": "non-targeting"}
    else:
        options |= {"context": cells["perturbation"], "control": "control"}
    q = ub.effects(ub.read(counts, **options)).q_value
    pairs = pd.read_csv(DATA / "gasperini" / "pairs.csv").query("type == 'pos_cntrl'")
    return np.array(
        [q.loc[pair] for pair in zip(pairs.grna_group, pairs.response_id, strict=True)]
    ), q


def hs2_genes():
    cells, counts = screen("tap-seq")
    reading = {"context": cells["perturbation"], "control": "control", "exclude": "unassigned"}
    q = ub.effects(ub.read(counts, **reading)).q_value.loc["HS2"]
    return list(q.index[q < 0.01])


def known_answers(quick):
    cells = screen("gasperini")[0]
    design = {"depth": cells["gene_n_umis"], "covariates": cells[["p_mito", "batch"]]}
    for through_guides in (False, True):
        for options in ({}, design):
            own, q = gasperini_controls(through_guides, **options)
            print(
                f"Gasperini, by {'guides' if through_guides else 'labels'}"
                f"{', with depth and covariates' * bool(options)}: {(own < 0.05).sum()} of 10 at "
                f"q < 0.05, and {(q < 0.05).sum().sum() - (own < 0.05).sum()} others of {q.size}"
            )
    print("TAP-seq, genes that HS2 moves at q < 0.01:", hs2_genes())


def held_out_errors(seed, least_mean=0.0):
    """The squared errors of `shrunk` and of `estimate` against the other half of Papalexi, net of
    that half's noise and in units of it."""
    cells, counts = screen("papalexi")
    half = np.random.default_rng(seed).random(len(cells)) < 0.5
    first, second = (
        ub.effects(ub.read(counts[at], context=cells["target"][at], control="non-targeting"))
        for at in (half, ~half)
    )
    errors = (
        ((x - second.estimate) / second.std_error) ** 2 - 1 for x in (first.shrunk, first.estimate)
    )
    return [error.loc[:, counts.mean() > least_mean].stack().mean() for error in errors]


def shrinkage(quick):
    for least in (0.0, 0.1, 0.5):
        errors = np.mean(
            [held_out_errors(seed, least) for seed in range(2 if quick else 10)], axis=0
        )
        print(f"Genes of mean count over {least}: shrunk {errors[0]:.2f}, raw {errors[1]:.2f}")


def covered(seed, **changes):
    """Whether each 95% interval holds the truth, and whether that is a change."""
    truth = ub.simulate.cells(seed=seed, **changes)
    found = ub.effects(truth.sample(seed=seed).experiment())
    true = truth.log_fold_changes.loc[found.estimate.index, found.estimate.columns]
    return (abs(found.estimate - true) < 1.96 * found.std_error).to_numpy(), true.to_numpy() != 0


def coverage(quick):
    inside, moved = np.hstack([covered(seed) for seed in range(2 if quick else 6)])
    print(
        f"95% intervals cover {inside.mean():.1%}, and {inside[moved].mean():.1%} of true changes"
    )


def wide_screen(cells, genes, contexts, depth):
    rng = np.random.default_rng(0)
    rates = rng.lognormal(0, 1.3, genes)
    rates *= depth / rates.sum()
    sizes = rng.lognormal(0, 0.4, (cells // 1000, 1000, 1))
    blocks = [sparse.csr_array(rng.poisson(size * rates).astype(np.float32)) for size in sizes]
    labels = np.where(rng.random(cells) < 0.1, 0, rng.integers(1, contexts + 1, cells))
    return sparse.vstack(blocks, format="csr"), labels


SCANPY = """
import sys, time, warnings, anndata, numpy as np, pandas as pd, scanpy as sc
from scipy import sparse
warnings.simplefilter("ignore")
counts, labels = sparse.csr_matrix(sparse.load_npz(sys.argv[1])), np.load(sys.argv[2]).astype(str)
def seconds(rows, method):
    data = anndata.AnnData(counts[rows], obs=pd.DataFrame({"label": pd.Categorical(labels[rows])}))
    start = time.process_time()
    sc.pp.normalize_total(data)
    sc.pp.log1p(data)
    sc.tl.rank_genes_groups(data, "label", reference="0", method=method)
    return time.process_time() - start
for method in sys.argv[3:]:
    seconds(np.isin(labels, ["0", "1"]), method)  # compiles
    print(method, seconds(slice(None), method))
"""


def speed(quick, peers):
    counts, labels = wide_screen(50_000, 1_000, 500, 3_000)
    times = []
    for _ in range(3):
        start = time.process_time()
        ub.effects(ub.read(counts, context=labels, control=0))
        times.append(time.process_time() - start)
    print(f"50,000 cells x 1,000 genes x 500 contexts, read and effects: {min(times):.2f} CPU s")
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/counts.npz", f"{folder}/labels.npy"]
        sparse.save_npz(paths[0], counts, compressed=False)
        np.save(paths[1], labels)
        methods = ["t-test"] if quick else ["t-test", "wilcoxon"]
        output = subprocess.check_output([peers, "-c", SCANPY, *paths, *methods], text=True)
    for method, seconds in map(str.split, output.splitlines()):
        print(f"scanpy's {method}: {float(seconds):.1f} s, {float(seconds) / min(times):.1f} times")


def memory(quick):
    """Run it alone, since the peak is the whole process's."""
    counts, labels = wide_screen(25_000, 2_000, 5_000, 300)
    start = time.process_time()
    found = ub.effects(ub.read(counts, context=labels, control=0))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{found.estimate.shape} effects: {time.process_time() - start:.1f} s, {peak:.2f} GB")


def main():
    parts = (memory, calibration, known_answers, shrinkage, coverage, false_latents, speed)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(part.__name__ for part in parts))
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--peers", default=sys.executable)
    options = parser.parse_args()
    for part in parts:
        if part.__name__ in options.parts or not options.parts:
            part(options.quick, *[options.peers] * (part is speed))


if __name__ == "__main__":
    main()
