"""Import corrections from a table, and export them as one."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from time import time_ns
from typing import TypedDict
from unicodedata import normalize

from cvr_llm.classification.corrections.merge import ImportReport, store_corrections
from cvr_llm.classification.corrections.rows import Row, read_rows
from cvr_llm.classification.labels import get_label_key, get_label_keys, join_labels
from cvr_llm.classification.schemas import NONE_OF_THESE, TOP_K
from cvr_llm.errors import InputError, MediaError
from cvr_llm.paths import expand_user
from cvr_llm.storage import file_hashes
from cvr_llm.storage.corrections import Correction

_NANOSECONDS_PER_SECOND = 10**9
_MIN_MISSPELLING_SIMILARITY = 0.75  # the difflib ratio of "bleu" and "blue"
_join_labels_cached = lru_cache(64)(join_labels)


class ExportRow(TypedDict):
    """A row of `corrections export`. "among" has the candidate labels."""

    path: str
    label: str
    tags: str
    among: str
    source: str
    time: str
    hash: str


class _RowError(Exception):
    """One row cannot be imported. The other rows still are."""


def build_export_row(correction: Correction) -> ExportRow:
    """Convert `correction` to a row that `import_table` reads back without loss."""
    labels = join_labels(correction.labels) if correction.are_tags else "".join(correction.labels)
    labels = labels or NONE_OF_THESE
    seconds, nanoseconds = divmod(correction.time, _NANOSECONDS_PER_SECOND)
    return {
        "path": correction.path,
        "label": "" if correction.are_tags else labels,
        "tags": labels if correction.are_tags else "",
        "among": _join_labels_cached(correction.candidate_labels),
        "source": correction.source,
        "time": f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{nanoseconds:09}Z",
        "hash": correction.hash,
    }


def import_table(path: Path, labels: Sequence[str] = ()) -> ImportReport:
    """Store the corrections in a table.

    Args:
        path: A CSV, JSON Lines or Parquet file.
        labels: The labels that there were to choose from. By default, those that the table shows.

    Raises:
        InputError: The table is malformed or contradicts itself or `labels`. Nothing is stored.
    """
    rows, report = read_rows(path), ImportReport()
    validator = _LabelValidator(path, labels, list(rows.values()), report)
    save_time = min(path.stat().st_mtime_ns, time_ns())
    by_decision_key: dict[object, tuple[int, Correction]] = {}
    for line_number, row in rows.items():
        if row.is_edited is False:
            report.unedited_row_count += 1
            continue
        if row.labels is None:
            if row.is_export or row.ranked_labels:
                report.warnings.append(
                    f"line {line_number}, {row.path}: ignored, because its label is blank."
                    f' If no label fits, write "{NONE_OF_THESE}".'
                )
            continue
        try:
            if row.is_edited is None:
                raise _RowError(
                    "Cannot tell whether it was edited, because the column original is missing."
                    " To confirm it, put your name under decided_by."
                )
            candidate_labels = validator.validate_row(line_number, row)
            file, digest = _identify_file(line_number, row, path, report)
            time = _parse_time(row.time, line_number) if row.time else save_time
        except (_RowError, MediaError) as error:
            report.errors.append(f"line {line_number}, {row.path}: {error}")
            continue
        correction = Correction(
            digest, file, row.labels, candidate_labels, row.are_tags, row.source or "table", time
        )
        # An export may have decisions for several label lists for one content.
        key = line_number if row.candidate_labels else (digest, row.are_tags)
        first_line_number, first = by_decision_key.setdefault(key, (line_number, correction))
        if get_label_keys(first.labels) != get_label_keys(correction.labels):
            raise InputError(
                f"{path}, lines {first_line_number} and {line_number}: the same content has two"
                ' different labels. Keep one, or list both in a column "tags".'
            )
    store_corrections([correction for _, correction in by_decision_key.values()], report)
    return report


class _LabelValidator:
    """Checks each row's labels against `--labels`, or else against those that the table shows."""

    def __init__(
        self, path: Path, labels: Sequence[str], rows: list[Row], report: ImportReport
    ) -> None:
        self._path, self._report, self._is_explicit = path, report, bool(labels)
        ranked_labels = dict.fromkeys(label for row in rows for label in row.ranked_labels)
        ranked_labels.pop(NONE_OF_THESE, None)
        self._labels = tuple(labels or ranked_labels)
        # Tags show every label. A prediction shows the TOP_K best, and a corrected row only one.
        max_count = max((len(row.ranked_labels) for row in rows), default=0)
        has_tag_scores = any(row.are_tags and row.ranked_labels for row in rows)
        self._shows_all_labels = has_tag_scores or 1 < max_count < TOP_K
        self._reported_keys: set[str] = set()

    def validate_row(self, line_number: int, row: Row) -> tuple[str, ...]:
        """Return the label list that `row` chose from, or raise if it has an unknown label."""
        candidate_labels = row.candidate_labels or self._labels
        known_keys = get_label_keys(self._labels if self._is_explicit else candidate_labels)
        unknown = [label for label in row.labels or () if get_label_key(label) not in known_keys]
        if not (row.labels or row.are_tags or candidate_labels):
            self._report.warnings.append(
                f'line {line_number}, {row.path}: without --labels, "{NONE_OF_THESE}" applies'
                " only to runs with --allow-none or a single label."
            )
        for label in unknown:
            if self._is_explicit:
                raise InputError(
                    f'{self._path}, line {line_number}: "{label}" is not a label in --labels.'
                )
            key = get_label_key(label)
            similar = get_close_matches(key, known_keys, 1, _MIN_MISSPELLING_SIMILARITY)
            if not row.is_export and (self._shows_all_labels or similar):
                hint = f' Did you mean "{similar[0]}"?' if similar else ""
                raise _RowError(
                    f'"{label}" is not a label of this table.{hint} To add it, give --labels.'
                )
            if key not in self._reported_keys:
                self._reported_keys.add(key)
                self._report.warnings.append(
                    f'line {line_number}, {row.path}: "{label}" is in no known label list,'
                    " and applies only to runs with that label. To check spelling, give --labels."
                )
        if candidate_labels and not row.is_export:
            return (*candidate_labels, *unknown)
        return candidate_labels


