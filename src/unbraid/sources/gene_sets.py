"""Files that list features: one name a line, or gene sets in GMT format."""

import os
from collections.abc import Iterable, Mapping

from unbraid.base.errors import InputError, listing
from unbraid.base.names import find, suggestion, text
from unbraid.sources.location import Location


def read_gene_list(
    path: str | os.PathLike[str], gene_set: str | None, encoding: str | None
) -> tuple[tuple[str, ...], bool]:
    """The names, and whether they are a set from a GMT file."""
    file = Location.of(path)
    lines = _lines(file, encoding)
    if file.name.suffix.lower() != ".gmt" and gene_set is None:
        return tuple(dict.fromkeys(line.strip('"') for line in lines)), False
    sets = _sets(lines)
    titles = list(sets)
    if gene_set is None and len(sets) > 1:
        raise InputError(f"{file.origin} has the sets {listing(titles)}. Pick one with `gene_set`.")
    title = gene_set or titles[0]
    if not (found := find([title], titles)[0]):
        raise InputError(f"{file.origin} has no set {title!r}. {suggestion(title, titles)}")
    if not (genes := sets[titles[found[0]]]):
        raise InputError(f"The set {title!r} of {file.origin} is empty. Separate genes by tabs.")
    return genes, True


def read_gene_sets(
    source: str | os.PathLike[str] | Mapping[str, Iterable[str]],
) -> dict[str, tuple[str, ...]]:
    """Every set of a GMT file, or of a mapping from a set's name to its genes."""
    if isinstance(source, Mapping):
        sets = {
            text(title): tuple(map(text, [genes] if isinstance(genes, str) else genes))
            for title, genes in source.items()
        }
        remedy = "Give a list of genes for each set's name."
    elif isinstance(source, str | os.PathLike):
        sets = _sets(_lines(Location.of(source), None))
        remedy = "A line of a GMT file is a name, a description and the genes, separated by tabs."
    else:
        raise InputError(f"`gene_sets` is a GMT file or a mapping, not a {type(source).__name__}.")
    if not any(sets.values()):
        raise InputError(f"The gene sets hold no genes. {remedy}")
    return sets


def _lines(file: Location, encoding: str | None) -> list[str]:
    with file.open_text(encoding) as stream:
        lines = [line.strip() for line in stream]
    if not (lines := [line for line in lines if line]):
        raise InputError(f"{file.origin} is empty. List a feature on each line.")
    return lines


def _sets(lines: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """A line is a set's name, a description, and its genes. Lines of one name are one set."""
    sets: dict[str, tuple[str, ...]] = {}
    for title, *rest in (line.split("\t") for line in lines):
        genes = filter(None, map(str.strip, rest[1:]))
        sets[title] = tuple(dict.fromkeys([*sets.get(title, ()), *genes]))
    return sets
