"""Accuracy and speed of the latent model, beside the paper's algorithm and the oracle fit.

    python benchmarks/latent.py [STUDY ...] [--tunnel ZIP] [--papalexi TABLE]

Without a STUDY it runs all that it has data for. docs/benchmarks.md defines the measures.
"""

import resource
import sys
import time
import zipfile
from dataclasses import replace
from itertools import combinations

import click
import numpy as np
import pandas as pd
from literal import literal_fit
from oracle import oracle_fit
from threadpoolctl import threadpool_limits

import unbraid as ub
from unbraid.base.progress import tracked

SMALL = {"n_latents": 5, "n_features": 10, "density": 0.75}
MEDIUM = {"n_latents": 20, "n_features": 50, "density": 0.15}
LARGE = {"n_latents": 83, "n_features": 83, "density": 0.04, "shift": 2}
WEIGHT_CUT = 0.125
SENSORS = ["ir_1", "ir_2", "ir_3", "vis_1", "vis_2", "vis_3"]
SCREEN = {"context": "target", "control": "non-targeting", "batch": "bio_rep"}


def truths(count, first, protocol="shrink", **options):
    """Each model, and a seed for its rows that shares no random stream with it."""
    for seed in tracked(range(first, first + count), protocol):
        yield ub.simulate.latent(protocol, seed=seed, **options), seed + 10**6


def show(rows):
    click.echo(pd.DataFrame(rows).round(3).to_string(index=False) + "\n")


def errors_of(unmixing, control, truth):
    signs = np.sign((unmixing * truth.H).sum(axis=1))
    weights = np.eye(len(control)) - control / np.diag(control)[:, None]
    return (
        np.linalg.norm(signs[:, None] * unmixing - truth.H),
        np.linalg.norm(np.outer(signs, signs) * control - truth.B0),
        ub.metrics.shd(np.abs(weights.T) > WEIGHT_CUT, truth.adjacency),
    )


def precisions_of(experiment, truth):
    order = [experiment.contexts.index(label) for label in truth.contexts]
    return np.linalg.pinv(experiment.covariances()[order], hermitian=True, rtol=1e-13)


def literal_errors(experiment, truth):
    found = literal_fit(precisions_of(experiment, truth), 0.99)
    rows = np.asarray(found.targets)[np.argsort([truth.targets[label] for label in truth.Bk])]
    return errors_of(found.H[rows], found.B0[np.ix_(rows, rows)], truth)


def edge_pairs(model, truth):
    """Each reported edge that is real: its size, the true size, and its standard error."""
    names = ub.metrics.match_latents(model, truth)
    spread = np.linalg.norm(np.linalg.inv(truth.B0), axis=1)
    weights = pd.DataFrame(truth.adjacency * spread[:, None] / spread, names, names).abs()
    return [
        (abs(edge.weight), weights.loc[edge.cause, edge.effect], edge.std_error)
        for edge in model.edges.itertuples()
        if {edge.cause, edge.effect} <= set(names) and weights.loc[edge.cause, edge.effect]
    ]


def exact(first):
    rows = []
    for method in ("likelihood", "projection"):
        worst, wrong = 0.0, 0
        for size in range(2, 21):
            for protocol, density in [("shrink", 0.2), ("shrink", 0.75), ("grow", 0.5)]:
                for truth, _ in truths(2, first, protocol, n_latents=size, density=density):
                    found = ub.metrics.latent_errors(
                        ub.fit_latent(truth.exact(), method=method), truth
                    )
                    worst, wrong = max(worst, found.H, found.B0), wrong + found.shd
        rows.append({"method": method, "worst error": f"{worst:.0e}", "wrong edges": wrong})
    show(rows)


