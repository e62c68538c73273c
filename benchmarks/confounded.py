"""Measure the confounded model: the tables of docs/confounded-method.md, or those named in PARTS.

Models are drawn from seeds that no test uses. Errors are medians of relative Frobenius norms.
"""

import re
import subprocess
import sys
import tempfile
import time
import tracemalloc
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from zipfile import ZipFile

import click
import networkx as nx
import numpy as np
import pandas as pd

import unbraid as ub
from unbraid.base.progress import tracked

FIRST_SEED = 10_000
METHODS = ("likelihood", "tensor")
SETTINGS = ["red", "green", "blue", *(f"l_{i}{j}" for i in "123" for j in "12"), "pol_1", "pol_2"]
SENSORS = ["ir_1", "ir_2", "ir_3", "vis_1", "vis_2", "vis_3", "current", "angle_1", "angle_2"]
INHIBITED = {"3": "pakts473", "4": "PKC", "5": "PIP2", "6": "pmek", "7": "PIP3"}


@dataclass(frozen=True)
class Setup:
    models: int  # for the default estimator's main rows; slower rows take a share of them
    data: Path | None
    peers: Path | None

    def share(self, divisor):
        return max(self.models // divisor, 1)


def draws(count, rows=1000, **protocol):
    """Truths, each with `rows` a context, or with None for exact moments."""
    for seed in tracked(range(FIRST_SEED, FIRST_SEED + count), "Models"):
        truth = ub.simulate.confounded(seed=seed, **protocol)
        yield truth, rows and truth.sample(rows, seed=seed + FIRST_SEED)


def looked_up(table, square):
    return np.array(
        [square.loc[pair] for pair in zip(table["cause"], table["effect"], strict=True)]
    )


def fits(count, rows=1000, options=None, **protocol):
    """A row a model."""
    options, records = {"cycles": protocol.get("cycles", False)} | (options or {}), []
    for truth, sample in draws(count, rows, **protocol):
        experiment = sample.experiment() if sample else truth.exact()
        start = time.process_time()
        model = ub.fit_confounded(experiment, **options)
        seconds = time.process_time() - start
        real, settled = looked_up(model.edges, truth.adjacency), model.edges["identified"]
        missed = np.abs(model.edges["weight"] - real)
        records.append(
            ub.metrics.confounded_errors(model, truth)._asdict()
            | {
                "m": len(model.confounders) == truth.A.shape[1],
                "seconds": seconds,
                "edges": np.count_nonzero(truth.B),
                "reported": len(real),
                "covered": np.sum(missed <= 1.96 * model.edges["std_error"]),
                "called": settled.sum(),
                "true called": np.sum(settled & (real != 0)),
                "off": np.sum(settled & (missed > 0.1)),
            }
        )
    return pd.DataFrame(records)


def headline(table):
    return {
        "models": len(table),
        "B": table["B"].median(),
        "A": table["A"].median(),
        "exact graph": (table["shd"] == 0).mean(),
        "mean SHD": table["shd"].mean(),
        "m right": table["m"].mean(),
        "coverage": table["covered"].sum() / table["reported"].sum() or np.nan,
        "seconds": table["seconds"].median(),
    }


def by_method(count, rows=1000, m=None, **protocol):
    """Both methods' errors. The paper's is told `m` confounders, or else the true number."""
    counts = {"likelihood": m, "tensor": m or 3}
    results = {}
    for method in METHODS:
        options = {"method": method, "n_confounders": counts[method]}
        errors = fits(count, rows, options, **protocol)[["B", "A"]].median()
        results |= {f"{method} {name}": value for name, value in errors.items()}
    return results


def exact(setup):
    """The largest errors from exact moments and cumulants."""
    return {k: fits(setup.share(5), None, {"method": k})[["B", "A"]].max() for k in METHODS}


def accuracy(setup):
    """10 features and 3 confounders unless stated, 1,000 rows a context."""
    cases = {k: {"interventions": k} for k in ("do", "stochastic", "knock-down", "shift")}
    cases["do, cycles"] = {"cycles": True}
    results = {name: headline(fits(setup.models, **case)) for name, case in cases.items()}
    paper = {"method": "tensor", "n_confounders": 3}
    results["do, tensor"] = headline(fits(setup.share(5), options=paper))
    results["n 30, m 5"] = headline(fits(setup.share(2), n_features=30, n_confounders=5))
    return results


def speed(setup):
    """30 features and 5 confounders, against the paper's method with dense ALS."""
    dense = {"method": "tensor", "n_confounders": 5, "decomposition": "dense-als"}
    return {
        name: headline(fits(setup.share(50), options=options, n_features=30, n_confounders=5))
        for name, options in {"likelihood": {}, "tensor": dense}.items()
    }


def large(setup):
    """300 features and 10 confounders. Memory is the peak of one more fit, beyond the data."""
    size = {"n_features": 300, "n_confounders": 10}
    results = {
        k: headline(fits(setup.share(50), interventions=k, **size)) for k in ("do", "knock-down")
    }
    experiment = next(draws(1, **size))[1].experiment()
    tracemalloc.start()
    ub.fit_confounded(experiment)
    results["do"]["GB"] = tracemalloc.get_traced_memory()[1] / 1e9
    tracemalloc.stop()
    return results


def half(setup):
    """5 of 10 features intervened on."""
    table = fits(setup.models, n_intervened=5)
    shares = {
        "true edges called identified": table["true called"].sum() / table["edges"].sum(),
        "called but off by 0.1": table["off"].sum() / table["called"].sum(),
        "B under 0.15": (table["B"] < 0.15).mean(),
    }
    return {"likelihood": headline(table) | shares}


def sizes(setup):
    """Error against rows a context."""
    return {rows: by_method(setup.share(5), rows) for rows in (100, 1000, 10_000, 100_000)}


def fewer(setup):
    """The paper's first ablation: error against the number of features intervened on."""
    return {k: by_method(setup.share(5), n_intervened=k) for k in (10, 9, 7, 5, 3)}


def miscounted(setup):
    """The paper's second ablation: error when told of m confounders, where there are 3."""
    return {m: by_method(setup.share(5), m=m) for m in (1, 2, 3, 4, 5)}


def misfit(setup):
    """The "misfit" protocol beside the same rows undistorted: time, confounders and edges."""
    results = {}
    for size, m, divisor in ((10, 3, 2), (30, 3, 5), (30, 0, 10), (100, 3, 20)):
        records = []
        for seed, (truth, rows) in enumerate(
            draws(setup.share(divisor), n_features=size, n_confounders=m)
        ):
            seconds = []
            for experiment in (rows.experiment(), ub.simulate.misfit(rows, seed).experiment()):
                start = time.process_time()
                model = ub.fit_confounded(experiment)
                seconds.append(time.process_time() - start)
            records.append({"time": seconds[1] / seconds[0]} | counted(model, truth))
        table = pd.DataFrame(records)
        results[f"n {size}, m {m}"] = summed(table) | {"most time": table["time"].max()}
    return results


def moves(setup):
    """Knock-downs where each context moves each confounder by N(0, 1), and three hubs each act on
    a quarter of the features. 400 features are past the size for covariances."""
    results = {}
    for size, rows, divisor in ((30, 300, 2), (100, 300, 10), (400, 100, 20)):
        records = []
        for truth, _ in draws(
            setup.share(divisor), None, n_features=size, interventions="knock-down"
        ):
            rng, B = np.random.default_rng(FIRST_SEED + len(records)), truth.B.copy()
            hubs = np.flatnonzero(~B.any(axis=1))[:3]
            for hub in hubs:
                heads = rng.choice(np.setdiff1d(np.arange(size), hubs), size // 4, replace=False)
                B[heads, hub] = rng.uniform(0.25, 1, len(heads)) * rng.choice([-1, 1], len(heads))
            truth = replace(truth, B=B)
            table = truth.sample(rows, seed=len(records)).table
            moved = [truth.response(hit)[1] @ rng.normal(size=3) for hit in truth.targets.values()]
            table.iloc[rows:, 1:] += np.repeat(moved, rows, axis=0)
            model = ub.fit_confounded(ub.read(table, context="context", control=truth.control))
            records.append(counted(model, truth))
        results[size] = summed(pd.DataFrame(records))
    return results


def means_alone(setup):
    """400 features, which are past the size for covariances, and 10 confounders."""
    return {400: headline(fits(setup.share(100), n_features=400, n_confounders=10))}


def counted(model, truth):
    found, listed = (ub.metrics.edge_counts(model, truth, leads=leads) for leads in (False, True))
    leads = {"true leads": listed.true - found.true, "false leads": listed.false - found.false}
    return found._asdict() | leads | {"m": len(model.confounders)}


def summed(table):
    counts = table.drop(columns=["m", "time"], errors="ignore").sum().to_dict()
    return (
        {"models": len(table)}
        | counts
        | table["m"].agg(["min", "median", "max"]).add_prefix("m ").to_dict()
    )


def doubles(setup):
    """Median error of the predicted mean under two interventions, in control sds."""
    records = []
    for truth, sample in draws(setup.share(5)):
        experiment = sample.experiment()
        model, means = (
            ub.fit_confounded(experiment),
            pd.DataFrame(experiment.means, experiment.contexts),
        )
        paths, sd = (
            nx.transitive_closure(nx.DiGraph(truth.adjacency)),
            experiment.variances[0] ** 0.5,
        )
        for a, b in combinations(truth.features, 2):
            guesses = {
                "predicted": model.predict([a, b]).mean,
                "sum of single shifts": means.loc[a] + means.loc[b] - means.loc[truth.control],
            }
            real, linked = truth.response([a, b])[0], paths.has_edge(a, b) or paths.has_edge(b, a)
            errors = {k: np.linalg.norm((guess - real) / sd) for k, guess in guesses.items()}
            records.append({"pairs": "one upstream" if linked else "others"} | errors)
    return pd.DataFrame(records).groupby("pairs").median().to_dict("index")


def peer_graphs(setup, method, problems):
    """`problems` are (tables, hit) pairs of one shape: a table and a row of `hit` a context."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.npz"), Path(folder, "out.npy")
        rows, hits = zip(*((np.vstack(tables), hit) for tables, hit in problems), strict=True)
        np.savez(source, rows=rows, hits=hits, counts=list(map(len, problems[0][0])))
        script = Path(__file__).with_name("confounded_peers.py")
        subprocess.run([setup.peers, script, method, source, target], check=True)
        return np.load(target)


def peers(setup):
    """Mean SHD on stochastic interventions, beside methods that assume no confounders."""
    drawn = list(draws(setup.share(10), interventions="stochastic"))
    problems = [
        (np.split(rows.table.iloc[:, 1:].to_numpy(), 11), np.eye(11, 10, k=-1, dtype=bool))
        for _, rows in drawn
    ]
    graphs = {k: peer_graphs(setup, k, problems) for k in ("GIES", "DirectLiNGAM")}
    for method, m in zip(METHODS, (None, 3), strict=True):
        models = [
            ub.fit_confounded(rows.experiment(), method=method, n_confounders=m)
            for _, rows in drawn
        ]
        graphs[method] = [model.adjacency for model in models]
    graphs["empty graph"] = np.zeros((len(drawn), 10, 10))
    truths = [truth.adjacency for truth, _ in drawn]
    return {
        k: {"mean SHD": np.mean(list(map(ub.metrics.shd, v, truths)))} for k, v in graphs.items()
    }


def against_truth(setup, tables, control, targets, truth):
    model = ub.fit_confounded(ub.read(tables, control=control, normalize="none"), targets=targets)
    click.echo(model.verdict)
    found = {
        "total effects, q < 0.01": model.total_effects.query("q_value < 0.01"),
        "identified edges": model.edges.query("identified"),
        "all edges": model.edges,
    }
    reach = nx.to_pandas_adjacency(nx.transitive_closure(nx.DiGraph(truth)))
    real = {k: looked_up(v, reach if "total" in k else truth) != 0 for k, v in found.items()}
    if setup.peers:
        names = model.features
        hit = np.array([np.isin(names, targets.get(label, ())) for label in tables])
        (graph,) = peer_graphs(setup, "GIES", [([rows[names] for rows in tables.values()], hit)])
        # An edge that it does not orient counts once, and as true if either direction is.
        right = (graph != 0) & (truth.loc[names, names].to_numpy() != 0)
        real["GIES"] = (right | right.T)[np.triu(graph + graph.T) != 0]
    return {k: {"reported": len(v), "true": v.sum()} for k, v in real.items()}


def tunnel(setup):
    """The light tunnel's 11 settings and 9 sensors."""
    folder = setup.data / "light-tunnel"
    files = {name: f"uniform_{name}_mid.csv" for name in SETTINGS}
    with ZipFile(folder / "lt_interventions_standard_v1.zip") as archive:
        members = {name.rpartition("/")[2]: name for name in archive.namelist()}
        tables = {
            label: pd.read_csv(archive.open(members[file]), usecols=SETTINGS + SENSORS)
            for label, file in ({"reference": "uniform_reference.csv"} | files).items()
        }
    truth = pd.read_csv(folder / "adjacency_lt_standard.csv", index_col=0)
    return against_truth(setup, tables, "reference", {name: name for name in SETTINGS}, truth)


def sachs(setup):
    """Sachs et al. (2005), logs of workbooks 1 and 3 to 7, against the consensus graph."""
    files = sorted((setup.data / "sachs").glob("[134567]. *.xls"))
    tables = {file.name[0]: np.log(pd.read_excel(file, engine="calamine")) for file in files}
    text = (setup.data / "sachs" / "sachs.2005.ground.truth.graph.txt").read_text()
    graph = nx.DiGraph(re.findall(r"(\w+) --> (\w+)", text))
    # The graph's file lists the same proteins in the same order, by other names.
    truth = nx.to_pandas_adjacency(graph, nodelist=text.splitlines()[1].split(";"))
    truth.index = truth.columns = tables["1"].columns
    return against_truth(setup, tables, "1", INHIBITED, truth)


SIMULATED = [
    exact,
    accuracy,
    speed,
    large,
    means_alone,
    half,
    sizes,
    fewer,
    miscounted,
    misfit,
    moves,
    doubles,
]
PARTS = {part.__name__: part for part in [*SIMULATED, peers, tunnel, sachs]}
NEEDS = {"peers": "peers", "tunnel": "data", "sachs": "data"}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--models", default=100, show_default=True, help="Models for each main row.")
@click.option("--data", type=Path, help="A folder that holds light-tunnel/ and sachs/.")
@click.option("--peers", type=Path, help="A Python that has the packages gies and lingam.")
def main(parts, **options):
    for name in parts or PARTS:
        if name in NEEDS and options[NEEDS[name]] is None:
            click.echo(f"Skipping {name}, which needs --{NEEDS[name]}.", file=sys.stderr)
            continue
        click.echo(f"\n{name}: {PARTS[name].__doc__}")
        table = pd.DataFrame.from_dict(PARTS[name](Setup(**options)), orient="index")
        click.echo(table.to_string(float_format="{:.4g}".format, na_rep=""))


if __name__ == "__main__":
    main()
