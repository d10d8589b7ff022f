"""Converts a JSON Schema to a tree of fields, and builds a value of that shape."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from cvr_llm.errors import InputError, ModelError

type ScalarType = Literal["string", "number", "integer", "date", "boolean", "enum"]
type FieldType = ScalarType | Literal["object", "array"]
type JsonSchema = dict[str, Any]

_WORD_BOUNDARY = re.compile(r"_|(?<=[a-z])(?=[A-Z])")


@dataclass(frozen=True, eq=False)
class Field:
    """A node of a schema. Extraction sees nothing else of what the user asks for."""

    name: str  # in words, after the names of the enclosing objects: "vendor address"
    type: FieldType = "string"
    description: str = ""
    schema: JsonSchema = field(default_factory=dict)  # without references and the null branch
    is_nullable: bool = True
    is_required: bool = True
    is_repeated: bool = False  # whether it is inside an array
    children: dict[str, Field] = field(default_factory=dict)  # an array's only key is "items"

    @property
    def options(self) -> list[Any]:
        """The values of an enum, except null."""
        values = self.schema.get("enum", [self.schema.get("const")])
        return [value for value in values if value is not None]

    def iter_leaves(self) -> Iterator[Field]:
        """Yield the scalar fields in this one."""
        if self.type not in ("object", "array"):
            yield self
        for child in self.children.values():
            yield from child.iter_leaves()


def parse_schema(schema: JsonSchema, root_name: str = "") -> Field:
    """Return the tree of `schema`. A recursive reference becomes an object without fields.

    Args:
        schema: A valid JSON Schema. Of a union, the first type other than null is used.
        root_name: The name of a root that is not an object, and so has no property name.

    Raises:
        InputError: A "$ref" does not point into `schema`.
    """

    def parse(
        node: Any, name: str, is_required: bool, is_repeated: bool, ancestors: frozenset[str]
    ) -> Field:
        node, is_nullable, references = _resolve_node(node, schema)
        field_type, children = _get_type(node), {}
        name = name or ("" if field_type == "object" else root_name or node.get("title", ""))
        if references & ancestors:
            return Field(name, "object", is_nullable=is_nullable, is_required=is_required)
        ancestors |= references
        if field_type == "array":
            item, _, _ = _resolve_node(node.get("items"), schema)
            item_name = "" if _get_type(item) == "object" else name
            children["items"] = parse(node.get("items"), item_name, True, True, ancestors)
        for key, child in node.get("properties", {}).items():
            child_name = f"{name} {_WORD_BOUNDARY.sub(' ', key)}".strip()
            is_listed = key in node.get("required", [])
            children[key] = parse(child, child_name, is_listed, is_repeated, ancestors)
        description = node.get("description", "")
        return Field(
            name, field_type, description, node, is_nullable, is_required, is_repeated, children
        )

    return parse(schema, "", True, False, frozenset())


def iter_values(node: Field, value: Any, path: str = "") -> Iterator[tuple[str, Field, Any]]:
    """Yield the path, field and value of each scalar in `value`, which conforms to `node`."""
    if isinstance(value, dict):
        for key, child in value.items():
            child_node = node.children.get(key) or Field(key)
            yield from iter_values(child_node, child, join_path(path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from iter_values(node.children.get("items", node), item, join_path(path, index))
    elif node.type == "object":
        yield from iter_values(node, dict.fromkeys(node.children), path)
    else:
        yield path, node, value


def conform_nulls(node: Field, value: Any, path: str = "") -> Any:
    """Return `value` with each null in the form that its schema allows: null, or omitted.

    Raises:
        ModelError: A field is null, and is both required and not nullable.
    """
    if _is_empty(value) and node.type != "array" and node.is_nullable:
        return None
    if isinstance(value, list):
        item = node.children["items"]
        return [conform_nulls(item, v, join_path(path, index)) for index, v in enumerate(value)]
    if isinstance(value, dict):
        return {
            key: conform_nulls(child, value[key], join_path(path, key))
            for key, child in node.children.items()
            if child.is_required or child.is_nullable or not _is_empty(value[key])
        }
    if value is None:
        raise ModelError(
            f'Found no value for the required field "{path or node.name}": '
            "allow null in its schema if it may be absent."
        )
    return value


def join_path(path: str, key: str | int) -> str:
    """Return the path of the child `key` of `path`. The root's path is empty."""
    return f"{path}.{key}" if path else str(key)


def _is_empty(value: Any) -> bool:
    return all(map(_is_empty, value.values())) if isinstance(value, dict) else value in (None, [])


def _resolve_node(node: Any, root: JsonSchema) -> tuple[JsonSchema, bool, set[str]]:
    """Return `node` without "$ref" and unions, whether it allows null, and the references used."""
    node = dict(node) if isinstance(node, dict) else {}
    is_nullable, references = False, set[str]()
    while True:
        if (reference := node.pop("$ref", None)) and reference not in references:
            references.add(reference)
            node = _look_up_reference(reference, root) | node
        elif branches := node.pop("anyOf", None) or node.pop("oneOf", None):
            typed = [b for b in branches if isinstance(b, dict) and b.get("type") != "null"]
            is_nullable |= len(typed) < len(branches)
            node = (typed[0] if typed else {}) | node
            if typed and all("const" in branch for branch in typed):
                del node["const"]
                node["enum"] = [branch["const"] for branch in typed]
        elif parts := node.pop("allOf", None):
            for part in filter(lambda part: isinstance(part, dict), parts):
                properties = part.get("properties", {}) | node.get("properties", {})
                node = part | node | ({"properties": properties} if properties else {})
        else:
            break
    allows_null = "null" in _list_types(node) and None in node.get("enum", [None])
    is_untyped_object = "properties" in node and "type" not in node
    return node, is_nullable or (allows_null and not is_untyped_object), references


def _look_up_reference(reference: str, root: JsonSchema) -> JsonSchema:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(root))
    try:
        target = resolver.lookup(reference).contents
    except Unresolvable:
        raise InputError(f'Invalid "$ref" "{reference}": expected one inside the schema.') from None
    return target if isinstance(target, dict) else {}


def _list_types(node: JsonSchema) -> list[str]:
    types = node.get("type", ["string", "null"])
    return [types] if isinstance(types, str) else list(types)


def _get_type(node: JsonSchema) -> FieldType:
    if "enum" in node or "const" in node:
        return "enum"
    if "properties" in node:
        return "object"
    if node.get("format") in ("date", "date-time"):
        return "date"
    field_type: Any = next((name for name in _list_types(node) if name != "null"), "string")
    return field_type  # type: ignore[no-any-return]
