"""Which known gene sets each hidden variable moves."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from unbraid.base.errors import InputError, listing
from unbraid.base.findings import Findings
from unbraid.base.names import key
from unbraid.numerics.fdr import q_values
from unbraid.sources.gene_sets import read_gene_sets

GeneSets = str | os.PathLike[str] | Mapping[str, Iterable[str]]

# Where loadings are dense or noisy most features are notable, and a list of most says nothing.
LARGEST_SHARE = 0.2


def enrichment(findings: Findings, gene_sets: GeneSets) -> pd.DataFrame:
    """Test each hidden variable's leading features for overlap with each set, smallest p first.

    The test is the hypergeometric, and its background is the model's features: a screen measures
    what its cells express, so against the whole genome every programme would look enriched.
    """
    from scipy.stats import hypergeom  # slow to import, and every fit imports this module

    features, names = findings.total.index, findings.hidden.index
    titles, members = _membership(read_gene_sets(gene_sets), features)
    leading = [leading_features(findings, name) for name in names]
    among = [members[:, features.get_indexer(top.index)].sorted_indices() for top in leading]
    rising, falling = (
        np.ravel([m @ (sign * top.to_numpy() > 0) for m, top in zip(among, leading, strict=True)])
        for sign in (1, -1)
    )
    rising, falling = rising.astype(int), falling.astype(int)
    size = np.tile(members.sum(axis=1), len(names))
    drawn = np.repeat([len(top) for top in leading], len(titles))
    # The tail is slow to sum, and most tests have the same few counts.
    counts, test = np.unique([rising + falling, size, drawn], axis=1, return_inverse=True)
    p_value = hypergeom.sf(counts[0] - 1, len(features), counts[1], counts[2])[test.ravel()]
    table = pd.DataFrame(
        {
            findings.hidden_noun: np.repeat(names.to_numpy(object), len(titles)),
            "gene_set": titles * len(names),
            "measured": size,
            "overlap": rising + falling,
            "expected": size * drawn / len(features),
            "rising": rising,
            "falling": falling,
            "p_value": p_value,
            "q_value": q_values(p_value),
            "features": [
                ", ".join(ranked[at])
                for m, top in zip(among, leading, strict=True)
                for ranked in [top.index.to_numpy(object)]
                for at in np.split(m.indices, m.indptr[1:-1])
            ],
        }
    )
    return table.sort_values("p_value", kind="stable", ignore_index=True)


def with_enrichment(findings: Findings, gene_sets: GeneSets | None) -> Findings:
    if gene_sets is None:
        return findings
    return replace(findings, enrichment=enrichment(findings, gene_sets))


def checked_sets(gene_sets: GeneSets, features: Sequence[str]) -> GeneSets:
    """Read the sets, and refuse before a long fit any that cannot be tested."""
    sets = read_gene_sets(gene_sets)
    _membership(sets, pd.Index(features))
    return sets


def leading_features(findings: Findings, name: str) -> pd.Series:
    return findings.notable_features(name, int(np.ceil(LARGEST_SHARE * len(findings.total))))


def _membership(
    sets: Mapping[str, Iterable[str]], features: "pd.Index[str]"
) -> tuple[list[str], csr_array]:
    """The sets that hold any feature, and a matrix of those sets x features."""
    position = {key(name): k for k, name in enumerate(features)}
    spellings = {gene for genes in sets.values() for gene in genes}
    found = {gene: position[key(gene)] for gene in spellings if key(gene) in position}
    held = {
        title: at
        for title, genes in sets.items()
        if (at := {found[g] for g in genes if g in found})
    }
    if not held:
        raise InputError(
            f"No gene set holds any of the model's features. The sets have "
            f"{listing(sorted(spellings), 3)}, and the model {listing(features, 3)}. "
            "Use the same kind of name in both."
        )
    columns = np.concatenate([sorted(at) for at in held.values()])
    starts = np.cumsum([0, *map(len, held.values())])
    shape = len(held), len(features)
    return list(held), csr_array((np.ones(len(columns), dtype=int), columns, starts), shape)
