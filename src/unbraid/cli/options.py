"""Kinds of option that several commands share. Defaults live in the library, not here."""

import csv
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]


class _Count(click.IntRange):
    name = "whole number"

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return "N"


class _Share(click.FloatRange):
    name = "number"

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return "X"


# Whether a path exists is the library's to say, so that there is one message for it.
PATH = click.Path(path_type=Path, readable=False)
COUNT, POSITIVE = _Count(0), _Count(1)
SHARE = _Share(0, 1, min_open=True, max_open=True)
FRACTION = _Share(0, 1)

seed = click.option("--seed", type=COUNT, default=0, help="Of every random choice [0].")
output_folder = click.option(
    "--output", "-o", type=PATH, required=True, metavar="DIR", help="The folder for the results."
)


def together(*decorators: Decorator) -> Decorator:
    """One decorator that adds all the options, in the order given."""

    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def names(flag: str, metavar: str, description: str) -> Decorator:
    """An option that takes a list: repeated, or with commas. Double quotes protect a comma."""

    def split(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
        return [name for value in values for name in _listed(value)] or None

    return click.option(
        flag, multiple=True, callback=split, metavar=f"{metavar},...", help=description
    )


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were typed."""
    return {name: value for name, value in options.items() if value is not None}


def _listed(value: str) -> list[str]:
    if not value or value.startswith("re:"):  # a regular expression keeps its commas
        return [value]
    rows = csv.reader(value.splitlines(), skipinitialspace=True)
    return [name for row in rows for name in row if name]
