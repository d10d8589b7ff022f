from datetime import date
from enum import Enum

import pytest
from pydantic import BaseModel, Field

from cvr_llm.documents.fields.schema import conform_nulls, iter_values, parse_schema
from cvr_llm.errors import InputError, ModelError


class Currency(Enum):
    EURO = "EUR"
    DOLLAR = "USD"


class Party(BaseModel):
    name: str | None = Field(description="The legal name")
    parent: Party | None = None


class Item(BaseModel):
    unit_price: float


class Invoice(BaseModel):
    vendor: Party | None
    issued: date | None = Field(alias="issueDate")
    currency: Currency = Currency.EURO
    items: list[Item]
    total: float


ROOT = parse_schema(Invoice.model_json_schema())
VALUE = {
    "vendor": {"name": None, "parent": {}},
    "issueDate": None,
    "currency": None,
    "items": [{"unit_price": 2.0}],
    "total": 2.0,
}


def test_parse_pydantic_schema():
    leaves = [(f.name, f.type, f.is_nullable, f.is_repeated) for f in ROOT.iter_leaves()]
    assert leaves == [
        ("vendor name", "string", True, False),
        ("issue Date", "date", True, False),
        ("currency", "enum", False, False),
        ("unit price", "number", False, True),
        ("total", "number", False, False),
    ]
    assert ROOT.children["currency"].options == ["EUR", "USD"]
    assert ROOT.children["vendor"].children["name"].description == "The legal name"


def test_conform_nulls_omits_optional_field():
    expected = {"vendor": None, "issueDate": None, "items": [{"unit_price": 2.0}], "total": 2.0}
    assert conform_nulls(ROOT, VALUE) == expected


def test_conform_nulls_names_required_field():
    with pytest.raises(ModelError, match=r'"items\.0\.unit_price"'):
        conform_nulls(ROOT, VALUE | {"items": [{"unit_price": None}]})


def test_iter_values_paths():
    paths = [path for path, _, _ in iter_values(ROOT, VALUE | {"vendor": None})]
    assert paths == ["vendor.name", "issueDate", "currency", "items.0.unit_price", "total"]


def test_external_reference_is_rejected():
    with pytest.raises(InputError, match=r"other\.json"):
        parse_schema({"properties": {"total": {"$ref": "other.json"}}})
