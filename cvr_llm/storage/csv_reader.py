"""Read a CSV table that a spreadsheet may have saved, with any common delimiter or encoding."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from cvr_llm.errors import InputError, summarize_error
from cvr_llm.storage.tables import is_formula
from cvr_llm.text_files import MAX_BYTES, read_text

HeaderPredicate = Callable[[Sequence[str]], bool]
NumberedRow = tuple[int, dict[str, str]]

_MAX_TITLE_ROWS = 20  # the number of leading rows that are searched for the header
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def read_csv_rows(
    path: Path, is_header: HeaderPredicate, is_path_column: Callable[[str], bool]
) -> list[NumberedRow]:
    """Return each row below the header, with its line number.

    Args:
        path: The CSV file. Its delimiter is the one with which a header is found.
        is_header: Whether a row's cells are the header. Rows above it are ignored.
        is_path_column: Whether a column has file names. These are bytes, so they may be invalid
            UTF-8 in a table that is otherwise UTF-8.
    """
    csv.field_size_limit(MAX_BYTES)  # An export has a whole label list in one cell.
    with suppress(OSError, InputError):  # `read_text` and the second parse report the cause.
        content = path.read_bytes() if path.stat().st_size <= MAX_BYTES else b""
        text = content.decode("utf-8-sig", "surrogateescape")
        if _UNDECODED_BYTE.search(text):
            rows = list(_parse_rows(text, path, is_header))
            cells = (
                cell for _, row in rows for key, cell in row.items() if not is_path_column(key)
            )
            if not any(map(_UNDECODED_BYTE.search, cells)):
                return rows
    return list(_parse_rows(read_text(path), path, is_header))


def _parse_rows(text: str, path: Path, is_header: HeaderPredicate) -> Iterator[NumberedRow]:
    for delimiter in ",;\t|":
        lines = io.StringIO(text, newline=None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        if header := _find_header(reader, is_header):
            break
    else:
        raise InputError(f'{path} has no header with the columns "path" and "label": add one.')
    try:
        for row in reader:
            cells = [_unescape_formula(cell) for cell in row]
            if any(cells[len(header) :]):
                raise csv.Error(f"{len(cells)} cells, but {len(header)} columns")
            if any(cells) and cells != header:  # Concatenated tables repeat the header.
                yield reader.line_num, dict(zip(header, cells + [""] * len(header), strict=False))
    except csv.Error as error:
        raise InputError(
            f"{path}, line {reader.line_num}: {summarize_error(error)}. Check the quotes there."
        ) from error


def _find_header(rows: Iterator[list[str]], is_header: HeaderPredicate) -> list[str]:
    with suppress(csv.Error):  # The quoting may be valid with another delimiter.
        for row in islice(rows, _MAX_TITLE_ROWS):
            if is_header(cells := [_unescape_formula(cell) for cell in row]):
                return cells
    return []


def _unescape_formula(cell: str) -> str:
    """Remove the apostrophe that stopped a spreadsheet from evaluating `cell`."""
    return (cell[1:] if cell.startswith("'") and is_formula(cell[1:]) else cell).strip()
