"""`unbraid latent`, `confounded` and `check`: from data files to a fit."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unbraid.base.outputs import MODEL_FILES, REPORT
from unbraid.cli.command import Command, show, tell
from unbraid.cli.options import COUNT, PATH, POSITIVE, SHARE, given, output_folder, seed, together
from unbraid.cli.output import check_file, check_folder
from unbraid.cli.reading import experiment_of, inputs_of, read_options

if TYPE_CHECKING:
    from unbraid.experiment.experiment import Experiment
    from unbraid.model.base import Model
    from unbraid.model.enrichment import GeneSets

FILES = (*MODEL_FILES, REPORT)
# The file that holds each table that a model's summary may name.
TABLES = {
    "edges": "edges.csv",
    "loadings": "loadings.csv",
    **dict.fromkeys(["latents", "confounders", "confounder_moves", "off_targets"], REPORT),
    "total_effects": "the report's table of total effects",
}

_fdr = click.option("--fdr", type=SHARE, help="False discovery rate over contexts [0.01].")
_method_help = "The more accurate default, or the paper's algorithm."
latent_options = together(
    click.option(
        "--interventions",
        type=click.Choice(["auto", "perfect", "soft"]),
        help="Whether a context cuts its target from its causes: in any degree, wholly, or not "
        "but changes how they act [auto].",
    ),
    click.option("--n-latents", type=POSITIVE, help="By default, as many as the data show."),
)
confounded_options = together(
    click.option(
        "--infer-targets", is_flag=True, help="Find the target of each context that names none."
    ),
    click.option("--n-confounders", type=COUNT, help="By default, as many as the data show."),
    click.option("--cycles", is_flag=True, help="Allow feedback loops among features."),
)
shared_options = together(
    _fdr,
    click.option(
        "--bootstrap", type=COUNT, help="Refits that give each edge and grouping a frequency."
    ),
    seed,
    click.option(
        "--gene-sets", type=PATH, metavar="FILE", help="A GMT file of sets to test for enrichment."
    ),
)


@click.command(cls=Command)
@read_options
@output_folder
@click.option("--method", type=click.Choice(["likelihood", "projection"]), help=_method_help)
@latent_options
@click.option("--gamma", type=SHARE, help="The projection method's rank threshold [0.99].")
@shared_options
def latent(output: Path, reading: dict[str, Any], gene_sets: Path | None, **options: Any) -> None:
    """Find the hidden variables that were hit, and their graph.

    DATA is as for `unbraid screen`.
    """
    check_folder(output, FILES, [*inputs_of(reading), gene_sets])
    from unbraid.fit.latent.fit import fit_latent

    with experiment_of(reading) as experiment:
        sets = sets_for(gene_sets, experiment)
        model = fit_latent(experiment, **given(options))
        _finish(model, experiment, output, sets)


@click.command(cls=Command)
@read_options
@output_folder
@click.option("--method", type=click.Choice(["likelihood", "tensor"]), help=_method_help)
@confounded_options
@shared_options
@click.option(
    "--decomposition",
    type=click.Choice(["als", "power", "dense-als"]),
    help="Tensor method: how cumulants are decomposed [als].",
)
@click.option("--joint/--no-joint", default=None, help="Tensor method: refine jointly [yes].")
@click.option(
    "--matching-penalty",
    type=click.FloatRange(0),
    metavar="X",
    help="Tensor method: the weight on keeping columns matched [0].",
)
@click.option(
    "--cut",
    type=click.FloatRange(0),
    metavar="X",
    help="Tensor method: the smallest edge, in standard deviations [0.05].",
)
def confounded(
    output: Path, reading: dict[str, Any], gene_sets: Path | None, **options: Any
) -> None:
    """Find direct effects among features, despite confounders.

    DATA is as for `unbraid screen`.
    """
    check_folder(output, FILES, [*inputs_of(reading), gene_sets])
    from unbraid.fit.confounded.fit import fit_confounded

    with experiment_of(reading) as experiment:
        sets = sets_for(gene_sets, experiment)
        model = fit_confounded(experiment, **given(options))
        _finish(model, experiment, output, sets)


@click.command(cls=Command)
@read_options
@click.option("--output", "-o", type=PATH, metavar="FILE", help="Also write the table as CSV.")
@_fdr
def check(output: Path | None, reading: dict[str, Any], **options: Any) -> None:
    """Test each context for an effect, and for having one target.

    No graph is reported. DATA is as for `unbraid screen`.
    """
    if output is not None:
        check_file(output, inputs_of(reading))
    from unbraid.base.plaintext import shortened
    from unbraid.fit.check import check
    from unbraid.report.spreadsheet import write_table

    with experiment_of(reading) as experiment:
        table = check(experiment, **given(options)).rename_axis("context")
    if output is not None:
        write_table(table, output)
    shown = table.rename(index=lambda label: shortened(label, 60)).astype({"rows": int})
    show(shown.reset_index().to_string(index=False, na_rep="-", float_format="{:.3g}".format))
    tally = table["status"].value_counts()
    show("\nContexts: " + "; ".join(f"{status}, {n:,}" for status, n in tally.items()) + ".")
    for omission in experiment.omissions:
        tell(omission.message)


def sets_for(gene_sets: Path | None, experiment: "Experiment") -> "GeneSets | None":
    from unbraid.model.enrichment import checked_sets

    return None if gene_sets is None else checked_sets(gene_sets, experiment.features)


def _finish(
    model: "Model", experiment: "Experiment", output: Path, gene_sets: "GeneSets | None"
) -> None:
    from unbraid.experiment.effects import effects
    from unbraid.model.export import write_results

    # The model holds the effects on its own features. Any other can be looked up too.
    wider = (
        effects(experiment.against(model.control))
        if "n_variable" in model.settings["read"]
        else None
    )
    write_results(model, output, effects=wider, gene_sets=gene_sets)
    show(model, **TABLES)
    tell(f"\nWrote the model and its tables to {output}. Open {output / REPORT}.")
