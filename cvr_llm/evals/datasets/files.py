"""Find and read the files of a benchmark in its `--data` directory."""

import csv
import json
from collections.abc import Iterable, Iterator
from io import StringIO
from pathlib import Path
from typing import Any

from cvr_llm.errors import InputError, summarize_error
from cvr_llm.storage.items import read_json_lines
from cvr_llm.text_files import read_text

type Row = dict[str, Any]

# An archive often has a top-level directory, and is extracted into another one.
_DEPTH_PREFIXES = ("", "*/", "*/*/")


def find_paths(root: Path, *patterns: str) -> Iterator[Path]:
    """Yield the matches of glob `patterns` up to two directories below `root`, shallowest first."""
    for prefix in _DEPTH_PREFIXES:
        for pattern in patterns:
            for path in sorted(root.glob(prefix + pattern)):
                if "__MACOSX" not in path.relative_to(root).parts:
                    yield path


def find_file(root: Path, *patterns: str) -> Path:
    """Return the first result of `find_paths`, or raise `InputError`."""
    for path in find_paths(root, *patterns):
        return path
    raise InputError(f"{root} has no {' or '.join(patterns)}.")


def find_media_directory(root: Path, patterns: Iterable[str], files: list[str]) -> Path:
    """Return the first match of `patterns`, or else `root`, that contains any of `files`."""
    if not files:
        return root
    for directory in (*find_paths(root, *patterns), root):
        if any((directory / file).exists() for file in files):
            return directory
    raise InputError(f"None of the {len(files):,} listed files, such as {files[0]}, is in {root}.")


def add_image_paths(rows: list[Row], files: list[str], root: Path, *patterns: str) -> list[Row]:
    """Return `rows` with "image" set to the path of the corresponding entry of `files`."""
    directory = find_media_directory(root, patterns, files)
    return [row | {"image": str(directory / file)} for row, file in zip(rows, files, strict=True)]


def read_json(path: Path) -> Any:
    """Return the value in a JSON file."""
    try:
        return json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is invalid JSON: {summarize_error(error)}.") from error


def read_json_rows(path: Path) -> list[Row]:
    """Return the objects in a JSON Lines file."""
    return [row for _, row in read_json_lines(path)]


def read_csv(path: Path) -> list[Row]:
    """Return the rows of a CSV file, keyed by its header."""
    try:
        return list(csv.DictReader(StringIO(read_text(path))))
    except csv.Error as error:
        raise InputError(f"{path} is invalid CSV: {summarize_error(error)}.") from error


def parse_list(cell: str | list[str]) -> list[str]:
    """Return the list in `cell`. CSV files and some Hub datasets store it as a JSON string."""
    return list(json.loads(cell) if isinstance(cell, str) else cell)
