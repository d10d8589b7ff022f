"""Selects a span for each field from the ranker's scores, and groups repeated fields into rows."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cvr_llm.arrays import FloatArray, softmax
from cvr_llm.documents.fields.candidates import Candidate, Document, normalize_text
from cvr_llm.documents.fields.pairs import Pairs
from cvr_llm.documents.fields.schema import Field

_MIN_UNIT_PROBABILITY = 0.05
_CONSTRAINTS = {"pattern", "minLength", "maxLength", "multipleOf", "minimum", "maximum"}
_CONSTRAINTS |= {"exclusiveMinimum", "exclusiveMaximum"}


class ScoredSpan(NamedTuple):
    candidate: Candidate
    value: Any
    logit: float


@dataclass(frozen=True)
class Selection:
    """A field's most probable value. `candidate` and `value` are None if the field is absent."""

    candidate: Candidate | None
    value: Any
    probability: float
    runner_up: Candidate | None  # the next most probable outcome; None if that is absence


def list_scored_spans(
    document: Document, fields: Sequence[Field], pairs: Pairs, logits: FloatArray
) -> dict[Field, list[ScoredSpan]]:
    """Return the spans of each field that satisfy its constraints, such as `pattern`."""
    spans: dict[Field, list[ScoredSpan]] = {field: [] for field in fields}
    indices = zip(pairs.inputs.field_indices, pairs.inputs.candidate_indices, strict=True)
    for (row, column), value, logit in zip(indices, pairs.values, logits.tolist(), strict=True):
        spans[fields[row]].append(ScoredSpan(document.candidates[column], value, logit))
    for field in fields:
        if constraints := {key: field.schema[key] for key in _CONSTRAINTS & set(field.schema)}:
            from jsonschema import Draft202012Validator

            validator = Draft202012Validator(constraints)
            spans[field] = [span for span in spans[field] if validator.is_valid(span.value)]
    return spans


def select_value(spans: Sequence[ScoredSpan], allow_null: bool = True) -> Selection:
    """Return the most probable value. The spans that have one value add their probabilities."""
    null_probability, *probabilities = softmax([0, *(span.logit for span in spans)]).tolist()
    totals: dict[Any, float] = defaultdict(float, {None: null_probability})
    best_spans: dict[Any, ScoredSpan] = {}
    for span, probability in zip(spans, probabilities, strict=True):
        key = normalize_text(span.value) if isinstance(span.value, str) else repr(span.value)
        totals[key] += probability
        if key not in best_spans or span.logit > best_spans[key].logit:
            best_spans[key] = span
    ranked = sorted(totals, key=lambda key: (key is None and not allow_null, -totals[key]))
    best, second = (best_spans.get(key) for key in [*ranked, None][:2])
    probability = totals[ranked[0]]
    if best and second and totals[ranked[1]] > _MIN_UNIT_PROBABILITY and _adds_unit(best, second):
        # Training counts a number as right with or without its unit, so either may rank first.
        best, second, probability = second, best, probability + totals[ranked[1]]
    candidate, value = (best.candidate, best.value) if best else (None, None)
    return Selection(candidate, value, probability, second.candidate if second else None)


def _adds_unit(number: ScoredSpan, other: ScoredSpan) -> bool:
    """Return whether `other` is the text of `number` and one more word, such as "32 amps"."""
    pattern = rf"{re.escape(number.candidate.text)} ?[^\s\d]+"
    return number.candidate.type == "number" and bool(re.fullmatch(pattern, str(other.value)))


def select_rows(spans: dict[Field, list[ScoredSpan]]) -> list[dict[Field, Selection]]:
    """Return the items of an array whose scalar fields are the keys of `spans`.

    Each field is selected within each row of the page. Adjacent rows that hold different fields
    form one item, such as a description above its amounts.
    """
    rows: dict[tuple[int, int], dict[Field, list[ScoredSpan]]] = {}
    for field, field_spans in spans.items():
        for span in field_spans:
            phrase = span.candidate.phrases[0]
            position = (phrase.page_index, phrase.row_index)
            rows.setdefault(position, {key: [] for key in spans})[field].append(span)
    items: list[tuple[set[Field], dict[Field, list[ScoredSpan]]]] = []
    previous, used_phrases = (-1, -1), set[Any]()
    for (page_index, row_index), row in sorted(rows.items()):
        present = set()
        for field, field_spans in row.items():
            # The second line of a description starts no new item.
            row[field] = [s for s in field_spans if s.candidate.phrases[0] not in used_phrases]
            if candidate := select_value(row[field]).candidate:
                present.add(field)
                used_phrases.update(candidate.phrases[1:])
        if not present:
            continue
        if previous == (page_index, row_index - 1) and not present & items[-1][0]:
            items[-1][0].update(present)
            items[-1][1].update({field: row[field] for field in present})
        else:
            items.append((present, row))
        previous = (page_index, row_index)
    # A lone value among fuller items is a subtotal or a note.
    min_count = min(2, max((len(present) for present, _ in items), default=0))
    return [
        {
            field: select_value(row[field], field.is_nullable or not field.is_required)
            for field in row
        }
        for present, row in items
        if len(present) >= min_count
    ]
