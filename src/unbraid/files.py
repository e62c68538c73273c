"""Atomic writing: a reader sees the old file or the new one, never a part."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unbraid.errors import InputError


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block ends without an error."""
    # Write through a link, as `open` would, instead of replacing the link itself.
    final = Path(path).resolve()
    with all_or_nothing(final.parent) as scratch:
        yield scratch / final.name


@contextmanager
def all_or_nothing(directory: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch folder whose files move to `directory` if the block ends without an error."""
    folder = Path(directory)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unbraid-", dir=folder) as scratch:
        yield Path(scratch)
        written = sorted(Path(scratch).iterdir())
        for file in written:
            _check_replaceable(folder / file.name)
            # Some file systems report a full disk only now.
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
        for file in written:
            file.replace(folder / file.name)


def check_writable(path: str | os.PathLike[str], *, folder: bool) -> None:
    """Refuse, before any long work and leaving nothing behind, a path that cannot be written."""
    target = Path(path).absolute()
    if not folder:
        _check_replaceable(target)
    try:
        places = [target, *target.parents] if folder else target.parents
        nearest = next(place for place in places if place.exists() or place.is_symlink())
        if not nearest.is_dir():
            raise InputError(f"Cannot write to {path}: {nearest} is not a folder. Choose another.")
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}. Choose another.") from None


def _check_replaceable(path: Path) -> None:
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "not an ordinary file"
        raise InputError(f"Cannot write to {path}: it is {kind}. Choose another name.")
