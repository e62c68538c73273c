"""From the options that describe rows to a source whose blocks carry those descriptions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unbraid.base.errors import InputError, listing
from unbraid.base.names import find, text
from unbraid.rows.covariates import role_of
from unbraid.rows.design import Plan
from unbraid.rows.guides import guide_sources, with_guides
from unbraid.rows.joining import aligned, index_of, join_sequences, open_labelled
from unbraid.sources.source import Request, Source


@dataclass(frozen=True, kw_only=True)
class Descriptions:
    """The options of `read` that say something of each row: a column's name, or the values."""

    context: Any = None
    batches: Mapping[str, Any] = field(default_factory=dict)  # by name
    covariates: Mapping[str, Any] = field(default_factory=dict)
    replicate: Any = None
    depth: Any = None
    labels: Any = None
    guides: Any = None
    min_guide_umis: float | None = None

    def __post_init__(self) -> None:
        if self.context is not None and self.guides is not None:
            raise InputError("`guides` stands in place of `context`. Give one of them.")
        least = self.min_guide_umis
        if least is not None and not (isinstance(least, int | float | np.number) and least > 0):
            raise InputError(f"`min_guide_umis` must be a positive number, not {least!r}.")
        if least is not None and self.context is not None:
            raise InputError("`min_guide_umis` is for a table of `guides`. Leave it out.")
        if both := [name for name in self.covariates if find([name], list(self.batches))[0]]:
            raise InputError(f"{listing(both)} is both a `batch` and in `covariates`. Keep one.")

    @property
    def by_role(self) -> dict[str, Any]:
        roles = {"context": self.context, "replicate": self.replicate, "depth": self.depth}
        roles |= {role_of(name): v for name, v in {**self.batches, **self.covariates}.items()}
        return {role: value for role, value in roles.items() if value is not None}

    @property
    def quantities(self) -> frozenset[str]:
        return frozenset(["depth", *map(role_of, self.covariates)])


def is_name(value: Any) -> bool:
    """Whether an option names a column, rather than giving a value for each row."""
    return isinstance(value, str | int | np.integer)


def by_name(value: Any, option: str) -> dict[str, Any]:
    """The columns that `batch` or `covariates` stands for: one or several, named or given."""
    if value is None:
        return {}
    if isinstance(value, Mapping | pd.DataFrame):
        return {text(name): column for name, column in value.items()}
    if isinstance(value, np.ndarray) and value.ndim == 2:
        return {f"{option} {j + 1}": column for j, column in enumerate(value.T)}
    names = [value] if is_name(value) else value
    # A batch for each row would repeat itself.
    worded = isinstance(names, list | tuple | set | pd.Index) and all(
        isinstance(n, str) for n in names
    )
    if is_name(value) or (worded and len(set(names)) == len(names)):
        return {text(name): name for name in (sorted(names) if isinstance(names, set) else names)}
    name = getattr(value, "name", None)
    return {name if isinstance(name, str) else option: value}


def open_described(
    data: Any, described: Descriptions, plan: Plan, request: Request, client: Any
) -> tuple[Source, Plan]:
    """The source, and the plan with any targets that the guides' own table gives."""
    roles = described.by_role
    if isinstance(plan.targets, pd.Series) and plan.targets.index.equals(index_of(data)):
        roles["targets"], plan = plan.targets, replace(plan, targets=str(plan.targets.name))
    elif isinstance(plan.targets, str) and not Path(plan.targets).is_file():
        roles["targets"] = plan.targets  # or else it is a column of `var`
    named = {role: str(value) for role, value in roles.items() if is_name(value)}
    given = {role: aligned(value, data) for role, value in roles.items() if role not in named}
    if described.labels is not None and "context" not in named and described.guides is None:
        raise InputError("Name the column of `labels` that holds the contexts with `context`.")
    request = replace(
        request,
        tags=named,
        quantities=described.quantities,
        optional=frozenset(["targets"]),
        row_names=described.context is None,
    )
    source = open_labelled(data, request, described.labels, client)
    guides = described.guides
    if described.context is None and guides is None and not source.several:
        guides = _guides_in(source)
    if not source.columns:
        raise InputError(
            f"{source.origin} has no numeric column. Its text columns are "
            f"{listing(source.text_columns) or 'none'}; check `delimiter` and `decimal`."
        )
    if given:
        source = _without(join_sequences(source, given, described.quantities, client), given)
    if guides is None:
        return source, plan
    source, var = with_guides(
        source, data, guides, described.min_guide_umis, request, plan.rule, client
    )
    if "targets" in named and var is not None:
        for at in find([plan.targets], [text(heading) for heading in var.columns])[0]:
            return source, replace(plan, targets=var.iloc[:, at])
    return source, plan


def _guides_in(source: Source) -> str:
    """With no labels named, the source's own guides, if it plainly has some."""
    if len(found := guide_sources(source)) == 1:
        return found[0]
    candidates = source.annotations or source.text_columns
    hint = f" It may be one of {listing(candidates, most=12)}." if candidates else ""
    raise InputError(f"Name the column of labels in {source.origin} with `context`.{hint}")


def _without(source: Source, given: Mapping[str, Any]) -> Source:
    """A table's own column that was handed over as a Series is no feature either."""
    names = {getattr(values, "name", None) for values in given.values()}
    taken = {i: "design" for i, name in enumerate(source.columns) if name in names}
    is_table = source.var is None
    return replace(source, auxiliary={**source.auxiliary, **taken}) if is_table else source
