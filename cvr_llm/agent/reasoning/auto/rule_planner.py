"""The rule planner: chooses tool calls by question type, for models that cannot call tools.

Each rule is a `Plan` generator. A generator cannot be checkpointed, so every step replays it
from the start with the stored tool results. Rules must therefore be deterministic.
"""

from collections.abc import Sequence

from langchain_core.messages import ToolCall

from cvr_llm.agent.reasoning.auto.context import Plan, PlannerContext
from cvr_llm.agent.reasoning.auto.extraction import fill_response_format
from cvr_llm.agent.reasoning.auto.language import is_language_supported, refuse_language
from cvr_llm.agent.reasoning.auto.multiple_choice import choose_option, pick_images
from cvr_llm.agent.reasoning.auto.open_questions import answer_open_question
from cvr_llm.agent.reasoning.auto.reading import read_text
from cvr_llm.agent.reasoning.auto.synthesis import synthesize_answer
from cvr_llm.agent.reasoning.auto.tool_calls import pair_results
from cvr_llm.agent.reasoning.state import ToolRound, TraceStep
from cvr_llm.agent.runtime import StateUpdate
from cvr_llm.config import DEFAULT_MODELS


def plan_next_step(context: PlannerContext, rounds: Sequence[ToolRound]) -> StateUpdate:
    """Return an update with the `tool_calls` that follow `rounds`, or with the prediction."""
    plan = _create_plan(context, rounds)
    try:
        calls = next(plan)
        for tool_round in rounds:
            calls = plan.send(tool_round["results"])
    except StopIteration as stop:
        prediction: StateUpdate = stop.value
    else:
        for index, call in enumerate(calls):
            call["id"] = f"call_{len(rounds)}_{index}"
        return {"tool_calls": calls}
    used_pixels = any(call["name"] in ("look", "describe") for call, _ in pair_results(rounds))
    if used_pixels and (notices := context.page_notices):
        prediction["explanation"] = " ".join([prediction["explanation"], *notices])
        prediction["trace"] = [TraceStep(step="pages", text=notice) for notice in notices]
    return prediction


def _create_plan(context: PlannerContext, rounds: Sequence[ToolRound]) -> Plan[StateUpdate]:
    """Select the rule. `rounds` are for the reasoner, once they have all been replayed."""
    if context.response_format is not None:
        return (yield from fill_response_format(context))
    question, settings = context.question, context.settings
    is_understood = context.question_type == "transcribe" or is_language_supported(
        context.viewer, context.calibration, question.question
    )
    if not is_understood and settings.reasoner == DEFAULT_MODELS["reasoner"]:
        return refuse_language(question)
    # A question about text has its own rule for using the reasoner.
    is_text_question = question.is_open and context.requires_text
    if is_understood and (is_text_question or not settings.consults_reasoner):
        return (yield from _apply_rule(context))

    captions = yield [
        context.build_call("describe", image=number) for number in context.image_numbers
    ]
    if settings.pool:
        description = " ".join(caption.text for caption in captions)
        yield [ToolCall(name="recall", args={"description": description}, id=None)]
    if is_understood:
        yield from _apply_rule(context)
    else:  # The viewer's reply to the question would only mislead the reasoner.
        yield from read_text(context)
    tool_names = dict.fromkeys(call["name"] for call, _ in pair_results(rounds))
    return synthesize_answer(context, rounds) | {
        "citations": [source for caption in captions for source in caption.artifact["sources"]],
        "explanation": f"The reasoner answered from the results of {', '.join(tool_names)}.",
    }


def _apply_rule(context: PlannerContext) -> Plan[StateUpdate]:
    if context.question.pick:
        return pick_images(context)
    return answer_open_question(context) if context.question.is_open else choose_option(context)
