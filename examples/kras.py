"""Section 4.3 of Squires et al. (2023): latents from KRAS variants, tested in lung cancer patients.

FOLDER holds the four A549 KRAS files of GEO GSE161824 and the two TCGA-LUAD files named below;
docs/examples.md says where to get them. This script has been run only on simulated files in their
layout, never on the real ones.
"""

from pathlib import Path

import click

import unbraid as ub
from unbraid.model.export import write_results

SCREEN = "GSE161824_A549_KRAS"
# A synonymous variant, such as K88K, has the same amino acid before and after.
NOT_INTERVENTIONS = ["unassigned", "multiple", r"re:([A-Z])\d+\1"]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--gene-map", type=FILE, required=True, help="Gene symbols beside Ensembl ids.")
@click.option("--genes", type=FILE, help="A gene list or GMT set to choose the genes from.")
@click.option("--n-genes", default=83, show_default=True, help="Keep this many, the most variable.")
@click.option("--paper", is_flag=True, help="The paper's algorithm, with a latent a variant.")
@click.option("-o", "--output", type=click.Path(path_type=Path), default="results/kras")
def main(folder, gene_map, genes, n_genes, paper, output):
    experiment = ub.read(
        folder / f"{SCREEN}.processed.matrix.mtx.gz",  # the files of names are found beside it
        labels=folder / f"{SCREEN}.variants2cell.csv.gz",
        context="variant",
        control="WT",
        exclude=NOT_INTERVENTIONS,
        features=genes,
        n_variable=n_genes,
        normalize="none",  # the matrix is already processed
    )
    as_published = {"method": "projection", "n_latents": len(experiment.contexts) - 1}
    model = ub.fit_latent(experiment, **(as_published if paper else {}))
    write_results(model, output)
    print(model, end="\n\n")

    # The summary says so if the table turns out to need `log=True`.
    survival = ub.survival.analyze(
        model,
        folder / "TCGA-LUAD.htseq_fpkm.tsv.gz",
        folder / "TCGA-LUAD.survival.tsv",
        time="OS.time",
        event="OS",
        gene_map=gene_map,
    )
    survival.write(output)
    print(survival)


if __name__ == "__main__":
    main()
