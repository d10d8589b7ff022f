"""The nodes of the agent loop: `plan` emits tool calls, and `tools` executes them."""

import logging
from contextlib import nullcontext
from typing import Literal

from langchain_core.messages import AIMessage, ToolCall
from langchain_core.runnables import RunnableConfig
from langgraph.prebuilt import ToolNode
from langgraph.runtime import Runtime
from langgraph.types import Overwrite

from cvr_llm.agent.reasoning.auto import llm_planner, rule_planner
from cvr_llm.agent.reasoning.auto.context import PlannerContext
from cvr_llm.agent.reasoning.auto.llm_calls import execute_reply
from cvr_llm.agent.reasoning.auto.tool_calls import RULES_AUTHOR, build_trace_step, pair_results
from cvr_llm.agent.reasoning.settings import ReasoningSettings
from cvr_llm.agent.reasoning.state import State, ToolRound, TraceStep
from cvr_llm.agent.runtime import StateUpdate, get_settings
from cvr_llm.config import get_concurrency
from cvr_llm.errors import ModelError, ToolsUnsupportedError
from cvr_llm.models.local.streaming import stream_replies
from cvr_llm.tools.registry import TOOLS

_logger = logging.getLogger(__name__)


def plan(state: State, runtime: Runtime[ReasoningSettings]) -> StateUpdate:
    """Write the next `tool_calls` or the prediction. Use rules if the reasoner calls no tools."""
    context = PlannerContext.from_state(state, get_settings(runtime, ReasoningSettings))
    if not context.uses_llm_planner:
        return rule_planner.plan_next_step(context, state["tool_rounds"])
    try:
        return llm_planner.plan_next_step(context, state["tool_rounds"])
    except ToolsUnsupportedError as error:
        if context.requires_llm_planner:
            raise
        notice = f"Rules choose the tools instead of the reasoner. {error}"
    _logger.warning(notice)
    context = PlannerContext.from_state(state | {"uses_llm_planner": False}, context.settings)
    update = rule_planner.plan_next_step(context, [])
    return update | {
        "uses_llm_planner": False,
        "reply": None,
        "tool_rounds": Overwrite([]),
        "trace": [TraceStep(step="plan", text=notice), *update.get("trace", [])],
    }


def route_after_plan(state: State) -> Literal["tools", "answer"]:
    """Execute the pending tool calls. A call that a user removed still needs a reply."""
    reply = state["reply"]
    return "tools" if state["tool_calls"] or (reply and reply.tool_calls) else "answer"


def execute_tools(
    state: State, config: RunnableConfig, runtime: Runtime[ReasoningSettings]
) -> StateUpdate:
    """Execute the pending tool calls concurrently, so that a local model can batch them.

    Raises:
        ModelError: A call that the rule planner depends on failed. The LLM planner receives
            the error as a message instead, and may try another call.
    """
    context = PlannerContext.from_state(state, get_settings(runtime, ReasoningSettings))
    if context.uses_llm_planner and state["reply"]:
        tool_round = execute_reply(context, state, state["reply"])
    else:
        tool_round = _execute_rule_calls(context, state["tool_calls"], config)
    trace = []
    for call, result in pair_results([tool_round]):
        if result.status == "error" and _is_required(call, context):
            raise ModelError(result.text)
        trace.append(build_trace_step(call, result, len(context.references)))
    return {"tool_calls": [], "reply": None, "tool_rounds": [tool_round], "trace": trace}


def _execute_rule_calls(
    context: PlannerContext, calls: list[ToolCall], config: RunnableConfig
) -> ToolRound:
    tool_config = context.tool_context.add_to_config(config)
    tool_config["max_concurrency"] = get_concurrency()
    request = AIMessage("", tool_calls=calls, name=RULES_AUTHOR)
    may_be_answer = [call["name"] for call in calls] == ["look"]
    with stream_replies() if may_be_answer else nullcontext():
        return ToolRound(request=request, results=ToolNode(TOOLS).invoke([request], tool_config))


def _is_required(call: ToolCall, context: PlannerContext) -> bool:
    """Of the rule planner's calls, only a speculative `read` is optional."""
    return not context.uses_llm_planner and (call["name"] != "read" or context.requires_text)
