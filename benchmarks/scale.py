"""Time and memory on large sparse screens, on ten times the rows, and on Dask workers.

    python benchmarks/scale.py FOLDER [--cells 1000000] [--only file,rows,dask]
    python benchmarks/scale.py FOLDER --protocol genome-wide [--only file,screen,dask] [--quick]
    python benchmarks/scale.py FOLDER --protocol many-guides|many-contexts [--quick]

The first is a screen of 200 contexts; the others come from `ub.simulate`. FOLDER keeps the
simulated files, up to 4 GB for a million cells, for the next run. Every measurement is a fresh
process with this one's thread settings, except that Dask has two workers of one thread, and its
client and yardstick have two threads. A GB is 10^9 bytes.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

CONTROL = "control"
LATENTS, GUIDES = 10, 3
CONTROL_SHARE = 0.1
DENSITY = 0.1
STEP = 5000
READING = {"context": "guide", "control": CONTROL}
# What --quick changes in each variant.
QUICK = {
    "genome-wide": {
        "n_latents": 4,
        "density": 0.5,
        "guides": 2,
        "n_inert": 12,
        "n_features": 400,
        "control_ratio": 12,
    },
    "many guides": {"n_latents": 4, "density": 0.5, "guides": 8, "n_inert": 30, "n_features": 400},
}
WORKERS = 2
MOST_CONTEXTS, SMALL_CONTEXT = 20_000, 15


def threads(count):
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    return os.environ | dict.fromkeys(names, str(count))


def planted_weights(rng):
    import numpy as np

    weights = np.triu(rng.uniform(0.25, 0.6, (LATENTS, LATENTS)), 1)
    return weights * rng.choice([-1, 0, 1], weights.shape, p=[0.1, 0.8, 0.1])


def simulate(path, cells, genes, contexts):
    """Poisson counts. Each latent drives a module of genes, and three guides hit each latent."""
    import h5py
    import numpy as np
    import pandas as pd
    from anndata.io import sparse_dataset, write_elem
    from scipy import optimize, sparse

    rng = np.random.default_rng(0)
    weights = planted_weights(rng)
    module = np.arange(genes) % (4 * LATENTS)
    loadings = 0.4 * (module == np.arange(LATENTS)[:, None]) * rng.choice([-1, 1], genes)
    level = rng.lognormal(0, 0.7, genes) * np.where(module < LATENTS, 4, 1)
    level *= optimize.brentq(lambda s: np.mean(-np.expm1(-1.05 * s * level)) - DENSITY, 0, 10)
    labels = np.array([CONTROL, *(f"guide{k}" for k in range(1, contexts))])
    target = np.full(contexts, -1)
    target[1 : 1 + LATENTS * GUIDES] = np.arange(LATENTS * GUIDES) % LATENTS
    codes = np.where(rng.random(cells) < CONTROL_SHARE, 0, rng.integers(1, contexts, cells))
    latents = rng.normal(size=(cells, LATENTS))
    for j in range(LATENTS):
        free = latents @ weights[:, j] + latents[:, j]
        latents[:, j] = np.where(target[codes] == j, 2 + 0.5 * latents[:, j], free)
    scratch = path.with_suffix(".part")
    with h5py.File(scratch, "w") as file:
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        obs = {"guide": pd.Categorical.from_codes(codes, labels)}
        write_elem(file, "obs", pd.DataFrame(obs, index=[f"cell{i}" for i in range(cells)]))
        write_elem(file, "var", pd.DataFrame(index=[f"gene{j}" for j in range(genes)]))
        write_elem(file, "obsm", {"latents": latents})
        write_elem(file, "uns", {"labels": labels.astype(object), "target": target})
        for start in range(0, cells, STEP):
            rates = level * np.exp(latents[start : start + STEP] @ loadings)
            block = sparse.csr_matrix(rng.poisson(rates).astype(np.float32))
            if start:
                sparse_dataset(file["X"]).append(block)
            else:
                layout = {"indptr_dtype": np.int64, "chunks": (1 << 16,)}
                write_elem(file, "X", block, dataset_kwargs=layout)
    scratch.replace(path)


def gram(path):
    """The yardstick: read the matrix and form one float32 Gram matrix."""
    import h5py
    import numpy as np
    from anndata.io import sparse_dataset

    with h5py.File(path) as file:
        matrix = sparse_dataset(file["X"])
        total = np.zeros((matrix.shape[1],) * 2, np.float32)
        for start in range(0, matrix.shape[0], STEP):
            block = matrix[start : start + STEP].toarray()
            total += block.T @ block
        return {"density": file["X/data"].size / matrix.shape[0] / matrix.shape[1]}


def recovery(path, model_path):
    """Whether the guides are grouped as planted, and how well the scores follow the latents."""
    import h5py
    import numpy as np
    import pandas as pd
    from anndata.io import read_elem, sparse_dataset

    import unbraid as ub

    model, rows = ub.load(model_path), 10 * STEP
    with h5py.File(path) as file:
        planted = dict(zip(read_elem(file["uns/labels"]), file["uns/target"][:], strict=True))
        counts, latents = sparse_dataset(file["X"])[:rows], file["obsm/latents"][:rows]
        genes = read_elem(file["var"]).index
    found = pd.Series(model.targets).fillna("")
    truth = pd.Series(planted)[found.index]
    together = [np.equal.outer(s.to_numpy(), s.to_numpy()) for s in (found, truth)]
    scores = model.transform(counts, feature_names=genes).to_numpy()
    correlations = np.abs(np.corrcoef(latents.T, scores.T)[:LATENTS, LATENTS:])
    hits = {label: (node,) if node >= 0 else () for label, node in truth.items()}
    graph = SimpleNamespace(adjacency=planted_weights(np.random.default_rng(0)), hits=hits)
    return {
        "latents": len(model.nodes),
        "identified edges": ub.metrics.edge_counts(model, graph)._asdict(),
        "guides grouped as planted": bool((together[0] == together[1]).all()),
        "mean correlation": round(float(correlations.max(axis=1, initial=0).mean()), 3),
    }


def truth_of(variant, quick):
    import unbraid as ub

    return ub.simulate.cells(variant, **(QUICK[variant] if quick else {}))


def found_in(model, truth):
    import unbraid as ub

    return {
        "latents": f"{len(model.nodes)} of {len(truth.adjacency)}",
        "guides grouped rightly": round(ub.metrics.grouping_accuracy(model, truth), 3),
        "identified edges": ub.metrics.edge_counts(model, truth)._asdict(),
    }


def simulate_variant(path, variant, quick):
    """Returns the options with which the file is read."""
    truth = truth_of(variant, quick)
    if not path.exists():
        truth.write(path)
    return truth.reading


def variant_recovery(model_path, variant, quick):
    import unbraid as ub

    return found_in(ub.load(model_path), truth_of(variant, quick))


def in_memory(path, variant, quick, reading):
    """Read and fit an AnnData, beside one float32 Gram matrix of its dense rows."""
    import anndata

    import unbraid as ub

    cells = anndata.read_h5ad(path)
    read, fit_latent, dense = ub.read, ub.fit_latent, cells.X.toarray()
    start = time.perf_counter()
    dense.T @ dense
    yardstick = time.perf_counter() - start
    del dense
    start = time.perf_counter()
    model = fit_latent(read(cells, **reading))
    seconds = time.perf_counter() - start
    times = {"read and fit, s": seconds, "Gram matrix, s": yardstick, "ratio": seconds / yardstick}
    rounded = {name: round(value, 2) for name, value in times.items()}
    return rounded | found_in(model, truth_of(variant, quick))


def split_truth(kind, spare, quick):
    """A truth with `spare` more control rows than usual, and a way to draw its rows and labels."""
    import unbraid as ub

    if kind == "counts":
        truth = ub.simulate.cells(n_features=300, depth=600, control_ratio=8 + spare / 300)
        return truth, lambda: ((cells := truth.sample()).counts, cells.labels)

    def draw():
        table = truth.sample(1000, n_control=8000 + spare).table
        return table.iloc[:, 1:].to_numpy(), table["context"]

    size = 10 if quick else 50
    truth = ub.simulate.latent(n_latents=size, n_features=2 * size, density=2 / size, shift=2)
    return truth, draw


def simulate_split(path, kind, sizes, quick):
    """For each of `sizes`, a column of that many labels, most of which are on control rows."""
    import anndata
    import numpy as np
    import pandas as pd

    truth, draw = split_truth(kind, spare := SMALL_CONTEXT * max(sizes), quick)
    if not path.exists():
        values, labels = draw()
        rows, columns = np.flatnonzero(labels == truth.control)[:spare], {}
        for size in sizes:
            own = columns[f"of{size}"] = np.array(labels, object)
            own[rows] = [f"split{k}" for k in np.arange(spare) % (size - labels.nunique())]
        obs = pd.DataFrame(columns, dtype="category").rename(index=str)
        anndata.AnnData(values, obs).write_h5ad(path)
    return truth.control


def split_recovery(model_path, kind, quick):
    import unbraid as ub

    model = ub.load(model_path)
    false = sum(label.startswith("split") for label, node in model.targets.items() if node)
    return found_in(model, split_truth(kind, 0, quick)[0]) | {"false contexts": false}


class Seconds(NamedTuple):
    """On a busy machine, only the CPU's can be compared."""

    wall: float
    cpu: float

    def __str__(self):
        return f"{self.wall:.1f} s ({self.cpu:.1f} of CPU)"

    def __truediv__(self, other):
        return f"{self.wall / other.wall:.2f} ({self.cpu / other.cpu:.2f} by CPU)"


