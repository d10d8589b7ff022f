"""Parse the rows of a corrections table: a user's own, an edited `classify --out`, or an export."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from math import inf
from pathlib import Path
from typing import Any, NamedTuple, get_args

from cvr_llm.classification.labels import get_label_key, get_label_keys, split_labels
from cvr_llm.classification.schemas import NONE_OF_THESE, REVIEW_COLUMNS, DecisionSource
from cvr_llm.classification.tasks.single_label import PREDICTION_COLUMNS
from cvr_llm.errors import InputError, summarize_error
from cvr_llm.storage.csv_reader import read_csv_rows
from cvr_llm.storage.items import read_json_lines

RawRow = dict[str, Any]

_PATH_COLUMNS = ("path", "file", "filepath", "filename", "image", "imagepath")
_LABEL_COLUMNS = ("label", "class", "category")
_EXPORT_COLUMNS = {"among", "source", "hash"}
_DECIDED_BY_COLUMN, _ORIGINAL_COLUMN = REVIEW_COLUMNS
_DEFAULT_TAG_THRESHOLD = 0.5
_NO_LABEL_KEYS = {"", get_label_key(NONE_OF_THESE)}
_CANONICAL_COLUMNS = {get_label_key(name): name for name in ("tags", *PREDICTION_COLUMNS)}


class Row(NamedTuple):
    """One parsed row of a corrections table."""

    path: str
    hash: str  # empty if the row has no SHA-256
    labels: tuple[str, ...] | None  # None if the row has no answer; empty for "none of these"
    are_tags: bool
    is_edited: bool | None  # False for a model's prediction; None if that cannot be determined
    ranked_labels: list[str]  # the labels that a row of `classify` shows
    is_export: bool
    candidate_labels: tuple[str, ...]
    source: str
    time: str


def read_rows(path: Path) -> dict[int, Row]:
    """Return the rows of a CSV, JSON Lines or Parquet table by line number."""
    return {number: _parse_row(row) for number, row in _read_raw_rows(path)}


def _read_raw_rows(path: Path) -> Iterable[tuple[int, RawRow]]:
    match path.suffix.lower():
        case ".jsonl":
            return read_json_lines(path)
        case ".parquet":
            return _read_parquet_rows(path)
        case ".xlsx" | ".xls" | ".ods" | ".numbers":
            raise InputError(f"{path} is a workbook: save it as CSV.")
    return read_csv_rows(path, partial(_is_header, path), _is_path_column)


def _is_path_column(name: str) -> bool:
    return get_label_key(name) in (*_PATH_COLUMNS, "error")  # An error message may quote a path.


def _read_parquet_rows(path: Path) -> Iterator[tuple[int, RawRow]]:
    import pyarrow.parquet

    try:
        rows = pyarrow.parquet.read_table(path).to_pylist()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {summarize_error(error)}") from error
    for number, row in enumerate(rows, 1):
        if isinstance(file := row.get("path"), str):  # The writer escapes bytes that are not UTF-8.
            row["path"] = re.sub(
                r"\\u(dc[89a-f][0-9a-f])", lambda match: chr(int(match[1], 16)), file
            )
        yield number, row


def _is_header(path: Path, cells: Sequence[str]) -> bool:
    names = [get_label_key(cell) for cell in cells]
    if not (set(names) & set(_PATH_COLUMNS) and set(names) & {*_LABEL_COLUMNS, "tags"}):
        return False
    for name in ("path", "label", "tags"):
        if names.count(name) > 1:
            raise InputError(f'{path} has two columns "{name}": rename one.')
    return True


def _parse_row(row: RawRow) -> Row:
    row = {_CANONICAL_COLUMNS.get(get_label_key(name), name): cell for name, cell in row.items()}
    cells = {get_label_key(name): cell for name, cell in row.items() if cell is not None}
    if {"start", "end", "confidence"} <= cells.keys():
        raise InputError("A table of moments holds no corrections: list paths and labels.")
    if "tags" in row and _DECIDED_BY_COLUMN in row:
        # In a table of `classify --tags`, a column named "label" or "class" has a tag's scores.
        cells = {name: cells[name] for name in cells.keys() & {"path", "tags", "hash", "error"}}
    file = next((cells[name] for name in _PATH_COLUMNS if name in cells), "")
    label = next((cells[name] for name in _LABEL_COLUMNS if name in cells), "")
    are_tags = isinstance(label, list) or ("tags" in cells and label == "")
    labels = (
        _parse_label_cell(label or cells.get("tags", "")) if are_tags else (str(label).strip(),)
    )
    is_export = cells.keys() >= _EXPORT_COLUMNS
    # Blank tags mean "no tags", unless they could be a blank label or a file that failed.
    can_be_empty = are_tags and not (is_export or "label" in cells or cells.get("error"))
    is_blank = not any(labels) and not can_be_empty
    digest = str(cells.get("hash", "")).lower()
    return Row(
        path=str(file),
        hash=digest if re.fullmatch("[0-9a-f]{64}", digest) else "",
        labels=None if is_blank else _drop_none_of_these(labels),
        are_tags=are_tags,
        is_edited=_is_edited(row, labels, are_tags),
        ranked_labels=_get_ranked_labels(row),
        is_export=is_export,
        candidate_labels=_parse_label_cell(cells.get("among", "")),
        source=str(cells["source"]) if is_export else "",
        time=str(cells.get("time", "")) if is_export else "",
    )


def _is_edited(row: RawRow, labels: Sequence[str], are_tags: bool) -> bool | None:
    """Return whether a person gave `labels`, or None if the row does not show it."""
    if str(row.get(_DECIDED_BY_COLUMN) or "").lower() not in ("", *get_args(DecisionSource)):
        return True
    keys = _get_assigned_keys(labels)
    if (original := row.get(_ORIGINAL_COLUMN)) is not None:
        original_labels = _parse_label_cell(original) if are_tags else [str(original)]
        return keys != _get_assigned_keys(original_labels)
    if top := _get_nested_cell(row, "top"):
        return keys != _get_assigned_keys([top[0]["label"]])
    if scores := _get_nested_cell(row, "scores"):
        return _are_tags_edited(keys, scores)
    is_prediction = "confidence" in row and "unsure" in row
    return None if is_prediction else True


def _are_tags_edited(keys: frozenset[str], scores: dict[str, float | None]) -> bool | None:
    """Decide by the scores, for tables of older releases, which have no `original`."""
    by_key = {get_label_key(label): score for label, score in scores.items() if score is not None}
    if keys == {key for key, score in by_key.items() if score >= _DEFAULT_TAG_THRESHOLD}:
        return False
    min_tag_score = min((by_key.get(key, -inf) for key in keys), default=inf)
    max_other_score = max((by_key[key] for key in by_key.keys() - keys), default=-inf)
    # If some threshold separates the tags from the other labels, the run may have used that one.
    return True if min_tag_score <= max_other_score else None


def _get_nested_cell(row: RawRow, name: str) -> Any:
    """Return a list or dict cell. A tag or a user's own column may have the same name."""
    return cell if isinstance(cell := row.get(name), list | dict) else []


