"""`unbraid screen` and `effects`: what each context does, and the whole analysis at once."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unbraid.base.errors import InputError
from unbraid.base.outputs import ANNOTATED, EFFECT_FILES, REPORT, SCREEN_FILES
from unbraid.cli.command import Command, respelled, show, tell
from unbraid.cli.fit import (
    TABLES,
    confounded_options,
    latent_options,
    sets_for,
    shared_options,
)
from unbraid.cli.options import given, output_folder
from unbraid.cli.output import check_folder
from unbraid.cli.reading import experiment_of, inputs_of, read_options

if TYPE_CHECKING:
    from unbraid.model.screen import ScreenResults

_format = click.option(
    "--format",
    type=click.Choice(["csv", "parquet"]),
    default="csv",
    help="Of the table of effects, which has a row for each context and feature [csv].",
)


@click.command(cls=Command)
@read_options
@output_folder
@latent_options
@confounded_options
@shared_options
@_format
@click.option("--annotate", is_flag=True, help="Also write an .h5ad DATA with the results in it.")
def screen(
    output: Path,
    reading: dict[str, Any],
    gene_sets: Path | None,
    format: str,
    annotate: bool,
    **options: Any,
) -> None:
    """Analyse a whole screen: effects, programmes and gene network.

    DATA is one table, .h5ad, .h5mu, .zarr or 10x folder with a column of labels (--context) or a
    table of guides (--guides); or several tables, each one context named after its file; or a long
    table of results, such as DESeq2's. A part that cannot run says why, and the others still do.
    """
    files = [*SCREEN_FILES, *[ANNOTATED] * annotate]
    check_folder(output, files, [*inputs_of(reading), gene_sets])
    if annotate and [path.suffix.lower() for path in reading["source"]] != [".h5ad"]:
        raise InputError("`annotate` needs one .h5ad. For other data, use `unbraid apply`.")
    from dataclasses import replace

    from unbraid.base.files import all_or_nothing
    from unbraid.fit.screen import screen

    with experiment_of(reading) as experiment:
        sets = sets_for(gene_sets, experiment)
        found = screen(experiment, **given(options))
    del experiment  # with any rows that it holds
    found = replace(found, skipped={part: respelled(why) for part, why in found.skipped.items()})
    with all_or_nothing(output, replacing=SCREEN_FILES) as new:
        found.write(new, gene_sets=sets, format=format)
        if annotate:
            _write_annotated(found, reading["source"][0], new / ANNOTATED)
    show(found, **TABLES)
    tell(f"\nWrote the tables and models to {output}. Open {output / REPORT}.")


@click.command(cls=Command)
@read_options
@output_folder
@_format
def effects(output: Path, reading: dict[str, Any], format: str) -> None:
    """Estimate what each context does to each feature.

    No model is fitted. DATA is as for `unbraid screen`.
    """
    check_folder(output, EFFECT_FILES, inputs_of(reading))
    from unbraid.experiment.effects import effects
    from unbraid.model.export import write_effects

    with experiment_of(reading) as experiment:
        found = effects(experiment)
    write_effects(found, output, format=format)
    show(found)
    tell(f"\nWrote effects.{format} and effects_by_context.csv to {output}.")


def _write_annotated(found: "ScreenResults", source: Path, path: Path) -> None:
    """A failure here must not cost the other results."""
    import anndata

    cells = anndata.read_h5ad(source, backed="r")
    try:
        found.annotate(cells)
        cells.write_h5ad(path)
    except InputError as error:
        tell(f"{ANNOTATED} was not written. {error}")
    finally:
        cells.file.close()
