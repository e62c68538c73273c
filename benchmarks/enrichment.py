"""`model.enrichment` on a simulated screen: planted sets, random sets, and gseapy's p-values.

Needs gseapy.
"""

import time

import click
import gseapy
import numpy as np

import unbraid as ub
from unbraid.model.enrichment import leading_features


@click.command(help=__doc__)
@click.option("--random-sets", default=1000)
@click.option("--seed", default=0)
def main(random_sets, seed):
    truth = ub.simulate.cells(seed=seed)
    model = ub.fit_latent(truth.sample(seed=seed).experiment())
    planted = {name: list(column.index[column != 0]) for name, column in truth.loadings.items()}
    rng = np.random.default_rng(seed)
    random = {
        f"random {k}": rng.choice(model.features, rng.integers(15, 200), replace=False).tolist()
        for k in range(random_sets)
    }
    sets, findings = planted | random, model.findings()
    model.enrichment(planted)  # imports what it needs

    start = time.process_time()
    table = model.enrichment(sets)
    ours, start = time.process_time() - start, time.process_time()
    theirs = {
        name: gseapy.enrich(
            list(leading_features(findings, name).index), sets, background=model.features
        ).results.set_index("Term")["P-value"]
        for name in model.nodes
    }
    peer = time.process_time() - start

    by_pair = table.set_index(["latent", "gene_set"])["p_value"]
    ratios = np.concatenate([by_pair[name][p.index] / p for name, p in theirs.items()])
    best = table.groupby("latent")["gene_set"].first()
    right = sum(best[k] in truth.loadings.columns[list(truth.hits.get(k, ()))] for k in model.nodes)
    null = table[table["gene_set"].isin(random)]
    click.echo(f"Its own planted set comes first for {right} of {len(model.nodes)} latents.")
    click.echo(
        f"Random sets: {(null['p_value'] < 0.05).mean():.1%} of p-values under 0.05, "
        f"{(null['p_value'] < 0.001).mean():.2%} under 0.001."
    )
    click.echo(f"gseapy: {len(ratios):,} p-values agree to {np.abs(ratios - 1).max():.1e}.")
    click.echo(f"CPU seconds: {ours:.2f}, and {peer:.2f} for gseapy.")


if __name__ == "__main__":
    main()
