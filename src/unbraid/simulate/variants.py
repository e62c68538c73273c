"""A protocol's named variant, with the caller's changes."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from unbraid.base.errors import InputError, listing


def chosen(variants: Mapping[str, Any], name: str, changes: Mapping[str, Any]) -> Any:
    """The dataclass `variants[name]` with `changes`, of which None means no change."""
    if name not in variants:
        raise InputError(f"There is no protocol {name!r}: choose from {listing(variants, 20)}.")
    known = [field.name for field in fields(variants[name])]
    if unknown := [option for option in changes if option not in known]:
        raise InputError(f"{listing(unknown)} is no option: choose from {listing(known, 20)}.")
    given = {option: value for option, value in changes.items() if value is not None}
    if bad := [option for option, value in given.items() if not 0 <= value < np.inf]:
        raise InputError(f"{listing(bad)} must be a finite number, 0 or more.")
    return replace(variants[name], **given)


def require_shares(**values: float) -> None:
    if bad := [name for name, value in values.items() if not 0 <= value <= 1]:
        raise InputError(f"{listing(bad)} must be from 0 to 1.")
