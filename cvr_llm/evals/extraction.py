"""The extraction task: a file of documents with their expected fields, its solver and scorer."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cvr_llm.agent.each import field_rows
from cvr_llm.agent.each.fields import (
    build_field_schema,
    get_value_schema,
    get_value_type,
    read_schema_file,
)
from cvr_llm.agent.reasoning import prompts
from cvr_llm.agent.reasoning.settings import ReasoningSettings
from cvr_llm.documents.fields.schema import JsonSchema
from cvr_llm.errors import InputError
from cvr_llm.evals.datasets.base import Dataset
from cvr_llm.evals.log import ResultsById, SampleResult
from cvr_llm.evals.plan import Plan
from cvr_llm.evals.predictions import add_unique_id
from cvr_llm.evals.solvers.questions import record_attempt, run_reasoning
from cvr_llm.evals.statistics import Scores
from cvr_llm.evals.task import Solver, SolverContext, Task
from cvr_llm.indexing.cluster import map_distributed
from cvr_llm.servers.cards import FieldCard, build_field_card
from cvr_llm.storage.cache import make_key
from cvr_llm.storage.items import Item, read_json_lines

_ROW_EXAMPLE = '{"images": ["a.pdf"], "fields": {"total": 9.5, "date": "2024-01-31", "vat": null}}'
_ROW_ADAPTER = TypeAdapter(field_rows.FieldRow)
_PROTOCOL = (
    "Strings match ignoring case, spaces and punctuation. Other values must be equal, and an"
    " absent field must be null."
)


class Document(Item):
    """The files of one document, and its expected values by field name."""

    question: str = field_rows.EXTRACTION_QUESTION
    fields: dict[str, Any]
    response_format: JsonSchema


@dataclass(frozen=True)
class ExtractionDataset(Dataset[Document]):
    def get_media_paths(self) -> list[str]:
        return [image for document in self.samples for image in document.images]

    def compute_fingerprint(self) -> str:
        return make_key([sample.model_dump(exclude={"fields", "skill"}) for sample in self.samples])

    def count_candidates(self, sample: Document) -> int:
        return 0


class ExtractionSolver(Solver[ExtractionDataset, ReasoningSettings]):
    """Sends the reasoning graph the request that `cvr extract` sends."""

    methods = ("auto",)
    prompt_modules = (prompts,)

    def create_settings(
        self, plan: Plan, method: str, overrides: dict[str, Any]
    ) -> ReasoningSettings:
        return ReasoningSettings(**overrides)

    def solve(
        self, dataset: ExtractionDataset, settings: ReasoningSettings, context: SolverContext[Any]
    ) -> Iterator[SampleResult]:
        samples = [sample for sample in dataset.samples if sample.id not in context.completed_ids]
        extract = partial(_extract_document, context.variant, settings)
        results = map_distributed(extract, samples, ray_address=context.ray_address)
        for count, (_, result) in enumerate(results, 1):
            yield result
            context.progress(context.variant, count, len(samples))


def _extract_document(variant: str, settings: ReasoningSettings, sample: Document) -> SampleResult:
    result = SampleResult(method=variant, id=sample.id)
    inputs = sample.model_dump(include={"images", "question", "response_format"})
    with record_attempt(result):
        output = run_reasoning(inputs, settings, result)
        result.extracted = dict(field_rows.build_field_row("", sample.response_format, output))
    return result


def read_extracted_rows(path: Path, dataset: ExtractionDataset) -> Iterator[SampleResult]:
    """Read the JSON Lines that `cvr extract` writes, or rows of {"id", "fields"}."""
    samples_by_id = {sample.id: sample for sample in dataset.samples}
    samples_by_path = {Path(sample.images[0]).resolve(): sample for sample in dataset.samples}
    seen_ids: set[str] = set()
    for line_number, row in read_json_lines(path):
        match row:
            case {"id": sample_id, "fields": dict()}:
                sample = samples_by_id.get(str(sample_id))
            case {"path": str(image), "fields": dict()}:
                sample = samples_by_path.get(Path(image).resolve())
            case _:
                raise InputError(f'{path}, line {line_number}: expected "path" and "fields".')
        if sample is None:
            continue
        add_unique_id(seen_ids, sample.id, f"{path}, line {line_number}")
        defaults = field_rows.create_empty_row("", sample.response_format)
        try:
            valid_row = _ROW_ADAPTER.validate_python({**defaults, **row})
        except ValidationError as error:
            details = error.errors()[0]
            problem = f"{'.'.join(map(str, details['loc']))}: {details['msg']}"
            raise InputError(f"{path}, line {line_number}: {problem}.") from error
        for citation in filter(None, valid_row["citations"].values()):
            if not 1 <= citation["image"] <= len(sample.images):
                raise InputError(
                    f"{path}, line {line_number}: a citation has image {citation['image']}:"
                    f" expected 1 to {len(sample.images)}."
                )
        result = SampleResult(method=path.stem, id=sample.id, error=valid_row["error"])
        result.extracted = None if result.error else dict(valid_row)
        yield result


class ExtractionScorer:
    """Exact match of each field. Every field of a failed document is wrong, even a null one."""

    prediction_readers = {".jsonl": read_extracted_rows}

    def score(self, dataset: ExtractionDataset, results: ResultsById) -> dict[str, Scores]:
        scores = defaultdict[str, Scores](lambda: Scores({}))
        for sample in (sample for sample in dataset.samples if sample.id in results):
            cards = _grade_fields(sample, results[sample.id])
            for card in cards:
                is_confident = card.calibrated and card.confidence is not None and not card.unsure
                applies_by_metric = {
                    "accuracy": True,
                    f"accuracy/{sample.skill}": sample.skill,
                    f"accuracy@{field_rows.UNSURE_THRESHOLD}": is_confident,
                    "absent": sample.fields[card.field] is None,
                    f"field/{card.field}": True,
                }
                unit = f"{sample.id}\n{card.field}"
                for metric in filter(applies_by_metric.get, applies_by_metric):
                    scores[metric].values[unit] = float(bool(card.correct))
                    scores[metric].clusters[unit] = sample.id
            scores["all_fields"].values[sample.id] = float(all(card.correct for card in cards))
        return dict(sorted(scores.items(), key=lambda entry: (entry[0] != "accuracy", entry[0])))

    def create_cards(
        self, dataset: ExtractionDataset, sample: Document, result: SampleResult
    ) -> list[FieldCard]:
        cards = _grade_fields(sample, result)
        return cards[:1] if result.error else cards


def _grade_fields(sample: Document, result: SampleResult) -> list[FieldCard]:
    row = result.extracted or field_rows.create_empty_row("", sample.response_format)
    cards = []
    for name, expected in sample.fields.items():
        value = row["fields"].get(name)
        card = build_field_card(row, sample.images, name, value)
        is_correct = result.is_answered and matches_expected(value, expected)
        cards.append(replace(card, truth=field_rows.format_value(expected), correct=is_correct))
    return cards


def matches_expected(value: Any, expected: Any) -> bool:
    """Compare JSON values. Strings ignore case, spaces and punctuation, and lists are ordered."""
    match value, expected:
        case str(), str():
            return _normalize_text(value) == _normalize_text(expected)
        case dict(), dict():
            return all(matches_expected(value.get(key), expected[key]) for key in expected)
        case list(), list():
            matches = map(matches_expected, value, expected, strict=False)
            return len(value) == len(expected) and all(matches)
        case ([], None) | (None, []):
            return True
    return bool(value == expected) and isinstance(value, bool) == isinstance(expected, bool)


def _normalize_text(text: str) -> str:
    """Remove Unicode punctuation and separators, but not symbols such as "€" or vowel signs."""
    characters = unicodedata.normalize("NFKC", text).casefold()
    return "".join(c for c in characters if unicodedata.category(c)[0] not in "PZC")


def load_extraction_task(path: Path, name: str) -> Task[ExtractionDataset]:
    """Load a JSON Lines file whose rows have `images` and `fields`.

    A row's `schema` (a file name, or what `build_field_schema` takes) applies from that row on.
    Without one, each field's type is inferred from its expected values in all rows.
    """
    rows = list(read_json_lines(path))
    all_fields = [row["fields"] for _, row in rows if isinstance(row.get("fields"), dict)]
    inferred_fields = _infer_schema(all_fields).get("properties", {})
    declared_schema, samples = None, {}
    for line_number, row in rows:
        try:
            images, expected = row.get("images", row.get("image")), row.get("fields")
            images = images if isinstance(images, list) else [images]
            if not (set(map(type, images)) == {str} and isinstance(expected, dict) and expected):
                raise InputError(f"expected a row like {_ROW_EXAMPLE}.")
            if isinstance(row.get("schema"), str):
                declared_schema = read_schema_file(path.parent / row["schema"])
            elif "schema" in row:
                declared_schema = build_field_schema(row["schema"])
            schema = declared_schema or build_field_schema(
                {"properties": {key: inferred_fields[key] for key in expected}}
            )
            _validate_expected(expected, schema, "fields")
            sample_id = str(row.get("id", images[0]))
            if sample_id in samples:
                raise InputError(f'duplicate id "{sample_id}".')
        except InputError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from error
        paths = [str(path.parent / image) for image in images]
        skill = str(row["skill"]) if "skill" in row else None
        samples[sample_id] = Document(
            id=sample_id, images=paths, fields=expected, response_format=schema, skill=skill
        )
    dataset = ExtractionDataset(list(samples.values()))
    return Task(dataset, ExtractionSolver(), ExtractionScorer(), name=name, protocol=_PROTOCOL)


def _infer_schema(values: Sequence[Any]) -> JsonSchema:
    """Return the schema of the first non-null value. A date needs all of `values` to be dates."""
    values = [value for value in values if value is not None]
    values = [value for value in values if _get_json_type(value) == _get_json_type(values[0])]
    json_type = _get_json_type(values[0]) if values else "string"
    if json_type == "object":
        names = dict.fromkeys(name for value in values for name in value)
        return {"properties": {n: _infer_schema([v.get(n) for v in values]) for n in names}}
    if json_type == "array":
        return {"items": _infer_schema([item for value in values for item in value])}
    return {"type": "date" if values and all(map(_is_iso_date, values)) else json_type}


def _validate_expected(value: Any, field_schema: JsonSchema, location: str) -> None:
    """Reject an expected value that no extraction with this schema could equal."""
    schema, value_type = get_value_schema(field_schema), get_value_type(field_schema)
    if value is None or value_type is None:
        return
    if value_type == "date" and not _is_iso_date(value):
        raise InputError(f"{location} is {value!r:.60}: expected a date as YYYY-MM-DD.")
    json_type = {"date": "string", "integer": "number"}.get(value_type, value_type)
    if _get_json_type(value) != json_type:
        raise InputError(f"{location} is {value!r:.60}, but the field's type is {value_type}.")
    for key, child in value.items() if "properties" in schema else ():
        if key not in schema["properties"]:
            raise InputError(f"{location}.{key} is not in the schema.")
        _validate_expected(child, schema["properties"][key], f"{location}.{key}")
    for index, item in enumerate(value if "items" in schema else ()):
        _validate_expected(item, schema["items"], f"{location}.{index}")


def _get_json_type(value: Any) -> str:
    names = {str: "string", bool: "boolean", dict: "object", list: "array"}
    return names.get(type(value), "number")


def _is_iso_date(value: Any) -> bool:
    try:
        return bool(date.fromisoformat(value).isoformat() == value)
    except TypeError, ValueError:
        return False
