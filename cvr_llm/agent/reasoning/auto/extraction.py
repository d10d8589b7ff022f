"""The rule planner's answers from the text of a document: typed fields, and open questions."""

import logging
import re
from collections.abc import Sequence

from cvr_llm.agent.reasoning import prompts
from cvr_llm.agent.reasoning.auto.context import Plan, PlannerContext
from cvr_llm.agent.reasoning.auto.photo_fields import is_photograph, look_at_fields
from cvr_llm.agent.reasoning.prediction import build_open_prediction, build_structured_prediction
from cvr_llm.agent.reasoning.response_format import parse_response
from cvr_llm.agent.runtime import StateUpdate
from cvr_llm.documents.fields.evidence import FieldEvidence
from cvr_llm.documents.fields.extractor import extract_value
from cvr_llm.documents.fields.schema import Field, conform_nulls, parse_schema
from cvr_llm.documents.fields.sources import (
    list_source_pages,
    read_document,
    select_relevant_pages,
)
from cvr_llm.documents.fields.verification import find_text
from cvr_llm.documents.quotes import align_to_source
from cvr_llm.documents.words import UNREADABLE, UNREADABLE_MESSAGE
from cvr_llm.errors import ModelError
from cvr_llm.models.base import ChatModel
from cvr_llm.models.calibration.profiles import compute_confidence
from cvr_llm.models.prompt import Prompt
from cvr_llm.retrieval.text_matching import select_passages

_logger = logging.getLogger(__name__)

_MAX_PASSAGE_CHARACTERS = 6000
_MAX_LOCAL_PASSAGE_CHARACTERS = 1500  # A local model's time grows with its prompt.
_MAX_ANSWER_TOKENS = 64
# No span answers a yes/no question, although one may match its subject.
_YES_NO = re.compile(r"(is|are|was|were|do|does|did|has|have)\b", re.IGNORECASE)
_MIN_SPAN_CONFIDENCE = 0.3  # With less, the reasoner answers a question.


def fill_response_format(context: PlannerContext) -> Plan[StateUpdate]:
    """Return the value of `context.response_format`, with the evidence for each field.

    Each value of a document is a parsed span of its text. The viewer answers for a photograph.

    Raises:
        ModelError: A field that may not be null is absent, or the value fails validation.
    """
    schema = context.response_format or {}
    root = parse_schema(schema, context.question.question)
    yield [context.build_call("read")]
    document = read_document(list_source_pages(context.references))
    if is_photo := all(map(is_photograph, document.pages)) and not context.pdf_page_count:
        extraction = yield from look_at_fields(context, root)
    else:
        extraction = extract_value(document, root)
    value, evidence = conform_nulls(root, extraction.value), extraction.evidence
    try:
        response = parse_response(value, schema)
    except ValueError as error:
        raise ModelError(f"The extracted values do not match the schema: {error}") from error
    prediction = build_structured_prediction(value, response, evidence)
    return prediction | {
        "calibrated": prediction["confidence"] is not None and not is_photo,
        "explanation": "\n".join(_explain_field(*item, is_photo) for item in evidence.items()),
    }


def answer_from_text(context: PlannerContext, lines: Sequence[str]) -> StateUpdate:
    """Return the span that answers the question, or else the reasoner's answer from `lines`."""
    if unreadable_count := sum(UNREADABLE in line for line in lines):
        _logger.warning("%s Lines affected: %d.", UNREADABLE_MESSAGE, unreadable_count)
    question = context.question.question
    document = read_document(select_relevant_pages(list_source_pages(context.references), question))
    reasoner = context.settings.get_model("reasoner")
    # The ranker replaces a small model. It cannot follow earlier turns, nor compare two inputs.
    is_single_lookup = not context.history and len(context.references) == 1
    if reasoner.spec.supports_logprobs and is_single_lookup and not _YES_NO.match(question):
        extraction = extract_value(document, Field(question.rstrip(" .?") + "?"))
        (evidence,) = extraction.evidence.values()
        confidence = evidence["confidence"] or 0
        if extraction.value is not None and confidence >= _MIN_SPAN_CONFIDENCE:
            return build_open_prediction(extraction.value, confidence) | {
                "calibrated": True,
                "citations": [evidence["citation"]],
                "explanation": _explain_field("The answer", evidence, is_photo=False),
            }
    prediction = _ask_reasoner(reasoner, context, lines)
    quotes = find_text(document, prediction["answer"])
    return prediction | {"citations": [document.build_citation(quote) for quote in quotes[:1]]}


def _ask_reasoner(
    reasoner: ChatModel, context: PlannerContext, lines: Sequence[str]
) -> StateUpdate:
    question, is_local = context.question.question, reasoner.spec.supports_logprobs
    max_characters = _MAX_LOCAL_PASSAGE_CHARACTERS if is_local else _MAX_PASSAGE_CHARACTERS
    passages = select_passages(lines, question, max_characters)
    text = prompts.ANSWER_FROM_TEXT.format(text="\n".join(passages), question=question)
    reply = reasoner.complete(Prompt(text, history=context.history), _MAX_ANSWER_TOKENS)
    if not is_local:
        return build_open_prediction(reply.text)
    confidence = compute_confidence(reply.logprobs, context.calibration.text_confidence)
    return build_open_prediction(align_to_source(reply.text, passages), confidence)


def _explain_field(path: str, evidence: FieldEvidence, is_photo: bool) -> str:
    if citation := evidence["citation"]:
        page = f" on page {citation['page']}" if citation["page"] else ""
        source = f'is printed as "{citation["text"]}"{page}'
    else:
        source = "is the viewer's answer" if is_photo else "was not found in the text"
    return f"{path or 'The value'} {source}. {evidence['note'] or ''}".strip()
