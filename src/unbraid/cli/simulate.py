"""`unbraid simulate`: an experiment, and the truth behind it."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unbraid.cli.command import Command, tell
from unbraid.cli.options import (
    COUNT,
    FRACTION,
    PATH,
    POSITIVE,
    Decorator,
    given,
    names,
    output_folder,
    seed,
    together,
)
from unbraid.cli.output import check_folder

if TYPE_CHECKING:
    import pandas as pd

    from unbraid.simulate import ConfoundedTruth, LatentTruth
    from unbraid.simulate.screen import Screen

TRUTH_FILES = ("true_edges.csv", "true_targets.csv", "true_hidden.csv")
ROW_FILES = ("simulated.csv", *TRUTH_FILES)
COUNT_FILES = ("simulated.h5ad", *TRUTH_FILES, "true_effects.csv")

_row_options = together(
    click.option("--rows", "-n", type=POSITIVE, default=1000, help="Rows a context [1000]."),
    click.option("--misfit", is_flag=True, help="Distort the rows, so that no model fits them."),
    seed,
    output_folder,
)
_count_options = together(
    click.option("--rows", "-n", type=POSITIVE, help="Cells a guide; all the cells if pooled."),
    seed,
    output_folder,
)
_n_features = click.option("--n-features", type=POSITIVE, help="Measured features.")
_shift = click.option("--shift", type=float, help="How far a context moves its target's mean.")
_density = click.option("--density", type=FRACTION, help="The chance of each edge.")
_cut = click.option("--cut", type=FRACTION, help="The share of its parents that a target loses.")
_degree = click.option("--degree", type=click.FloatRange(0), help="Mean edges at a feature [2.5].")
_n_confounders = click.option("--n-confounders", type=COUNT, help="Hidden confounders [3].")
_latent_options = together(
    click.option("--n-latents", type=POSITIVE, help="Hidden variables."),
    _n_features,
    _density,
    click.option("--guides", type=POSITIVE, help="Contexts on each latent."),
    click.option("--n-inert", type=COUNT, help="Further contexts that hit no latent."),
    click.option("--n-double", type=COUNT, help="Further contexts that each hit two latents."),
    click.option("--n-nuisance", type=COUNT, help="Factors that are the same in every context."),
)


def _variant(*variants: str) -> Decorator:
    """Names are typed without their commas, and with dashes for their spaces."""
    typed = {name.replace(" ", "-").replace(",", ""): name for name in variants}
    return click.option(
        "--variant",
        type=click.Choice(list(typed)),
        callback=lambda _, __, value: typed.get(value),
        help="The variant of the protocol [plain].",
    )


@click.group()
def simulate() -> None:
    """Write a simulated experiment and its truth."""


@simulate.command("cells", cls=Command)
@_variant(
    "plain",
    "half cut",
    "pure shifts",
    "no edges",
    "own genes",
    "shared genes",
    "doubles",
    "pooled",
    "many guides",
    "genome-wide",
)
@_latent_options
@_cut
@click.option("--depth", type=POSITIVE, help="A cell's median number of counts.")
@_count_options
def simulate_cells(rows: int | None, output: Path, **options: Any) -> None:
    """A count screen of gene programmes."""
    check_folder(output, COUNT_FILES)
    from unbraid.simulate import cells

    truth = cells(**given(options))
    _write_counts(truth, _hit_names(truth.hits), rows, options["seed"], output)


@simulate.command("network", cls=Command)
@_variant("plain", "drift", "off target", "1,000 genes")
@click.option("--n-genes", type=POSITIVE, help="Genes in the network, each knocked down.")
@click.option("--n-bystanders", type=COUNT, help="Further genes, with no edge.")
@click.option("--guides", type=POSITIVE, help="Guides a gene.")
@_degree
@_n_confounders
@_count_options
def simulate_network(rows: int | None, output: Path, **options: Any) -> None:
    """A count screen of genes that regulate each other."""
    check_folder(output, COUNT_FILES)
    from unbraid.simulate import network

    truth = network(**given(options))
    _write_counts(truth, truth.targets, rows, options["seed"], output)


@simulate.command("planted", cls=Command)
@click.argument("counts", type=PATH)
@names("--ignore", "COL", "Columns of numbers that are not genes.")
@_density
@_cut
@_count_options
def simulate_planted(
    counts: Path, ignore: list[str] | None, rows: int | None, output: Path, **options: Any
) -> None:
    """A known graph in real cells. COUNTS is a table of unperturbed cells x genes."""
    check_folder(output, COUNT_FILES, [counts])
    from unbraid.base.names import column
    from unbraid.simulate import planted
    from unbraid.sources.tables import read_table

    table = read_table(counts)
    headings = list(table.columns)
    ignored = [headings[column(name, headings, str(counts))] for name in ignore or ()]
    # A column with no heading holds the rows' names or numbers.
    genes = table.drop(columns=["", *ignored], errors="ignore").select_dtypes("number")
    truth = planted(genes, **given(options))
    _write_counts(truth, _hit_names(truth.hits), rows, options["seed"], output)


@simulate.command("latent", cls=Command)
@click.option(
    "--protocol",
    type=click.Choice(["shrink", "grow", "screen"]),
    help="Interventions shrink or grow their target's noise, or mimic a screen [shrink].",
)
@_latent_options
@click.option("--interventions", type=click.Choice(["perfect", "soft"]), help="[perfect]")
@click.option("--n-unhit", type=COUNT, help="Latents that no context hits.")
@click.option("--noise", type=click.FloatRange(0), help="Measurement noise over signal.")
@_shift
@_row_options
def simulate_latent(rows: int, misfit: bool, output: Path, **options: Any) -> None:
    """Interventions on hidden variables, for `unbraid latent`."""
    check_folder(output, ROW_FILES)
    from unbraid.simulate import latent

    _write_rows(latent(**given(options)), rows, misfit, options["seed"], output)


@simulate.command("chain", cls=Command)
@click.option(
    "--kept",
    type=FRACTION,
    multiple=True,
    help="The share of its target's parent that a context keeps. Repeat it for more guides [0.3].",
)
@_row_options
def simulate_chain(
    kept: tuple[float, ...], rows: int, misfit: bool, seed: int, output: Path
) -> None:
    """Four latents in a line, which contexts cut only in part."""
    check_folder(output, ROW_FILES)
    from unbraid.simulate import chain

    _write_rows(chain(**given({"kept": kept or None}), seed=seed), rows, misfit, seed, output)


@simulate.command("confounded", cls=Command)
@_n_features
@_n_confounders
@click.option(
    "--interventions", type=click.Choice(["do", "stochastic", "knock-down", "shift"]), help="[do]"
)
@_degree
@click.option("--cycles", is_flag=True, help="Allow feedback.")
@click.option("--n-intervened", type=COUNT, help="Features that get a context [all].")
@_shift
@_row_options
def simulate_confounded(rows: int, misfit: bool, output: Path, **options: Any) -> None:
    """Interventions on measured features, for `unbraid confounded`."""
    check_folder(output, ROW_FILES)
    from unbraid.simulate import confounded

    _write_rows(confounded(**given(options)), rows, misfit, options["seed"], output)


def edge_list(adjacency: Any, names: list[str]) -> "pd.DataFrame":
    """The nonzeros of a matrix in which row causes column."""
    import numpy as np
    import pandas as pd

    weights = np.asarray(adjacency)
    edges = [(names[i], names[j], weights[i, j]) for i, j in np.argwhere(weights)]
    return pd.DataFrame(edges, columns=["cause", "effect", "weight"])


def _hit_names(hits: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[str, ...]]:
    return {label: tuple(f"z{node}" for node in nodes) for label, nodes in hits.items()}


def _write_rows(
    truth: "LatentTruth | ConfoundedTruth", rows: int, misfit: bool, seed: int, output: Path
) -> None:
    from unbraid import simulate
    from unbraid.base.files import all_or_nothing
    from unbraid.report.spreadsheet import write_rows

    # Another stream than the one that drew the model.
    sample = truth.sample(rows, seed + 1)
    sample = simulate.misfit(sample, seed) if misfit else sample
    targets: Mapping[str, tuple[str, ...]]
    if isinstance(truth, simulate.LatentTruth):
        command, nodes, targets = "latent", list(sample.latents.columns), _hit_names(truth.hits)
    else:
        command, nodes, targets = "confounded", list(truth.features), truth.targets
    with all_or_nothing(output) as folder:
        write_rows([sample.table.set_index("context")], folder / ROW_FILES[0])
        _write_truth(edge_list(truth.adjacency, nodes), targets, sample.latents, folder)
    reading = {"context": "context", "control": truth.control}
    _advise(command, len(sample.table), output / ROW_FILES[0], reading)


def _write_counts(
    truth: "Screen",
    targets: Mapping[str, tuple[str, ...]],
    rows: int | None,
    seed: int,
    output: Path,
) -> None:
    from unbraid.base.files import all_or_nothing
    from unbraid.report.spreadsheet import write_rows

    with all_or_nothing(output) as folder:
        cells = truth.write(folder / COUNT_FILES[0], rows, seed)
        edges = edge_list(truth.adjacency, list(truth.adjacency.columns))
        hidden = cells.latents.assign(responds=cells.responds.astype("float32"))
        _write_truth(edges, targets, hidden, folder)
        write_rows([truth.log_fold_changes.rename_axis("context")], folder / COUNT_FILES[-1])
    _advise(
        "screen",
        len(cells),
        output / COUNT_FILES[0],
        cells.reading,
    )


def _write_truth(
    edges: "pd.DataFrame",
    targets: Mapping[str, tuple[str, ...]],
    hidden: "pd.DataFrame",
    folder: Path,
) -> None:
    import pandas as pd

    from unbraid.report.spreadsheet import write_rows, write_table

    true_edges, true_targets, true_hidden = (folder / name for name in TRUTH_FILES)
    pairs = [(label, name) for label, hit in targets.items() for name in hit]
    write_table(edges, true_edges)
    write_table(pd.DataFrame(pairs, columns=["context", "target"]), true_targets)
    write_rows([hidden], true_hidden)


def _advise(command: str, rows: int, data: Path, reading: Mapping[str, str]) -> None:
    options = [word for name, value in reading.items() for word in (f"--{name}", value)]
    line = ["unbraid", command, str(data), *options, "-o", str(data.parent / "results")]
    tell(
        f"Wrote {rows:,} rows and their truth to {data.parent}. Fit them with:\n"
        f"  {shlex.join(line)}"
    )