def accuracy(first):
    rows = []
    for protocol, shape, n, count in [
        ("shrink", SMALL, 2500, 500),
        ("grow", SMALL, 2500, 500),
        ("shrink", MEDIUM, 2500, 50),
        ("grow", MEDIUM, 2500, 50),
        ("shrink", LARGE, 1000, 5),
    ]:
        found, pairs = [], []
        for truth, seed in truths(count, first, protocol, **shape):
            experiment = truth.sample_moments(n, seed)
            model = ub.fit_latent(experiment)
            oracle = errors_of(*oracle_fit(experiment, truth), truth)
            found.append(
                [ub.metrics.latent_errors(model, truth), literal_errors(experiment, truth), oracle]
            )
            pairs += edge_pairs(model, truth)
        median, (weight, real, error) = np.median(found, axis=0), np.transpose(pairs)
        for index, method in enumerate(["default", "paper"]):
            rows.append(
                {"case": f"{protocol}, d {shape['n_latents']}", "models": count, "method": method}
                | dict(zip(["H", "B0"], median[index, :2] / median[2, :2], strict=True))
                | {"SHD": np.mean(found, axis=0)[index, 2]}
                | {"coverage": np.nan if index else np.mean(abs(weight - real) < 1.96 * error)}
            )
    show(rows)


def screen(first):
    rows = []
    for truth, seed in truths(100, first, "screen"):
        sample = truth.sample(300, seed)
        model = ub.fit_latent(sample.experiment())
        rows.append(
            {
                "grouped exactly": ub.metrics.same_grouping(model, truth),
                "MCC": ub.metrics.mcc(model.transform(sample.table), sample.latents),
                "SHD": ub.metrics.latent_errors(model, truth).shd,
            }
        )
    show([pd.DataFrame(rows).mean()])


def noise(first):
    rows = []
    for n_features, level in [(5, 0.2), (10, 0.5), (10, 1.0), (50, 1.0)]:
        found, pairs = [], []
        for truth, seed in truths(
            50, first, n_features=n_features, density=0.5, shift=2, noise=level
        ):
            model = ub.fit_latent(truth.sample(2500, seed).experiment())
            found.append(ub.metrics.latent_errors(model, truth).shd)
            pairs += edge_pairs(model, truth)
        weight, real, error = np.transpose(pairs)
        rows.append(
            {"features": n_features, "noise": level, "SHD": np.mean(found)}
            | {"weight / truth": np.median(weight / real)}
            | {"coverage": np.mean(abs(weight - real) < 1.96 * error)}
        )
    show(rows)


def control(first):
    found = [
        ub.fit_latent(replace(truth.sample_moments(2500, seed), control=None)).control
        == truth.control
        for truth, seed in truths(200, first)
    ]
    show([{"control found": np.mean(found)}])


def soft(first):
    rows = []
    for shift in (0, 2):
        for n in (300, 1000, 2500, 25_000, 250_000):
            row = {"shift": shift, "rows": n}
            for method in ("likelihood", "projection"):
                right = []
                for truth, seed in truths(
                    100, first, density=0.5, shift=shift, interventions="soft"
                ):
                    experiment = truth.sample_moments(n, seed)
                    model = ub.fit_latent(experiment, method=method, interventions="soft")
                    right.append(ub.metrics.latent_errors(model, truth).shd == 0)
                row[method] = np.mean(right)
            rows.append(row)
    show(rows)


def doubles(first):
    rows = []
    for truth, seed in truths(50, first, density=0.4, shift=2):
        experiment = truth.sample(1000, seed).experiment()
        model, means = (
            ub.fit_latent(experiment),
            dict(zip(experiment.contexts, experiment.means, strict=True)),
        )
        total = np.abs(np.linalg.inv(truth.B0)) > 1e-12
        for pair in combinations(truth.Bk, 2):
            real, (i, j) = truth.moments(pair)[0], [truth.targets[label] for label in pair]
            added = means[pair[0]] + means[pair[1]] - means[truth.control]
            rows.append(
                {
                    "one upstream": total[i, j] or total[j, i],
                    "predict": ub.metrics.relative_error(model.predict(pair).mean, real),
                    "added shifts": ub.metrics.relative_error(added, real),
                }
            )
    show(pd.DataFrame(rows).groupby("one upstream", as_index=False).median())


def edge_totals(fits):
    """Identified edges and leads, true and false, over pairs of a model and its truth."""
    true, false, planted = np.sum([ub.metrics.edge_counts(*pair) for pair in fits], axis=0)
    selected = np.sum([ub.metrics.edge_counts(*pair, leads=True) for pair in fits], axis=0)
    leads = {"true leads": selected[0] - true, "false leads": selected[1] - false}
    return {"planted": planted, "found": true, "false": false} | leads


