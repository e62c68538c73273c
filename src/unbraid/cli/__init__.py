"""The command line. Each command imports what it needs when it runs, so that help is instant."""

import click

from unbraid.base.version import __version__
from unbraid.cli.demo import demo
from unbraid.cli.fit import check, confounded, latent
from unbraid.cli.screen import effects, screen
from unbraid.cli.simulate import simulate
from unbraid.cli.use import apply, survival


@click.group(
    commands=[demo, screen, effects, latent, confounded, check, apply, survival, simulate],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="unbraid")
def main() -> None:
    """Find hidden variables and causal graphs in intervention experiments.

    New here? Run `unbraid demo`. Then give your own data to `screen`, which runs `effects`,
    `latent` and `confounded` together.
    """
