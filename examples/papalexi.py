"""A CRISPR screen, from counts through an .h5ad file to a report and annotated cells.

TABLE is the screen of Papalexi et al. (2021, GEO GSE153056) as a CSV file: a row a cell, with the
columns target, grna, grna_frac and bio_rep, and then a column of raw counts for each gene.
"""

import subprocess
import sys
from pathlib import Path

import anndata
import click
import pandas as pd
from scipy import sparse

import unbraid as ub

METADATA = ["target", "grna", "grna_frac", "bio_rep"]


@click.command(help=__doc__)
@click.argument("table", type=click.Path(exists=True, dir_okay=False))
@click.option("-o", "--output", type=click.Path(path_type=Path), default="results/papalexi")
def main(table, output):
    # If you already have an .h5ad of counts, this step is done.
    cells = pd.read_csv(table).rename(index="cell{}".format)
    counts = cells.drop(columns=METADATA)
    genes = pd.DataFrame(index=counts.columns)
    adata = anndata.AnnData(sparse.csr_matrix(counts), cells[METADATA], genes)
    output.mkdir(parents=True, exist_ok=True)
    adata.write_h5ad(screen := output / "screen.h5ad")

    options = ["--context", "target", "--control", "non-targeting", "--batch", "bio_rep"]
    command = [sys.executable, "-m", "unbraid", "screen", screen, *options, "-o", output]
    # With --annotate, cells' scores and genes' effects go where scanpy's plots find them.
    subprocess.run([*command, "--annotate"], check=True)

    model = ub.load(output / "latent" / "model.json")
    interferon = model.targets["JAK2"]
    knockouts = [label for label, latent in model.targets.items() if latent == interferon]
    print(f"\nKnockouts that hit the same latent as JAK2: {', '.join(knockouts)}")


if __name__ == "__main__":
    main()
