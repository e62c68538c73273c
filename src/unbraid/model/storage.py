"""The model file: a header, a checksum and the model's fields, in strict JSON."""

import hashlib
import json
import os
from pathlib import Path

from unbraid import limits
from unbraid.base.errors import InputError
from unbraid.base.files import atomic
from unbraid.base.version import __version__
from unbraid.model.encoding import Json, encode

FORMAT = "unbraid model"
VERSION = 2

HEADER_BYTES = 200  # a file that names the format this early was once a model file


def save(model: object, kind: str, path: str | os.PathLike[str]) -> None:
    """Write the dataclass `model` to `path`, atomically."""
    body = _compact(encode(model))
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "kind": kind,
        "sha256": hashlib.sha256(body).hexdigest(),
    }
    content = _compact(header)[:-1] + b',\n"model":' + body + b"}\n"
    _check_size(len(content), path)
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def read_document(path: Path) -> Json:
    """The file's JSON, once it is known to be a whole model file that this release can read."""
    try:
        _check_size(path.stat().st_size, path)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot open the model file {path}: {error.strerror}. "
            "Give the path of the model.json that a fit wrote."
        ) from None
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        if FORMAT.encode() in content[:HEADER_BYTES]:
            raise damaged(path, "it is cut short, or is no longer JSON") from None
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(
            f"{path} is not an unbraid model file{'' if content else ': it is empty'}. "
            "Give the model.json that a fit wrote."
        )
    _check_version(document, path)
    _check_sum(document, path)
    return document


def damaged(path: Path, how: str) -> InputError:
    return InputError(f"The model file {path} is damaged: {how}. Copy it again, or fit again.")


def _compact(value: Json) -> bytes:
    return json.dumps(value, allow_nan=False, separators=(",", ":")).encode("ascii")


def _check_size(size: int, path: str | os.PathLike[str]) -> None:
    if size > limits.MAX_MODEL_BYTES:
        raise InputError(
            f"{path} takes {size:,} bytes, and the limit for a model file is "
            f"{limits.MAX_MODEL_BYTES:,}. If it is a model, fit it with fewer `features`."
        )


def _check_version(document: Json, path: Path) -> None:
    version = document.get("version")
    if not isinstance(version, int) or version < 1:
        raise damaged(path, "it gives no format version")
    if version > VERSION:
        raise InputError(
            f"{path} was written by a newer unbraid, in format version {version}; this release "
            f"({__version__}) reads versions up to {VERSION}. Upgrade unbraid."
        )


def _check_sum(document: Json, path: Path) -> None:
    try:
        digest = hashlib.sha256(_compact(document["model"])).hexdigest()
    except (KeyError, ValueError, RecursionError):
        digest = ""
    if not digest or digest != document.get("sha256"):
        raise damaged(path, "its contents have changed since it was saved")
