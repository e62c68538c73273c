"""`unbraid apply` and `unbraid survival`: a saved model on new data."""

from pathlib import Path
from typing import Any

import click

from unbraid.base.errors import InputError, counted
from unbraid.cli.command import Command, show, tell
from unbraid.cli.options import PATH, SHARE, given, names, output_folder
from unbraid.cli.output import check_file, check_folder
from unbraid.cli.reading import connected, data, row_options, source_of, text_format

SURVIVAL_FILES = (
    "survival.csv",
    "survival_genes.csv",
    "survival_scores.csv",
    "forest.svg",
    "kaplan_meier.svg",
    "survival_graph.svg",
)


@click.command(cls=Command)
@click.argument("model", type=PATH)
@data
@click.option("--output", "-o", type=PATH, required=True, metavar="FILE", help="CSV or Parquet.")
@click.option("--check/--no-check", default=None, help="Refuse data on another scale [yes].")
@row_options
def apply(model: Path, source: tuple[Path, ...], output: Path, **options: Any) -> None:
    """Score each row of DATA on a saved MODEL's hidden variables."""
    if not output.name.endswith((".csv", ".csv.gz", ".parquet")):
        raise InputError(f"Scores are written as .csv, .csv.gz or .parquet, so rename {output}.")
    check_file(output, [model, *source])
    from unbraid.model.load import load
    from unbraid.report.spreadsheet import write_rows

    fitted = load(model)
    with connected(options["client"]) as client:
        chosen = given(options | {"client": client})
        rows = write_rows(fitted.transform_blocks(source_of(source), **chosen), output)
    tell(f"Wrote {counted(len(fitted.readout), 'score')} for {counted(rows, 'row')} to {output}.")


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.argument("expression", type=PATH)
@click.argument("outcomes", type=PATH)
@click.option(
    "--time",
    required=True,
    multiple=True,
    metavar="COL,...",
    help="The column of follow-up times; or two, if events and the censored are timed apart.",
)
@click.option("--event", required=True, metavar="COL", help="1 for an event, 0 for censoring.")
@click.option("--event-value", metavar="VALUE", help="The value that is an event, if not 1.")
@click.option("--patient", metavar="COL", help="The column that says whose sample a row is.")
@names("--covariates", "COL", "Columns of OUTCOMES to adjust for.")
@click.option(
    "--gene-map", type=PATH, metavar="FILE", help="The model's names beside the cohort's."
)
@click.option("--log", is_flag=True, help="Take log(1 + x) first, for FPKM, TPM or counts.")
@click.option("--fdr", type=SHARE, metavar="RATE", help="False discovery rate [0.1].")
@text_format
@output_folder
def survival(model: Path, expression: Path, outcomes: Path, output: Path, **options: Any) -> None:
    """Test a saved MODEL's hidden variables against survival.

    EXPRESSION has samples x genes or genes x samples, and OUTCOMES a row a sample or patient. They
    may be the same file.
    """
    check_folder(output, SURVIVAL_FILES, [model, expression, outcomes, options["gene_map"]])
    from unbraid.model.load import load
    from unbraid.survival import analyze

    result = analyze(load(model), expression, outcomes, **given(options))
    result.write(output)
    show(result, latents="survival.csv")
    tell(f"\nWrote {', '.join(SURVIVAL_FILES)} to {output}.")
