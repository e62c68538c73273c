"""Finding a model's features in a cohort's table, whichever way round and however named."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from unbraid.base.errors import InputError, counted, listing
from unbraid.base.omission import Omission
from unbraid.survival.tables import numbers, text_columns

# What portals add to a gene's name: TP53_rnaseq, TP53|7157, ENSG00000141510.16.
_DECORATION = re.compile(r"_RNASEQ$|\|\d+$|(?<=G\d{11})\.\d+$")
HEADER = "sample in the header"  # names the ids of a table that has a column a sample


@dataclass(frozen=True)
class Expression:
    """A row a sample. Several columns of `values` may measure one feature."""

    values: pd.DataFrame  # cells as they were read, under the cohort's own gene names
    features: list[str]  # the model's name for each column of `values`
    annotations: pd.DataFrame  # the other columns, which may hold ids and covariates


def gene_key(name: object) -> str:
    """What two spellings of one gene share. R turns the dash of HLA-A into a dot."""
    return _DECORATION.sub("", str(name).strip().upper()).replace(".", "-")


def find_genes(
    table: pd.DataFrame, features: Sequence[str], gene_map: pd.DataFrame | None
) -> Expression:
    """Take the genes from the header, the index or a text column: whichever names the most."""
    places = [table.columns, table.index, *text_columns(table)]
    keys = [[gene_key(name) for name in place] for place in places]
    known = _known_keys(features, gene_map, {key for place in keys for key in place})
    matches = [_match(place, key, features, known) for place, key in zip(places, keys, strict=True)]
    best = max(range(len(places)), key=lambda i: len(set(matches[i].values())))
    names, matched = pd.Index(places[best]), matches[best]
    if not matched:
        raise InputError(
            f"The expression table has none of the model's features, such as "
            f"{listing(features[:3])}. Its header starts {listing(table.columns[:3])} and its rows "
            f"{listing(table.iloc[:3, :1].to_numpy().ravel())}. If the genes go by other ids, "
            "give a table of both names as `gene_map`."
        )
    positions = list(matched)
    used = names[positions]
    if used.has_duplicates:
        raise InputError(
            f"The expression table has {listing(used[used.duplicated()].unique())} more than "
            "once. Keep one of each."
        )
    if best == 0:
        others = table.loc[:, ~table.columns.isin(used)]
        return Expression(table.iloc[:, positions], list(matched.values()), others)
    values = table.iloc[positions].set_axis(used).drop(columns=[names.name], errors="ignore").T
    samples = pd.DataFrame({HEADER: values.index})
    return Expression(values.reset_index(drop=True), list(matched.values()), samples)


def standardised(
    expression: Expression, patients: pd.Series, log: bool
) -> tuple[pd.DataFrame, list[Omission]]:
    """Patients x features, each with mean 0 and variance 1. `patients` is indexed by row."""
    rows = expression.values.iloc[patients.index].set_axis(pd.Index(patients))
    values = numbers(rows, "The expression table")
    notes = []
    if log:
        if negative := list(values.columns[values.min() < 0]):
            raise InputError(
                f"`log` needs values of 0 or more, and {listing(negative)} go below. "
                "The table is probably on a log scale already: leave `log` out."
            )
        values = values.transform(np.log1p)
    values = values.groupby(level=0).mean()
    varies = (values.max() > values.min()).to_numpy()
    if flat := [str(name) for name in values.columns[~varies]]:
        message = f"Left out {counted(len(flat), 'gene')} with one value in the whole cohort"
        notes.append(Omission(f"{message}: {listing(flat)}.", tuple(flat)))
    if not varies.any():
        raise InputError("No shared gene varies in the cohort. Check the expression table.")
    values = _z_scores(values.set_axis(expression.features, axis="columns").loc[:, varies])
    if merged := list(values.columns[values.columns.duplicated()].unique()):
        message = f"Averaged the several ids that stand for {listing(merged)}."
        notes.append(Omission(message, tuple(merged)))
        values = _z_scores(values.T.groupby(level=0).mean().T)
    if gappy := list(values.columns[values.isna().any()]):
        message = (
            f"{counted(int(values.isna().sum().sum()), 'value')} of {listing(gappy)} are missing. "
            "Those patients are scored from the genes that they have."
        )
        notes.append(Omission(message, tuple(gappy)))
    return values, notes


def _z_scores(values: pd.DataFrame) -> pd.DataFrame:
    return (values - values.mean()) / values.std()


def _known_keys(
    features: Sequence[str], gene_map: pd.DataFrame | None, cohort: set[str]
) -> dict[str, str]:
    """The feature that each key stands for, where it stands for just one."""
    meanings = defaultdict(set)
    for feature in features:
        meanings[gene_key(feature)].add(feature)
    if gene_map is not None:
        own = dict(meanings)
        for ours, theirs in _synonyms(gene_map, set(own), cohort):
            if ours in own and theirs not in own:
                meanings[theirs] |= own[ours]
    return {key: min(names) for key, names in meanings.items() if len(names) == 1}


def _synonyms(gene_map: pd.DataFrame, ours: set[str], theirs: set[str]) -> list[tuple[str, str]]:
    """Pairs of keys from the column that best names the model's genes, and the cohort's."""
    # The header counts as a row, since many such files have none.
    columns = [
        [gene_key(name), *(gene_key(cell) if pd.notna(cell) else "" for cell in column)]
        for name, column in gene_map.items()
    ]
    left = max(columns, key=lambda keys: len(ours.intersection(keys)), default=[])
    choices = [
        [pair for pair in zip(left, right, strict=True) if pair[0] in ours and pair[1] in theirs]
        for right in columns
        if right is not left
    ]
    pairs = max(choices, key=len, default=[])
    if not pairs:
        raise InputError(
            "`gene_map` links none of the model's features to a name in the expression table. "
            f"It needs a column of each; it has {listing(gene_map.columns)}."
        )
    return [pair for pair in pairs if pair[1]]


def _match(
    names: Iterable[object], keys: Sequence[str], features: Sequence[str], known: dict[str, str]
) -> dict[int, str]:
    """The feature at each position that has one. An exact name outranks other spellings."""
    texts = [str(name) for name in names]
    exact = set(features).intersection(texts)
    return {
        position: text if text in exact else known[key]
        for position, (text, key) in enumerate(zip(texts, keys, strict=True))
        if text in exact or (key in known and known[key] not in exact)
    }
