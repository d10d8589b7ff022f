"""Lets a reasoner that calls no tools answer from the results of the rule planner's calls."""

from collections.abc import Sequence

from langchain_core.messages import ToolCall, ToolMessage

from cvr_llm.agent.reasoning import prompts
from cvr_llm.agent.reasoning.auto.context import PlannerContext
from cvr_llm.agent.reasoning.auto.tool_calls import pair_results
from cvr_llm.agent.reasoning.prediction import predict_answer
from cvr_llm.agent.reasoning.state import ToolRound
from cvr_llm.agent.runtime import StateUpdate
from cvr_llm.retrieval.pools.records import Exemplar
from cvr_llm.retrieval.text_matching import select_passages
from cvr_llm.tools.context import ALL_IMAGES

_MAX_RESULT_CHARACTERS = 12_000


def synthesize_answer(context: PlannerContext, rounds: Sequence[ToolRound]) -> StateUpdate:
    """Return the prediction, with the tool results about each image as its description."""
    question = context.question
    pairs = [(call, result) for call, result in pair_results(rounds) if result.status == "success"]

    def describe_image(image: str) -> str:
        return " ".join(
            _format_observation(call, result, question.task_text)
            for call, result in pairs
            if call["args"].get("image") == image
        )

    descriptions = [describe_image(number) for number in context.image_numbers]
    text = f"{question.question}\n{describe_image(ALL_IMAGES)}".strip()
    exemplars = [
        Exemplar.model_validate(record)
        for _, result in pairs
        for record in result.artifact.get("exemplars", [])
    ]
    prediction = predict_answer(
        context.settings.get_model("reasoner"),
        question.model_copy(update={"descriptions": descriptions, "question": text}),
        exemplars,
        history=context.history,
    )
    return prediction | {"descriptions": descriptions}


def _truncate_result(result: ToolMessage, query: str) -> str:
    """Return the text of `result`; of a long document, the passages that best match `query`."""
    if len(result.text) <= _MAX_RESULT_CHARACTERS:
        return result.text
    lines = result.text.splitlines()
    passages = select_passages(lines, query, _MAX_RESULT_CHARACTERS)
    return "\n".join([prompts.EXCERPT.format(count=len(passages), total=len(lines)), *passages])


def _format_observation(call: ToolCall, result: ToolMessage, query: str) -> str:
    prefixes = {
        "look": f'Asked "{call["args"].get("question")}", a viewer said: ',
        "read": "Its text reads: ",
        "match": "The phrases that fit best: ",
        "locate": "A detector found ",
    }
    return prefixes.get(call["name"], "") + _truncate_result(result, query)
