"""Labelled extraction tasks: generated documents and SROIE receipts, with fields to ask for."""

import random
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from benchmarks.accuracy.forms.values import ENUMS, RARE_FIELDS, VOCABULARY
from benchmarks.accuracy.question_sets import get_split
from benchmarks.inputs import read_jsonl
from cvr_llm.documents.fields.candidates import normalize_text
from cvr_llm.documents.fields.dates import find_dates
from cvr_llm.documents.fields.numbers import find_numbers
from cvr_llm.documents.fields.schema import Field

CONCEPTS = {
    key: concept
    for group in ("parties", "contact", "payment", "header", "amounts", "form")
    for key, concept in VOCABULARY[group].items()
}
RECEIPT_TYPES = {"company": "string", "date": "date", "address": "string", "total": "number"}
_TYPES = {"money": "number", "measure": "number", "count": "integer", "boolean": "boolean"}


@dataclass(frozen=True)
class Query:
    """A field, and its right values: none if it is absent."""

    field: Field
    expected: tuple[Any, ...]
    concept: str
    # The printed value's own type. A number asked as a string may include its currency or not.
    value_type: str = "string"

    def is_correct(self, value):
        if value is None or not self.expected:
            return value is None and not self.expected
        if not isinstance(value, str):
            return value in self.expected
        if self.value_type == "number":
            numbers = [
                match for match in find_numbers(value) if len(value) - match.end + match.start < 5
            ]
            if any(v in self.expected for match in numbers for v in match.readings.values()):
                return True
        texts = [text for text in self.expected if isinstance(text, str)]
        return normalize_text(value) in map(normalize_text, texts)


def choose_wording(generator, wordings, split):
    """Return the last of `wordings` for reporting, or else one of the others."""
    *tuning, reporting = wordings.split("|") if isinstance(wordings, str) else wordings
    return reporting if split == "reporting" else generator.choice(tuning)


def build_field(generator, key, field_type, split, kind, options=()):
    """Return a field for the concept `key`, by name, with a description, or as a question."""
    concept, style = CONCEPTS.get(key), generator.random()
    is_new_name = split == "reporting" and generator.random() < 0.5
    name = (
        choose_wording(generator, concept["names"], split if is_new_name else "")
        if concept
        else key
    )
    if style < 0.17 and field_type != "boolean":
        template = choose_wording(generator, VOCABULARY["questions"], split)
        if key in VOCABULARY["direct_questions"] and generator.random() < 0.4:
            template = choose_wording(generator, VOCABULARY["direct_questions"][key], split)
        return Field(template.format(name=name, kind=kind))
    description = choose_wording(generator, concept["about"], split) if concept else f"the {key}"
    if field_type != "boolean" and generator.random() < 0.15:
        field_type = "string"  # the command's default
    if field_type == "integer" and generator.random() < 0.3:
        field_type = "number"
    return Field(name, field_type, description * (style > 0.6), {"enum": list(options)})


