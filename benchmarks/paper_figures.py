"""Redraw Figures 2, 5 and 6 of Squires et al. (2023), with the default estimator beside theirs.

TABLE is the CRISPR screen of Papalexi et al. (2021) as raw counts, with a `target` column. It
stands in for the paper's KRAS screen in Figure 6, which is skipped without it.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from scipy.stats import mannwhitneyu
from threadpoolctl import threadpool_limits

import unbraid as ub
from unbraid.base.progress import tracked
from unbraid.latent.paper.projection import iterative_difference_projection, precision_matrices
from unbraid.report.drawing import FAINT, NEGATIVE, POSITIVE

IMAGES = Path(__file__).parents[1] / "docs" / "images"
METHODS = {
    "projection": {"label": "projection (the paper)", "color": POSITIVE, "linestyle": "--"},
    "likelihood": {"label": "likelihood (default)", "color": NEGATIVE},
}
PANELS = {"H": "error in $H$", "B0": "error in $B_0$", "targets": "share with all targets right"}

SYNTHETIC_SIZES = (2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000)
SEMI_SYNTHETIC_SIZES = (10**6, 5 * 10**6, 10**7, 5 * 10**7, 10**8)
# Section 4.3's recipe.
N_CONTEXTS, N_GENES, TRUNCATION = 10, 100, 0.04


def errors(truth, seed, sizes):
    """Both methods' errors on the same moments, for each sample size."""
    rows = []
    for n in sizes:
        experiment = truth.sample_moments(n, seed=1000 * n + seed)
        for method in METHODS:
            model = ub.fit_latent(experiment, method=method)
            found = ub.metrics.latent_errors(model, truth)
            right = ub.metrics.target_accuracy(model, truth) == 1
            rows.append({"method": method, "n": n, "H": found.H, "B0": found.B0, "targets": right})
    return pd.DataFrame(rows)


def synthetic_errors(protocol, seed):
    return errors(ub.simulate.latent(protocol, seed=seed), seed, SYNTHETIC_SIZES)


def membership(protocol, targets, seed):
    """Each test's verdict on one model: the lower, the less it looks like single targets."""
    truth = ub.simulate.latent(protocol, targets_per_context=targets, seed=seed)
    table = ub.check(truth.sample(SYNTHETIC_SIZES[0], seed=10**6 + seed).experiment())
    return pd.DataFrame({"score": [table["rank_two_score"].min()], "p": table.attrs["fit_p_value"]})


def semi_synthetic_truth(path):
    """Algorithm 7's estimate on the strongest knockouts and most variable genes, truncated."""
    cells = pd.read_csv(path).drop(columns=["grna", "grna_frac", "bio_rep"], errors="ignore")
    screen = ub.read(cells, context="target", control="non-targeting", normalize="counts")
    control = screen.contexts.index(screen.control)
    genes = np.argsort(-np.diag(screen.pooled))[:N_GENES]
    shifts = (screen.means - screen.means[control])[:, genes] / np.diag(screen.pooled)[genes] ** 0.5
    # A precision matrix needs many more cells than genes.
    impact = np.linalg.norm(shifts, axis=1) * (screen.counts > 2 * N_GENES)
    strongest = np.argsort(-impact)[:N_CONTEXTS]
    covariances = screen.covariances(np.eye(len(screen.features))[:, genes])
    fit = iterative_difference_projection(precision_matrices(covariances[[control, *strongest]]))

    def truncated(matrix):
        return matrix * ((np.abs(matrix) > TRUNCATION) | np.eye(N_CONTEXTS, dtype=bool))

    matrices = {screen.contexts[k]: truncated(B) for k, B in zip(strongest, fit.Bk, strict=True)}
    return ub.simulate.LatentTruth(H=fit.H, B0=truncated(fit.B0), Bk=matrices)


