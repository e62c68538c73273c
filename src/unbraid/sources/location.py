"""A file, or a member of a zip archive, known by its first bytes rather than its extension."""

import bz2
import codecs
import gzip
import io
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from unbraid.base.errors import InputError
from unbraid.sources.source import reading

MAGIC = {
    b"\x89HDF": "hdf5",
    b"MuData (": "hdf5",  # in a block that comes before the mark of HDF5
    b"PAR1": "parquet",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"PK\x03\x04": "zip",
    b"%%MatrixMarket": "market",
}
DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open}
WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}  # of .xlsx and of .ods
TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq", ".xls", ".xlsx", ".ods"}
COMPRESSED_SUFFIXES = {".gz", ".bz2"}
# Tables are not prose, so their style says nothing: the first that is valid is taken.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SNIFF_BYTES = 1 << 16


@dataclass(frozen=True)
class Location:
    path: Path  # absolute, so that workers in other directories find it
    origin: str  # as the user gave it
    member: str | None = None

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> "Location":
        absolute = Path(path).expanduser().absolute()
        if not os.fspath(path) or not absolute.exists():
            raise InputError(f"There is no file or folder {os.fspath(path)!r}. Check the path.")
        return cls(absolute, os.fspath(path))

    @property
    def name(self) -> PurePosixPath:
        """The file's name, less any suffix of compression."""
        name = PurePosixPath(PurePosixPath(self.member or self.path.name).name)
        return name.with_suffix("") if name.suffix.lower() in COMPRESSED_SUFFIXES else name

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes."""
        with reading(self.origin), ExitStack() as stack:
            stream: Any = stack.enter_context(self.path.open("rb"))
            if self.member is not None:
                stream = stack.enter_context(zipfile.ZipFile(stream).open(self.member))
            for magic, decompress in DECOMPRESSORS.items():
                if stream.peek(len(magic)).startswith(magic):
                    stream = stack.enter_context(decompress(stream))
            yield stream

    @contextmanager
    def open_text(self, encoding: str | None) -> Iterator[IO[str]]:
        """Text with any kind of line end, less a byte-order mark."""
        encoding = codecs.lookup(encoding or self.encoding()).name
        with self.open() as stream:
            yield io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)

    def encoding(self) -> str:
        from charset_normalizer import from_bytes

        with self.open() as stream:
            start = stream.read(SNIFF_BYTES)
        if len(start) == SNIFF_BYTES:
            start = start.rstrip(bytes(range(128, 256)))  # the cut may fall inside a character
        matches = from_bytes(start, cp_isolation=ENCODINGS, threshold=math.inf)
        if not (valid := [name for match in matches for name in match.could_be_from_charset]):
            raise InputError(
                f"{self.origin} is not UTF-8, UTF-16 or Windows-1252 text. "
                "Name its `encoding`, or save it as UTF-8."
            )
        return min(valid, key=ENCODINGS.index)

    def siblings(self) -> list["Location"]:
        """The other files in the same folder."""
        folder = Location(self.path.parent, str(Path(self.origin).parent))
        return [file for file in folder.contents() if file.path != self.path]

    def kind(self) -> str:
        """One of the values of `MAGIC`, "folder" or "text"."""
        if self.path.is_dir():
            return "folder"
        with self.open() as stream:
            start = stream.read(max(map(len, MAGIC)))
            kind = next((kind for magic, kind in MAGIC.items() if start.startswith(magic)), "text")
            if kind == "zip" and WORKBOOK_MEMBERS & set(zipfile.ZipFile(stream).namelist()):
                return "workbook"
        return kind

    def contents(self) -> list["Location"]:
        """The files in a folder or archive, less those that systems and editors leave there."""
        if self.path.is_dir():
            found = [
                Location(path, str(Path(self.origin, path.name)))
                for path in sorted(self.path.iterdir())
                if path.is_file()
            ]
        else:
            with self.open() as stream:
                members = sorted(zipfile.ZipFile(stream).namelist())
            found = [
                Location(self.path, f"{self.origin}: {PurePosixPath(member).name}", member)
                for member in members
                if not member.endswith("/")
            ]
        return [file for file in found if not file.name.name.startswith((".", "~$"))]
