"""`unbraid demo`: both models on simulated experiments, beside the truth."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from unbraid.cli.command import Command, show, tell
from unbraid.cli.fit import FILES
from unbraid.cli.options import PATH, seed
from unbraid.cli.output import check_folder
from unbraid.cli.simulate import edge_list

if TYPE_CHECKING:
    import pandas as pd

    from unbraid.model.base import Model

ROWS = 1000
DATA = "demo_data.csv"


@click.command(cls=Command)
@click.option("--output", "-o", type=PATH, metavar="DIR", help="Also write data and reports here.")
@seed
def demo(output: Path | None, seed: int) -> None:
    """Fit both models to simulated data, beside the truth."""
    folders = [] if output is None else [output, output / "confounded"]
    for folder in folders:
        check_folder(folder, [*FILES, DATA])
    fits = [_latent(seed), _confounded(seed)]
    if not folders:
        tell("Add `output=DIR` to keep the data and get a report of each fit.")
        return
    from unbraid.model.export import write_results
    from unbraid.report.spreadsheet import write_rows

    for folder, (model, table) in zip(folders, fits, strict=True):
        write_results(model, folder)
        write_rows([table.set_index("context")], folder / DATA)
    tell(f"Open {folders[0] / 'report.html'} and {folders[1] / 'report.html'} in a browser.")


def _latent(seed: int) -> tuple["Model", "pd.DataFrame"]:
    import numpy as np

    import unbraid as ub

    truth = ub.simulate.latent(
        n_latents=4, n_features=12, density=0.5, shift=2, guides=2, n_inert=2, seed=seed
    )
    rows = truth.sample(ROWS, seed + 1)
    show(
        "1. INTERVENTIONS ON HIDDEN VARIABLES (unbraid latent)\n"
        "Four latents drive 12 features. Two guides hit each latent, and two do nothing.\n"
        "The fit is told only which rows are the control.\n"
    )
    model = ub.fit_latent(rows.experiment(), seed=seed)
    show(f"{model}\n")
    matched = ub.metrics.match_latents(model, truth)
    names = [name or f"(missed z{node})" for node, name in enumerate(matched)]
    # A latent's unit and sign are a convention, so the truth is shown in the model's.
    scores = model.transform(rows.table).reindex(columns=names)
    signs = np.sign(scores.set_axis(rows.latents.columns, axis=1).corrwith(rows.latents).fillna(1))
    units = np.asarray(signs) * np.linalg.norm(np.linalg.inv(truth.B0), axis=1)
    show(_beside(edge_list(truth.adjacency * units[:, None] / units, names), model))
    grouped = "as in" if ub.metrics.same_grouping(model, truth) else "differently from"
    likeness = ub.metrics.mcc(scores.dropna(axis="columns"), rows.latents)
    show(f"Guides are grouped {grouped} the truth; scores correlate {likeness:.3f} with it.\n")
    return model, rows.table


def _confounded(seed: int) -> tuple["Model", "pd.DataFrame"]:
    import unbraid as ub

    truth = ub.simulate.confounded(6, 2, degree=2, seed=seed)
    rows = truth.sample(ROWS, seed + 1)
    show(
        "\n2. INTERVENTIONS ON MEASURED FEATURES (unbraid confounded)\n"
        "Six features act on each other, and two hidden confounders act on them all.\n"
        "Each context sets one feature.\n"
    )
    model = ub.fit_confounded(rows.experiment(), seed=seed)
    show(f"{model}\n")
    show(_beside(edge_list(truth.adjacency, list(truth.features)), model) + "\n")
    return model, rows.table


def _beside(true_edges: "pd.DataFrame", model: "Model") -> str:
    """The true graph and the recovered one in two columns, an edge a line."""
    real, found = (
        {f"{edge['cause']} -> {edge['effect']}": edge["weight"] for edge in t.to_dict("records")}
        for t in (true_edges, model.edges)
    )
    lines = [("True graph", "Recovered graph")]
    for edge in sorted(real | found):
        left = f"  {edge}  {real[edge]:+.2f}" if edge in real else "  (no such edge)"
        lines.append((left, f"  {edge}  {found[edge]:+.2f}" if edge in found else "  (missed)"))
    width = max(len(left) for left, _ in lines) + 6
    tally = (
        f"Recovered {len(real.keys() & found)} of {len(real)} true edges, "
        f"and {len(found.keys() - real)} false."
    )
    return "\n".join([*(left.ljust(width) + right for left, right in lines), tally])
