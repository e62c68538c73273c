"""Time every public feature, through Python and the command line, and print Markdown tables.

A cell is the wall time in seconds: the best of three runs, or of one if it takes over a second.
Work is stopped after 15 seconds. Commands are timed whole, with the start of Python and its
imports. Run it on an idle Linux or macOS machine.
"""

import io
import os
import platform
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata
import click
import numpy as np
import pandas as pd
from scipy import sparse

import unbraid as ub
from unbraid.sklearn import ConfoundedTransformer, LatentTransformer

LONG = 1.0  # seconds, above which a second run would change nothing that matters
PATIENCE = 15  # seconds, so that one slow feature cannot hold up the table
LABELS = {"context": "context", "control": "control"}
LABEL_FLAGS = ["--context", "context", "--control", "control"]
REFITS = 4
PATIENTS = 500
GENE_SETS = 5000

# A shape is the rows a context and the simulator's options.
LATENT_SHAPES = {
    "small": (1000, {"n_latents": 5, "n_features": 10, "shift": 2}),
    "screen": (300, {"protocol": "screen"}),
    "large": (1000, {"n_latents": 83, "n_features": 83, "density": 0.04, "shift": 2}),
    "wide": (300, {"protocol": "screen", "n_features": 2000, "guides": 1, "n_inert": 2}),
    "tall": (150_000, {"n_latents": 5, "n_features": 20, "shift": 2}),
    "tiny contexts": (20, {"n_latents": 5, "shift": 3, "guides": 100, "n_inert": 500}),
    "dense": (2500, {"n_latents": 20, "n_features": 20, "density": 1, "shift": 2}),
    "50, sparse": (1000, {"n_latents": 50, "density": 0.04, "shift": 2}),
    "50, dense": (1000, {"n_latents": 50, "density": 0.25, "shift": 2}),
    "screen, misfit": (300, {"protocol": "screen", "misfit": True}),
    "large, misfit": (
        1000,
        {"n_latents": 83, "n_features": 83, "density": 0.04, "shift": 2, "misfit": True},
    ),
}
TINY_TARGETS = {f"guide{k}": f"x{k % 10 + 1}" for k in range(500)}
CONFOUNDED_SHAPES = {
    "small": (1000, {"n_features": 10, "n_confounders": 3}),
    "large": (500, {"n_features": 100, "n_confounders": 5}),
    "wide": (300, {"n_features": 200, "n_confounders": 5, "n_intervened": 20}),
    "tall": (80_000, {"n_features": 10, "n_confounders": 3}),
    "tiny contexts": (20, {"targets": TINY_TARGETS, "interventions": "knock-down"}),
    "dense": (1000, {"n_features": 25, "n_confounders": 3, "degree": 12}),
    "cycles": (1000, {"n_features": 30, "n_confounders": 3, "cycles": True}),
    "small, misfit": (1000, {"n_features": 10, "n_confounders": 3, "misfit": True}),
    "large, misfit": (500, {"n_features": 100, "n_confounders": 5, "misfit": True}),
}
# A count screen is a protocol, its variant, and changes to that.
COUNT_SHAPES = {
    "small": ("cells", "own genes", {"n_latents": 3, "n_features": 100, "guides": 2, "n_inert": 2}),
    "cells": ("cells", "own genes", {}),
    "dense": ("cells", "plain", {"n_latents": 20, "density": 1, "guides": 1, "n_inert": 4}),
    "doubles": ("cells", "doubles", {}),
    "pooled": ("cells", "pooled", {}),
    "tiny contexts": (
        "cells",
        "plain",
        {"guides": 50, "n_inert": 600, "n_cells": 15, "control_ratio": 100},
    ),
    "network": ("network", "drift", {}),
    "dense network": ("network", "plain", {"degree": 10}),
}
FILE_SHAPES = {"small": (2000, 20), "tall": (200_000, 20), "wide": (2000, 2000)}


class OutOfTime(BaseException):
    """Not an Exception, so that no library takes it for a failure of its own."""


def out_of_time(*_):
    raise OutOfTime