def draw_errors(panels, results, average, title):
    table = results.groupby(["method", "n"]).agg({"H": average, "B0": average, "targets": "mean"})
    click.echo(f"\n{title}\n{table.to_string(float_format='{:.3g}'.format)}")
    for axes, (column, name) in zip(panels, PANELS.items(), strict=True):
        for method, style in METHODS.items():
            axes.plot(table.loc[method, column], marker="o", markersize=4, **style)
        axes.set(xscale="log", xlabel="rows a context")
        if column == "targets":
            axes.set(ylabel=name, ylim=(-0.03, 1.03))
        else:
            axes.set(ylabel=f"{average} {name}", yscale="log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
    panels[0].set_title(title, loc="left", fontweight="bold")


def draw_roc(axes, true, false, title):
    """The rate at which each test rejects two-target models against one-target models."""
    axes.plot([0, 1], [0, 1], color=FAINT, linewidth=0.8)
    tests = {"score": ("rank-two score", "projection"), "p": ("single-target test", "likelihood")}
    for column, (name, method) in tests.items():
        cuts = np.unique([-np.inf, *true[column], *false[column]])
        rates = [(part[column].to_numpy()[:, None] <= cuts).mean(axis=0) for part in (true, false)]
        area = mannwhitneyu(true[column], false[column]).statistic / (len(true) * len(false))
        axes.plot(*rates, **METHODS[method] | {"label": f"{name}, area {area:.3f}"})
        click.echo(f"{title}: ROC area of the {name} {area:.3f}")
    level, power = ((part["p"] < 0.05).mean() for part in (true, false))
    click.echo(f"{title}: at 5% it rejects {level:.1%} of true models, {power:.1%} of false")
    axes.plot(level, power, "o", color=NEGATIVE, label="that test at the 5% level")
    axes.set(xlabel="one-target models rejected", ylabel="two-target models rejected")
    axes.set_title(title, loc="left", fontweight="bold")
    axes.legend(frameon=False, loc="lower right")


def figure_2(run, models):
    figure = Figure(figsize=(10, 6), layout="constrained")
    for panels, protocol in zip(figure.subplots(2, 3), ("shrink", "grow"), strict=True):
        draw_errors(panels, run(partial(synthetic_errors, protocol), models), "median", protocol)
    figure.legend(handles=figure.axes[0].lines, frameon=False, loc="outside upper right", ncols=2)
    return figure


def figure_5(run, models):
    figure = Figure(figsize=(8.4, 4), layout="constrained")
    for axes, protocol in zip(figure.subplots(1, 2), ("shrink", "grow"), strict=True):
        true, false = (run(partial(membership, protocol, targets), models) for targets in (1, 2))
        draw_roc(axes, true, false, protocol)
    return figure


def figure_6(run, data_sets, table):
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    job = partial(errors, semi_synthetic_truth(table), sizes=SEMI_SYNTHETIC_SIZES)
    draw_errors(figure.subplots(1, 3), run(job, data_sets), "mean", "semi-synthetic")
    figure.legend(handles=figure.axes[0].lines, frameon=False, loc="outside upper right", ncols=2)
    return figure


@click.command(help=__doc__)
@click.argument("table", type=click.Path(exists=True, dir_okay=False), required=False)
@click.option("--models", type=click.IntRange(1), default=500, help="For Figures 2 and 5.")
@click.option("--data-sets", type=click.IntRange(1), default=50, help="For Figure 6.")
@click.option("--only", type=click.Choice(["2", "5", "6"]), help="Draw one figure.")
@click.option("--jobs", type=click.IntRange(1), help="Processes; by default one a core.")
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), default=IMAGES)
def main(table, models, data_sets, only, jobs, output):
    if only == "6" and not table:
        raise click.UsageError("Figure 6 needs TABLE.")
    figures = {"2": partial(figure_2, models=models), "5": partial(figure_5, models=models)}
    if table:
        figures["6"] = partial(figure_6, data_sets=data_sets, table=table)
    output.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(jobs, initializer=threadpool_limits, initargs=(1,)) as pool:

        def run(job, count):
            return pd.concat(tracked(pool.map(job, range(count)), "Simulating", count))

        for number in [only] if only else figures:
            figure, path = figures[number](run), output / f"figure-{number}.png"
            for axes in figure.axes:
                axes.spines[["top", "right"]].set_visible(False)
            figure.savefig(path, dpi=130)
            click.echo(f"Wrote {path}")


if __name__ == "__main__":
    main()
