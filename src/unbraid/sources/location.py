"""A file, or a member of a zip archive, known by its first bytes rather than its extension."""

import bz2
import codecs
import gzip
import io
import lzma
import math
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from unbraid.base.errors import InputError
from unbraid.sources.source import reading

FORMATS = {
    rb"\x89HDF|MuData \(": "hdf5",
    rb"PAR1": "parquet",
    rb"ARROW1": "feather",
    rb"\xd0\xcf\x11\xe0": "workbook",
    rb"PK\x03\x04": "zip",
    rb"%%MatrixMarket": "market",
}
DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda raw: io.BufferedReader(pa.input_stream(raw, "zstd")),
    rb"\x04\x22\x4d\x18": lambda raw: io.BufferedReader(pa.input_stream(raw, "lz4")),
}
MAGIC_BYTES = 16
WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}  # of .xlsx and of .ods
ZARR_MARKERS = (".zgroup", "zarr.json")
TABLE_SUFFIXES = {
    *(".csv", ".tsv", ".tab", ".txt", ".xls", ".xlsx", ".ods"),
    *(".parquet", ".pq", ".feather", ".arrow"),
}
COMPRESSED_SUFFIXES = {".gz", ".bz2", ".xz", ".zst", ".lz4"}
CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1e]")
BINARY_SHARE = 0.01  # of bytes that are control characters; a tenth of random bytes are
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
        with reading(self.origin, lzma.LZMAError), ExitStack() as stack:
            stream: Any = stack.enter_context(self.path.open("rb"))
            if self.member is not None:
                stream = stack.enter_context(zipfile.ZipFile(stream).open(self.member))
            for magic, decompress in DECOMPRESSORS.items():
                if re.match(magic, stream.peek(MAGIC_BYTES)):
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
        wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if not wide and len(CONTROL_BYTE.findall(start)) > BINARY_SHARE * len(start):
            raise self._not_text(start)
        if len(start) == SNIFF_BYTES and not wide:
            start = start.rstrip(bytes(range(128, 256)))  # the cut may fall inside a character
        matches = from_bytes(start, cp_isolation=ENCODINGS, threshold=math.inf)
        if not (valid := [name for match in matches for name in match.could_be_from_charset]):
            raise InputError(
                f"{self.origin} is not UTF-8, UTF-16 or Windows-1252 text. "
                "Name its `encoding`, or save it as UTF-8."
            )
        return min(valid, key=ENCODINGS.index)

    def _not_text(self, start: bytes) -> InputError:
        if re.match(rb"\0?([\t-~]\0){8}", start):
            return InputError(f"{self.origin} looks like UTF-16 with no mark. Name its `encoding`.")
        if start[257:262] == b"ustar":
            return InputError(
                f"{self.origin} is a tar archive. Extract it, and give what it holds."
            )
        return InputError(
            f"{self.origin} is a binary file in no format that unbraid reads. "
            "Export it as .h5ad, Parquet or CSV."
        )

    def kind(self) -> str:
        """One of the values of `FORMATS`, "folder", "zarr" or "text"."""
        if self.path.is_dir():
            return "zarr" if any((self.path / m).exists() for m in ZARR_MARKERS) else "folder"
        with self.open() as stream:
            start = stream.read(MAGIC_BYTES)
        kind = next((kind for magic, kind in FORMATS.items() if re.match(magic, start)), "text")
        if kind == "zip" and WORKBOOK_MEMBERS & set(self._members()):
            return "workbook"
        return "zarr" if kind == "zip" and self.zarr_root() is not None else kind

    def zarr_root(self) -> str | None:
        """Where in an archive a Zarr store starts."""
        marks = [m.rpartition("/") for m in self._members()]
        return min((root for root, _, name in marks if name in ZARR_MARKERS), key=len, default=None)

    def contents(self) -> list["Location"]:
        """The files in a folder or archive, less those that systems and editors leave there."""
        if self.path.is_dir():
            found = [self / path.name for path in sorted(self.path.iterdir()) if path.is_file()]
        else:
            found = [
                Location(self.path, f"{self.origin}: {PurePosixPath(member).name}", member)
                for member in self._members()
                if not member.endswith("/")
            ]
        return [file for file in found if not file.name.name.startswith((".", "~$"))]

    def folders(self) -> list["Location"]:
        paths = sorted(self.path.iterdir()) if self.path.is_dir() else []
        return [self / path.name for path in paths if path.is_dir() and path.name[0] not in "._"]

    def siblings(self) -> list["Location"]:
        """The other files in the same folder, on disk or in the archive."""
        if self.member is None:
            return [file for file in self.parent.contents() if file.path != self.path]
        archive = Location(self.path, self.origin.rpartition(": ")[0])
        folder = PurePosixPath(self.member).parent
        files = [file for file in archive.contents() if file != self]
        return [file for file in files if PurePosixPath(str(file.member)).parent == folder]

    @property
    def parent(self) -> "Location":
        return Location(self.path.parent, str(Path(self.origin).parent))

    def __truediv__(self, name: str) -> "Location":
        return Location(self.path / name, str(Path(self.origin, name)))

    def _members(self) -> list[str]:
        with self.open() as stream:
            return sorted(zipfile.ZipFile(stream).namelist())
