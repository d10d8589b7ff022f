"""The rows of an extraction: built from the reasoning graph's output, and written as a table."""

import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Any, TypedDict

from cvr_llm.agent.each.fields import get_value_schema, get_value_type
from cvr_llm.citations import Citation
from cvr_llm.documents.fields.schema import JsonSchema
from cvr_llm.storage import tables

EXTRACTION_QUESTION = "Extract the requested fields. Use null for a field that is not present."
UNSURE_THRESHOLD = 0.9  # A value with a lower confidence should be checked.

_COLUMN_TYPES = {"string": str, "number": float, "integer": int, "date": date, "boolean": bool}
_MAX_INTEGER = 2**63 - 1  # the limit of Parquet's int64


class FieldRow(TypedDict):
    """One file's fields. A nested value's evidence is under its path, such as "items.0.price"."""

    path: str
    fields: dict[str, Any]  # JSON values; None for an absent field
    confidence: dict[str, float | None]  # for a list or object, the minimum over its leaves
    citations: dict[str, Citation | None]
    notes: dict[str, str]  # why a value is uncertain
    calibrated: bool  # whether the confidences are measured probabilities
    error: str | None


class _FieldCitation(Citation):
    field: str


def create_empty_row(path: str, schema: JsonSchema, error: str | None = None) -> FieldRow:
    """Return a row in which every field is null."""
    names = schema["properties"]
    return FieldRow(
        path=path,
        fields=dict.fromkeys(names),
        confidence=dict.fromkeys(names),
        citations=dict.fromkeys(names),
        notes={},
        calibrated=False,
        error=error,
    )


def build_field_row(path: str, schema: JsonSchema, output: Mapping[str, Any]) -> FieldRow:
    """Convert the reasoning graph's `output` for a schema from `build_field_schema`."""
    row = create_empty_row(path, schema)
    row["calibrated"] = output["calibrated"]
    for field_path, evidence in output["field_evidence"].items():
        confidence = evidence["confidence"]
        row["confidence"][field_path] = None if confidence is None else round(confidence, 4)
        row["citations"][field_path] = evidence["citation"]
        if evidence["note"]:
            row["notes"][field_path] = evidence["note"]
    row["fields"] = _convert_value(output["structured_response"] or {}, schema, "", row)
    nested = {key: c for key, c in row["confidence"].items() if key not in row["fields"]}
    for name in row["fields"]:
        confidences = [c for key, c in nested.items() if key.startswith(f"{name}.")]
        confidences.append(row["confidence"][name])
        row["confidence"][name] = min((c for c in confidences if c is not None), default=None)
    return row


def iter_leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each scalar, null or empty container in the field `path`."""
    if value and isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_leaves(f"{path}.{key}", child)
    else:
        yield path, value


def format_value(value: Any) -> str:
    """Return a string unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def write_field_table(path: Path, rows: Iterable[FieldRow], schema: JsonSchema) -> None:
    """Write `rows` unchanged as JSON Lines, or as CSV or Parquet with a typed column per field."""
    if path.suffix.lower() == ".jsonl":
        tables.write_table(path, rows, FieldRow)
        return
    is_parquet = path.suffix.lower() == ".parquet"
    fields = schema["properties"]
    evidence_types: dict[str, Any] = {f"confidence.{name}": float for name in fields}
    evidence_types |= {"calibrated": bool, "notes": str, "error": str}
    if is_parquet:
        evidence_types["citations"] = list[_FieldCitation]
    reserved_names = {"path", "citations", *evidence_types}
    columns = {name: f"fields.{name}" if name in reserved_names else name for name in fields}
    field_types = {name: _get_column_type(field) for name, field in fields.items()}
    if not is_parquet:  # A CSV cell holds a list or an object as JSON.
        field_types = {n: t if isinstance(t, type) else str for n, t in field_types.items()}

    def flatten_row(row: FieldRow) -> dict[str, Any]:
        cells = {columns[n]: _to_cell(row["fields"][n], field_types[n]) for n in fields}
        cells |= {f"confidence.{name}": row["confidence"][name] for name in fields}
        notes = " ".join(f"{key}: {note}" for key, note in row["notes"].items())
        citations = [{"field": key, **cited} for key, cited in row["citations"].items() if cited]
        return {**row, **cells, "notes": notes or None, "citations": citations}

    column_types = {"path": str} | {columns[name]: field_types[name] for name in fields}
    tables.write_table(path, map(flatten_row, rows), column_types | evidence_types)


def _convert_value(value: Any, field_schema: JsonSchema, path: str, row: FieldRow) -> Any:
    """Return `value` with exactly the schema's keys, and with scalars that fit their columns.

    Schema validation checks neither dates nor integer sizes. Such a value moves to `row`'s notes.
    """
    schema, value_type = get_value_schema(field_schema), get_value_type(field_schema)
    prefix = path and f"{path}."
    if value is None:
        return None
    if "properties" in schema:
        fields = schema["properties"].items()
        return {n: _convert_value(value.get(n), field, prefix + n, row) for n, field in fields}
    if "items" in schema:
        items = enumerate(value)
        return [_convert_value(item, schema["items"], f"{prefix}{i}", row) for i, item in items]
    if value_type == "integer":
        if abs(value) <= _MAX_INTEGER:
            return int(value)
        problem = "is too large for an integer: make the field a string"
    elif value_type == "date":
        try:
            return date.fromisoformat(value).isoformat()
        except ValueError:
            problem = "is not an ISO 8601 date"
    else:
        return value.encode(errors="replace").decode() if isinstance(value, str) else value
    row["confidence"][path], row["notes"][path] = 0.0, f"The value {value!r} {problem}."
    return None


def _get_column_type(field_schema: JsonSchema) -> Any:
    """Return a type for `write_table`. A value that has no single type is stored as text."""
    schema = get_value_schema(field_schema)
    if schema.get("properties"):
        return {name: _get_column_type(field) for name, field in schema["properties"].items()}
    if "items" in schema:
        return [_get_column_type(schema["items"])]
    return _COLUMN_TYPES.get(get_value_type(field_schema) or "", str)


def _to_cell(value: Any, column_type: Any) -> Any:
    if value is None:
        return None
    if isinstance(column_type, dict):
        return {name: _to_cell(value[name], child) for name, child in column_type.items()}
    if isinstance(column_type, list):
        return [_to_cell(item, column_type[0]) for item in value]
    if column_type is str:
        return format_value(value)
    return date.fromisoformat(value) if column_type is date else column_type(value)