def gigabytes(usage):
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def own_usage():
    """This process's CPU seconds and peak GB."""
    return time.process_time(), gigabytes(resource.getrusage(resource.RUSAGE_SELF))


def measured(*command, env=None):
    """Seconds, peak GB and output. The peak starts from this process's, which stays small."""
    start, command = time.perf_counter(), [sys.executable, *map(str, command)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    seconds = Seconds(time.perf_counter() - start, usage.ru_utime + usage.ru_stime)
    return seconds, gigabytes(usage), output


def step(function, *arguments, env=None):
    """Run one of this file's functions in a process of its own."""
    call = json.dumps([function.__name__, *arguments], default=str)
    seconds, memory, output = measured(__file__, "--step", call, env=env)
    return seconds, memory, json.loads(output)


def fit(path, reading=READING, command="latent", env=None):
    """File to report, through the command line."""
    options = [word for name, value in reading.items() for word in (f"--{name}", value)]
    output = path.with_suffix(".dask" if "scheduler" in reading else f".{command}")
    return measured("-m", "unbraid", command, path, *options, "-o", output, env=env)[:2]


@contextmanager
def cluster(n_workers):
    """A scheduler and one-thread workers on loopback. Yields a client and the workers."""
    from distributed import Client

    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        common = ["--scheduler-file", f"{folder}/scheduler.json", "--host", "127.0.0.1"]

        def start(*arguments):
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *common, "--no-dashboard"],
                env=threads(1),
                cwd=folder,
                stderr=subprocess.DEVNULL,
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0")
        worker = ("worker", "--nthreads", "1", "--no-nanny", "--dashboard-address", "127.0.0.1:0")
        workers = [start(*worker) for _ in range(n_workers)]
        client = stack.enter_context(Client(scheduler_file=common[1], set_as_default=False))
        client.wait_for_workers(n_workers, timeout=60)
        client.run(__import__, "unbraid.experiment.read")
        yield client, workers


