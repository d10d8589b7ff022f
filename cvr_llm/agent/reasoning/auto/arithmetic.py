"""Arithmetic by decomposition: the vision model reads each operand, and a tool calculates."""

import re
from math import prod

from langchain_core.messages import ToolCall

from cvr_llm.agent.reasoning import prompts
from cvr_llm.agent.reasoning.auto.context import Plan, PlannerContext
from cvr_llm.agent.reasoning.auto.reading import NUMBER, ImageText, build_look_args
from cvr_llm.agent.reasoning.prediction import build_open_prediction
from cvr_llm.agent.runtime import StateUpdate
from cvr_llm.models.calibration.profiles import compute_confidence

# The words that precede a question's operands, and the expression of their values.
_EXPRESSION_BY_PATTERN = {
    r"(?:difference|gap)\b.*? between|difference(?: \w+){0,2} (?:of|in)": "abs({0} - {1})",
    r"ratio (?:of|between)": "{0} / {1}",
    r"product of": "{0} * {1}",
    r"(?:sum|total|combined)(?: \w+)? (?:of|for)|add(?: up)?": "sum({values})",
    r"(?:average|mean)(?: \w+)? (?:of|for)": "mean({values})",
}
_OPERAND_SEPARATOR = re.compile(r",? and |, | with | to ")


def calculate_answer(context: PlannerContext, text: ImageText) -> Plan[StateUpdate | None]:
    """Return the result of the question's arithmetic, or None if it has no readable operands."""
    decomposition = decompose_question(context.question.question)
    if not decomposition:
        return None
    template, operands = decomposition
    questions = [prompts.READ_VALUE.format(operand=operand) for operand in operands]
    results = yield [
        context.build_call("look", **build_look_args(context, text, question))
        for question in questions
    ]
    numbers = [NUMBER.findall(result.text) for result in results]
    if any(len(candidates) != 1 for candidates in numbers):
        return None
    values = [float(number.replace(",", "")) for (number,) in numbers]
    # Equal values suggest a misreading, or one name that was split at its "and".
    if len(set(values)) == 1:
        return None
    if template == "{0} / {1}" and values[1] == 0:
        return None

    literals = [str(value).removesuffix(".0") for value in values]
    expression = template.format(*literals, values=", ".join(literals))
    args = {"expression": f"round({expression}, {_count_decimals(literals)})"}
    (calculation,) = yield [ToolCall(name="evaluate_expression", args=args, id=None)]
    coefficients = context.calibration.viewer_confidence
    confidence = prod(compute_confidence(r.artifact["logprobs"], coefficients) for r in results)
    return build_open_prediction(str(calculation.text), confidence) | {
        "citations": [line for (number,) in numbers for line in text.cite_quote(number)],
        "explanation": f"The viewer read each value, and {expression} is {calculation.text}.",
    }


def decompose_question(question: str) -> tuple[str, list[str]] | None:
    """Return an expression's format string and a phrase for each operand, if `question` has them.

    "What is the ratio of cats to dogs?" gives ("{0} / {1}", ["cats", "dogs"]).
    """
    question = " ".join(question.split()).rstrip(" ?.")
    for pattern, template in _EXPRESSION_BY_PATTERN.items():
        if match := re.search(rf"\b(?:{pattern}) (.+)", question, re.IGNORECASE):
            operands = _OPERAND_SEPARATOR.split(match[1])
            is_range = "{values}" in template and " to " in match[1]  # "2010 to 2014"
            is_complete = len(operands) == 2 or ("{values}" in template and len(operands) > 2)
            return (template, operands) if is_complete and not is_range else None
    return None


def _count_decimals(literals: list[str]) -> int:
    """A result has as many decimal places as its operands, and at least two."""
    return max(2, *(len(literal.partition(".")[2]) for literal in literals))
