"""The LLM planner: a ReAct loop in which the reasoner calls tools until it answers."""

from collections.abc import Sequence

from langchain_core.messages import HumanMessage, ToolCall

from cvr_llm.agent.reasoning.auto import instructions
from cvr_llm.agent.reasoning.auto.context import PlannerContext
from cvr_llm.agent.reasoning.auto.conversation import build_messages
from cvr_llm.agent.reasoning.auto.llm_answers import InvalidAnswerError, build_prediction
from cvr_llm.agent.reasoning.auto.tool_calls import RULES_AUTHOR
from cvr_llm.agent.reasoning.state import ToolRound, TraceStep
from cvr_llm.agent.runtime import StateUpdate
from cvr_llm.errors import ToolsUnsupportedError, UnparsedError

_MAX_INVALID_ANSWERS = 3


def plan_next_step(context: PlannerContext, rounds: Sequence[ToolRound]) -> StateUpdate:
    """Return an update with the reasoner's next `tool_calls`, or with its prediction.

    An invalid answer gets feedback, and another turn.

    Raises:
        ToolsUnsupportedError: The reasoner's server rejects tools, or the reasoner cannot see the
            inputs and answers without examining them.
        UnparsedError: There is no valid answer within `max_steps`.
    """
    settings = context.settings
    if settings.pool and not rounds:  # A configured pool is always searched.
        args = {"description": context.question.task_text}
        return {"tool_calls": [ToolCall(name="recall", args=args, id="recall")]}

    reasoner = settings.get_model("reasoner")
    step_count = sum(tool_round["request"].name != RULES_AUTHOR for tool_round in rounds)
    invalid_rounds: list[ToolRound] = []
    while True:
        step_count += 1
        is_last_step = step_count >= settings.max_steps
        messages = build_messages(context, [*rounds, *invalid_rounds])
        if is_last_step and step_count > 1:
            messages.append(HumanMessage(instructions.LAST_STEP))
        reply = reasoner.request_turn(
            messages,
            context.llm_tools,
            force_answer=is_last_step or bool(invalid_rounds),
            output_schema=context.response_format,
        )
        trace = [TraceStep(step="plan", text=invalid["feedback"]) for invalid in invalid_rounds]
        update: StateUpdate = {"reply": reply, "tool_rounds": invalid_rounds, "trace": trace}
        if reply.tool_calls and not is_last_step:
            return update | {"tool_calls": reply.tool_calls}
        if reply.tool_calls:
            raise UnparsedError(
                f"The reasoner was still calling tools after max_steps={settings.max_steps}:"
                " raise it, or use another model."
            )
        has_evidence = settings.reasoner_has_vision or context.history or step_count > 1
        if not (has_evidence or context.requires_llm_planner):
            raise ToolsUnsupportedError("The reasoner answered without examining the images.")
        try:
            prediction = build_prediction(context, rounds, reply)
        except InvalidAnswerError as error:
            if is_last_step or len(invalid_rounds) + 1 == _MAX_INVALID_ANSWERS:
                raise UnparsedError(
                    f"The reasoner's answer is invalid ({error}): {reply.text[:200]!r}"
                ) from error
            feedback = instructions.INVALID_ANSWER.format(problem=error)
            invalid_rounds.append(ToolRound(request=reply, results=[], feedback=feedback))
        else:
            return update | prediction | {"trace": trace + prediction["trace"]}