def gap(model, local):
    """The largest in the weights and the readout."""
    if model.targets != local.targets:
        return "other targets"
    parts = model.adjacency - local.adjacency, model.readout - local.readout
    return f"{max(abs(part).to_numpy().max(initial=0) for part in parts):.1e}"


def saved_gap(path):
    import unbraid as ub

    return gap(*(ub.load(path.with_suffix(run) / "model.json") for run in (".dask", ".latent")))


def command_on_dask(path, reading):
    """`unbraid latent --scheduler`: its seconds, each process's peak GB, and the most that they
    held at one moment."""
    import psutil

    done, together = threading.Event(), [0.0]

    def watch():
        while not done.wait(0.05):
            with suppress(psutil.NoSuchProcess):
                sizes = [child.memory_info().rss for child in psutil.Process().children()]
                together.append(sum(sizes) / 1e9)

    with cluster(WORKERS) as (client, _):
        threading.Thread(target=watch, daemon=True).start()
        reading |= {"scheduler": client.scheduler.address}
        seconds, memory = fit(path, reading, env=threads(WORKERS))
        done.set()
        others = {f"worker {k}": use for k, use in enumerate(client.run(own_usage).values(), 1)}
        others["scheduler"] = client.run_on_scheduler(own_usage)
    peaks = {"client": memory} | {name: peak for name, (_, peak) in others.items()}
    seconds = seconds.wall, seconds.cpu + sum(cpu for cpu, _ in others.values())
    return seconds, peaks | {"sum": sum(peaks.values()), "most at once": max(together)}


def on_dask(path):
    import unbraid as ub

    def run(client):
        start = time.perf_counter()
        experiment = ub.read(path, **READING, client=client)
        return time.perf_counter() - start, ub.fit_latent(experiment)

    _, local = run(None)
    with cluster(1) as (client, _):
        one, _ = run(client)
    with cluster(2) as (client, workers):
        two, shared = run(client)
        threading.Timer(two / 2, workers[0].kill).start()
        _, survived = run(client)
    return {
        "reading on one worker, s": round(one, 1),
        "on two, s": round(two, 1),
        "speed-up": round(one / two, 2),
        "largest gap from the local weights and readout": gap(shared, local),
        "with a worker killed": gap(survived, local),
    }


