"""Latent graphs of count screens: simulated, planted in real cells, and real.

    python benchmarks/programmes.py [STUDY ...] [--models 10] [--first-seed 0]

The real screens are read from the folder that UNBRAID_DATA names. docs/gene-sets.md has the
measures and the results.
"""

import argparse
import os
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import unbraid as ub

DATA = Path(os.environ.get("UNBRAID_DATA", "data"))
UNPERTURBED = ["non-targeting", "CD86", "ATF2", "ETV7", "CAV1", "PDCD1LG2", "MARCH8", "IRF7"]
CELLS = {
    "as is": {},
    "half cut": {"variant": "half cut"},
    "pure shifts, 100 cells": {"variant": "pure shifts", "n_cells": 100},
    "own genes": {"variant": "own genes"},
    "doubles": {"variant": "doubles"},
    "depth 500": {"depth": 500},
    "no edges": {"variant": "no edges"},
    "shared genes": {"variant": "shared genes"},
    "pooled": {"variant": "pooled"},
}


@cache
def table(name):
    return pd.read_csv(DATA / name / "cells.csv.gz", engine="pyarrow")


def tally(name, fits):
    """Print one row, from pairs of a model and its truth."""
    findings, selected, grouped, with_false = np.zeros(3, int), np.zeros(3, int), [], 0
    for model, truth in fits:
        findings += (found := ub.metrics.edge_counts(model, truth))
        selected += ub.metrics.edge_counts(model, truth, leads=True)
        grouped.append(ub.metrics.grouping_accuracy(model, truth))
        with_false += found.false > 0
    leads = selected - findings
    print(
        f"{name}: found {findings[0]} of {findings[2]}, {findings[1]} false (in {with_false} of "
        f"{len(grouped)} fits); leads {leads[0]} true, {leads[1]} false; "
        f"grouped {np.mean(grouped):.1%}",
        flush=True,
    )


def fitted(truth, seed, read=lambda cells: cells.experiment()):
    return ub.fit_latent(read(truth.sample(seed=seed))), truth


def cells(seeds):
    for name, options in CELLS.items():
        tally(name, (fitted(ub.simulate.cells(**options, seed=s), s) for s in seeds))


def planted(seeds):
    screen = table("papalexi")
    counts = screen[screen["target"].isin(UNPERTURBED)].iloc[:, 4:]
    for disjoint in (True, False):
        for cut in (1, 0):
            truths = {
                s: ub.simulate.planted(counts, cut=cut, disjoint=disjoint, seed=s) for s in seeds
            }
            name = f"planted, cut {cut}, {'disjoint' if disjoint else 'overlapping'} gene sets"
            tally(name, (fitted(truth, s) for s, truth in truths.items()))


def panel(genes, dense, cut, seed):
    """Four latents, each on all of the genes or on a fifth of its own."""
    sizes = {"n_latents": 4, "density": 0.5, "guides": 2, "n_inert": 2, "control_ratio": 4}
    truth = ub.simulate.cells(n_features=genes, depth=20 * genes, cut=cut, seed=seed, **sizes)
    rng, shape = np.random.default_rng(seed), truth.G.shape
    own = np.arange(genes)[:, None] // (genes // 5) == np.arange(4)
    sparse = own * rng.uniform(0.25, 0.5, shape) * rng.choice([1, 1, -1], shape)
    return replace(truth, G=rng.normal(0, 0.25, shape) if dense else sparse)


def panels(seeds):
    """Counts of few genes, or with dense loadings, at 1,000 cells a guide."""
    for genes, dense in [(20, False), (20, True), (100, True)]:
        for cut in (1, 0):
            truths = {s: panel(genes, dense, cut, s) for s in seeds}
            tally(
                f"{genes} genes, {'dense' if dense else 'sparse'}, cut {cut}",
                (
                    (ub.fit_latent(truth.sample(1000, s).experiment(normalize="counts")), truth)
                    for s, truth in truths.items()
                ),
            )


def as_effects(cells):
    effects = ub.effects(cells.experiment())
    return ub.Experiment.from_effects(effects.estimate, effects.std_error, log2=True)


def as_logs(cells):
    data = cells.to_anndata()
    counts = data.X.toarray()
    depths = counts.sum(axis=1, keepdims=True)
    data.X = np.log1p(counts * (depths.mean() / depths))
    return ub.read(data, **cells.reading)


def forms(seeds):
    for name, read in [("effects alone", as_effects), ("normalised values", as_logs)]:
        truths = {s: ub.simulate.cells("own genes", seed=s) for s in seeds}
        tally(name, (fitted(truth, s, read) for s, truth in truths.items()))


