"""`unbraid simulate`: a table of rows, and the truth behind it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unbraid.cli.command import Command, tell
from unbraid.cli.options import COUNT, POSITIVE, SHARE, given, output_folder, seed, together
from unbraid.cli.output import check_folder

if TYPE_CHECKING:
    import pandas as pd

    from unbraid.simulate import ConfoundedTruth, LatentTruth

FILES = ("simulated.csv", "true_edges.csv", "true_targets.csv", "true_hidden.csv")

_shared = together(
    click.option("--rows", "-n", type=POSITIVE, default=1000, help="Rows a context [1000]."),
    click.option("--n-features", type=POSITIVE, help="Measured features."),
    click.option("--shift", type=float, help="How far a context moves its target's mean."),
    seed,
    output_folder,
)


@click.group()
def simulate() -> None:
    """Write a simulated experiment and its truth."""


@simulate.command("latent", cls=Command)
@click.option(
    "--protocol",
    type=click.Choice(["shrink", "grow", "screen"]),
    help="Interventions shrink or grow their target's noise, or mimic a screen [shrink].",
)
@click.option("--n-latents", type=POSITIVE, help="Hidden variables.")
@click.option("--density", type=SHARE, help="The chance of each edge.")
@click.option("--interventions", type=click.Choice(["perfect", "soft"]), help="[perfect]")
@click.option("--guides", type=POSITIVE, help="Contexts on each latent.")
@click.option("--n-inert", type=COUNT, help="Further contexts that change nothing.")
@click.option("--n-unhit", type=COUNT, help="Latents that no context hits.")
@click.option("--n-double", type=COUNT, help="Further contexts that each hit two latents.")
@click.option("--noise", type=click.FloatRange(0), help="Measurement noise over signal.")
@click.option("--n-nuisance", type=COUNT, help="Factors that are the same in every context.")
@_shared
def simulate_latent(rows: int, output: Path, **options: Any) -> None:
    """Interventions on hidden variables, for `unbraid latent`."""
    check_folder(output, FILES)
    from unbraid.simulate import latent

    truth = latent(**given(options))
    hits = [(label, f"z{node}") for label, nodes in truth.hits.items() for node in nodes]
    names = [f"z{node}" for node in range(len(truth.H))]
    _write(truth, edge_list(truth.adjacency, names), hits, rows, options["seed"], output)


@simulate.command("confounded", cls=Command)
@click.option("--n-confounders", type=COUNT, help="Hidden confounders [3].")
@click.option(
    "--interventions", type=click.Choice(["do", "stochastic", "knock-down", "shift"]), help="[do]"
)
@click.option("--degree", type=click.FloatRange(0), help="Mean edges at a feature [2.5].")
@click.option("--cycles", is_flag=True, help="Allow feedback.")
@click.option("--n-intervened", type=COUNT, help="Features that get a context [all].")
@_shared
def simulate_confounded(rows: int, output: Path, **options: Any) -> None:
    """Interventions on measured features, for `unbraid confounded`."""
    check_folder(output, FILES)
    from unbraid.simulate import confounded

    truth = confounded(**given(options))
    hits = [(label, name) for label, names in truth.targets.items() for name in names]
    edges = edge_list(truth.adjacency, list(truth.features))
    _write(truth, edges, hits, rows, options["seed"], output)


def edge_list(adjacency: Any, names: list[str]) -> "pd.DataFrame":
    """The nonzeros of a matrix in which row causes column."""
    import numpy as np
    import pandas as pd

    weights = np.asarray(adjacency)
    edges = [(names[i], names[j], weights[i, j]) for i, j in np.argwhere(weights)]
    return pd.DataFrame(edges, columns=["cause", "effect", "weight"])


def _write(
    truth: "LatentTruth | ConfoundedTruth",
    edges: "pd.DataFrame",
    hits: list[tuple[str, str]],
    rows: int,
    seed: int,
    output: Path,
) -> None:
    import pandas as pd

    from unbraid.base.files import all_or_nothing
    from unbraid.report.spreadsheet import write_rows, write_table

    # Another stream than the one that drew the model.
    sample = truth.sample(rows, seed + 1)
    targets = pd.DataFrame(hits, columns=["context", "target"])
    with all_or_nothing(output) as folder:
        data, true_edges, true_targets, true_hidden = (folder / name for name in FILES)
        write_rows([sample.table.set_index("context")], data)
        write_rows([sample.latents], true_hidden)
        write_table(edges, true_edges)
        write_table(targets, true_targets)
    command = click.get_current_context().command.name
    tell(
        f"Wrote {len(sample.table):,} rows and their truth to {output}. Fit them with:\n"
        f"  unbraid {command} {output / FILES[0]} --context context --control {truth.control} "
        f"-o {output / 'results'}"
    )