class Column:
    """The timings of one input."""

    def __init__(self, size):
        self.cells = {"*input*": size}

    def time(self, feature, work):
        """Record how long `work()` takes, and return its result, or None if there is none."""
        times = []
        while len(times) < 3 and sum(times) < LONG:
            start = time.perf_counter()
            signal.alarm(PATIENCE)
            try:
                result = work()
            except (ub.InputError, OutOfTime) as error:
                late = isinstance(error, OutOfTime)
                self.cells[feature] = f"over {PATIENCE}" if late else "refused"
                return None
            finally:
                signal.alarm(0)
            times.append(time.perf_counter() - start)
        self.cells[feature] = f"{min(times):.3f}" if min(times) < LONG else f"{min(times):.1f}"
        click.echo(f"  {feature}: {self.cells[feature]}", err=True)
        return result

    def command(self, name, *arguments):
        words = [sys.executable, "-m", "unbraid", *name.split(), *map(str, arguments)]
        self.time(
            f"`unbraid {name}`", lambda: subprocess.run(words, check=True, capture_output=True)
        )


def model_column(kind, rows, options, folder):
    column = Column("")
    truth = getattr(ub.simulate, kind)(**{k: v for k, v in options.items() if k != "misfit"})
    sample = column.time("simulate", lambda: truth.sample(rows, seed=1))
    table = (ub.simulate.misfit(sample) if "misfit" in options else sample).table
    experiment = column.time("read a DataFrame", lambda: ub.read(table, **LABELS))
    column.cells["*input*"] = (
        f"{len(table):,} x {len(experiment.features):,} in {len(experiment.contexts):,}"
    )
    fit = fit_latent if kind == "latent" else fit_confounded
    model, flags = fit(column, truth, experiment, folder)
    if model is None:
        return column
    use(column, model, table, experiment, folder)
    table.to_parquet(folder / "data.parquet")
    column.command(kind, folder / "data.parquet", *LABEL_FLAGS, *flags, "-o", folder / "out")
    column.command("apply", folder / "model.json", folder / "data.parquet", "-o", folder / "z.csv")
    return column


def fit_latent(column, truth, experiment, folder):
    fit = partial(ub.fit_latent, experiment)
    if (model := column.time("fit", fit)) is None:
        return None, []
    column.time("fit, projection", partial(fit, method="projection"))
    column.time("fit, soft", partial(fit, interventions="soft"))
    column.time(f"fit, {REFITS} refits", partial(fit, bootstrap=REFITS))
    column.time("check", lambda: ub.check(experiment))
    column.time("paper_matrices", model.paper_matrices)
    column.time("metrics", lambda: ub.metrics.latent_errors(model, truth))
    return model, []


def fit_confounded(column, truth, experiment, folder):
    # Feedback shows as a power of the graph that never reaches zero.
    cycles = bool(np.linalg.matrix_power(np.abs(truth.B), len(truth.B)).any())
    fit = partial(ub.fit_confounded, experiment, targets=truth.targets)
    if (model := column.time("fit", partial(fit, cycles=cycles))) is None:
        return None, []
    if len(truth.B) <= 30 and len(truth.targets) <= 30:
        column.time("fit, tensor", partial(fit, method="tensor", n_confounders=truth.A.shape[1]))
    column.time(f"fit, {REFITS} refits", partial(fit, cycles=cycles, bootstrap=REFITS))
    column.time("metrics", lambda: ub.metrics.confounded_errors(model, truth))
    hits = [(label, name) for label, names in truth.targets.items() for name in names]
    pd.DataFrame(hits, columns=["context", "target"]).to_csv(folder / "targets.csv", index=False)
    return model, ["--targets", folder / "targets.csv", *["--cycles"] * cycles]


def use(column, model, table, experiment, folder):
    """What both kinds of model do once they are fitted."""
    hit = list(model.contexts.index[model.contexts["status"] == "fitted"][:2])
    adata = as_anndata(table)
    cohort = with_outcomes(table[:PATIENTS])
    survival = partial(ub.survival.analyze, model, cohort, cohort, time="time", event="event")
    features = {
        "transform": lambda: model.transform(table),
        "score": lambda: model.score(experiment),
        "predict": lambda: model.predict(hit),
        "sample 1,000": lambda: model.sample(1000, hit),
        "print": lambda: str(model),
        "to_networkx": model.to_networkx,
        "annotate": lambda: model.annotate(adata),
        "save": lambda: model.save(folder / "model.json"),
        "load": lambda: ub.load(folder / "model.json"),
        "report": lambda: model.report(folder / "report.html"),
        "plot.graph, as PNG": lambda: ub.plot.graph(model).savefig(io.BytesIO()),
        "plot.heatmap, as PNG": lambda: ub.plot.heatmap(model).savefig(io.BytesIO()),
        f"survival, {PATIENTS} patients": survival,
    }
    for feature, work in features.items():
        column.time(feature, work)


