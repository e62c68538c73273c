"""Measure gene networks from counts: the screens' tables of docs/confounded-method.md, or PARTS.

Screens are drawn from seeds that no test uses.
"""

import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import anndata
import click
import numpy as np
import pandas as pd
from scipy import stats

import unbraid as ub
from unbraid.numerics.closure import transitive_closure

FIRST_SEED = 10_000
LEVEL = 0.05  # of the test that an edge's effect moves in held-out cells
FOLDS = 5


def draws(count, variant="plain", **changes):
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        truth = ub.simulate.network(variant, seed=seed, **changes)
        yield truth, truth.sample(seed=seed)


def table_of(truth, cells):
    counts = pd.DataFrame(cells.counts.toarray().astype(int), columns=truth.features)
    return counts.assign(label=np.asarray(cells.labels))


def scored(fits):
    """Identified edges, and the weights of all true edges over the truth."""
    counts, ratios, covered = np.zeros(3), [], []
    for truth, model in fits:
        counts += ub.metrics.edge_counts(model, truth)
        edges = model.edges
        real = np.array(
            [truth.adjacency.at[p] for p in zip(edges.cause, edges.effect, strict=True)]
        )
        edges, real = edges[real != 0], real[real != 0]
        ratios += list(edges["weight"] / real)
        covered += list(np.abs(edges["weight"] - real) <= 1.96 * edges["std_error"])
    return {
        "planted": counts[2],
        "found": counts[0] / counts[2],
        "false": counts[1] / max(counts[:2].sum(), 1),
        "weight / truth": np.median(ratios),
        "weight error": np.median(np.abs(np.array(ratios) - 1)),
        "coverage": np.mean(covered),
    }


