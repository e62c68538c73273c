"""Checks on where results will go, made before any long work."""

from collections.abc import Collection, Iterable
from pathlib import Path

from unbraid.base.errors import InputError
from unbraid.base.files import check_writable


def check_folder(folder: Path, names: Collection[str], inputs: Iterable[object] = ()) -> None:
    """The files `names` can be written in `folder`, and none of them is an input."""
    check_writable(folder, folder=True)
    for name in names:
        check_file(folder / name, inputs)


def check_file(path: Path, inputs: Iterable[object] = ()) -> None:
    """`path` can be written, and is neither an input nor in a folder that is read as one."""
    check_writable(path, folder=False)
    for source in (Path(item) for item in inputs if isinstance(item, str | Path)):
        if not source.exists():
            continue
        if path.exists() and path.samefile(source):
            raise InputError(f"Writing {path} would replace an input. Choose another `output`.")
        if path.parent.exists() and path.parent.samefile(source):
            raise InputError(
                f"Results written in {source} would be read as data next time. "
                f"Choose another `output`, such as {source / 'results'}."
            )
