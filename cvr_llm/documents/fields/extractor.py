"""Extracts the value of a schema from a document, with the evidence for each field."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from cvr_llm.documents.fields.candidates import Document
from cvr_llm.documents.fields.evidence import FieldEvidence
from cvr_llm.documents.fields.pairs import build_pairs
from cvr_llm.documents.fields.ranker import load_ranker
from cvr_llm.documents.fields.rereading import reread_span
from cvr_llm.documents.fields.schema import Field, join_path
from cvr_llm.documents.fields.selection import (
    ScoredSpan,
    Selection,
    list_scored_spans,
    select_rows,
    select_value,
)
from cvr_llm.documents.words import UNREADABLE, UNREADABLE_MESSAGE
from cvr_llm.models.text_encoder import embed_texts

_NOTE_THRESHOLD = 0.7  # A lower confidence gets a note.
_NOVELTY_THRESHOLD = 0.5
_AMBIGUITY_FACTOR = 0.5  # for a span with two readings
_MAX_UNREADABLE_FRACTION = 0.1  # of the phrases; with more, absence is uncertain
_NO_PROPERTIES = "Not extracted: the schema lists no properties here, or refers to itself."


@dataclass(frozen=True)
class Extraction:
    """A JSON value with null for each absent field, and the evidence for each scalar by path."""

    value: Any
    evidence: dict[str, FieldEvidence]


def extract_value(document: Document, root: Field) -> Extraction:
    """Select and parse a span of `document` for each scalar field in `root`."""
    fields = list(root.iter_leaves())
    spans: dict[Field, list[ScoredSpan]] = {field: [] for field in fields}
    novelties = dict.fromkeys(fields, 0.0)
    if fields and document.candidates:
        pairs = build_pairs(document, fields, embed_texts)
        spans = list_scored_spans(document, fields, pairs, load_ranker().score_pairs(pairs.inputs))
        novelties.update(zip(fields, load_ranker().estimate_novelty(pairs.inputs), strict=True))
    evidence: dict[str, FieldEvidence] = {}
    is_illegible = _is_illegible(document)

    def record_evidence(path: str, field: Field, selection: Selection) -> None:
        novelty = max((novelties[leaf] for leaf in field.iter_leaves()), default=0.0)
        evidence[path] = _build_evidence(document, field, selection, novelty)
        if is_illegible and selection.candidate is None:
            evidence[path] = FieldEvidence(confidence=0, citation=None, note=UNREADABLE_MESSAGE)

    def build_value(node: Field, path: str, row: dict[Field, Selection]) -> Any:
        if node.type == "object":
            if not node.children:
                evidence[path] = FieldEvidence(confidence=None, citation=None, note=_NO_PROPERTIES)
            children = node.children.items()
            return {key: build_value(child, join_path(path, key), row) for key, child in children}
        if node.type != "array":
            selection = row.get(node) or select_value(spans[node])
            record_evidence(path, node, selection)
            return selection.value
        leaves = list(node.iter_leaves())
        if node.is_repeated:  # An item's own array holds at most the item's value.
            rows = [row] if any(row[leaf].candidate for leaf in leaves) else []
        else:
            rows = select_rows({leaf: spans[leaf] for leaf in leaves})
        if not rows and not node.is_repeated:
            best = sorted((s for leaf in leaves for s in spans[leaf]), key=lambda s: -s.logit)
            record_evidence(path, node, select_value(best[:1]))
        item = node.children["items"]
        return [build_value(item, join_path(path, i), cells) for i, cells in enumerate(rows)]

    return Extraction(build_value(root, "", {}), evidence)


def describe_confidence(document: Document, selection: Selection, novelty: float) -> list[float]:
    """Return the calibration's inputs: the ranker's log-odds, and how reliably OCR read a span.

    The ranker's terms are repeated times `novelty`, from `Ranker.estimate_novelty`.
    """
    candidate, probability = selection.candidate, min(max(selection.probability, 1e-3), 1 - 1e-3)
    log_odds, is_null = math.log(probability / (1 - probability)), candidate is None
    features = [1, log_odds, is_null, is_null * log_odds]
    features += [novelty * feature for feature in features]
    page = document.pages[candidate.phrases[0].page_index] if candidate else None
    if not (candidate and page and page.scan):
        return [*features, 0, 0, 0, 0]
    readings = reread_span(page.scan, page.words, candidate)
    disagreement = fmean(not agrees for agrees, _ in readings)
    uncertainty = sum(1 - confidence for _, confidence in readings)
    return [*features, 1, candidate.type == "string", disagreement, math.sqrt(uncertainty)]


def _build_evidence(
    document: Document, field: Field, selection: Selection, novelty: float
) -> FieldEvidence:
    candidate = selection.candidate
    confidence = load_ranker().compute_confidence(describe_confidence(document, selection, novelty))
    note = None
    if candidate and candidate.note and field.type != "string":
        confidence, note = confidence * _AMBIGUITY_FACTOR, candidate.note
    elif confidence < _NOTE_THRESHOLD:
        note = _explain_doubt(selection, novelty)
    citation = document.build_citation(candidate) if candidate else None
    return FieldEvidence(confidence=round(confidence, 4), citation=citation, note=note)


def _explain_doubt(selection: Selection, novelty: float) -> str:
    if novelty > _NOVELTY_THRESHOLD and (selection.probability > 0.9 or not selection.runner_up):
        return "No label clearly matches the field. Try the document's own label as its name."
    if selection.probability > 0.9 and selection.candidate:
        return "OCR may have misread a character."
    if selection.runner_up:
        return f'The value may be "{selection.runner_up.text}" instead.'
    return "The field may be absent." if selection.candidate else "OCR may have missed the value."


def _is_illegible(document: Document) -> bool:
    texts = [phrase.text for rows in document.page_rows for row in rows for phrase in row]
    return texts.count(UNREADABLE) > _MAX_UNREADABLE_FRACTION * len(texts)
