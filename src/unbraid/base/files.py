"""Atomic writing: a reader sees the old file or the new one, never a part."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unbraid.base.errors import InputError


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block ends without an error."""
    _check_replaceable(Path(path))
    # Write through a link, as `open` would, instead of replacing the link itself.
    final = Path(path).resolve()
    with _scratch_folder(final.parent) as scratch:
        yield scratch / final.name
        _finish(scratch / final.name, final)
        (scratch / final.name).replace(final)


@contextmanager
def all_or_nothing(
    directory: str | os.PathLike[str], replacing: Iterable[str] = ()
) -> Iterator[Path]:
    """Yield a scratch folder whose files move to `directory` if the block ends without an error.

    Files of an earlier run that are named in `replacing` go too, even if none takes their place.
    """
    folder = Path(directory)
    with _scratch_folder(folder) as scratch:
        yield scratch
        names = sorted(file.relative_to(scratch) for file in scratch.rglob("*") if file.is_file())
        for name in names:
            _check_replaceable(folder / name)
            _finish(scratch / name, folder / name)
        outdated = {name for name in [*names, *map(Path, replacing)] if (folder / name).is_file()}
        _swap_in(sorted(outdated), names, scratch, folder)


def check_writable(path: str | os.PathLike[str], *, folder: bool) -> None:
    """Refuse, before any long work and leaving nothing behind, a path that cannot be written."""
    target = Path(path).absolute()
    try:
        if not folder:
            _check_replaceable(Path(path))
        places = [target, *target.parents] if folder else target.parents
        nearest = next(place for place in places if place.exists() or place.is_symlink())
        if not nearest.is_dir():
            raise InputError(f"Cannot write to {path}: {nearest} is not a folder. Choose another.")
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}. Choose another.") from None


@contextmanager
def _scratch_folder(folder: Path) -> Iterator[Path]:
    """Inside `folder`, since only a move within one file system is atomic."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unbraid-new-", dir=folder) as scratch:
        yield Path(scratch)


def _swap_in(outdated: list[Path], names: list[Path], scratch: Path, folder: Path) -> None:
    """All the old files leave before any new one comes, so that even a kill cannot mix two runs."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    old = Path(tempfile.mkdtemp(prefix=".unbraid-old-", dir=folder))
    for name in outdated:
        (old / name).parent.mkdir(parents=True, exist_ok=True)
    moves = [(folder / name, old / name) for name in outdated]
    moves += [(scratch / name, folder / name) for name in names]
    try:
        for source, target in moves:
            source.replace(target)
    except BaseException:
        for source, target in reversed(moves):
            if not source.exists():
                target.replace(source)
        shutil.rmtree(old)
        raise
    shutil.rmtree(old)


def _finish(new: Path, old: Path) -> None:
    """Flush, since some file systems report a full disk only now, and keep a private file so."""
    with new.open("rb+") as handle:
        os.fsync(handle.fileno())
    with suppress(FileNotFoundError):
        shutil.copymode(old, new)


def _check_replaceable(path: Path) -> None:
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "not an ordinary file"
        raise InputError(f"Cannot write to {path}: it is {kind}. Choose another name.")
