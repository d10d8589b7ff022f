"""Typed output: converts `response_format` to a JSON Schema, and validates values against it."""

import json
from typing import Any
from weakref import WeakValueDictionary

from pydantic import BaseModel, ValidationError

from cvr_llm.documents.fields.schema import JsonSchema
from cvr_llm.errors import InputError

# A checkpointer cannot store a class, so the state holds its schema, which is the key here.
_classes_by_schema: WeakValueDictionary[str, type[BaseModel]] = WeakValueDictionary()
_CLASS_KEY = "$comment"


def to_json_schema(response_format: Any) -> JsonSchema | None:
    """Return the JSON Schema of a Pydantic class, or any other value unchanged."""
    if not (isinstance(response_format, type) and issubclass(response_format, BaseModel)):
        return response_format  # type: ignore[no-any-return]
    class_name = f"{response_format.__module__}.{response_format.__qualname__}"
    schema = response_format.model_json_schema() | {_CLASS_KEY: class_name}
    _classes_by_schema[json.dumps(schema, sort_keys=True)] = response_format
    return schema


def validate_schema(schema: JsonSchema) -> None:
    """Raise `InputError` unless `schema` is a valid JSON Schema."""
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise InputError(f"Invalid JSON Schema at {error.json_path}: {error.message}") from None


def parse_response(value: Any, schema: JsonSchema) -> Any:
    """Return `value`, as an instance of the Pydantic class if `schema` came from one.

    Raises:
        ValueError: `value` does not conform to `schema`.
    """
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    if response_class := _classes_by_schema.get(json.dumps(schema, sort_keys=True)):
        try:
            return response_class.model_validate_json(json.dumps(value))
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
            raise ValueError("; ".join(problems)) from None
    # An empty registry never fetches the URL of a "$ref".
    validator = Draft202012Validator(schema, registry=Registry())
    try:
        schema_error = best_match(validator.iter_errors(value))
    except Unresolvable as error:
        raise InputError(
            f'Cannot resolve "$ref": "{error.ref}": expected one like "#/$defs/Name".'
        ) from None
    if schema_error:
        raise ValueError(f"{schema_error.json_path}: {schema_error.message}")
    return value
