"""The options of `unbraid.read`, which every command that reads an experiment takes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unbraid.cli.options import PATH, POSITIVE, given, names, together

if TYPE_CHECKING:
    from unbraid.experiment.experiment import Experiment

data = click.argument("source", metavar="DATA...", nargs=-1, required=True, type=PATH)

text_format = together(
    click.option("--encoding", metavar="NAME", help="Of text files, if it is not recognised."),
    click.option("--delimiter", metavar="CHAR", help="Of text files, likewise; or 'tab'."),
    click.option("--decimal", type=click.Choice([".", ","]), help="Of text files, likewise."),
)

# How to get at the rows, whether to fit them or to score them.
row_options = together(
    click.option("--layer", metavar="NAME", help="An AnnData layer, or 'raw', in place of X."),
    click.option(
        "--feature-names",
        metavar="COL",
        help="The column of var, or of a table of results, that names features.",
    ),
    click.option("--drop-nonfinite", is_flag=True, help="Do without rows that hold NaN or inf."),
    text_format,
    click.option("--sheet", metavar="NAME", help="Of a workbook."),
    click.option("--scheduler", "client", metavar="ADDRESS", help="Run on this Dask cluster."),
)

_read_options = together(
    data,
    click.option("--context", metavar="COL", help="The column of labels."),
    click.option(
        "--guides",
        metavar="FILE|KEY",
        help="In place of --context, a table of rows x guides: a file, an obsm key, a modality, "
        "a type of feature or a pattern for columns.",
    ),
    click.option("--min-guide-umis", type=POSITIVE, help="The least count that is a call [5]."),
    names("--control", "LABEL", "The control, or several to pool. By default it is found."),
    names("--features", "NAME", "The features to use, or a file of them (a list or GMT)."),
    click.option("--gene-set", metavar="NAME", help="The set to take from a GMT file."),
    click.option("--n-variable", type=POSITIVE, help="Keep this many, the most variable."),
    click.option(
        "--keep-targets/--no-keep-targets",
        default=None,
        help="Also keep features that a context aims at [unless --n-variable is given].",
    ),
    names("--exclude", "LABEL", "Contexts to leave out, by name or pattern such as 'NT-*'."),
    names("--ignore", "COL", "Columns to leave out, by name or pattern."),
    click.option(
        "--normalize",
        type=click.Choice(["auto", "none", "log", "log1p", "counts"]),
        help="By default, counts if the data are raw counts, else none.",
    ),
    names("--batch", "COL", "Columns of batches, whose shifts are removed."),
    names("--covariates", "COL", "Columns, numeric or categorical, whose effects are removed."),
    click.option("--depth", metavar="COL", help="Each row's whole depth, for a panel of genes."),
    click.option("--replicate", metavar="COL", help="The column of wells, donors or animals."),
    click.option(
        "--targets",
        metavar="COL|FILE",
        help="What each context aims at: a column of the data or of var, or a table of labels and "
        "targets. By default a label that names a feature aims at it.",
    ),
    click.option(
        "--separator",
        metavar="TEXT",
        help="What joins the parts of a combination, or '' to keep labels whole [+ or |].",
    ),
    click.option("--labels", type=PATH, metavar="FILE", help="A table of row names and labels."),
    names("--missing-label", "LABEL", "Labels that mean unknown, besides empty, NA and NaN."),
    row_options,
)


def read_options(command: Callable[..., None]) -> Any:
    """Add the options of `read`, and hand them to the command together, as `reading`."""

    @wraps(command)
    def gathered(**options: Any) -> None:
        command(reading={name: options.pop(name) for name in own}, **options)

    own = [param.name for param in click.command()(_read_options(lambda: None)).params]
    return _read_options(gathered)


def inputs_of(reading: Mapping[str, Any]) -> list[object]:
    """Everything among the options that may be a file."""
    tables = [reading[option] for option in ("labels", "guides", "targets")]
    return [*reading["source"], *tables, *(reading["features"] or ())]


def source_of(paths: tuple[Path, ...]) -> Path | list[Path]:
    return paths[0] if len(paths) == 1 else list(paths)


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """A Dask client that is closed afterwards, or None."""
    from unbraid.rows.passes import connect

    client = connect(address)
    try:
        yield client
    finally:
        if client is not None:
            client.close()


@contextmanager
def experiment_of(reading: Mapping[str, Any]) -> Iterator["Experiment"]:
    from unbraid.experiment.read import read

    options = given(reading)
    options["source"] = source_of(reading["source"])
    # One name goes as itself, so that the report's settings read as they would from Python.
    options |= {k: v[0] for k, v in options.items() if isinstance(v, list) and len(v) == 1}
    with connected(reading["client"]) as client:
        yield read(**options | {"client": client})
