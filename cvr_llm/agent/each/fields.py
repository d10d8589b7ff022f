"""Convert field specifications, a Pydantic class or a JSON Schema to one canonical schema."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel

from cvr_llm.agent.reasoning.response_format import validate_schema
from cvr_llm.documents.fields.schema import JsonSchema
from cvr_llm.errors import InputError
from cvr_llm.text_files import read_text

type FieldDefinitions = type[BaseModel] | Mapping[str, Any] | Sequence[str]

FIELD_TYPES = ("string", "number", "integer", "date", "boolean")
_MAX_FILE_BYTES = 2**20
_MAX_NODE_COUNT = 20_000  # after inlining, since nested references expand exponentially
_CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)  # around a schema copied from Markdown
_ANNOTATIONS = ("title", "description")
# YAML 1.2's scalars. PyYAML implements 1.1, in which `no`, `007` and `2024-01-31` are not strings.
_YAML_SCALAR_PATTERNS = {
    "null": "null|~|",
    "bool": "[Tt]rue|[Ff]alse",
    "int": "-?(0|[1-9][0-9]*)",
    "float": r"-?[0-9]+\.[0-9]+",
    "merge": "<<",
}


def build_field_schema(specs_or_schema: FieldDefinitions) -> JsonSchema:
    """Return the JSON Schema of an object whose every field is present and nullable.

    The result has no references, and the function is idempotent.

    Args:
        specs_or_schema: A list of "NAME[:TYPE[:DESCRIPTION]]", a mapping of each name to
            "TYPE[:DESCRIPTION]" or to its schema, a Pydantic class, or an object's JSON Schema.

    Raises:
        InputError: The definitions are invalid or recursive, or define no field.
    """
    try:
        schema = _to_object_schema(specs_or_schema)
        schema = _normalize_schema(_inline_references(schema, schema, count()), "The schema")
    except RecursionError:
        raise InputError("The schema is recursive: expected a finite set of fields.") from None
    if schema.get("type") != "object" or not schema.get("properties"):
        raise InputError('The schema has no fields: expected an object with "properties".')
    validate_schema(schema)
    return schema


def read_schema_file(path: Path) -> JsonSchema:
    """Return `build_field_schema` of the contents of a JSON or YAML file."""
    import yaml

    class Loader(yaml.SafeLoader):
        yaml_implicit_resolvers: dict[Any, Any] = {}

    for tag, pattern in _YAML_SCALAR_PATTERNS.items():
        resolver = (f"tag:yaml.org,2002:{tag}", re.compile(f"({pattern})$"))
        Loader.yaml_implicit_resolvers.setdefault(None, []).append(resolver)
    text = _CODE_FENCE.sub("", read_text(path, _MAX_FILE_BYTES))
    if not text.strip():
        raise InputError(f"{path} is empty: expected a JSON Schema, as JSON or YAML.")
    try:
        content = json.loads(text) if path.suffix.lower() == ".json" else yaml.load(text, Loader)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: expected JSON without comments. {error}.") from error
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"Cannot parse {path}: {' '.join(str(error).split()):.300}") from error
    try:
        return build_field_schema(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def get_value_schema(field_schema: JsonSchema) -> JsonSchema:
    """Return the schema of a canonical field's non-null values, or {} if it has several types."""
    variants = [v for v in field_schema.get("anyOf", [field_schema]) if v.get("type") != "null"]
    return variants[0] if len(variants) == 1 else {}


def get_value_type(field_schema: JsonSchema) -> str | None:
    """Return one of `FIELD_TYPES`, "array", "object", or None if the field has several types."""
    schema = get_value_schema(field_schema)
    is_date = schema.get("type") == "string" and schema.get("format") == "date"
    return "date" if is_date else schema.get("type")


def _to_object_schema(definitions: Any) -> JsonSchema:
    if isinstance(definitions, type(BaseModel)):
        return definitions.model_json_schema()
    match definitions:
        case {"properties": {}} | {"$ref": str()} | {"allOf": _} | {"type": "object" | "array"}:
            return dict(definitions)
        # OpenAI's `response_format` wraps the schema in these keys.
        case {"json_schema": {} as inner} | {"schema": {"properties": _} as inner}:
            return _to_object_schema(inner)
        case {"fields": [*_] as inner} if len(definitions) == 1:
            return _to_object_schema(inner)
        case {}:
            return {"properties": dict(_parse_mapping(definitions))}
        case str():
            return _to_object_schema([definitions])
        case [*entries]:
            properties = {}
            for name, schema in (field for entry in entries for field in _parse_entry(entry)):
                if name in properties:
                    raise InputError(f'Duplicate field "{name}": give each field its own name.')
                properties[name] = schema
            return {"properties": properties}
    raise InputError(
        f"Invalid schema {definitions!r:.60}: expected a JSON Schema, a Pydantic class or a list"
        " of NAME[:TYPE[:DESCRIPTION]]."
    )


def _parse_entry(entry: Any) -> Iterator[tuple[str, Any]]:
    """Return the names and schemas in a specification, a {"name": ...} object or a mapping."""
    if isinstance(entry, str):
        name, _, definition = entry.partition(":")
        if not name.strip() or re.search("[,\n]", name):
            raise InputError(
                f"Invalid field {entry!r:.60}: expected NAME[:TYPE[:DESCRIPTION]], one at a time."
            )
        return _parse_mapping({name.strip(): definition})
    if not isinstance(entry, Mapping):
        raise InputError(f"Invalid field {entry!r:.60}: expected NAME[:TYPE[:DESCRIPTION]].")
    if isinstance(entry.get("name"), str) and entry["name"].partition(":")[0] not in FIELD_TYPES:
        entry = {entry["name"]: {key: value for key, value in entry.items() if key != "name"}}
    return _parse_mapping(entry)