def genome_wide(path, quick, only):
    reading = step(simulate_variant, path, "genome-wide", quick)[2]
    if "file" in only:
        seconds, memory = fit(path, reading)
        yardstick, _, facts = step(gram, path)
        print(f"`unbraid latent`, file to report: {seconds}, {memory:.2f} GB")
        print(f"  read and Gram matrix: {yardstick} at density {facts['density']:.3f}")
        print(f"  ratio: {seconds / yardstick}")
        model_path = path.with_suffix(".latent") / "model.json"
        print(f"  {step(variant_recovery, model_path, 'genome-wide', quick)[2]}")
    if "screen" in only:
        seconds, memory = fit(path, reading, "screen")
        print(f"`unbraid screen`, file to report: {seconds}, {memory:.2f} GB")
    if "dask" in only:
        seconds, peaks = step(command_on_dask, path, reading)[2]
        seconds, yardstick = Seconds(*seconds), step(gram, path, env=threads(WORKERS))[0]
        print(f"`unbraid latent` on {WORKERS} Dask workers: {seconds}")
        print("  GB: " + ", ".join(f"{name} {peak:.2f}" for name, peak in peaks.items()))
        print(f"  read and Gram matrix, {WORKERS} threads: {yardstick}")
        print(f"  ratio: {seconds / yardstick}")
        model_path = path.with_suffix(".dask") / "model.json"
        print(f"  {step(variant_recovery, model_path, 'genome-wide', quick)[2]}")
        if "file" in only:
            print(f"  largest gap from the local weights and readout: {step(saved_gap, path)[2]}")


def many_guides(path, quick):
    reading = step(simulate_variant, path, "many guides", quick)[2]
    print(f"In memory: {step(in_memory, path, 'many guides', quick, reading)[2]}")


def many_contexts(path, quick):
    """The same rows under few labels and under many, which should give the same model."""
    sizes = 200, MOST_CONTEXTS // (10 if quick else 1)
    for kind in ("counts", "values"):
        own = path.with_stem(f"{path.stem}-{kind}")
        control = step(simulate_split, own, kind, sizes, quick)[2]
        for size in sizes:
            seconds, memory = fit(own, {"context": f"of{size}", "control": control})
            print(f"{size:,} contexts of {kind}, file to report: {seconds}, {memory:.2f} GB")
            model_path = own.with_suffix(".latent") / "model.json"
            print(f"  {step(split_recovery, model_path, kind, quick)[2]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--genes", type=int, default=2000)
    parser.add_argument("--contexts", type=int, default=200, help="at least 31")
    parser.add_argument("--only", default="file,rows,screen,dask")
    parser.add_argument("--protocol", choices=["genome-wide", "many-guides", "many-contexts"])
    parser.add_argument("--quick", action="store_true", help="a small copy of the protocol")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.protocol:
        path = options.folder.absolute() / f"{options.protocol}{'-quick' * options.quick}.h5ad"
        if options.protocol == "genome-wide":
            genome_wide(path, options.quick, options.only)
        elif options.protocol == "many-guides":
            many_guides(path, options.quick)
        else:
            many_contexts(path, options.quick)
        return

    def screen(cells):
        path = options.folder.absolute() / f"screen-{cells}-{options.genes}-{options.contexts}.h5ad"
        if not path.exists():
            step(simulate, path, cells, options.genes, options.contexts)
        return path

    path = screen(options.cells)
    if "file" in options.only or "rows" in options.only:
        seconds, memory = fit(path)
        print(f"{options.cells:,} cells, file to report: {seconds}, {memory:.2f} GB")
    if "file" in options.only:
        yardstick, _, facts = step(gram, path)
        print(f"  read and Gram matrix: {yardstick} at density {facts['density']:.3f}")
        print(f"  ratio: {seconds / yardstick}")
        print(f"  {step(recovery, path, path.with_suffix('.latent') / 'model.json')[2]}")
    if "rows" in options.only:
        tenth_seconds, tenth_memory = fit(screen(options.cells // 10))
        print(f"A tenth of the rows: {tenth_seconds}, {tenth_memory:.2f} GB")
        print(f"  ten times the rows: {seconds / tenth_seconds}, {memory - tenth_memory:+.2f} GB")
    if "dask" in options.only:
        print(f"Dask: {step(on_dask, path)[2]}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--step"]:
        name, file, *rest = json.loads(sys.argv[2])
        print(json.dumps(globals()[name](Path(file), *rest)))
    else:
        main()
