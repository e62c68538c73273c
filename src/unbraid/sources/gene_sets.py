"""Files that list features: one name a line, or gene sets in GMT format."""

import os

from unbraid.base.errors import InputError, listing
from unbraid.base.names import find, suggestion
from unbraid.sources.location import Location


def read_gene_list(
    path: str | os.PathLike[str], gene_set: str | None, encoding: str | None
) -> tuple[tuple[str, ...], bool]:
    """The names, and whether they are a set from a GMT file."""
    file = Location.of(path)
    with file.open_text(encoding) as stream:
        lines = [line.strip() for line in stream]
    if not (lines := [line for line in lines if line]):
        raise InputError(f"{file.origin} is empty. List a feature on each line.")
    if file.name.suffix.lower() != ".gmt" and gene_set is None:
        return tuple(dict.fromkeys(line.strip('"') for line in lines)), False
    # A line is a set's name, a description, and its genes.
    rows = [line.split("\t") for line in lines]
    titles = [row[0] for row in rows]
    if gene_set is None and len(rows) > 1:
        raise InputError(f"{file.origin} has the sets {listing(titles)}. Pick one with `gene_set`.")
    title = gene_set or titles[0]
    if not (found := find([title], titles)[0]):
        raise InputError(f"{file.origin} has no set {title!r}. {suggestion(title, titles)}")
    if not (genes := [gene.strip() for gene in rows[found[0]][2:] if gene.strip()]):
        raise InputError(f"The set {title!r} of {file.origin} is empty. Separate genes by tabs.")
    return tuple(dict.fromkeys(genes)), True
