"""Items files: JSON Lines with one question per line, and optionally its ground truth."""

import json
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    StrictInt,
    ValidationError,
    field_validator,
    model_validator,
)

from cvr_llm.errors import InputError, summarize_error
from cvr_llm.questions import Question
from cvr_llm.text_files import read_text

# These keys are errors, because ignoring one would change an item's type or drop its ground truth.
_FIELD_BY_SYNONYM = {"choices": "options", "label": "answer", "gold": "answer", "truth": "answer"}


def convert_integral_float(value: Any) -> Any:
    """Convert 1.0, which pandas writes for 1, to an int."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


# Strict, because the string "1" could be either an index or the text of an option.
AnswerIndex = Annotated[StrictInt, BeforeValidator(convert_integral_float)]
NonBlankText = Annotated[str, Field(pattern=r"\S")]


class Item(Question):
    """A question with an id, and with its ground truth if that is known."""

    id: NonBlankText
    images: list[NonBlankText] = []
    answer: list[AnswerIndex] | None = None  # Zero-based, into `options`, or `images` with `pick`.
    references: list[NonBlankText] = []  # The accepted answers to an open question.
    skill: str | None = None  # Metrics are also reported per skill.
    tags: dict[str, str] = {}  # Metadata for metrics. Never shown to a model.

    @field_validator("images", "descriptions", "answer", "references", mode="before")
    @classmethod
    def _wrap_scalar_in_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int | float) else value

    @model_validator(mode="after")
    def _validate_answer(self) -> Self:
        if self.answer is None:
            return self
        if self.is_open:
            raise ValueError('"answer" needs "options" or "pick"; open questions take "references"')
        if not all(0 <= index < self.candidate_count for index in self.answer):
            raise ValueError(
                f'"answer" {self.answer} is out of range: use 0 to {self.candidate_count - 1}'
            )
        expected_count = self.pick or 1
        if not len(self.answer) == len(set(self.answer)) == expected_count:
            raise ValueError(
                f'"answer" {self.answer} should hold exactly {expected_count}, none repeated'
            )
        return self


def read_items(path: Path) -> list[Item]:
    """Read an items file.

    Args:
        path: A JSON Lines file. The image paths in it are relative to its directory.

    Returns:
        The items, with absolute image paths. An id defaults to the line number. Published data
        sets reuse ids for different questions, so a repeated id becomes "id#line".

    Raises:
        InputError: A line is invalid or an exact duplicate, or the file has no items.
    """
    directory = path.absolute().parent
    items: dict[str, Item] = {}
    line_number_by_content: dict[str, int] = {}
    for line_number, row in read_json_lines(path):
        location = f"{path}, line {line_number}"
        item = _parse_item({"id": line_number} | row, location)
        first_line = line_number_by_content.setdefault(item.model_dump_json(), line_number)
        if first_line != line_number:
            raise InputError(f'{location}: item "{item.id}" repeats line {first_line}. Delete one.')
        unique_id = item.id
        while unique_id in items:
            unique_id += f"#{line_number}"
        images = [str(directory / image) for image in item.images]
        items[unique_id] = item.model_copy(update={"id": unique_id, "images": images})
    if not items:
        raise InputError(f"{path} has no items: expected one JSON object per line.")
    return list(items.values())


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the line number and the object of each non-blank line, omitting null values."""
    # splitlines() would also split at separators that JSON allows inside a string.
    for line_number, line in enumerate(read_text(path).split("\n"), start=1):
        if not line.strip():
            continue
        location = f"{path}, line {line_number}"
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", summarize_error(error))
            raise InputError(
                f"{location}: invalid JSON ({cause}). Expected one JSON object per line."
            ) from error
        if not isinstance(row, dict):
            raise InputError(f"{location}: expected one JSON object per line.")
        yield line_number, {key: value for key, value in row.items() if value is not None}


def _parse_item(row: dict[str, Any], location: str) -> Item:
    for key in sorted(row.keys() - Item.model_fields.keys()):
        if field := _suggest_field(key, row):
            raise InputError(f'{location}: unknown key "{key}". Did you mean "{field}"?')
    try:
        return Item.model_validate(row)
    except ValidationError as error:
        raise InputError(f"{location}: {_format_validation_error(error)}.") from error


def _suggest_field(key: str, row: dict[str, Any]) -> str | None:
    """Return the field missing from `row` of which `key` is a synonym or misspelling, if any."""
    key = key.strip().lower()
    missing_fields = Item.model_fields.keys() - row.keys() - {"tags", "skill"}
    if "images" in row:
        missing_fields.discard("descriptions")
    if row.keys() & {"answer", "references"}:
        missing_fields -= {"answer", "references"}
    if _FIELD_BY_SYNONYM.get(key) in missing_fields:
        return _FIELD_BY_SYNONYM[key]
    matches = get_close_matches(key, missing_fields, n=1, cutoff=0.75)
    return matches[0] if matches else None


def _format_validation_error(error: ValidationError) -> str:
    details = error.errors()[0]
    if not details["loc"]:
        return details["msg"].removeprefix("Value error, ")
    field = details["loc"][0]
    if details["type"] == "string_pattern_mismatch":
        return f'"{field}" has blank text'
    hint = ' (indices from 0; text goes in "references")' if field == "answer" else ""
    return f'"{field}" has {details["input"]!r:.60}: {details["msg"].lower()}{hint}'
