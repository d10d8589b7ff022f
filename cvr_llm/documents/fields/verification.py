"""Checks a model's values against the text of the pages, and cites where they are printed."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

from cvr_llm.documents.fields.candidates import Candidate, Document, normalize_text
from cvr_llm.documents.fields.dates import find_dates
from cvr_llm.documents.fields.evidence import FieldEvidence
from cvr_llm.documents.fields.numbers import find_numbers
from cvr_llm.documents.fields.schema import Field, JsonSchema, iter_values, parse_schema
from cvr_llm.documents.fields.sources import SourcePage, list_source_pages, read_document
from cvr_llm.documents.words import UNREADABLE
from cvr_llm.storage.image_references import ImageReference

# These order the values for review. They are not measured probabilities.
_PRINTED_CONFIDENCE = 0.9
_DOUBTFUL_CONFIDENCE = 0.5
_UNPRINTED_CONFIDENCE = 0.1

_LEADING_PAGE_COUNT = 6  # These pages are read even if no text layer shows a value on them.
_TRAILING_PAGE_COUNT = 2
_MAX_PAGES_PER_VALUE = 2
_MIN_FUZZY_LENGTH = 8  # characters
_MIN_FUZZY_SIMILARITY = 0.85
_MIN_DOCUMENT_WORDS = 8
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?=T|$)")


def verify_fields(
    values: Any, schema: JsonSchema, references: Sequence[ImageReference]
) -> dict[str, FieldEvidence]:
    """Return the evidence for each scalar in `values`, by its path.

    Numbers and dates are compared by value, and strings without case, spaces and punctuation.
    Every text layer is searched. Of a long scan, only the first and last pages are read.

    Args:
        values: JSON values that conform to `schema`, or an instance of its Pydantic class.
        schema: A JSON Schema.
        references: The inputs that the model saw.
    """
    if hasattr(values, "model_dump"):
        values = values.model_dump(mode="json", by_alias=True)
    leaves = list(iter_values(parse_schema(schema), values))
    targets = [_get_target(field, value) for _, field, value in leaves]
    pages = list_source_pages(references)
    selected = _select_pages(pages, [target for target in targets if target is not None])
    document = read_document(selected)
    unread_count = sum(page not in selected and not page.layer_text for page in pages)
    evidence, cited = {}, set[Candidate]()
    for (path, field, value), target in zip(leaves, targets, strict=True):
        if target is None:
            evidence[path] = FieldEvidence(confidence=None, citation=None, note=None)
        elif matches := _find_matches(document, target):
            # Equal cells of a table cite different rows.
            unused = [match for match in matches if not (field.is_repeated and match in cited)]
            best = max(unused or matches, key=lambda match: _count_label_words(match, field))
            cited.add(best)
            evidence[path] = _build_evidence(document, best, target)
        else:
            evidence[path] = _explain_mismatch(document, field, value, unread_count)
    return evidence


def find_text(document: Document, text: str) -> list[Candidate]:
    """Return the shortest spans that hold `text` as whole words, ignoring case and punctuation."""
    normalized = normalize_text(text)
    if not text.strip():
        return []
    characters = r"[\W_]*".join(map(re.escape, normalized))
    pattern = re.compile(rf"(?<![a-z\d]){characters}(?![a-z\d])")
    matches = [c for c in document.candidates if pattern.search(c.text.casefold())]
    min_length = min((len(normalize_text(match.text)) for match in matches), default=0)
    return [match for match in matches if len(normalize_text(match.text)) == min_length]


def _get_target(field: Field, value: Any) -> float | str | None:
    """Return what to search for: a number, an ISO date or text. Booleans are not printed."""
    if value is None or value == "" or isinstance(value, bool):
        return None
    if not isinstance(value, str):
        return float(value)
    if field.type == "number" and re.fullmatch(r"-?\d+(\.\d+)?", value):  # Pydantic's Decimal.
        return float(value)
    return match[0] if (match := _ISO_DATE.match(value)) else value


def _select_pages(pages: list[SourcePage], targets: Sequence[float | str]) -> list[SourcePage]:
    selected = {*pages[:_LEADING_PAGE_COUNT], *pages[-_TRAILING_PAGE_COUNT:]}
    match_counts = dict.fromkeys(targets, 0)
    for page in pages if len(selected) < len(pages) else []:
        text = normalize_text(page.layer_text)
        typed: set[float | str] = {
            *(abs(v) for match in find_numbers(page.layer_text) for v in match.readings.values()),
            *(str(v) for match in find_dates(page.layer_text) for v in match.readings.values()),
        }
        for target, count in match_counts.items():
            if isinstance(target, str):
                # Word by word, since another column may interrupt the lines of a value.
                is_match = target in typed or all(normalize_text(w) in text for w in target.split())
            else:
                is_match = abs(target) in typed
            if is_match and count < _MAX_PAGES_PER_VALUE:
                match_counts[target] += 1
                selected.add(page)
    return [page for page in pages if page in selected]


def _find_matches(document: Document, target: float | str) -> list[Candidate]:
    candidates = document.candidates
    matches = [candidate for candidate in candidates if candidate.value == target]
    matches = matches or [candidate for candidate in candidates if target in candidate.readings]
    if isinstance(target, str):
        return matches or find_text(document, target) or _find_similar_text(document, target)
    return matches or [candidate for candidate in candidates if candidate.value == -target]


def _find_similar_text(document: Document, text: str) -> list[Candidate]:
    """Return the most similar span, if OCR errors could explain the difference."""
    if len(normalize_text(text)) < _MIN_FUZZY_LENGTH or _ISO_DATE.match(text):
        return []
    matcher = SequenceMatcher(b=normalize_text(text), autojunk=False)
    best, threshold = [], _MIN_FUZZY_SIMILARITY
    for candidate in document.candidates:
        matcher.set_seq1(normalize_text(candidate.text))
        ratios = (matcher.real_quick_ratio, matcher.quick_ratio, matcher.ratio)
        if all(ratio() > threshold for ratio in ratios):
            best, threshold = [candidate], matcher.ratio()
    return best


def _count_label_words(candidate: Candidate, field: Field) -> int:
    """Count the words of the field's name in and before the phrase of `candidate`."""
    phrase = candidate.phrases[0]
    label = f"{phrase.before.text if phrase.before else ''} {phrase.text}".casefold()
    words = set(field.name.casefold().split()) & set(re.findall(r"\w+", label))
    return 0 if field.is_repeated else len(words)


def _build_evidence(document: Document, match: Candidate, target: float | str) -> FieldEvidence:
    if match.value == target:
        note = match.note
    elif target in match.readings:
        note = f'The document\'s conventions read "{match.text}" as {match.value}.'
    elif isinstance(target, str) and normalize_text(target) in normalize_text(match.text):
        note = None
    else:
        note = f'The nearest printed text is "{match.text}".'
    confidence = _DOUBTFUL_CONFIDENCE if note else _PRINTED_CONFIDENCE
    return FieldEvidence(confidence=confidence, citation=document.build_citation(match), note=note)


def _explain_mismatch(
    document: Document, field: Field, value: Any, unread_count: int
) -> FieldEvidence:
    words = [word["text"] for page in document.pages for word in page.words]
    confidence = None
    if unread_count:
        note = f"Not verified: {unread_count} scanned pages were not read."
    elif field.type == "enum" or len(words) < _MIN_DOCUMENT_WORDS:
        note = "Not verified: the value is not printed, so the model inferred it."
    else:
        confidence = _UNPRINTED_CONFIDENCE
        scope = "the legible text" if UNREADABLE in words else "the document"
        note = f'"{value}" is not printed in {scope}.'
    return FieldEvidence(confidence=confidence, citation=None, note=note)
