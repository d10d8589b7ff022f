"""Converts the LLM planner's final reply to a prediction with verified evidence."""

import re
from collections.abc import Sequence

from langchain_core.messages import AIMessage

from cvr_llm.agent.reasoning.auto.context import PlannerContext
from cvr_llm.agent.reasoning.auto.conversation import get_previews
from cvr_llm.agent.reasoning.auto.evidence import find_quote, verify_citation
from cvr_llm.agent.reasoning.auto.final_reply import parse_final_reply, parse_json_reply
from cvr_llm.agent.reasoning.auto.tool_calls import list_sources
from cvr_llm.agent.reasoning.prediction import (
    TRUNCATION_MARK,
    build_choice_prediction,
    build_open_prediction,
    build_structured_prediction,
    get_candidate_labels,
)
from cvr_llm.agent.reasoning.response_format import parse_response
from cvr_llm.agent.reasoning.state import ToolRound, TraceStep
from cvr_llm.agent.runtime import StateUpdate
from cvr_llm.citations import Citation, format_citation
from cvr_llm.documents.fields.schema import JsonSchema
from cvr_llm.documents.fields.verification import verify_fields
from cvr_llm.errors import ModelError
from cvr_llm.models.remote.choices import parse_choices
from cvr_llm.questions import Question

_MIN_QUOTE_LENGTH = 4  # A shorter answer occurs in a text by chance.
_TOOL_MARKUP = re.compile(r"</?tool_(call|response)>")


class InvalidAnswerError(Exception):
    """The reply is not an answer in the required format. The model receives the message."""


def build_prediction(
    context: PlannerContext, rounds: Sequence[ToolRound], reply: AIMessage
) -> StateUpdate:
    """Return the prediction in `reply`, with its evidence and its trace steps.

    Raises:
        InvalidAnswerError: Another turn may give a valid answer.
        ModelError: A JSON reply reached the token limit.
    """
    is_truncated = reply.response_metadata.get("truncated", False)
    if context.response_format:
        if is_truncated:
            raise ModelError("The JSON reply reached the token limit: raise CVR_MAX_TOKENS.")
        return _parse_structured_reply(context, context.response_format, reply.text)
    if _TOOL_MARKUP.search(reply.text):
        raise InvalidAnswerError("it contains a tool call that the server did not parse")
    stated = parse_final_reply(reply.text)
    if not stated.answer:
        raise InvalidAnswerError("it is empty")
    if context.question.is_open:
        prediction = build_open_prediction(stated.answer + TRUNCATION_MARK * is_truncated)
    else:
        prediction = _parse_choice(context.question, stated.answer)

    sources = [source for preview in get_previews(context) for source in preview.sources]
    sources += list_sources(rounds)
    citations, trace = _verify_citations(stated.citations, sources)
    is_quotable = len(prediction["answer"]) >= _MIN_QUOTE_LENGTH
    if not citations and is_quotable and (quote := find_quote(prediction["answer"], sources)):
        citations = [quote]
    # An answer to a multiple-choice question is reduced to the option, so keep the other words.
    remarks = (
        stated.answer if len(stated.answer.split()) > len(prediction["answer"].split()) else ""
    )
    return prediction | {
        "explanation": stated.explanation or remarks,
        "citations": citations,
        "confidence": stated.confidence,
        "trace": trace,
    }


def _parse_choice(question: Question, answer: str) -> StateUpdate:
    labels, count = get_candidate_labels(question), question.pick or 1
    indices = parse_choices(answer, labels, count, question.options)
    if len(indices) != count:
        raise InvalidAnswerError(f"expected exactly {count} of {', '.join(labels)}")
    return build_choice_prediction(question, indices)


def _verify_citations(
    claims: Sequence[Citation], sources: Sequence[Citation]
) -> tuple[list[Citation], list[TraceStep]]:
    """Return the supported citations, and a trace step for each one that lost a part."""
    citations, trace = [], []
    for claim in claims:
        citation = verify_citation(claim, sources)
        if citation and citation not in citations:
            citations.append(citation)
        if not citation or any(claim[key] and not citation[key] for key in ("box", "text")):
            text = f"No tool returned this citation: {format_citation(claim)}"
            trace.append(TraceStep(step="unverified", text=text))
    return citations, trace


def _parse_structured_reply(context: PlannerContext, schema: JsonSchema, text: str) -> StateUpdate:
    try:
        values = parse_json_reply(text)
        response = parse_response(values, schema)
    except ValueError as error:
        raise InvalidAnswerError(error) from error
    evidence = verify_fields(values, schema, context.references)
    notes = [f"{path}: {field['note']}" for path, field in evidence.items() if field["note"]]
    return build_structured_prediction(values, response, evidence) | {
        "explanation": "\n".join(["The model's values were checked against the text.", *notes]),
        "trace": [],
    }
