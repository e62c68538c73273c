"""Matrix Market files, with the names of their rows and columns in files beside them."""

import csv
import io
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pandas as pd

from unbraid.base.errors import InputError
from unbraid.sources.location import Location
from unbraid.sources.matrices import matrix_source
from unbraid.sources.regroup import Entries, regroup
from unbraid.sources.row_info import RowInfo
from unbraid.sources.source import Request, Source, reading

# How the stems of the files of names end, likeliest first.
CELL_FILES = (r"(barcode|cell|cell_?name|obs|obs_name)s?", r"meta_?data")
GENE_FILES = (r"(feature|gene|gene_?name|var|var_name)s?",)
_WORD = r"barcode|bc|cell|obs|sample|well|gene|feature|var|symbol|ensembl|name|id|index|row|col"
HEADING = re.compile(rf"|0|x|v1|unnamed: 0|([\W_]?({_WORD})s?)+", re.IGNORECASE)
INDEX_HEADING = re.compile(r"|index|unnamed: 0|x|\.\.\.1", re.IGNORECASE)  # by pandas and R
SYMBOLS = re.compile(r"(gene|feature)?.?(short.)?(name|symbol)s?", re.IGNORECASE)
CHUNK_ENTRIES = 1_000_000


def market_source(location: Location, request: Request) -> Source:
    from scipy.io import mminfo, mmread

    with location.open() as stream:
        *sizes, layout, field, symmetry = mminfo(_header(stream))  # type: ignore[arg-type]
    cell_file, gene_file = _beside(location, CELL_FILES), _beside(location, GENE_FILES)
    cells, genes = _names(cell_file, request), _names(gene_file, request)
    turned = _is_turned(location, sizes, (len(cells), len(genes)), cell_file)
    matrix: Any
    if layout == "coordinate" and field in ("real", "integer") and symmetry == "general":
        matrix = regroup(_entries(location, sizes, turned), (len(cells), len(genes)), sizes[2])
    else:
        with location.open() as stream:
            matrix = mmread(io.StringIO(stream.read().decode()))  # type: ignore[arg-type]
        matrix = matrix.T if turned else matrix
    info = RowInfo(names=pd.Index(cells.iloc[:, 0]).rename(None))
    return matrix_source(matrix, info, _var(genes, gene_file), request, location.origin)


def _header(stream: IO[bytes]) -> io.StringIO:
    """Take the lines up to that of the sizes. Given the open file, SciPy may abort the process."""
    lines = []
    for line in stream:
        lines.append(line.decode(errors="replace"))
        if line.strip() and not line.startswith(b"%"):
            break
    return io.StringIO("".join(lines))


def _beside(location: Location, endings: tuple[str, ...]) -> Location:
    """The name file whose name starts most like the matrix's."""
    files = location.siblings()
    for ending in endings:
        if found := [f for f in files if re.search(rf"(?i)(^|[\W_]){ending}$", f.name.stem)]:
            return max(found, key=lambda file: _shared_start(file.name.name, location.name.name))
    what = "barcodes.tsv or cells.csv" if endings is CELL_FILES else "features.tsv or genes.csv"
    raise InputError(f"{location.origin} needs a file of names beside it, such as {what}.")


def _shared_start(first: str, second: str) -> int:
    return next((i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), 0)