def _parse_time(text: str, line_number: int) -> int:
    """Return nanoseconds since the epoch, at most now."""
    try:
        seconds = int(datetime.fromisoformat(text).replace(microsecond=0).timestamp())
    except (ValueError, OverflowError) as error:
        raise _RowError(
            f'Invalid time "{text}": expected ISO 8601, or an empty cell for a new decision.'
        ) from error
    # Older exports have local time in minutes. Their rows are in chronological order.
    fraction = re.search(r"[.,](\d{1,9})", text)
    nanoseconds = int(fraction[1].ljust(9, "0")) if fraction else line_number
    return min(seconds * _NANOSECONDS_PER_SECOND + nanoseconds, time_ns())


def _identify_file(
    line_number: int, row: Row, table: Path, report: ImportReport
) -> tuple[str, str]:
    """Return the path and the hash of the content that `row` is about."""
    if row.hash and row.is_export:
        return row.path, row.hash
    files = _find_files(row.path, table.parent)
    if row.hash:
        if files and row.hash not in files:
            report.warnings.append(
                f"line {line_number}, {row.path}: the file has changed since the table was written."
                " The correction applies to its earlier content."
            )
        return files.get(row.hash, os.path.abspath(row.path)), row.hash  # noqa: PTH100
    if not row.path:
        raise _RowError('The row has no path: fill in the column "path".')
    if not files:
        raise _RowError(
            "There is no such file in the table's or the working directory: check the path."
        )
    if len(files) > 1:
        raise _RowError(
            "It matches two files, in the table's and the working directory: use an absolute path."
        )
    ((digest, file),) = files.items()
    if row.ranked_labels and Path(file).stat().st_mtime_ns > table.stat().st_mtime_ns:
        raise _RowError("The file is newer than the table, which has no hash: classify it again.")
    return file, digest


def _find_files(name: str, table_directory: Path) -> dict[str, str]:
    """Map hash to path for `name`, relative to the table and to the working directory."""
    spellings = [name, name.replace("\\", "/"), normalize("NFC", name), normalize("NFD", name)]
    with suppress(UnicodeError):  # The table may be in Windows-1252, with accents only in paths.
        decoded = os.fsencode(name).decode("cp1252")
        spellings += [decoded, decoded.replace("\\", "/"), normalize("NFD", decoded)]
    for spelling in filter(None, spellings):
        relative_path = expand_user(spelling)
        paths = {directory.absolute() / relative_path for directory in (table_directory, Path())}
        if existing := [path for path in paths if os.path.exists(path)]:  # noqa: PTH110
            return {file_hashes.hash_file(path): os.path.normpath(path) for path in existing}
    return {}