def chain(first):
    rows = []
    for kept, n in [(0.0, 500), (0.3, 500), (0.2, 5000), ([0, 0.4, 0.7], 500)]:
        fits = []
        for seed in tracked(range(first, first + 40), "chain"):
            truth = ub.simulate.chain(kept, seed=seed)
            fits.append((ub.fit_latent(truth.sample(n, seed + 10**6).experiment()), truth))
        rows.append({"kept": kept, "rows": n} | edge_totals(fits))
    show(rows)


def curvature(first):
    rows = []
    for n in (500, 5000, 50_000):
        fits = []
        for truth, seed in truths(15, first, n_features=20, density=0.4, shift=2, noise=0.3):
            sample = truth.sample(n, seed)
            values = sample.table[truth.features]
            values = values / values[sample.table["context"] == truth.control].std()
            table = (values + 0.05 * values**2).assign(context=sample.table["context"])
            fits.append((ub.fit_latent(replace(sample, table=table).experiment()), truth))
        rows.append({"rows": n} | edge_totals(fits))
    show(rows)


def misfit(first):
    rows = []
    for name, protocol, shape, n in [
        ("d 5", "shrink", SMALL | {"shift": 2}, 2500),
        ("d 20", "shrink", MEDIUM | {"shift": 2}, 1000),
        ("d 83", "shrink", LARGE, 1000),
        ("screen", "screen", {}, 300),
    ]:
        for truth, seed in truths(5, first, protocol, **shape):
            sample = truth.sample(n, seed)
            both = sample.experiment(), ub.simulate.misfit(sample, seed).experiment()
            clean, distorted = (seconds(lambda e=e: ub.fit_latent(e), 1) for e in both)
            rows.append({"case": name, "ratio": distorted / clean})
    show(
        pd.DataFrame(rows).groupby("case", sort=False)["ratio"].agg(["median", "max"]).reset_index()
    )


def dense(first):
    rows = []
    for seed in tracked(range(first, first + 10), "dense"):
        row = {}
        for density in (0.04, 0.25):
            shape = {"n_latents": 50, "n_features": 50, "density": density, "shift": 2}
            truth, models = ub.simulate.latent(seed=seed, **shape), []
            experiment = truth.sample(1000, seed + 10**6).experiment()
            row[density] = seconds(lambda e=experiment, m=models: m.append(ub.fit_latent(e)), 1)
        wrong = ub.metrics.latent_errors(models[0], truth).shd / np.count_nonzero(truth.adjacency)
        rows.append({"seconds": row[0.25], "ratio": row[0.25] / row[0.04], "wrong edges": wrong})
    show(pd.DataFrame(rows).agg(["median", "max"]).reset_index())