def _names(file: Location, request: Request) -> pd.DataFrame:
    """The names in the first column, less any heading and any column that numbers the lines.

    A heading is known by its words and never by the count of lines, which may be wrong.
    """
    separator = "," if file.name.suffix.lower() == ".csv" else "\t"
    with file.open_text(request.encoding) as lines, reading(file.origin, csv.Error):
        first, *rows = [row for row in csv.reader(lines, delimiter=separator) if any(row)] or [[]]
    if not first:
        raise InputError(f"{file.origin} is empty. List a name on each line.")
    table = pd.DataFrame(rows or [first]).fillna("")
    first = [""] * (table.shape[1] - len(first)) + first[: table.shape[1]]  # as R heads row names
    if len(rows) > 1 and _counts_up(table[0].str.extract(r"^(\d+)[ \t,;]+\S")[0].fillna("")):
        raise InputError(
            f"{file.origin} starts each line with a row number, as in {table[0][0]!r}. Write the "
            "names alone, or in a .csv with commas or a .tsv with tabs."
        )
    counting = [j for j in table if len(rows) > 1 and _counts_up(table[j])]
    counting += [0] * _is_old_index(table, first[0])
    kept = [j for j in range(table.shape[1]) if j not in counting] or [0]
    # A list that is nothing but numbers starts with 0, which is also pandas' heading.
    numbered = kept[0] in counting and _counts_up(pd.Series([first[0], table[0][0]]))
    if rows and not numbered and (not first[0] or HEADING.fullmatch(first[kept[0]].strip())):
        return table[kept].set_axis([first[j].strip() for j in kept], axis=1)
    return pd.DataFrame([first, *rows]).fillna("")[kept].set_axis(range(len(kept)), axis=1)


def _is_old_index(table: pd.DataFrame, heading: str) -> bool:
    """Whether the names follow row numbers that filtering or sorting has left out of step."""
    if table.shape[1] < 2 or not INDEX_HEADING.fullmatch(heading.strip()):
        return False
    names = table[1][~table[1].str.fullmatch(r"[-+.\deE]*")]
    return bool(table[0].str.isdecimal().all() and 2 * names.nunique() > len(table))


def _counts_up(column: "pd.Series[str]") -> bool:
    return bool(column.str.isdecimal().all() and (np.diff(column.astype(float)) == 1).all())


def _var(genes: pd.DataFrame, file: Location) -> pd.DataFrame:
    """Cell Ranger lists id, symbol and type; other programs have a heading, or the name alone."""
    if symbols := [j for j, heading in enumerate(genes) if SYMBOLS.fullmatch(str(heading))]:
        position = symbols[0]
    else:
        position = int(genes.shape[1] > 1 and file.name.suffix.lower() == ".tsv")
    var = genes.rename(columns={0: "gene_ids", 2: "feature_types"})
    return var.set_axis(pd.Index(genes.iloc[:, position]))


def _is_turned(
    location: Location, sizes: list[int], listed: tuple[int, int], cell_file: Location
) -> bool:
    """Whether the rows are genes."""
    cells, genes = listed
    if sorted(listed) != sorted(sizes[:2]):
        raise InputError(
            f"{location.origin} is {sizes[0]:,} x {sizes[1]:,}, but the files beside it name "
            f"{cells:,} cells and {genes:,} genes. Use the name files written with it; if one "
            "starts with a heading, remove that line."
        )
    if cells != genes:
        return sizes[0] == genes
    if "barcodes" in cell_file.name.stem.lower():
        return True
    raise InputError(
        f"{location.origin} has as many cells as genes, so its orientation is unknown. If its "
        "rows are genes, name the file of cells barcodes.tsv; otherwise convert it to .h5ad."
    )


def _entries(location: Location, sizes: list[int], turned: bool) -> Iterator[Entries]:
    seen = 0
    with location.open() as stream:
        _header(stream)
        for chunk in pd.read_csv(
            stream,
            sep=r"\s+",
            names=["row", "column", "value"],
            dtype={"row": np.int64, "column": np.int64, "value": float},
            chunksize=CHUNK_ENTRIES,
        ):
            at = chunk[["row", "column"]].to_numpy() - 1
            if ((at < 0) | (at >= sizes[:2])).any():
                raise ValueError("an entry lies outside the matrix")
            seen += len(at)
            yield at[:, int(turned)], at[:, int(not turned)], chunk["value"].to_numpy()
        if seen != sizes[2]:
            raise ValueError(f"it promises {sizes[2]:,} entries and has {seen:,}")
