"""Executes the LLM planner's tool calls within limits. A call that is not run gets a message."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langgraph.config import get_config
from langgraph.func import task
from langgraph.prebuilt import ToolNode

from cvr_llm.agent.reasoning.auto.context import PlannerContext
from cvr_llm.agent.reasoning.auto.tool_calls import pair_results
from cvr_llm.agent.reasoning.state import State, ToolRound
from cvr_llm.documents.frames import get_duration
from cvr_llm.errors import InputError
from cvr_llm.parallel import map_ordered
from cvr_llm.tools.context import ALL_IMAGES

_MAX_TOOL_IMAGES = 64  # in one run; it bounds the size of a request


def execute_reply(context: PlannerContext, state: State, reply: AIMessage) -> ToolRound:
    """Execute the calls of `reply`, as a user may have edited them in the state's `tool_calls`."""
    calls = list({call["id"]: call for call in [*reply.tool_calls, *state["tool_calls"]]}.values())
    tool_node = ToolNode(context.llm_tools)

    def execute_call(call: ToolCall) -> Any:
        tool_state = {**state, "messages": [AIMessage("", tool_calls=[call])]}
        output = tool_node.invoke(tool_state, context.tool_context.add_to_config(get_config()))
        if not isinstance(output, dict):
            raise InputError(f'The tool "{call["name"]}" returned a Command: expected content.')
        return {"output": output}  # Nested, or the "messages" stream would emit the result.

    # A user's tools run one at a time, so that a resume value reaches the `interrupt` that asked
    # for it, and as durable tasks, so that a resumed node does not repeat their side effects.
    outputs = {}
    for call in calls:
        if rejection := _reject_call(context, state, reply, call):
            outputs[call["id"]] = {"output": {"messages": [rejection]}}
        elif _is_user_call(context, call):
            outputs[call["id"]] = task(execute_call, name=call["name"])(call).result()

    def get_result(call: ToolCall) -> ToolMessage:
        output = outputs.get(call["id"]) or execute_call(_repair_call(context, call))
        result: ToolMessage = output["output"]["messages"][0]
        return result

    results = map_ordered(get_result, calls)
    request = reply.model_copy(update={"tool_calls": calls})
    return ToolRound(request=request, results=_limit_images(state["tool_rounds"], results))


def _is_user_call(context: PlannerContext, call: ToolCall) -> bool:
    return any(tool.name == call["name"] for tool in context.settings.tools)


def _reject_call(
    context: PlannerContext, state: State, reply: AIMessage, call: ToolCall
) -> ToolMessage | None:
    """Return the message for an unapproved, malformed, excess or repeated `call`."""
    approved_ids = [approved["id"] for approved in state["tool_calls"]]
    completed_calls = [
        (previous["name"], previous["args"])
        for previous, result in pair_results(state["tool_rounds"])
        if result.status == "success"
    ]
    if call["id"] not in approved_ids:
        reason = "the user rejected this call"
    elif call["id"] in reply.response_metadata.get("invalid_arguments", {}) and not call["args"]:
        reason = "its arguments are not a valid JSON object"
    elif approved_ids.index(call["id"]) >= context.max_calls_per_step:
        reason = f"the limit is {context.max_calls_per_step} calls a turn. Repeat it if needed"
    elif (call["name"], call["args"]) in completed_calls and not _is_user_call(context, call):
        reason = "this call was already made, and its result is above"
    else:
        return None
    content = f"Not executed: {reason}."
    return ToolMessage(content, name=call["name"], tool_call_id=call["id"], status="error")


def _repair_call(context: PlannerContext, call: ToolCall) -> ToolCall:
    """Fix unambiguous argument errors, and remove placeholders for unneeded arguments."""
    args = dict(call["args"])
    for name in ("page", "pages", "end_time"):
        if args.get(name) == 0:
            del args[name]
    if call["name"] == "read" and args.get("page") and not args.get("pages"):
        args["pages"] = args.pop("page")
    for name in ("image", "pages"):
        if isinstance(args.get(name), int):
            args[name] = str(args[name])
    image = str(args.get("image"))
    if len(context.references) == 1 and not image.isdecimal() and image != ALL_IMAGES:
        args["image"] = "1"  # The model omitted it, or passed a name such as "receipt".
    references = dict(zip(context.image_numbers, context.references, strict=True))
    reference = references.get(str(args.get("image")))
    if args.get("time") == 0 and not (reference and get_duration(reference)):
        del args["time"]
    match args.get("region"):
        case [left, top, right, bottom] if left == right or top == bottom:
            del args["region"]
    return call | {"args": args}


def _limit_images(rounds: Sequence[ToolRound], results: list[ToolMessage]) -> list[ToolMessage]:
    """Replace with a message each of `results` whose images exceed the run's limit."""
    image_count = sum(_count_images(result) for _, result in pair_results(rounds))
    limited_results = []
    for result in results:
        if image_count + _count_images(result) > _MAX_TOOL_IMAGES:
            content = f"Not shown: tools return at most {_MAX_TOOL_IMAGES} images in one run."
            update = {"content": content, "artifact": None, "status": "error"}
            result = result.model_copy(update=update)
        image_count += _count_images(result)
        limited_results.append(result)
    return limited_results


def _count_images(result: ToolMessage) -> int:
    return sum(block["type"] == "image" for block in result.content_blocks)
