"""Recover the red and blue lamp settings of a real light tunnel from its six light sensors.

ARCHIVE is lt_interventions_standard_v1.zip (Gamella, Peters and Bühlmann 2025, CC BY 4.0), from
https://causalchamber.s3.eu-central-1.amazonaws.com/downloadables/lt_interventions_standard_v1.zip
"""

import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import click
import pandas as pd

import unbraid as ub

SENSORS = ["ir_1", "vis_1", "ir_2", "vis_2", "ir_3", "vis_3"]
CONTROL = "uniform_reference"
LAMPS = {"red": "uniform_red_mid", "blue": "uniform_blue_mid"}


@click.command(help=__doc__)
@click.argument("archive", type=click.Path(exists=True, dir_okay=False))
@click.option("-o", "--output", type=click.Path(path_type=Path), default="results/light-tunnel")
def main(archive, output):
    with ZipFile(archive) as zipped:
        members = [
            f"lt_interventions_standard_v1/{name}.csv" for name in (CONTROL, *LAMPS.values())
        ]
        files = [zipped.extract(member, output) for member in members]

    # Each file is a context. The fit sees the sensors, and never the settings recorded beside them.
    options = ["--control", CONTROL, "--features", ",".join(SENSORS), "-o", output]
    subprocess.run([sys.executable, "-m", "unbraid", "latent", *files, *options], check=True)

    model = ub.load(output / "model.json")
    rows = pd.read_csv(files[0])
    scores = model.transform(rows[SENSORS])
    print("\nCorrelation of each latent with the recorded setting, in the control:")
    for lamp, context in LAMPS.items():
        print(f"  {lamp}: {scores[model.targets[context]].corr(rows[lamp]):.3f}")


if __name__ == "__main__":
    main()
