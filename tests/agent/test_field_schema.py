"""`build_field_schema` and `read_schema_file`."""

import datetime
import json
from decimal import Decimal
from enum import StrEnum

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from cvr_llm.agent.each.fields import (
    FIELD_TYPES,
    build_field_schema,
    get_value_schema,
    get_value_type,
    read_schema_file,
)
from cvr_llm.errors import InputError


class Currency(StrEnum):
    EUR = "EUR"
    USD = "USD"


class LineItem(BaseModel):
    name: str
    price: Decimal


class Invoice(BaseModel):
    issued: datetime.date = Field(description="The date of issue")
    currency: Currency = Currency.EUR
    items: list[LineItem]
    reference: int | str | None


class Tree(BaseModel):
    children: list[Tree]


def get_types(schema):
    return {name: get_value_type(field) for name, field in schema["properties"].items()}


def test_specifications():
    schema = build_field_schema(["company", " total : Number : Due: incl. tax", "on:date", "n::x"])
    assert get_types(schema) == {
        "company": "string",
        "total": "number",
        "on": "date",
        "n": "string",
    }
    assert schema["properties"]["total"]["description"] == "Due: incl. tax"


def test_pydantic_class_becomes_nullable():
    schema = build_field_schema(Invoice)
    assert list(get_types(schema).values()) == ["date", "string", "array", None]
    item_schema = get_value_schema(schema["properties"]["items"])["items"]
    assert get_types(item_schema) == {"name": "string", "price": "number"}
    assert schema["properties"]["issued"]["description"] == "The date of issue"
    assert not {'"$ref"', '"default"'} & set(json.dumps(schema).replace(":", " ").split())
    validator, nulls = Draft202012Validator(schema), dict.fromkeys(Invoice.model_fields)
    assert validator.is_valid(nulls | {"items": [{"name": None, "price": None}]})
    assert not validator.is_valid(nulls | {"currency": "GBP"})
    assert build_field_schema(schema) == schema


@pytest.mark.parametrize(
    ("definitions", "message"),
    [
        ([], "no fields"),
        (["total:the amount"], 'unknown type "the amount"'),
        (["a,b"], "one at a time"),
        (["a", "a:date"], 'Duplicate field "a"'),
        ({"type": "array", "items": {"type": "string"}}, "no fields"),
        ({"properties": {"a": {"type": "money"}}}, 'Field "a" has the unknown type'),
        ({"properties": {"a": {"$ref": "other.json#/a"}}}, "Cannot resolve"),
        ({"properties": {"a": {"type": "number", "minimum": "x"}}}, "Invalid JSON Schema"),
        ({"seller": {"name": {"type": "string"}}}, 'under "properties"'),
        ({"seller": {"name": "string"}}, 'under "properties"'),
        (Tree, "recursive"),
        (7, "Invalid schema 7"),
    ],
)
def test_invalid_definitions(definitions, message):
    with pytest.raises(InputError, match=message):
        build_field_schema(definitions)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '\ufeff{"properties": {"no": {}, "on": {"type": "string", "format": "date"}}}'),
        ("a.json", '{"name": "x", "schema": {"properties": {"no": {}, "on": {"type": "date"}}}}'),
        ("a.json", '[{"name": "no"}, {"name": "on", "type": "date"}]'),
        ("a.yaml", "properties:\r\n  no: {type: [string, null]}\r\n  on: {type: date}\r\n"),
        ("a.txt", "```yaml\nno: {description: }\non: date\n```\n"),
        ("a.yml", "# Fields\nno:\non: date\n"),
        ("a.yaml", "fields:\n- no\n- on: date\n"),
    ],
)
def test_schema_file_forms(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8")
    assert get_types(read_schema_file(tmp_path / name)) == {"no": "string", "on": "date"}


def test_yaml_enum_values_stay_strings(tmp_path):
    (tmp_path / "a.yaml").write_text("code: {enum: [NO, 007, 2024-01-31], maxLength: 10}")
    schema = get_value_schema(read_schema_file(tmp_path / "a.yaml")["properties"]["code"])
    assert (schema["enum"], schema["maxLength"]) == (["NO", "007", "2024-01-31"], 10)


KEYWORDS = ["type", "properties", "items", "anyOf", "allOf", "enum", "$ref", "title", "name"]
JSON_VALUES = st.recursive(
    st.sampled_from([None, 1, True, "#", "null", "object", "array", *FIELD_TYPES]),
    lambda children: (
        st.lists(children, max_size=3)
        | st.dictionaries(st.sampled_from(KEYWORDS), children, max_size=3)
    ),
    max_leaves=8,
)


@given(JSON_VALUES)
def test_any_field_is_rejected_or_canonical(field):
    try:
        schema = build_field_schema({"properties": {"a": field}})
    except InputError:
        return
    assert Draft202012Validator(schema).is_valid({"a": None})
    assert build_field_schema(schema) == schema
