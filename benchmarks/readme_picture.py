"""Redraw the pictures of the README and the tutorial, from the screen of Papalexi et al. (2021).

Needs Playwright, and Chromium on PATH.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from playwright.sync_api import sync_playwright

import unbraid as ub

IMAGES = Path(__file__).parents[1] / "docs" / "images"
WIDTH = 1120
# Without these, the heat map and the graph follow the headline, and fit one picture.
PROSE_AND_TABLES = ".opening, .guide, .table, .facts, .save { display: none !important }"
# Each picture's place in the report, and the element at whose foot it ends.
PICTURES = {
    "report.png": ("", "#latent"),
    "perturbation.png": ("#context/JAK2", "#view .pictures"),
    "edge.png": ("#latent-edge/STAT1 → IRF1", "#view .pictures"),
}


@click.command(help=__doc__)
@click.argument("table", type=click.Path(exists=True, dir_okay=False))
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), default=IMAGES)
def main(table, output):
    if not (chromium := shutil.which("chromium")):
        raise click.ClickException("Chromium is not on PATH.")
    experiment = ub.read(
        table, context="target", control="non-targeting", batch="bio_rep", ignore="grna_frac"
    )
    with TemporaryDirectory() as folder, sync_playwright() as driver:
        report = Path(folder) / "report.html"
        ub.screen(experiment).report(report)
        browser = driver.chromium.launch(executable_path=chromium)
        for name, (view, last) in PICTURES.items():
            page = browser.new_page(viewport={"width": WIDTH, "height": 900})
            page.goto(report.as_uri() + view)
            page.add_style_tag(content=PROSE_AND_TABLES)
            foot = page.locator(last).bounding_box()
            clip = {"x": 0, "y": 0, "width": WIDTH, "height": foot["y"] + foot["height"] + 10}
            page.screenshot(path=output / name, full_page=True, clip=clip)
            click.echo(output / name)


if __name__ == "__main__":
    main()