def seconds(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def speed(first):
    rows = []
    for truth, seed in truths(5, first, **LARGE):
        experiment = truth.sample(1000, seed).experiment()
        precisions = precisions_of(experiment, truth)
        literal = seconds(lambda given=precisions: literal_fit(given, 0.99), 1)
        row = {"literal (s)": literal}
        for method in ("likelihood", "projection"):
            took = seconds(lambda e=experiment, m=method: ub.fit_latent(e, method=m))
            row |= {f"{method} (s)": took, f"{method} ratio": literal / took}
        rows.append(row)
    show([*rows, pd.DataFrame(rows).median().to_dict()])


def growth(first):
    """The last row's peak memory is that case's own if this study is run alone."""
    rows = []
    for size, density in [
        (25, 0.137),
        (50, 0.067),
        (100, 0.033),
        (200, 0.0165),
        (200, 0.04),
    ]:
        ((truth, seed),) = truths(
            1, first, n_latents=size, n_features=size, density=density, shift=2
        )
        experiment, start = truth.sample_moments(1000, seed), time.process_time()
        model = ub.fit_latent(experiment)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        rows.append(
            {
                "d": size,
                "edges": np.count_nonzero(truth.adjacency),
                "seconds": time.process_time() - start,
            }
            | {"SHD": ub.metrics.latent_errors(model, truth).shd}
            | {"peak GB": peak / (1e9 if sys.platform == "darwin" else 1e6)}
        )
    show(rows)


def tunnel_study(path):
    with zipfile.ZipFile(path) as file:
        names = [name for name in file.namelist() if name.endswith(".csv")]
        tables = {name.split("uniform_")[1][:-4]: pd.read_csv(file.open(name)) for name in names}
    rows, reference = [], tables["reference"]
    for prefixes in [
        ("red_mid", "blue_mid"),
        ("red", "blue", "osr_", "v_"),
        ("red_mid", "green_mid", "blue_mid"),
    ]:
        chosen = {k: table for k, table in tables.items() if k.startswith(("reference", *prefixes))}
        model = ub.fit_latent(ub.read(chosen, control="reference", features=SENSORS))
        scores, design = model.transform(reference), reference[SENSORS].assign(constant=1)
        for name in model.nodes:
            colour = reference[name.split("_")[0]]
            rows.append(
                {"contexts": len(chosen) - 1, "edges": len(model.edges), "latent": name}
                | {"hit by": list(model.targets.values()).count(name)}
                | {"r": abs(scores[name].corr(colour))}
                | {"best r": (design @ np.linalg.lstsq(design, colour)[0]).corr(colour)}
            )
    show(rows)


def shifts_alone(train, test, contexts):
    """The held-out gain from each context's own mean, with one covariance for all."""
    origin, test = (
        train.means[train.contexts.index(train.control)],
        test.prepared_as(train.preparation),
    )
    shifts = (train.means - origin) * np.isin(train.contexts, contexts)[:, None]
    pull = np.linalg.solve(train.pooled, shifts.T).T
    return np.average((pull * (test.means - origin - shifts / 2)).sum(axis=1), weights=test.counts)


def papalexi_study(path, first):
    cells, rng = pd.read_csv(path).drop(columns=["grna", "grna_frac"]), np.random.default_rng(first)
    click.echo(f"{ub.fit_latent(ub.read(cells, **SCREEN)).contexts.iloc[:, :6].round(3)}\n")
    rows = []
    for _ in range(5):
        half = rng.random(len(cells)) < 0.5
        train, test = ub.read(cells[half], **SCREEN), ub.read(cells[~half], **SCREEN)
        model = ub.fit_latent(train)
        active = [label for label, target in model.targets.items() if target]
        rows.append(
            {"default": model.score(test)}
            | {"projection": ub.fit_latent(train, method="projection").score(test)}
            | {"all shifts": shifts_alone(train, test, train.contexts)}
            | {"detected shifts": shifts_alone(train, test, active)}
        )
    show([pd.DataFrame(rows).mean()])
    untouched = cells[cells["target"] == SCREEN["control"]].drop(columns=["target", "bio_rep"])
    rows = []
    for size in (3, 10, 40):
        splits = (
            untouched.assign(label=rng.integers(size, size=len(untouched))) for _ in range(200)
        )
        found = [bool(ub.fit_latent(ub.read(s, context="label", control=0)).nodes) for s in splits]
        rows.append({"fake conditions": size, "splits with a latent": np.mean(found)})
    show(rows)


SIMULATED = {
    study.__name__: study
    for study in (
        exact,
        accuracy,
        screen,
        noise,
        control,
        soft,
        doubles,
        chain,
        curvature,
        misfit,
        dense,
        speed,
        growth,
    )
}


@click.command(help=__doc__)
@click.argument("studies", nargs=-1, type=click.Choice([*SIMULATED, "real"]))
@click.option("--tunnel", type=click.Path(exists=True), help="lt_interventions_standard_v1.zip")
@click.option("--papalexi", type=click.Path(exists=True), help="The screen as a table of counts.")
@click.option("--seed", "first", default=10_000, help="Of the first model.")
@click.option("--threads", default=1, help="For BLAS, on both sides of every comparison.")
def main(studies, tunnel, papalexi, first, threads):
    with threadpool_limits(threads):
        for name in studies or [*SIMULATED, "real"]:
            click.echo(f"# {name}")
            if name in SIMULATED:
                SIMULATED[name](first)
            if name == "real" and tunnel:
                tunnel_study(tunnel)
            if name == "real" and papalexi:
                papalexi_study(papalexi, first)


if __name__ == "__main__":
    main()
