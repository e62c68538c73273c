"""Dataclasses of tables to strict JSON values and back, as docs/model-file.md specifies.

Decoding follows the fields' annotations, so a file can never choose what is constructed.
"""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd

from unbraid import limits

Json = Any

LARGE_TABLE = 10_000  # cells, past which a table that is mostly one value lists only the others

# Strict JSON has no token for these. Python's and NumPy's floats both parse the words.
_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def encode(value: Any) -> Json:
    """A value that `json.dumps` writes with `allow_nan=False`."""
    if isinstance(value, pd.DataFrame):
        return _encode_table(value)
    if isinstance(value, pd.Series):
        return {"index": _encode_index(value.index), **_encode_vector(value)}
    if isinstance(value, np.ndarray):
        return {"shape": list(value.shape), **_encode_vector(pd.Series(value.ravel()))}
    if is_dataclass(value):
        return {field.name: encode(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, np.generic):
        return encode(value.item())
    return _NON_FINITE.get(repr(value), value) if isinstance(value, float) else value


def decode(kind: Any, stored: Json) -> Any:
    """Rebuild a value of the annotated type `kind`."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is UnionType:
        [inner] = (argument for argument in arguments if argument is not NoneType)
        return None if stored is None else decode(inner, stored)
    if origin is pd.DataFrame:
        return _decode_table(stored)
    if origin is pd.Series:
        return _decode_vector(stored).set_axis(_decode_index(stored["index"]))
    if origin is np.ndarray:
        return _decode_vector(stored).to_numpy(copy=True).reshape(stored["shape"])
    if isinstance(origin, type) and is_dataclass(origin):
        hints = get_type_hints(origin)
        names = [field.name for field in fields(origin) if field.name in stored]
        return origin(**{name: decode(hints[name], stored[name]) for name in names})
    if origin is tuple:
        return tuple(decode(arguments[0], item) for item in stored)
    if origin in (Mapping, dict):
        return {key: decode(arguments[1], item) for key, item in stored.items()}
    return float(stored) if origin is float and isinstance(stored, str) else stored


def _encode_table(table: pd.DataFrame) -> Json:
    axes = {"index": _encode_index(table.index), "columns": _encode_index(table.columns)}
    kinds = set(table.dtypes)
    if table.size > LARGE_TABLE and kinds in ({np.dtype(float)}, {np.dtype(bool)}):
        cells = table.to_numpy().ravel()
        fill = bool(cells.mean() > 1 / 2) if cells.dtype == bool else 0.0
        positions = np.flatnonzero((cells != fill) | np.signbit(cells))  # -0.0 comes back too
        if len(positions) <= len(cells) / 2:
            values = _encode_floats(cells[positions])
            return {**axes, "fill": fill, "positions": positions.tolist(), "values": values}
    # A matrix may have thousands of columns, too many to handle one at a time.
    if (table.dtypes == np.float64).all():
        return {**axes, "rows": _encode_floats(table.to_numpy(dtype=float))}
    return {**axes, "vectors": [_encode_vector(column) for _, column in table.items()]}


def _decode_table(stored: Json) -> pd.DataFrame:
    index, columns = _decode_index(stored["index"]), _decode_index(stored["columns"])
    if "fill" in stored:
        if len(index) * len(columns) > limits.MAX_FEATURES**2:
            raise ValueError("a table is larger than any model's")
        kind = bool if isinstance(stored["fill"], bool) else float
        cells = np.full(len(index) * len(columns), stored["fill"], dtype=kind)
        cells[stored["positions"]] = np.array(stored["values"], dtype=kind)
        return pd.DataFrame(cells.reshape(len(index), -1), index=index, columns=columns)
    if "rows" in stored:
        matrix = np.array(stored["rows"], dtype=float).reshape(len(index), len(columns))
        return pd.DataFrame(matrix, index=index, columns=columns)
    table = pd.DataFrame(dict(enumerate(map(_decode_vector, stored["vectors"]))))
    return table.set_axis(index).set_axis(columns, axis="columns")


def _encode_index(index: pd.Index) -> Json:
    if isinstance(index, pd.RangeIndex):
        return {"name": index.name, "range": [index.start, index.stop, index.step]}
    return _encode_vector(pd.Series(index, dtype=index.dtype))


def _decode_index(stored: Json) -> pd.Index:
    if "range" in stored:
        return pd.RangeIndex.from_range(range(*stored["range"]), name=stored["name"])
    vector = _decode_vector(stored)
    return pd.Index(vector, dtype=vector.dtype)


def _encode_vector(vector: pd.Series) -> Json:
    if vector.dtype == object:
        values = [_encode_cell(cell) for cell in vector]
    elif isinstance(vector.dtype, np.dtype):
        values = _encode_floats(vector.to_numpy())
    else:
        values = [None if pd.isna(cell) else encode(cell) for cell in vector]
    return {"name": vector.name, "dtype": str(vector.dtype), "values": values}


def _decode_vector(stored: Json) -> pd.Series:
    dtype, values = stored["dtype"], stored["values"]
    if dtype == "object":
        values = [_decode_cell(cell) for cell in values]
    elif dtype.startswith("float"):
        values = np.array(values, dtype=float)
    return pd.Series(values, dtype=dtype, name=stored["name"])


def _encode_floats(array: np.ndarray) -> Json:
    return array.tolist() if np.isfinite(array).all() else encode(array.tolist())


def _encode_cell(cell: Any) -> Json:
    """Among texts, the word "NaN" may be a label, so the number needs a wrapper."""
    if isinstance(cell, float) and not math.isfinite(cell):
        return {"float": encode(cell)}
    return encode(cell)


def _decode_cell(cell: Json) -> Any:
    if isinstance(cell, dict):
        return float(cell["float"])
    return tuple(cell) if isinstance(cell, list) else cell
