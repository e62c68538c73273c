"""The options of `read`, checked and put in one form."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unbraid.base.errors import InputError, listing
from unbraid.base.names import text
from unbraid.rows.selection import Wanted
from unbraid.sources.gene_sets import read_gene_list
from unbraid.sources.source import Request

NORMALIZATIONS = ("auto", "none", "log", "log1p", "counts")
HOLD_DATA = (
    *("source", "context", "batch", "covariates", "replicate", "depth"),
    *("guides", "targets", "labels", "feature_names"),
)


def names(value: Any) -> tuple[str, ...]:
    """One name or several, as text. A compiled pattern becomes `re:` and its source."""
    if value is None:
        return ()
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    items = value if several else [value]
    return tuple(f"re:{v.pattern}" if isinstance(v, re.Pattern) else text(v) for v in items)


def text_format(
    encoding: str | None, delimiter: str | None, decimal: str | None, sheet: str | None
) -> Request:
    delimiter = {"\\t": "\t", "tab": "\t"}.get(delimiter or "", delimiter)
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise InputError(f"`delimiter` must be one ASCII character or 'tab', not {delimiter!r}.")
    if decimal not in (None, ".", ","):
        raise InputError(f"`decimal` must be '.' or ',', not {decimal!r}.")
    try:
        encoding = encoding and codecs.lookup(encoding).name
    except LookupError:
        raise InputError(
            f"`encoding` {encoding!r} is unknown. Common ones are utf-8, utf-16 and cp1252."
        ) from None
    return Request(encoding=encoding, delimiter=delimiter, decimal=decimal, sheet=sheet)


def check(normalize: str, n_variable: int | None, separator: Any, has_depth: bool) -> None:
    if separator is not None and not isinstance(separator, str):
        raise InputError(f"`separator` must be text, such as '+', not {separator!r}.")
    if has_depth and normalize not in ("auto", "counts"):
        raise InputError(f"`depth` is for counts, but `normalize` is {normalize!r}. Leave out one.")
    if normalize not in NORMALIZATIONS:
        raise InputError(
            f"`normalize` must be one of {listing(NORMALIZATIONS)}, not {normalize!r}."
        )
    if n_variable is not None and not (isinstance(n_variable, int | np.integer) and n_variable > 0):
        raise InputError(f"`n_variable` must be a positive whole number, not {n_variable!r}.")


def as_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that shaped the result, as JSON values. Data in memory is only described."""
    given = {k: v for k, v in options.items() if v is not None and k != "client"}
    return {k: _plain(k, v) for k, v in given.items() if v is not False or k == "keep_targets"}


def was_in_memory(setting: Any) -> bool:
    """Whether `as_settings` could only describe this option."""
    return isinstance(setting, str) and re.fullmatch(r"<\w+>", setting) is not None


def _plain(option: str, value: Any) -> Any:
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    paths = isinstance(value, list | tuple) and isinstance(value and value[0], str | os.PathLike)
    columns = (
        option in ("batch", "covariates", "guides") and paths and len(set(value)) == len(value)
    )
    named = columns or (option == "source" and paths)
    if isinstance(value, Iterator) or (option in HOLD_DATA and not named):
        return f"<{type(value).__name__}>"
    return list(names(value))


def wanted(features: Any, gene_set: str | None, encoding: str | None) -> Wanted | None:
    suffixes = (".gmt", ".txt", ".csv", ".tsv", ".gz")
    if isinstance(features, list | tuple) and len(features) == 1:
        (features,) = features
    if isinstance(features, os.PathLike) or (
        isinstance(features, str) and Path(features).suffix.lower() in suffixes
    ):
        listed, is_set = read_gene_list(features, gene_set, encoding)
        return Wanted(listed, all_required=not is_set)
    if gene_set is not None:
        raise InputError("`gene_set` picks a set from a GMT file. Give that as `features`.")
    if features is None:
        return None
    if not (listed := tuple(dict.fromkeys(names(features)))):
        raise InputError("`features` is empty. Name some, or leave it out to use all.")
    return Wanted(listed)