def _parse_mapping(definitions: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, definition in definitions.items():
        if isinstance(definition, str | None):
            field_type, _, description = map(str.strip, (definition or "").partition(":"))
            if field_type.lower() not in ("", *FIELD_TYPES):
                raise InputError(
                    f'Field "{name}" has the unknown type "{field_type}": expected'
                    f" NAME[:TYPE[:DESCRIPTION]], where TYPE is one of {', '.join(FIELD_TYPES)}."
                )
            definition = {"type": field_type.lower() or "string"}
            definition |= {"description": description} if description else {}
        yield name, definition


def _inline_references(node: Any, root: JsonSchema, node_counter: Iterator[int]) -> Any:
    """Return a copy of `node` in which each local "$ref" is replaced by its target in `root`."""
    if next(node_counter) > _MAX_NODE_COUNT:
        raise InputError(f"The schema is too large: expected at most {_MAX_NODE_COUNT:,} values.")
    if isinstance(node, list | tuple):
        return [_inline_references(child, root, node_counter) for child in node]
    if not isinstance(node, Mapping):
        return node
    node = {str(key): child for key, child in node.items() if key != "$defs"}
    if not isinstance(node.get("$ref"), str):
        return {key: _inline_references(child, root, node_counter) for key, child in node.items()}
    reference = node.pop("$ref")
    base, *keys = unquote(reference).split("/")
    target: Any = root if base == "#" else None
    for key in keys:
        key = key.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, Mapping) else None
    if not isinstance(target, Mapping):
        raise InputError(f'Cannot resolve "$ref": "{reference}": expected one like "#/$defs/Name".')
    return _inline_references({**target, **node}, root, node_counter)


def _normalize_schema(definition: Any, location: str) -> JsonSchema:
    """Return the canonical schema of non-null values. `location` names it in error messages."""
    schema: JsonSchema = definition
    if not isinstance(schema, dict) or not isinstance(schema.get("properties", {}), dict):
        raise InputError(f'{location} is {schema!r:.60}: expected one like {{"type": "string"}}.')
    for keyword in ("allOf", "anyOf", "oneOf", "enum"):
        if not isinstance(schema.get(keyword, []), list):
            raise InputError(f'{location} has "{keyword}": {schema[keyword]!r:.60}, not a list.')
    # Drop "default": a field that is absent from the document must be null.
    schema = {key: value for key, value in schema.items() if key not in ("default", "$schema")}
    schema = {key: v for key, v in schema.items() if v is not None or key not in _ANNOTATIONS}
    for part in schema.pop("allOf", []):
        part = _normalize_schema(part, location)
        properties = part.get("properties", {}) | schema.get("properties", {})
        schema = part | schema | ({"properties": properties} if properties else {})

    variants = schema.pop("anyOf", None) or schema.pop("oneOf", None)
    if isinstance(schema.get("type"), list):
        variants = [{"type": name} for name in schema.pop("type")]
    if variants:
        return _normalize_union(schema, variants, location)

    if "enum" in schema:
        schema["enum"] = [value for value in schema["enum"] if value is not None]
    if "properties" in schema:
        fields = {
            name: _make_nullable(_normalize_schema(field, f'Field "{name}"'))
            for name, field in schema["properties"].items()
        }
        schema = {key: schema[key] for key in _ANNOTATIONS if key in schema}
        return schema | {"type": "object", "properties": fields, "required": list(fields)}
    if "items" in schema:
        return schema | {"type": "array", "items": _normalize_schema(schema["items"], location)}
    if schema.get("type") == "date":
        return schema | {"type": "string", "format": "date"}
    if "type" not in schema and all(isinstance(value, str) for value in schema.get("enum", [])):
        others = [value for key, value in schema.items() if key not in (*_ANNOTATIONS, "format")]
        if any(isinstance(value, dict) or value in FIELD_TYPES for value in others):
            raise InputError(f'{location} has no "type": nested fields go under "properties".')
        return schema | {"type": "string"}
    if schema.get("type", "string") not in (*FIELD_TYPES, "array", "object"):
        raise InputError(
            f"{location} has the unknown type {schema['type']!r:.60}: expected one of"
            f" {', '.join(FIELD_TYPES)}, array, object."
        )
    return schema


def _normalize_union(shared: JsonSchema, variants: list[Any], location: str) -> JsonSchema:
    """Drop the null variant, and apply the `shared` keywords to each of the others."""
    schemas = [
        _normalize_schema(variant | shared if isinstance(variant, dict) else variant, location)
        for variant in variants
        if variant not in ({"type": "null"}, {"type": None})  # YAML reads `null` as None.
    ]
    # Pydantic declares a Decimal as a number or a string.
    if len(schemas) == 1 or [schema.get("type") for schema in schemas] == ["number", "string"]:
        return schemas[0]
    annotations = {key: shared[key] for key in _ANNOTATIONS if key in shared}
    return annotations | {"anyOf": schemas}


def _make_nullable(schema: JsonSchema) -> JsonSchema:
    annotations = {key: schema.pop(key) for key in _ANNOTATIONS if key in schema}
    return annotations | {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]}
