"""Write rows as Parquet, with a schema derived from their type hints."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from itertools import batched
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

_BATCH_SIZE = 2048
_SCALAR_TYPES = {
    str: pa.string(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    date: pa.date32(),
}


def build_schema(
    column_types: Mapping[str, Any], nested_keys: Sequence[str], has_embeddings: bool
) -> pa.Schema:
    """Convert Python type hints to an Arrow schema.

    Args:
        column_types: The type hint of each column. For types that are known only at run time,
            `[item type]` is a list and `{name: type}` is a struct.
        nested_keys: The keys of every cell whose type is a `dict`.
        has_embeddings: Whether to append the float32 list column "vector".
    """
    columns = {name: _get_arrow_type(hint, nested_keys) for name, hint in column_types.items()}
    if has_embeddings:
        columns["vector"] = pa.list_(pa.float32())
    return pa.schema(columns)


def write_rows(path: Path, rows: Iterable[Mapping[str, object]], schema: pa.Schema) -> None:
    """Write `rows` to `path`, holding one batch in memory at a time."""
    with path.open("wb") as file, ParquetWriter(file, schema) as writer:
        for batch in batched(map(_escape_surrogates, rows), _BATCH_SIZE, strict=False):
            writer.write_table(pa.Table.from_pylist(batch, schema))


def _get_arrow_type(hint: Any, nested_keys: Sequence[str]) -> pa.DataType:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):  # Any value may be null.
        (value_type,) = set(arguments) - {NoneType}
        return _get_arrow_type(value_type, nested_keys)
    if origin is Literal:
        return _SCALAR_TYPES[type(arguments[0])]
    if origin is list or isinstance(hint, list):
        return pa.list_(_get_arrow_type((arguments or hint)[0], nested_keys))
    if origin is dict:  # Not Arrow's map, which pandas would turn into a list of pairs.
        return pa.struct(dict.fromkeys(nested_keys, _get_arrow_type(arguments[1], nested_keys)))
    if isinstance(hint, dict) or is_typeddict(hint):
        fields = hint if isinstance(hint, dict) else get_type_hints(hint)
        return pa.struct({name: _get_arrow_type(fields[name], nested_keys) for name in fields})
    return _SCALAR_TYPES[hint]


def _escape_surrogates(row: Mapping[str, object]) -> dict[str, object]:
    """Backslash-escape the undecodable bytes of file names, since Parquet requires valid UTF-8."""
    return {
        name: cell.encode(errors="backslashreplace").decode() if isinstance(cell, str) else cell
        for name, cell in row.items()
    }
