"""Write rows atomically as CSV, JSON Lines or Parquet, without holding them in memory."""

import csv
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import get_type_hints

from cvr_llm import config
from cvr_llm.storage.atomic import check_writable
from cvr_llm.storage.overwrite_guard import write_output

SUFFIXES = (".csv", ".jsonl", ".parquet")


def check_table_path(path: Path) -> None:
    """Raise an error unless `path` is a writable table file and this process is not a server."""
    config.check_not_server_mode("writes no files")
    check_writable(path, *SUFFIXES)


def write_table[Row: Mapping[str, object]](
    path: Path,
    rows: Iterable[Row],
    row_type: type | Mapping[str, object],
    columns: Sequence[str] | None = None,
    flatten_row: Callable[[Row], Sequence[object]] | None = None,
    *,
    nested_keys: Sequence[str] = (),
    embeddings: Iterable[list[float] | None] | None = None,
    output_type: str = "a table",
) -> None:
    """Write `rows` in the format that the suffix of `path` names. An edited file is backed up.

    Args:
        path: A .csv, .jsonl or .parquet file.
        rows: The rows, which are iterated once.
        row_type: The columns of CSV and Parquet: a TypedDict, or a type for each name.
        columns: The CSV header. By default, the keys of `row_type`.
        flatten_row: Converts a row with nested values to the CSV cells of `columns`.
        nested_keys: The keys of every cell whose type is a `dict`, for the Parquet schema.
        embeddings: One for each row, written as the last column "vector". Not for CSV.
        output_type: See `write_output`.
    """
    column_types = row_type if isinstance(row_type, Mapping) else get_type_hints(row_type)
    records: Iterable[Mapping[str, object]] = rows
    if embeddings is not None:
        records = ({**row, "vector": vector} for row, vector in zip(rows, embeddings, strict=True))
    with write_output(path, output_type, backup=True) as temp_path:
        if path.suffix.lower() == ".parquet":
            from cvr_llm.storage import parquet

            schema = parquet.build_schema(column_types, nested_keys, embeddings is not None)
            parquet.write_rows(temp_path, records, schema)
        elif path.suffix.lower() == ".csv":
            flat_rows = map(flatten_row or itemgetter(*column_types), rows)
            _write_csv(temp_path, columns or list(column_types), flat_rows)
        else:
            with temp_path.open("w", encoding="utf-8", newline="") as file:
                file.writelines(json.dumps(record) + "\n" for record in records)


def _write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # `surrogateescape` preserves the bytes of a file name that is not valid UTF-8.
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_escape_formula, columns))
        writer.writerows(map(_escape_formula, row) for row in rows)


def _escape_formula(cell: object) -> object:
    """Prevent CSV injection: a spreadsheet does not evaluate a cell that starts with `'`."""
    return f"'{cell}" if isinstance(cell, str) and is_formula(cell) else cell


def is_formula(text: str) -> bool:
    """Return whether a spreadsheet could evaluate `text`.

    Leading apostrophes are ignored, which makes `_escape_formula` reversible.
    """
    text = text.lstrip("'")
    return text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