def edges(models, data):
    """The "network" protocol and its variants."""
    cases = {
        "300 cells": draws(models),
        "3,000 cells": draws(max(models // 3, 1), n_cells=3000),
        "drift": draws(models, "drift"),
        "off target": draws(models, "off target"),
    }
    return {
        name: scored((truth, ub.fit_confounded(cells.experiment())) for truth, cells in drawn)
        for name, drawn in cases.items()
    }


def panels(models, data):
    """16 genes and no others, with 20 times the counts. One target may move most of them."""
    results = {}
    for degree in (2.5, 4):
        fits = []
        for seed in range(FIRST_SEED, FIRST_SEED + 3 * models):
            truth = ub.simulate.network(
                n_genes=16, n_bystanders=0, n_confounders=1, degree=degree, seed=seed
            )
            truth = replace(truth, levels=truth.levels + 3)
            fits.append((truth, ub.fit_confounded(truth.sample(seed=seed).experiment())))
        results[f"degree {degree}"] = scored(fits)
    return results


def unknowns(models, data):
    """The same screens with less to go on. A knockout keeps 85% of its own transcript."""
    fits, right = {"targets not named": [], "knockouts": [], "effects alone": []}, []
    for truth, cells in draws(models):
        table, rng = table_of(truth, cells), np.random.default_rng(0)
        is_control = table["label"] == truth.control
        hidden = table.assign(label=table["label"].where(is_control, "drug " + table["label"]))
        experiment = ub.read(hidden, context="label", control=truth.control)
        model, found = ub.fit_confounded(experiment, infer_targets=True), ub.effects(experiment)
        right += [model.targets.get(f"drug {gene}") == (gene,) for gene in truth.guides]
        fits["targets not named"].append((truth, model))
        targets = {f"drug {gene}": gene for gene in truth.guides}
        given = ub.Experiment.from_effects(
            found.estimate, found.std_error, log2=True, targets=targets
        )
        fits["effects alone"].append((truth, ub.fit_confounded(given)))
        for gene in truth.guides:
            usual = rng.choice(table.loc[is_control, gene], truth.n_cells)
            table.loc[table["label"] == gene, gene] = rng.binomial(usual, 0.85)
        experiment = ub.read(table, context="label", control=truth.control)
        fits["knockouts"].append((truth, ub.fit_confounded(experiment)))
    results = {name: scored(own) for name, own in fits.items()}
    results["targets not named"]["targets right"] = np.mean(right)
    return results


def thousand(models, data):
    """1,000 genes from file to report, beside reading the file and forming one Gram matrix."""
    truth = ub.simulate.network("1,000 genes", seed=FIRST_SEED)
    with tempfile.TemporaryDirectory() as folder:
        truth.write(path := Path(folder, "screen.h5ad"))
        options = [f"--{name}={value}" for name, value in truth.reading.items()]
        command = [sys.executable, "-m", "unbraid", "confounded", path, "-o", Path(folder, "out")]
        subprocess.run(command + options, check=True, capture_output=True)
        used, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.process_time()
        counts = anndata.read_h5ad(path).X.toarray().astype(np.float32, copy=False)
        counts.T @ counts
        floor, seconds = time.process_time() - start, used.ru_utime + used.ru_stime
        costs = {"seconds": seconds, "times the floor": seconds / floor, "GB": used.ru_maxrss / 1e6}
        return {"1,000 genes": scored([(truth, ub.load(Path(folder, "out/model.json")))]) | costs}


def screens(data):
    """Each screen's cells, of the control and of single targets that were measured."""
    truth, cells = next(draws(1))
    yield "network", table_of(truth, cells).replace({"label": {truth.control: "control"}})
    real = {
        "papalexi": ("target", "non-targeting", ["grna", "grna_frac", "bio_rep"]),
        "tap-seq": ("perturbation", "control", ["guides", "n_guides", "batch"]),
    }
    for name, (column, control, others) in real.items() if data else ():
        table = pd.read_csv(data / name / "cells.csv.gz").drop(columns=others)
        table["label"] = table.pop(column).replace(control, "control")
        yield name, table[table["label"].isin([*table.columns, "control"])]


def held_out(models, data):
    """Edges from half of the cells, scored on the other half as by CausalBench (Chevalley et al.).

    An edge scores the Wasserstein distance between its effect in the control and under its cause's
    context, and holds if a Mann-Whitney test says that those differ. The omission rate is the share
    of pairs with no path that differ too. "mean difference" keeps as many pairs as the model has.
    """
    results = {}
    for name, table in screens(data):
        first = np.random.default_rng(0).random(len(table)) < 0.5
        model = ub.fit_confounded(ub.read(table[first], context="label", control="control"))
        counts = table[model.features]
        logs = np.log1p(counts.div(counts.sum(axis=1), axis=0) * counts.sum(axis=1).mean())
        means = logs[first].groupby(table["label"][first]).mean()
        sizes = (means - means.loc["control"]).drop("control").abs().stack()
        sizes = sizes[[cause != effect for cause, effect in sizes.index]]
        cells = dict(iter(logs[~first].groupby(table["label"][~first])))
        usual = cells.pop("control")
        tests = {k: stats.mannwhitneyu(own, usual).pvalue for k, own in cells.items()}
        differs = pd.DataFrame(tests, model.features).T.stack()[sizes.index] < LEVEL
        chosen = {
            "edges": pd.MultiIndex.from_frame(model.edges[["cause", "effect"]]),
            "mean difference": sizes.nlargest(len(model.edges)).index,
        }
        for method, pairs in chosen.items():
            linked = pd.DataFrame(0.0, model.features, model.features)
            for pair in pairs:
                linked.loc[pair] = 1.0
            reach = transitive_closure(linked.to_numpy() > 0)
            apart = ~pd.DataFrame(reach, model.features, model.features).stack()[sizes.index]
            distances = [stats.wasserstein_distance(cells[c][e], usual[e]) for c, e in pairs]
            results[f"{name}, {method}"] = {
                "pairs": len(pairs),
                "Wasserstein": np.mean(distances),
                "hold": differs[pairs].mean(),
                "omission rate": differs[apart].mean(),
            }
    return results


def unseen(models, data):
    """Contexts that the fit never saw, told how far their target fell: the mean squared error of
    the other genes' log2 fold changes, net of their sampling error, over that of "no change".
    """
    results = {}
    for name, table in screens(data):
        experiment = ub.read(table, context="label", control="control")
        found, errors = ub.effects(experiment), []
        for fold in range(FOLDS):
            hidden = found.estimate.index[fold::FOLDS]
            seen = found.estimate.drop(hidden)
            model = ub.fit_confounded(experiment.subset(["control", *seen.index]))
            for gene in hidden:
                real, noise = found.estimate.loc[gene], found.std_error.loc[gene] ** 2
                level = model.mean[gene] + real[gene] * np.log(2)
                predicted = (model.predict(do={gene: level}).mean - model.mean) / np.log(2)
                others = seen.mask(seen.index.to_numpy()[:, None] == seen.columns.to_numpy()).mean()
                guesses = {"model": predicted, "mean of the others": others, "no change": 0}
                # Rare genes would add only their noise.
                used = (noise <= noise.median()) & (noise.index != gene)
                errors.append(
                    {k: ((v - real) ** 2 - noise)[used].mean() for k, v in guesses.items()}
                )
        results[name] = (total := pd.DataFrame(errors).sum()) / total["no change"]
    return results


PARTS = {part.__name__: part for part in [edges, panels, unknowns, thousand, held_out, unseen]}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--models", default=12, show_default=True, help="Screens for each main row.")
@click.option("--data", type=Path, help="A folder that holds papalexi/ and tap-seq/.")
def main(parts, **options):
    for name in parts or PARTS:
        click.echo(f"\n{name}: {PARTS[name].__doc__}")
        table = pd.DataFrame.from_dict(PARTS[name](**options), orient="index")
        click.echo(table.to_string(float_format="{:.3g}".format, na_rep=""))


if __name__ == "__main__":
    main()