def sample_queries(form, generator, split, present_count=12, absent_count=5):
    """Return queries for fields that `form` has, and for fields that it lacks."""
    is_allowed = {
        key: split == "reporting" or not c.get("reporting") for key, c in CONCEPTS.items()
    }
    present = [key for key in form.values if is_allowed.get(key, key != "document_type")]
    queries = []
    for key in generator.sample(present, min(present_count, len(present))):
        value = form.values[key]
        field = build_field(generator, key, value.type, split, form.kind, value.options)
        if key == "unit_currency" and field.type == "string" and form.kind != "form":
            expected = (value.text, "$", "€", "£", "₹", "R$", "Rp", "zł", "kr", "Kč")
        elif field.type == "string":
            expected = (value.text, value.text + value.suffix, value.parsed)
        else:
            expected = (value.parsed,)
        queries.append(Query(field, expected, key, value.type))
    if (title := form.values.get("document_type")) and generator.random() < 0.2:
        schema = {"enum": ["invoice", "receipt", "application", "contract"]}
        field = Field(generator.choice(["document type", "type", "kind"]), "enum", schema=schema)
        queries.append(Query(field, (title.parsed,), "document_type"))
    excluded = {*form.values, *form.unscored}
    if form.kind in ("invoice", "receipt"):  # Their addresses and names hold these.
        excluded |= {"full_name", "home_address", "city", "postcode"}
    if "home_address" in form.values:
        excluded |= {"city", "postcode"}
    absent = [key for key in CONCEPTS if is_allowed[key] and key not in excluded]
    # Fields that this kind of document often has are the hard cases.
    weights = [1 + 3 * ((key in VOCABULARY["form"]) == (form.kind == "form")) for key in absent]
    for key in dict.fromkeys(generator.choices(absent, weights, k=absent_count)):
        queries.append(build_absent_query(generator, key, split, form.kind))
    absent = [name for name in form.rare_names if name not in excluded]
    for name in generator.sample(absent, min(2, len(absent))):
        queries.append(build_absent_query(generator, name, split, form.kind))
    subjects = [key.split()[0] for key in form.values if " " in key and key not in RARE_FIELDS]
    for _ in range(1 + 2 * bool(subjects)):
        kind, attributes = generator.choice(list(VOCABULARY["attributes"].items()))
        subject = generator.choice(subjects * 9 + VOCABULARY["subjects"].split())
        key = f"{subject} {generator.choice(attributes.split('|'))}"
        if key not in excluded:
            field = build_field(generator, key, _get_type(kind), split, form.kind)
            queries.append(Query(field, (), key))
    if present:
        queries.append(build_other_question(generator, present, form.kind))
    return queries


def build_absent_query(generator, key, split, kind):
    value_kind = (CONCEPTS.get(key) or RARE_FIELDS[key]).get("value", "money")
    options = ENUMS.get(value_kind, ["EUR", "USD", "GBP"])
    return Query(build_field(generator, key, _get_type(value_kind), split, kind, options), (), key)


def build_other_question(generator, keys, kind):
    """Return a question about the concepts `keys` that no span answers."""
    name, other = (
        choose_wording(generator, CONCEPTS[key]["names"], "tuning") if key in CONCEPTS else key
        for key in generator.choices(keys, k=2)
    )
    template = generator.choice(VOCABULARY["other_questions"])
    return Query(Field(template.format(name=name, other=other, kind=kind)), (), "other_question")


def sample_item_fields(form, generator: random.Random, split):
    """Return {column: field} for some columns of the line items, which `form` may lack."""
    types = {"quantity": "integer", "unit_price": "number", "amount": "number", "rate": "number"}
    fields = {}
    for column, concept in VOCABULARY["columns"].items():
        is_printed = bool(form.items) and column in form.items[0]
        # Without a unit price, a user's "price" means the amount.
        if generator.random() < (0.9 if is_printed else 0.3 * (column != "unit_price")):
            is_new_name = split == "reporting" and generator.random() < 0.5
            name = choose_wording(generator, concept["names"], split if is_new_name else "")
            description = choose_wording(generator, concept["about"], split)
            if column == "amount" and is_printed and "unit_price" not in form.items[0]:
                name = generator.choice([name, "price"])
            column_type = generator.choice(
                [types.get(column, "string"), "number"][: 1 + (column in types)]
            )
            description *= generator.random() < 0.3
            fields[column] = Field(name, column_type, description, is_repeated=True)
    return fields


def load_receipts(data_directory, split):
    """Return {image path: {field name: query}} for the SROIE receipts of `split`."""
    receipts = defaultdict(dict)
    for item in read_jsonl(data_directory / "sroie" / "items.jsonl"):
        path, name = data_directory / "sroie" / item["images"][0], item["subset"]
        if get_split(path) != split:
            continue
        expected = (text := item["references"][0],)
        if name == "total":
            expected += tuple(match.readings.get(".") for match in find_numbers(text))
        elif name == "date":  # The receipts are Malaysian, so the day comes first where it can.
            expected += tuple(str(next(iter(d.readings.values()))) for d in find_dates(text))
        field = Field(name, RECEIPT_TYPES[name])
        receipts[path][name] = Query(field, expected, name, field.type)
    return receipts


def _get_type(value_kind):
    if value_kind in ENUMS or value_kind == "currency":
        return "enum"
    return "date" if value_kind.endswith("date") else _TYPES.get(value_kind, "string")