def count_column(protocol, variant, changes, folder):
    """A count screen, from each way of reading it to each use of its results."""
    truth = getattr(ub.simulate, protocol)(variant, **changes)
    column, rng = Column(""), np.random.default_rng(0)
    cells = column.time("simulate", truth.sample).to_anndata()
    column.cells["*input*"] = f"{cells.n_obs:,} x {cells.n_vars:,} in {len(truth.guides):,}"
    cells.obs["lane"] = pd.Categorical(rng.choice(list("abcd"), cells.n_obs))
    cells.obs["mito"] = rng.random(cells.n_obs)

    # An experiment keeps what it has measured, so each timing reads afresh.
    def after_reading(function, reading=None, **options):
        return lambda: function(ub.read(cells, **truth.reading, **reading or {}), **options)

    column.time("read", after_reading(lambda experiment: experiment))
    effects = column.time("read, effects", after_reading(ub.effects))
    designs = {"covariates": ["lane", "mito"], "replicate": "lane"}
    for option, value in designs.items():
        column.time(f"read with {option}, effects", after_reading(ub.effects, {option: value}))
    column.time("read, check", after_reading(ub.check))
    model = column.time("read, fit_latent", after_reading(ub.fit_latent))
    if truth.targets:
        column.time("read, fit_confounded", after_reading(ub.fit_confounded))
        inferring = after_reading(ub.fit_confounded, infer_targets=True)
        column.time("read, fit_confounded, inferring", inferring)
    found = column.time("read, screen", after_reading(ub.screen))
    if effects is not None:
        from_effects = partial(ub.Experiment.from_effects, log2=True, targets=truth.targets)
        given = partial(from_effects, effects.estimate, effects.std_error)
        column.time("from_effects, fit_latent", lambda: ub.fit_latent(given()))
        column.time("read a table of results", partial(ub.read, effects.table(), context="context"))
        volcano = partial(ub.plot.volcano, effects, truth.guides[0])
        column.time("plot.volcano, as PNG", lambda: volcano().savefig(io.BytesIO()))
    if model is not None:
        sets = {f"set {k}": rng.choice(truth.features, 30) for k in range(GENE_SETS)}
        column.time("transform", lambda: model.transform(cells))
        column.time("responders", lambda: model.responders(cells))
        column.time("sample 1,000", lambda: model.sample(1000))
        column.time(f"enrichment, {GENE_SETS:,} sets", lambda: model.enrichment(sets))
    cells.write_h5ad(folder / "cells.h5ad")
    if found is not None:
        column.time("annotate", lambda: found.annotate(cells))
        column.time("write", lambda: found.write(folder / "out"))
    flags = [word for name, value in truth.reading.items() for word in (f"--{name}", value)]
    for command in ("effects", "latent", "screen"):
        column.command(command, folder / "cells.h5ad", *flags, "-o", folder / command)
    return column


def as_anndata(table):
    rows = table.drop(columns="context")
    labels = table[["context"]].astype("category").rename(index=str)
    return anndata.AnnData(rows.to_numpy(), labels, pd.DataFrame(index=rows.columns))


def with_outcomes(table):
    rng = np.random.default_rng(0)
    outcomes = {"time": rng.exponential(size=len(table)), "event": rng.integers(2, size=len(table))}
    return pd.concat([table, pd.DataFrame(outcomes)], axis="columns")


