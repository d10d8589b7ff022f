"""Typed fields of a photograph: one `look` call for each field, parsed by its type."""

import math
import re
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from num2words import num2words

from cvr_llm.agent.reasoning import prompts
from cvr_llm.agent.reasoning.auto.context import Plan, PlannerContext
from cvr_llm.arrays import softmax
from cvr_llm.documents.fields.dates import find_dates
from cvr_llm.documents.fields.evidence import FieldEvidence
from cvr_llm.documents.fields.extractor import Extraction
from cvr_llm.documents.fields.numbers import find_numbers
from cvr_llm.documents.fields.schema import Field, join_path

_MAX_LETTERED_OPTIONS = 26
_MAX_SPELLED_NUMBER = 20
_QUESTIONS = {
    "boolean": "Is this true of the picture: {subject}? Answer Yes or No.",
    "integer": "What is the {subject} in the picture? Answer with a number.",
    "number": "What is the {subject} in the picture? Answer with a number.",
}
_DEFAULT_QUESTION = "What is the {subject} in the picture?"


def look_at_fields(context: PlannerContext, root: Field) -> Plan[Extraction]:
    """Return the viewer's answer for each field, with an uncalibrated confidence."""
    fields = list(root.iter_leaves())
    results = (yield [_build_call(context, field) for field in fields]) if fields else []
    replies = dict(zip(fields, results, strict=True))
    evidence: dict[str, FieldEvidence] = {}

    def build_value(node: Field, path: str) -> Any:
        if node.type == "object":
            return {key: build_value(c, join_path(path, key)) for key, c in node.children.items()}
        if node.type == "array":  # One reply gives one item.
            return [build_value(node.children["items"], join_path(path, 0))]
        value, confidence = _parse_reply(node, replies[node])
        note = None
        if value is None:
            confidence, note = 0, f'Expected a {node.type}, but got "{replies[node].text}".'
        elif node.is_repeated:
            note = "The viewer reports only one item of a list."
        evidence[path] = FieldEvidence(confidence=confidence, citation=None, note=note)
        return value

    return Extraction(build_value(root, ""), evidence)


def _build_call(context: PlannerContext, field: Field) -> ToolCall:
    subject = field.description or field.name
    template = _QUESTIONS.get(field.type, _DEFAULT_QUESTION)
    question = subject if subject.endswith("?") else template.format(subject=subject.rstrip("."))
    if field.type == "boolean":
        return context.build_yes_no_call(question)
    if field.type == "enum" and len(field.options) <= _MAX_LETTERED_OPTIONS:
        return context.build_call("look", question=question, choices=list(map(str, field.options)))
    return context.build_call("look", question=prompts.BRIEF_ANSWER.format(question=question))


def _parse_reply(field: Field, result: ToolMessage) -> tuple[Any, float | None]:
    """Return the value, or None if the reply has none of the field's type, and its probability."""
    artifact = result.artifact
    if "choice" in artifact:
        options = [True, False] if field.type == "boolean" else field.options
        probability = float(softmax(artifact["scores"]).max()) if "scores" in artifact else None
        return options[artifact["choice"]], probability
    probability = math.exp(sum(artifact["logprobs"])) if artifact["logprobs"] else None
    return _parse_text(field, str(result.text).strip().removesuffix(".")), probability


def _parse_text(field: Field, text: str) -> Any:
    if field.type == "enum":
        return next((o for o in field.options if str(o).casefold() == text.casefold()), None)
    if field.type == "date":
        return next((str(day) for date in find_dates(text) for day in date.readings.values()), None)
    if field.type == "string":
        return text or None
    spelled = {num2words(number): float(number) for number in range(_MAX_SPELLED_NUMBER + 1)}
    numbers = [value for match in find_numbers(text) for value in match.readings.values()]
    numbers += [spelled[word] for word in re.findall(r"\w+", text.lower()) if word in spelled]
    if field.type == "integer":
        return next((int(number) for number in numbers if number.is_integer()), None)
    return next(iter(numbers), None)
