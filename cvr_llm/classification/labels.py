"""Parse and validate label lists and description files. Ambiguous input is an error."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any
from unicodedata import normalize

from cvr_llm import config
from cvr_llm.errors import InputError, summarize_error
from cvr_llm.text_files import read_text

MAX_LABELS = 50_000
_MAX_LABEL_CHARACTERS = 300
_MAX_FILE_BYTES = 64 * 2**20
_COMMAS = ",\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}\N{ARABIC COMMA}"
_INLINE_LABEL = re.compile(rf' *(?:"((?:[^"]|"")*)" *|([^{_COMMAS}\n]*))(?:[{_COMMAS}\n]|$)')
_HEADER_NAME = re.compile(
    r"(?i)(class|label|category)?[ _-]?(name|label)s?|class(es)?|categor(y|ies)"
)
_BULLET = re.compile(r"([-*•]|\d+[.)])\s+")
_COMMENT_OR_TITLE = re.compile(r"(#+|//) |```|.*:$")


def humanize_label(label: str) -> str:
    """Split `AnnualCrop` and `night_stand` into words, but not `McDonald` or `iPhone`."""
    if " " not in label:
        label = re.sub(r"(?<=[A-Za-z][a-z]{2})(?=[A-Z][a-z])", " ", label)
    return " ".join(label.replace("_", " ").split()) or label


@lru_cache(2**16)
def get_label_key(label: str) -> str:
    """Return the key by which labels are compared: without case, spaces or underscores."""
    return re.sub(r"[\s_]", "", normalize("NFC", label)).casefold()


@lru_cache(1024)  # Many corrections share one long label list.
def get_label_keys(labels: tuple[str, ...]) -> frozenset[str]:
    """Return the `get_label_key` of each of `labels`."""
    return frozenset(map(get_label_key, labels))


def validate_labels(labels: Iterable[str]) -> list[str]:
    """Return the non-blank `labels`, in Unicode NFC and with whitespace normalized.

    Raises:
        InputError: There are none or too many, or a label is too long or a duplicate.
    """
    normalized = [" ".join(normalize("NFC", label).split()) for label in labels if label.strip()]
    if not normalized:
        raise InputError('There are no labels: give some, as in --labels "cat,dog".')
    if len(normalized) > MAX_LABELS:
        raise InputError(f"Give from 1 to {MAX_LABELS:,} labels, not {len(normalized):,}.")
    seen_keys = set()
    for label in normalized:
        if len(label) > _MAX_LABEL_CHARACTERS:
            raise InputError(f'"{label[:40]}..." is over {_MAX_LABEL_CHARACTERS} characters long.')
        if get_label_key(label) in seen_keys:
            raise InputError(f'The label "{label}" is listed twice: remove one.')
        seen_keys.add(get_label_key(label))
    return normalized


def split_labels(text: str) -> list[str]:
    """Split `text` at commas of any script, except inside a double-quoted label."""
    cells = (
        quoted.replace('""', '"') or unquoted for quoted, unquoted in _INLINE_LABEL.findall(text)
    )
    return [cell.strip() for cell in cells if cell.strip()]


def join_labels(labels: Iterable[str]) -> str:
    """Join `labels` with commas, quoting where needed. The inverse of `split_labels`."""

    def quote_label(label: str) -> str:
        needs_quotes = any(character in label for character in _COMMAS + '"')
        return '"' + label.replace('"', '""') + '"' if needs_quotes else label

    return ", ".join(map(quote_label, labels))


def read_labels(path: Path) -> list[str]:
    """Read a label list from a text, CSV, TSV, JSON or YAML file.

    Raises:
        InputError: The file is unreadable, or could be parsed in more than one way.
    """
    text, suffix = _read_file(path), path.suffix.lower()
    if suffix in (".json", ".yaml", ".yml") or re.fullmatch(r"(?s)[\[{].*[\]}]", text.strip()):
        return _extract_labels(_parse_json_or_yaml(text, path), path)
    lines = [line.strip() for line in text.strip().split("\n")]
    if suffix in (".csv", ".tsv") or len(lines) == 1 or any("\t" in line for line in lines):
        return _parse_table(text, path)
    return _parse_lines(lines, path)


def read_descriptions(path: Path) -> dict[str, list[str]]:
    """Read a JSON or YAML file that maps labels to their descriptions."""
    if not isinstance(content := _parse_json_or_yaml(_read_file(path), path), dict):
        raise InputError(f'{path} should hold {{"label": ["sentence", ...]}}.')
    return content


def get_label_descriptions(
    labels: Sequence[str], descriptions: Mapping[str, Any]
) -> list[list[str]]:
    """Return the descriptions of each of `labels`, in order.

    Args:
        labels: Each must have at least one description.
        descriptions: A sentence or a list of sentences by label, matched by `get_label_key`.
    """
    descriptions_by_key = defaultdict[str, list[str]](list)
    for label, value in descriptions.items():
        sentences = [value] if isinstance(value, str) else value
        if not isinstance(sentences, list) or not all(isinstance(text, str) for text in sentences):
            raise InputError(f'The descriptions of "{label}" should be a list of sentences.')
        descriptions_by_key[get_label_key(label)] += filter(str.strip, sentences)
    if missing := [label for label in labels if not descriptions_by_key[get_label_key(label)]]:
        raise InputError(
            f'The descriptions have no sentence for "{missing[0]}" ({len(missing)} such labels):'
            " add one, or remove the label."
        )
    return [descriptions_by_key[get_label_key(label)] for label in labels]


def _read_file(path: Path) -> str:
    config.check_readable(path)
    return read_text(path, _MAX_FILE_BYTES)


def _parse_json_or_yaml(text: str, path: Path) -> Any:
    try:
        if path.suffix.lower() == ".json":
            return json.loads(text, parse_int=str, parse_float=str)
        import yaml

        return yaml.load(text, yaml.CBaseLoader)  # It keeps "no" and "007" as strings.
    except Exception as error:
        raise InputError(
            f"{path} cannot be parsed ({summarize_error(error)}): correct it."
        ) from error


def _extract_labels(content: Any, path: Path) -> list[str]:
    """Find the label list in parsed JSON or YAML."""
    match content:
        case list() if all(isinstance(entry, str) for entry in content):
            return content
        case list() if all(isinstance(entry, dict) for entry in content):  # [{"name": "cat"}]
            label_keys = [list(filter(_HEADER_NAME.fullmatch, entry)) for entry in content]
            if all(len(keys) == 1 for keys in label_keys):
                labels = [entry[key] for entry, (key,) in zip(content, label_keys, strict=True)]
                return _extract_labels(labels, path)
        case dict() if all(key.isdigit() for key in content):  # {"0": "cat"}
            return _extract_labels(list(content.values()), path)
        case dict() if all(str(value).isdigit() for value in content.values()):  # {"cat": 0}
            return list(content)
        case dict():  # {"labels": ["cat"]}
            candidates = [
                value
                for key, value in content.items()
                if _HEADER_NAME.fullmatch(key) or key in ("tags", "id2label")
                if isinstance(value, list | dict)
            ]
            if len(candidates) == 1:
                return _extract_labels(candidates[0], path)
    raise InputError(
        f'{path} has no unambiguous label list: expected, for example, ["cat", "dog"].'
    )


def _parse_lines(lines: list[str], path: Path) -> list[str]:
    """Parse one label a line, removing bullets, quotes and trailing commas."""
    _check_no_title(lines, path)
    entries = [line.rstrip(_COMMAS + ";") for line in lines if line]
    if all(map(_BULLET.match, entries)):
        entries = [_BULLET.sub("", entry, count=1) for entry in entries]
    first_words = [entry.split()[0].rstrip(":") for entry in entries if " " in entry]
    for start in (0, 1):
        if first_words == [str(start + index) for index in range(len(entries))]:
            reason = f'the number in "{entries[0]}" could be an index or part of the label'
            raise _build_ambiguity_error(path, reason)
    rows = [split_labels(entry) for entry in entries]
    multi_cell_rows = [row for row in rows if len(row) > 1]
    if 2 * len(multi_cell_rows) >= len(rows):
        example = ", ".join(multi_cell_rows[0])[:60]
        raise _build_ambiguity_error(path, f'"{example}" could be one label or several')
    return [row[0] if len(row) == 1 else entry for row, entry in zip(rows, entries, strict=True)]


def _parse_table(text: str, path: Path) -> list[str]:
    """Return the only row of a delimited table, or else its label column without the header."""
    table = _split_table(text, path)
    rows = [row for row in table if any(row)]
    if len(rows) <= 1:
        cells = [cell for row in rows for cell in row if cell]
        if any(map(_HEADER_NAME.fullmatch, cells)):
            raise _build_ambiguity_error(path, "the only row could be a header")
        return cells
    # Single-cell title rows may precede a header with several columns.
    header_index = next((index for index, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
    if any(map(_HEADER_NAME.fullmatch, rows[header_index])):
        rows = rows[header_index:]
    columns = [column for column in zip_longest(*rows, fillvalue="") if any(column)]
    text_columns = [column for column in columns if not "".join(column[1:]).isdigit()] or columns
    named_columns = [column for column in text_columns if column[0].lower() == "label"]
    if not named_columns:
        named_columns = [column for column in text_columns if _HEADER_NAME.fullmatch(column[0])]
    label_columns = named_columns or text_columns
    if len(label_columns) > 1 or not all(column[0] for column in text_columns):
        raise _build_ambiguity_error(path, "there are several columns of text")
    first_cell, *other_cells = filter(None, label_columns[0])
    # Text above a column of numbers also shows that the first row is a header.
    number_columns = [column for column in columns if column not in text_columns]
    if named_columns or any(not column[0].isdigit() for column in number_columns):
        return other_cells
    if first_cell[0].isupper() and not any(cell[0].isupper() for cell in other_cells):
        raise _build_ambiguity_error(path, f'"{first_cell}" could be a header or a label')
    _check_no_title([" ".join(row).strip() for row in table], path)
    return [first_cell, *other_cells]


def _split_table(text: str, path: Path) -> list[list[str]]:
    """Parse `text` as CSV. Its delimiter is the commonest, if over a third of the lines have it."""
    text = re.sub(r"\Asep=.\n", "", text)  # Excel's delimiter declaration
    lines = text.strip("\n").splitlines(keepends=True)
    line_counts = {symbol: sum(symbol in line for line in lines) for symbol in "\t;|" + _COMMAS}
    delimiter = max(line_counts, key=line_counts.__getitem__)
    if 3 * line_counts[delimiter] <= len(lines):
        delimiter = ","
    try:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows]
    except csv.Error as error:
        raise _build_ambiguity_error(path, summarize_error(error)) from error


def _check_no_title(lines: list[str], path: Path) -> None:
    """Raise InputError if one of `lines` looks like a title or a comment."""
    first_line, *other_lines = "\n".join(lines).strip().split("\n")
    is_set_apart = len(other_lines) > 2 and not other_lines[0] and all(other_lines[1:])
    is_title = _HEADER_NAME.fullmatch(first_line) or (
        is_set_apart and (" " in first_line or not first_line.islower())
    )
    if title := first_line if is_title else next(filter(_COMMENT_OR_TITLE.match, lines), None):
        raise _build_ambiguity_error(path, f'"{title[:60]}" could be a title or a label')


def _build_ambiguity_error(path: Path, reason: str) -> InputError:
    remedy = 'leave only the labels, one a line, or quote them in a CSV column headed "label"'
    return InputError(f"In {path}, {reason}: {remedy}.")
