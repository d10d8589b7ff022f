"""Parser for delimited text with one point per row, as scanners and spreadsheets export it."""

import re
from collections.abc import Iterator, Sequence
from itertools import batched, chain, islice

import numpy as np

from cvr_llm.arrays import Float64Array

CHUNK_SIZE = 200_000  # points

_DELIMITERS = (";", "|", ",", None)  # None is any whitespace.
_MAX_PREAMBLE_LINES = 100
_AXIS_NAME = re.compile(r"\W*([xyz])\s*([(\[].*)?\W*", re.IGNORECASE)  # x, "Y", //X, z (m)


def detect_table(lines: Iterator[str]) -> tuple[Iterator[str], str | None, list[int]]:
    """Skip any preamble and header row in `lines`, and detect the table's layout.

    Returns:
        The data rows, their delimiter, and the column indices of x, y and z. Without a header row,
        these are the first three columns.
    """
    columns = [0, 1, 2]
    has_header = False
    for line in islice(lines, _MAX_PREAMBLE_LINES):
        for delimiter in _DELIMITERS:
            fields = line.lstrip("#/ ").split(delimiter)
            axes = [
                match[1].lower() if match else "" for match in map(_AXIS_NAME.fullmatch, fields)
            ]
            if {"x", "y", "z"} <= set(axes):
                columns = [axes.index(axis) for axis in "xyz"]
                has_header = True
                break
            if _is_point(line, delimiter, columns):
                return chain([line], lines), delimiter, columns
        else:
            # Units or a count may follow the header, but several numbers are a malformed data row.
            if has_header and _has_data(line) and len(re.findall(r"\d+", line)) > 1:
                raise _make_row_error(line)
    raise ValueError("it has no rows of x, y and z numbers")


def parse_rows(
    lines: Iterator[str], delimiter: str | None, columns: list[int]
) -> Iterator[Float64Array]:
    """Yield chunks [rows, len(columns)], skipping comments and blank lines.

    Raises:
        ValueError: A row lacks a number in one of `columns`.
    """
    rows = filter(_has_data, lines)
    for chunk in batched(rows, CHUNK_SIZE, strict=False):
        try:
            yield _parse_chunk(chunk, delimiter, columns)
        except ValueError:
            invalid_row = next(row for row in chunk if not _is_point(row, delimiter, columns))
            raise _make_row_error(invalid_row) from None


def _make_row_error(row: str) -> ValueError:
    return ValueError(f"the row {row.strip()[:60]!r} is not a point")


def _has_data(line: str) -> bool:
    return line.lstrip(' \t\r\n,;|"')[:1] not in ("", "#")


def _is_point(line: str, delimiter: str | None, columns: list[int]) -> bool:
    try:
        return _has_data(line) and len(_parse_chunk([line], delimiter, columns)) == 1
    except ValueError:
        return False


def _parse_chunk(rows: Sequence[str], delimiter: str | None, columns: list[int]) -> Float64Array:
    if delimiter != ",":  # Any comma is then a decimal separator.
        rows = [row.replace(",", ".") for row in rows]
    return np.loadtxt(rows, delimiter=delimiter, usecols=columns, quotechar='"', ndmin=2)