def scores(seeds):
    """Each planted latent's correlation with its best score, and who responds."""
    for variant in ("plain", "pure shifts"):
        rows = []
        for seed in seeds:
            truth = ub.simulate.cells(variant, seed=seed)
            cells = truth.sample(seed=seed)
            model, data = ub.fit_latent(cells.experiment()), cells.to_anndata()
            latents = np.asarray(cells.latents)
            size = latents.shape[1]
            correlations = np.corrcoef(latents.T, model.transform(data).T)[:size, size:]
            acting = np.array([bool(truth.hits.get(label)) for label in cells.labels])
            area = roc_auc_score(np.asarray(cells.responds)[acting], model.responders(data)[acting])
            errors = (model.contexts["responding"] - pd.Series(truth.responding)).dropna()
            rows.append(
                [np.abs(correlations).max(axis=1).mean(), area, errors.abs().mean(), errors.mean()]
            )
        print(
            "{}: scores {:.3f}, ROC area {:.3f}, shares off by {:.3f} (bias {:+.3f})".format(
                variant, *np.mean(rows, axis=0)
            )
        )


def screens():
    """Each real screen's cells, and how to read them."""
    papalexi = table("papalexi").drop(columns="grna_frac")
    inert = sorted(set(papalexi["grna"][papalexi["target"] == "non-targeting"]))
    promoters = pd.read_csv(DATA / "gasperini/pairs.csv").query("type == 'pos_cntrl'")
    by_label = {"context": "perturbation", "control": "control"}
    return {
        "Papalexi by gene": (
            papalexi,
            {"context": "target", "control": "non-targeting", "batch": "bio_rep"},
        ),
        "Papalexi by guide": (
            papalexi,
            {"context": "grna", "control": inert, "batch": "bio_rep", "targets": "target"},
        ),
        "TAP-seq": (
            table("tap-seq"),
            by_label | {"exclude": "unassigned", "ignore": ["n_guides", "batch"]},
        ),
        "Norman": (table("norman"), by_label | {"depth": "total_umis"}),
        "Gasperini": (
            table("gasperini"),
            by_label
            | {
                "depth": "gene_n_umis",
                "covariates": ["p_mito", "batch"],
                "ignore": ["has_nt_guide", "grna_n_umis"],
                "targets": dict(
                    zip(promoters["grna_group"], promoters["response_id"], strict=True)
                ),
            },
        ),
    }


def real(_):
    for name, (cells, options) in screens().items():
        model = ub.fit_latent(ub.read(cells, **options))
        print(f"\n{name}: {model.contexts['status'].value_counts().to_dict()}")
        for latent, hit in model.contexts.groupby("target"):
            print(f"  {latent}: {', '.join(hit.index)}")
        print(model.edges[["cause", "effect", "weight", "identified", "evidence"]].to_string())


def together(model):
    """The pairs of contexts that share a latent."""
    groups = model.contexts.groupby("target").groups.values()
    return {pair for group in groups for pair in combinations(sorted(group), 2)}


def edges_again(edges, model, other):
    """How many of `edges` the other fit selects, between latents that share a context."""
    same = {(model.targets[k], name) for k, name in other.targets.items() if k in model.targets}
    theirs = other.edges[["cause", "effect"]].to_numpy()
    return sum(
        any((cause, a) in same and (effect, b) in same for a, b in theirs)
        for cause, effect in edges[["cause", "effect"]].to_numpy()
    )


def halves(seeds):
    """What a fit to half of the cells reports, and how much of it the other half reports too."""
    for name, (cells, options) in screens().items():
        counts = {
            what: np.zeros(2, int)
            for what in ("contexts on a latent", "pairs", "findings", "leads")
        }
        for seed in seeds:
            first = np.random.default_rng(seed).permutation(len(cells)) % 2 == 0
            models = [ub.fit_latent(ub.read(cells[half], **options)) for half in (first, ~first)]
            for model, other in (models, models[::-1]):
                hit, again = ({k for k, v in m.targets.items() if v} for m in (model, other))
                counts["contexts on a latent"] += len(hit & again), len(hit)
                counts["pairs"] += len(together(model) & together(other)), len(together(model))
                for what, identified in [("findings", True), ("leads", False)]:
                    edges = model.edges[model.edges["identified"] == identified]
                    counts[what] += edges_again(edges, model, other), len(edges)
        print(name, "; ".join(f"{what} {a} of {b}" for what, (a, b) in counts.items()), flush=True)


STUDIES = {study.__name__: study for study in (cells, planted, panels, forms, scores, real, halves)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--models", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    given = parser.parse_args()
    for name in given.studies or STUDIES:
        STUDIES[name](range(given.first_seed, given.first_seed + given.models))