def _get_ranked_labels(row: RawRow) -> list[str]:
    top_labels = [entry["label"] for entry in _get_nested_cell(row, "top")]
    if labels := [*top_labels, *_get_nested_cell(row, "scores")]:
        return labels
    if _DECIDED_BY_COLUMN not in row:
        return []
    if "tags" in row:
        names = list(row)
        score_columns = names[names.index("tags") + 1 : names.index(_DECIDED_BY_COLUMN)]
        return [name.removesuffix(" (score)") for name in score_columns]
    cells = (row[name] for name in row if re.fullmatch(rf"{_ORIGINAL_COLUMN}|label_\d", name))
    return [str(cell) for cell in cells if cell]


def _parse_label_cell(cell: Any) -> tuple[str, ...]:
    return tuple(map(str, cell)) if isinstance(cell, list) else _split_labels_cached(str(cell))


@lru_cache(64)
def _split_labels_cached(text: str) -> tuple[str, ...]:
    """Cached because each row of an export repeats its label list."""
    return tuple(split_labels(text))


def _drop_none_of_these(labels: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in labels if get_label_key(name) not in _NO_LABEL_KEYS)


def _get_assigned_keys(labels: Iterable[str]) -> frozenset[str]:
    return get_label_keys(tuple(labels)) - _NO_LABEL_KEYS
