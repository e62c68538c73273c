"""`unbraid demo`: a simulated count screen, analysed and shown beside its truth."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from unbraid.base.outputs import REPORT, SCREEN_FILES
from unbraid.base.plaintext import wrapped
from unbraid.cli.command import Command, show, tell
from unbraid.cli.options import PATH, seed
from unbraid.cli.output import check_folder
from unbraid.cli.simulate import edge_list

if TYPE_CHECKING:
    import pandas as pd

    from unbraid.model.latent import LatentModel
    from unbraid.simulate import Cells, CellsTruth

DATA = "demo_data.h5ad"
SIZES = {"n_latents": 4, "density": 0.5, "n_features": 600, "guides": 2, "n_inert": 4}


@click.command(cls=Command)
@click.option("--output", "-o", type=PATH, metavar="DIR", help="Also write data and report here.")
@seed
def demo(output: Path | None, seed: int) -> None:
    """Analyse a simulated screen, beside its truth."""
    if output is not None:
        check_folder(output, [*SCREEN_FILES, DATA])
    from unbraid.base.files import all_or_nothing
    from unbraid.fit.screen import screen
    from unbraid.simulate import cells

    truth = cells("own genes", seed=seed, **SIZES)
    sample = truth.sample(seed=seed)
    story = (
        f"A simulated CRISPRi screen: raw counts of {len(truth.features)} genes in {len(sample):,} "
        f"cells. Each of {len(truth.guides)} guides lowers the gene that it is named after, and "
        "most also switch off one of four gene programmes, which drive each other. Some cells "
        "escape their guide. The analysis is told only which cells are controls."
    )
    show("\n".join([*wrapped(story), ""]))
    found = screen(sample.experiment(), seed=seed)
    show(f"{found}\n")
    if found.latent is not None:
        show(_beside_truth(found.latent, truth, sample))
    if output is None:
        tell("\nAdd `output=DIR` to keep the data and get the report.")
        return
    with all_or_nothing(output, replacing=SCREEN_FILES) as new:
        found.write(new)
        truth.write(new / DATA, seed=seed)
    tell(
        f"\nOpen {output / REPORT} in a browser. This was the same as:\n"
        f"  unbraid screen {output / DATA} --context context --control {truth.control} -o {output}"
    )


def _beside_truth(model: "LatentModel", truth: "CellsTruth", sample: "Cells") -> str:
    import numpy as np

    from unbraid import metrics

    matched = metrics.match_latents(model, truth)
    names = [name or f"(missed z{node})" for node, name in enumerate(matched)]
    scores = model.transform(sample.to_anndata()).reset_index(drop=True)
    likeness = scores.reindex(columns=names).corrwith(sample.latents.set_axis(names, axis=1))
    # A latent's sign is a convention, so the truth is shown with the model's.
    signs = np.sign(likeness.fillna(1).to_numpy())
    true_edges = edge_list(truth.weights * np.outer(signs, signs), names)
    true, false, planted = metrics.edge_counts(model, truth)
    return "\n".join(
        [
            "THE PROGRAMMES, BESIDE THE TRUTH",
            *_two_columns(true_edges, model.edges[model.edges["identified"]]),
            f"Identified {true} of {planted} true edges, and {false} false.",
            f"{metrics.grouping_accuracy(model, truth):.0%} of guides are grouped rightly, and "
            f"cells' scores correlate {likeness.abs().fillna(0).mean():.2f} with the truth.",
        ]
    )


def _two_columns(true_edges: "pd.DataFrame", edges: "pd.DataFrame") -> list[str]:
    real, found = (
        {f"{edge['cause']} -> {edge['effect']}": edge["weight"] for edge in t.to_dict("records")}
        for t in (true_edges, edges)
    )
    lines = [("True graph", "Identified graph")]
    for edge in sorted(real | found):
        left = f"  {edge}  {real[edge]:+.2f}" if edge in real else "  (no such edge)"
        lines.append((left, f"  {edge}  {found[edge]:+.2f}" if edge in found else "  (missed)"))
    width = max(len(left) for left, _ in lines) + 6
    return [left.ljust(width) + right for left, right in lines]