def file_column(rows, width, folder):
    """Reading sparse counts in ten contexts, from each container."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.poisson(0.2, (rows, width))).add_prefix("g")
    table.insert(0, "context", np.resize(["control", *"abcdefghi"], rows))
    adata = as_anndata(table)
    adata.X = sparse.csr_matrix(adata.X, dtype=np.float32)
    by_column = anndata.AnnData(adata.X.tocsc(), adata.obs, adata.var)
    writers = {
        "csv": partial(table.to_csv, index=False),
        "csv.gz": partial(table.to_csv, index=False),
        "parquet": table.to_parquet,
        "h5ad": adata.write_h5ad,
        "csc.h5ad": by_column.write_h5ad,
        "zarr": adata.write_zarr,
    }
    if table.size < 100_000:  # a larger workbook takes minutes to write
        writers["xlsx"] = partial(table.to_excel, index=False)
    column = Column(f"{rows:,} x {width:,}")
    for suffix, write in writers.items():
        write(folder / f"data.{suffix}")
        column.time(f"read .{suffix}", partial(ub.read, folder / f"data.{suffix}", **LABELS))
    column.time("read an AnnData", lambda: ub.read(adata, **LABELS))
    column.command("check", folder / "data.h5ad", *LABEL_FLAGS)
    return column


def other_column(size, folder):
    truth = ub.simulate.latent(n_latents=size, density=3 / size, shift=2)
    exact, table = truth.exact(), truth.sample(500, seed=1).table
    measured = ub.simulate.confounded(size, 2).sample(500, seed=1).table
    model = ub.fit_latent(truth.sample_moments(10_000))
    column = Column(f"{size} variables")
    column.time("fit_latent, exact moments", lambda: ub.fit_latent(exact))
    column.time(
        "fit_latent, no control named", lambda: ub.fit_latent(ub.read(table, context="context"))
    )
    for estimator, rows in [(LatentTransformer, table), (ConfoundedTransformer, measured)]:
        fit = partial(estimator("control").fit_transform, rows.iloc[:, 1:], rows["context"])
        column.time(estimator.__name__, fit)
    column.time(
        "theory.partial_order_rq", lambda: ub.theory.partial_order_rq(truth.H, truth.adjacency)
    )
    column.time("theory.deviation_scores", lambda: ub.theory.deviation_scores(exact))
    column.time("theory.same_target_groups", lambda: ub.theory.same_target_groups(exact))
    column.time("metrics.target_accuracy", lambda: ub.metrics.target_accuracy(model, truth))
    model.save(folder / "model.json")
    with_outcomes(table[:PATIENTS]).to_csv(cohort := folder / "cohort.csv")
    outcome = ["--time", "time", "--event", "event", "-o", folder / "out"]
    column.command("survival", folder / "model.json", cohort, cohort, *outcome)
    column.command("simulate latent", "--n-latents", size, "-o", folder / "out")
    return column


def start_column(folder):
    column = Column("none")
    column.command("--help")
    column.command("demo", "-o", folder / "out")
    return column


def markdown(title, columns):
    features = dict.fromkeys(name for column in columns.values() for name in column.cells)
    rows = [[title, *columns], ["---", *["---:"] * len(columns)]]
    rows += [[name, *(c.cells.get(name, "") for c in columns.values())] for name in features]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


TABLES = {
    "latent": {k: partial(model_column, "latent", *v) for k, v in LATENT_SHAPES.items()},
    "confounded": {
        k: partial(model_column, "confounded", *v) for k, v in CONFOUNDED_SHAPES.items()
    },
    "counts": {k: partial(count_column, *v) for k, v in COUNT_SHAPES.items()},
    "files": {k: partial(file_column, *v) for k, v in FILE_SHAPES.items()},
    "other": {"small": partial(other_column, 5), "large": partial(other_column, 30)},
    "start": {"small": start_column},
}


@click.command(help=__doc__)
@click.option("--quick", is_flag=True, help="Only the small inputs.")
@click.option(
    "--table", "tables", multiple=True, type=click.Choice(TABLES), help="Only this table."
)
@click.option("--shape", "shapes", multiple=True, help="Only this column.")
def main(quick, tables, shapes):
    signal.signal(signal.SIGALRM, out_of_time)
    shapes = ["small"] if quick else shapes
    click.echo(
        f"Seconds on {os.cpu_count()} cores ({platform.machine()}), Python "
        f"{platform.python_version()}, NumPy {np.__version__}, pandas {pd.__version__}. "
        "An input is rows x features in contexts."
    )
    for title in tables or TABLES:
        columns = {}
        for shape, measure in TABLES[title].items():
            if shape in shapes or not shapes:
                click.echo(f"{title}, {shape}", err=True)
                with TemporaryDirectory() as folder:
                    columns[shape] = measure(Path(folder))
        if columns:
            click.echo(f"\n{markdown(title.capitalize(), columns)}")


if __name__ == "__main__":
    main()
