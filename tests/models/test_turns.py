"""`request_turn` against malformed replies, and against the quirks of compatible servers."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

from cvr_llm.errors import ModelError, ToolsUnsupportedError, UnparsedError
from cvr_llm.models.prompt import Prompt, Reply
from cvr_llm.models.registry import get_chat_model
from cvr_llm.models.remote.conversation import inline_tool_results, move_tool_images
from cvr_llm.models.remote.responses import process_response
from tests.fakes import (
    EVENT_STREAM,
    ScriptedChatModel,
    encode_events,
    make_completion,
    split_completion,
)

QUESTION = [HumanMessage("1 + 2?")]


@tool
def add(left: int, right: int) -> int:
    """Add two integers."""
    return left + right


def build_call_response(*calls):
    tool_calls = [
        {"id": call_id, "type": "function", "function": {"name": "add", "arguments": arguments}}
        for call_id, arguments in calls
    ]
    return 200, make_completion(None, "tool_calls", tool_calls=tool_calls), {}


def create_call(call_id):
    return {"name": "add", "args": {}, "id": call_id}


def stream_turn(model):
    """Return the reply of a turn in a graph whose "messages" stream is being read."""
    builder = StateGraph(MessagesState)
    builder.add_node("plan", lambda _: {"messages": model.request_turn(QUESTION, [add])})
    graph = builder.add_edge(START, "plan").compile()
    *_, (_, state) = graph.stream({"messages": []}, stream_mode=["messages", "values"])
    return state["messages"][-1]


@pytest.fixture(params=["openai:fake", "openai:gpt-4.1"])
def any_model(request, endpoint):
    """A model without a profile, and one that is known to obey `tool_choice`."""
    return get_chat_model(request.param, "reasoner")


@pytest.fixture
def model(endpoint):
    return get_chat_model("openai:fake", "reasoner")


@pytest.mark.parametrize("is_streamed", [False, True])
def test_malformed_calls_can_be_answered(endpoint, model, is_streamed):
    calls = [("a", '{"left": 1}'), ("a", '{"left": 2}'), (None, "{}"), ("b", "left=3")]
    endpoint.queued_responses = [build_call_response(*calls)]
    reply = stream_turn(model) if is_streamed else model.request_turn(QUESTION, [add])
    ids = [call["id"] for call in reply.tool_calls]
    assert [call["args"] for call in reply.tool_calls] == [{"left": 1}, {"left": 2}, {}, {}]
    assert reply.response_metadata["invalid_arguments"] == {"b": "left=3"}
    model.request_turn([*QUESTION, reply, *(ToolMessage("3", tool_call_id=i) for i in ids)], [add])
    replayed_calls = endpoint.requests[1]["messages"][1]["tool_calls"]
    assert [call["id"] for call in replayed_calls] == list(dict.fromkeys(ids))


@given(st.lists(st.lists(st.sampled_from([None, "", "a", "b"]), min_size=1), max_size=4))
def test_call_ids_are_unique_in_conversation(turns):
    messages = []
    for ids in turns:
        messages.append(process_response(AIMessage("", tool_calls=map(create_call, ids)), messages))
    ids = [call["id"] for message in messages for call in message.tool_calls]
    assert all(ids)
    assert len(set(ids)) == sum(map(len, turns))


@pytest.mark.parametrize("rewrite", [move_tool_images, inline_tool_results])
@given(st.lists(st.lists(st.booleans(), max_size=4), min_size=1, max_size=3))
def test_rewriting_keeps_every_block(rewrite, results):
    blocks = [
        [
            {"type": "image", "base64": f"{row}{column}", "mime_type": "image/png"}
            if is_image
            else {"type": "text", "text": f"<{row}{column}>"}
            for column, is_image in enumerate(result)
        ]
        for row, result in enumerate(results)
    ]
    request = AIMessage("", tool_calls=[create_call(str(row)) for row in range(len(results))])
    tool_messages = [ToolMessage(b, tool_call_id=str(row)) for row, b in enumerate(blocks)]
    messages = rewrite([*QUESTION, request, *tool_messages])
    expected = [block for result in blocks for block in result]
    user_blocks = [b for m in messages if m.type == "human" for b in m.content_blocks]
    assert [b for b in user_blocks if "base64" in b] == [b for b in expected if "base64" in b]
    text = "".join(message.text for message in messages)
    assert all(block["text"] in text for block in expected if "text" in block)


@pytest.mark.parametrize("tool_choice_response", [None, (400, {"error": "No tool_choice"}, {})])
def test_force_answer_without_tool_choice(endpoint, any_model, tool_choice_response):
    def call_if_possible(request):
        if "tool_choice" in request and tool_choice_response:
            return tool_choice_response
        return build_call_response(("b", "{}")) if "tools" in request else None

    endpoint.request_hook, endpoint.script = call_if_possible, lambda _: "Three"
    call = AIMessage("", tool_calls=[create_call("a")])
    messages = [*QUESTION, call, ToolMessage("The sum is 3", tool_call_id="a")]
    reply = any_model.request_turn(messages, [add], force_answer=True)
    assert (reply.text, reply.tool_calls) == ("Three", [])
    assert "The sum is 3" in json.dumps(endpoint.requests[-1])
    assert len(endpoint.requests) == (1 if any_model.spec.name == "fake" else 2)


def test_force_answer_raises_if_calls_continue(endpoint, any_model):
    endpoint.request_hook = lambda _: build_call_response(("a", "{}"))
    with pytest.raises(ModelError, match="called add when it had to answer"):
        any_model.request_turn(QUESTION, [add], force_answer=True)


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'),
        (500, "tools param requires --jinja flag"),
        (400, "registry.ollama.ai/library/llava:latest does not support tools"),
        (404, "No endpoints found that support tool use."),
    ],
)
def test_server_without_tools(endpoint, model, status, message):
    endpoint.request_hook = lambda _: (status, {"error": {"message": message}}, {})
    with pytest.raises(ToolsUnsupportedError) as raised:
        model.request_turn(QUESTION, [add])
    assert message in str(raised.value)
    assert len(endpoint.requests) == 1


def test_schema_rejected_with_tools_still_applies_to_choices(endpoint):
    endpoint.queued_responses = [(400, {"error": "Cannot use a grammar here"}, {})]
    endpoint.script = lambda _: "A"
    model = get_chat_model("openai:gpt-4.1", "reasoner")
    model.request_turn(QUESTION, [add], output_schema={"type": "object"})
    model.choose(Prompt("Which?"), "AB")
    assert ["response_format" in request for request in endpoint.requests] == [True, False, True]


def test_token_limit_beyond_context_is_dropped(endpoint, model):
    message = "The context length is 8192 (9 in the messages, 16000 in the completion)"

    def reject_limit(request):
        return (400, {"message": message}, {}) if any("tokens" in key for key in request) else None

    endpoint.request_hook = reject_limit
    assert model.request_turn(QUESTION, [add]).text == "Seen: 1 + 2?"


def test_json_reply_in_reasoning_content(endpoint, model):
    completion = make_completion("", reasoning_content='{"answer": "B"}')
    endpoint.queued_responses = [(200, completion, {})]
    assert model.choose(Prompt("Which?"), "AB").indices == [1]


PARTIAL_STREAM = split_completion(make_completion("It is"), {})[:-1]


@pytest.mark.parametrize(
    ("response", "is_retry_streamed"),
    [
        ((200, encode_events(PARTIAL_STREAM), EVENT_STREAM), True),
        (
            (200, encode_events([*PARTIAL_STREAM, {"error": {"message": "Busy"}}]), EVENT_STREAM),
            True,
        ),
        ((200, json.dumps(make_completion("Not a stream")).encode(), {}), False),
        ((400, {"error": {"message": "Unknown field: stream_options"}}, {}), False),
    ],
)
def test_failed_stream_is_requested_again(endpoint, model, response, is_retry_streamed):
    endpoint.queued_responses = [response]
    assert stream_turn(model).text == "Seen: 1 + 2?"
    assert [request["stream"] for request in endpoint.requests] == [True, is_retry_streamed]


def test_answer_after_long_reasoning_is_returned_truncated(endpoint, model):
    usage = {"prompt_tokens": 7, "completion_tokens": 900, "total_tokens": 907}
    completion = make_completion("Red. It", "length") | {"usage": usage}
    endpoint.request_hook = lambda _: (200, completion, {})
    assert model.complete_sentences(Prompt("Describe."), 10) == Reply("Red.", [], truncated=True)


def test_truncated_choice_is_not_accepted(endpoint, model):
    endpoint.queued_responses = [(200, make_completion("A. However, the", "length"), {})]
    with pytest.raises(UnparsedError, match="truncated"):
        model.choose(Prompt("Which?"), "AB")


def test_object_with_minimal_bind_tools():
    class FakeModel(GenericFakeChatModel):
        def bind_tools(self, tools):
            return self

    call = AIMessage("", tool_calls=[create_call(None)])
    model = get_chat_model(FakeModel(messages=iter([call, "Three"])), "reasoner")
    assert model.spec.supports_tools
    reply = model.request_turn(QUESTION, [add], output_schema={"type": "object"})
    messages = [*QUESTION, reply, ToolMessage("3", tool_call_id=reply.tool_calls[0]["id"])]
    assert model.request_turn(messages, [add], force_answer=True).text == "Three"


def test_object_without_bind_tools():
    model = get_chat_model(ScriptedChatModel(script=str), "reasoner")
    assert not model.spec.supports_tools
    with pytest.raises(ToolsUnsupportedError, match="bind_tools"):
        model.request_turn(QUESTION, [add])
