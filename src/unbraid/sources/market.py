"""Matrix Market files, with the names of their rows and columns in files beside them."""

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
from unbraid.sources.source import Request, Source

CELL_FILE = re.compile(r"(barcode|cell|cell_?name|obs|obs_name)s?", re.IGNORECASE)
GENE_FILE = re.compile(r"(feature|gene|gene_?name|var|var_name)s?", re.IGNORECASE)
CHUNK_ENTRIES = 1_000_000


def market_source(location: Location, request: Request) -> Source:
    from scipy.io import mminfo, mmread

    with location.open() as stream:
        *sizes, layout, field, symmetry = mminfo(_header(stream))  # type: ignore[arg-type]
    cell_file, gene_file = (_beside(location, pattern) for pattern in (CELL_FILE, GENE_FILE))
    cells, features = _names(cell_file, request), _names(gene_file, request)
    turned = _is_turned(location, sizes, (len(cells), len(features)), cell_file)
    shape = (sizes[1], sizes[0]) if turned else (sizes[0], sizes[1])
    cells, features = cells.tail(shape[0]), features.tail(shape[1])  # less any heading
    matrix: Any
    if layout == "coordinate" and field in ("real", "integer") and symmetry == "general":
        matrix = regroup(_entries(location, sizes, turned), shape, sizes[2])
    else:
        with location.open() as stream:
            matrix = mmread(stream).T if turned else mmread(stream)
    # Cell Ranger lists id, symbol and type; a plain list has the name alone.
    var = features.rename(columns={0: "gene_ids", 2: "feature_types"})
    by_symbol = features.shape[1] > 1 and gene_file.name.suffix.lower() == ".tsv"
    var.index = pd.Index(features[1 if by_symbol else 0])
    info = RowInfo(names=pd.Index(cells[0]).rename(None))
    return matrix_source(matrix, info, var, request, location.origin)


def _header(stream: IO[bytes]) -> io.StringIO:
    """Take the lines up to that of the sizes. Given the open file, SciPy may abort the process."""
    lines = []
    for line in stream:
        lines.append(line.decode(errors="replace"))
        if line.strip() and not line.startswith(b"%"):
            break
    return io.StringIO("".join(lines))


def _beside(location: Location, pattern: re.Pattern[str]) -> Location:
    """The name file whose name starts most like the matrix's."""
    found = [
        file
        for file in location.siblings()
        if re.search(rf"(^|[\W_]){pattern.pattern}$", file.name.stem, re.IGNORECASE)
    ]
    if not found:
        what = "barcodes.tsv or cells.csv" if pattern is CELL_FILE else "features.tsv or genes.csv"
        raise InputError(f"{location.origin} needs a file of names beside it, such as {what}.")
    return max(found, key=lambda file: _shared_start(file.name.name, location.name.name))


def _shared_start(first: str, second: str) -> int:
    return next((i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), 0)


def _names(file: Location, request: Request) -> pd.DataFrame:
    separator = "," if file.name.suffix.lower() == ".csv" else "\t"
    with file.open_text(request.encoding) as lines:
        return pd.read_csv(lines, sep=separator, header=None, dtype=str, keep_default_na=False)


def _is_turned(
    location: Location, sizes: list[int], listed: tuple[int, int], cell_file: Location
) -> bool:
    """Whether the rows are genes. Each list may be one longer than its side, for a heading."""
    cells, features = listed
    excess = {
        turned: (cells - sizes[turned], features - sizes[not turned]) for turned in (False, True)
    }
    fits = {turned: sum(extra) for turned, extra in excess.items() if set(extra) <= {0, 1}}
    if not fits:
        raise InputError(
            f"{location.origin} is {sizes[0]:,} x {sizes[1]:,}, but the files beside it name "
            f"{cells:,} cells and {features:,} genes. Use the name files written with it."
        )
    if len(fits) == 1:
        return next(iter(fits))
    if exact := [turned for turned, extra in fits.items() if not extra and sizes[0] != sizes[1]]:
        return exact[0]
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
