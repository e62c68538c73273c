"""Redraw the README's picture: the top of the report on the screen of Papalexi et al. (2021).

Needs Playwright, and Chromium on PATH.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import pandas as pd
from playwright.sync_api import sync_playwright

import unbraid as ub

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "report.png"
WIDTH = 1120


@click.command(help=__doc__)
@click.argument("table", type=click.Path(exists=True, dir_okay=False))
@click.option("-o", "--output", type=click.Path(dir_okay=False), default=PICTURE)
def main(table, output):
    if not (chromium := shutil.which("chromium")):
        raise click.ClickException("Chromium is not on PATH.")
    cells = pd.read_csv(table).drop(columns=["grna", "grna_frac"])
    model = ub.fit_latent(
        ub.read(cells, context="target", control="non-targeting", batch="bio_rep")
    )
    with TemporaryDirectory() as folder, sync_playwright() as driver:
        report = Path(folder) / "report.html"
        model.report(report)
        browser = driver.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": WIDTH, "height": 900}, device_scale_factor=1.5)
        page.goto(report.as_uri())
        first_panel = page.locator(".panels svg").first.bounding_box()
        height = first_panel["y"] + first_panel["height"] + 20
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": height}
        page.screenshot(path=output, full_page=True, clip=clip)
    click.echo(output)


if __name__ == "__main__":
    main()
