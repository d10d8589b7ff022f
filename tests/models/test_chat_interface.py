"""Local, endpoint and user-supplied models behind LangChain's chat model interface."""

import asyncio
import base64
import io
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from PIL import Image
from pydantic import BaseModel

from cvr_llm.config import EndpointConfig
from cvr_llm.errors import InputError, ModelError
from cvr_llm.graphs.reasoning import graph
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models.messages import build_messages, build_prompt
from cvr_llm.models.prompt import Prompt, track_token_usage
from cvr_llm.models.registry import get_chat_model
from cvr_llm.models.remote.endpoint import EndpointModel
from cvr_llm.models.spec import ModelSpec, is_endpoint_model, parse_model_spec
from cvr_llm.storage import cache
from tests.fakes import ScriptedChatModel, generate_default_reply, make_completion
from tests.helpers import SMALL_REASONER, SMALL_VIEWER, write_solid_image

RED_IMAGE = Image.new("RGB", (64, 64), "red")


@tool
def add(left: int, right: int) -> int:
    """Add two integers."""
    return left + right


def build_tool_call_response(name, arguments):
    call = {"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return 200, make_completion(None, "tool_calls", tool_calls=[call]), {}


class MessageRecorder(BaseCallbackHandler):
    def __init__(self):
        self.requests = []

    def on_chat_model_start(self, serialized, messages, **kwargs):
        self.requests.append(str([serialized, messages, kwargs]))


@pytest.fixture(params=["endpoint", "langchain"])
def remote_model(request, endpoint):
    if request.param == "endpoint":
        return get_chat_model("openai:fake", "reasoner")
    client = ChatOpenAI(model="fake", base_url=endpoint.url, api_key="none", max_retries=0)
    return get_chat_model(client, "reasoner")


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("hf:org/name", ModelSpec("hf", "org/name")),
        ("openai:qwen3:4b", ModelSpec("openai", "qwen3:4b")),
        ("ollama:qwen3:4b", ModelSpec("ollama", "qwen3:4b")),
        ("langchain:name", None),
        ("openai:", None),
        ("gpt", None),
        (None, None),
    ],
)
def test_parse_model_spec(setting, expected):
    assert parse_model_spec(setting) == expected
    assert is_endpoint_model(setting) == str(setting).endswith("qwen3:4b")


def test_spec_capabilities():
    def get_capabilities(setting):
        spec = parse_model_spec(setting)
        return spec.supports_vision, spec.supports_tools, spec.supports_logprobs

    text_only = ScriptedChatModel(
        script=str, profile={"image_inputs": False, "tool_calling": False}
    )
    assert get_capabilities(SMALL_VIEWER) == (True, False, True)
    assert get_capabilities(SMALL_REASONER) == (False, False, True)
    assert get_capabilities("openai:any") == (True, True, False)
    assert get_capabilities(text_only) == (False, False, False)


@given(st.text(min_size=1), st.lists(st.tuples(st.text(min_size=1), st.text(min_size=1))))
def test_prompt_message_round_trip(text, history):
    prompt = Prompt(text, (), tuple(history))
    assert build_prompt(build_messages(prompt, [])) == prompt


def test_build_prompt_system_message_and_prefix():
    messages = [SystemMessage("Be brief."), HumanMessage("Why?"), AIMessage("Because")]
    assert build_prompt(messages) == Prompt("Be brief.\n\nWhy?", (), (), "Because")


@pytest.mark.parametrize(
    ("message", "pattern"),
    [
        (ToolMessage("3", tool_call_id="1"), 'type "tool"'),
        (AIMessage("Hello"), "human message first"),
        (HumanMessage([{"type": "image", "url": "file:a.png"}]), "not fetched"),
        (HumanMessage([{"type": "image", "base64": "a", "mime_type": "image/png"}]), "base64"),
    ],
)
def test_build_prompt_rejects_unsupported_input(message, pattern):
    with pytest.raises(InputError, match=pattern):
        build_prompt([message])


def test_local_invoke_reports_usage():
    model = get_chat_model(SMALL_REASONER, "reasoner")
    question = "What is the capital of France?"
    with get_usage_metadata_callback() as callback, track_token_usage() as tokens:
        message = model.invoke(question, max_tokens=10)
    assert "Paris" in message.text
    assert message.usage_metadata["input_tokens"] == tokens["input"] > 0
    assert message.usage_metadata["output_tokens"] == tokens["output"] > 0
    assert callback.usage_metadata == {model.spec.name: message.usage_metadata}
    assert model.generate_text(Prompt(question), 10) == message.text
    with pytest.raises(InputError, match='"temperature"'):
        model.invoke(question, temperature=1)
    with pytest.raises(NotImplementedError, match="cannot call tools"):
        model.bind_tools([add])


def test_local_invoke_with_image():
    model = get_chat_model(SMALL_VIEWER, "viewer")
    question = "What colour is this image?"
    RED_IMAGE.save(png := io.BytesIO(), "PNG")
    url = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    blocks = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": question}]
    message = model.invoke([HumanMessage(blocks)], max_tokens=8)
    assert "red" in message.text.lower()
    assert (
        model.generate_text(Prompt(question, (LazyImage.from_image("red", RED_IMAGE),)), 8)
        == message.text
    )


def test_remote_usage_is_counted_once(remote_model):
    with get_usage_metadata_callback() as callback:
        message = remote_model.invoke([SystemMessage("Be brief."), HumanMessage("One")])
        asyncio.run(remote_model.ainvoke("Two"))
        remote_model.generate_text(Prompt("Three"), 10)
    assert (message.text, message.usage_metadata["total_tokens"]) == ("Seen: One", 10)
    assert callback.usage_metadata["fake"]["total_tokens"] == 30


def test_usage_includes_discarded_responses(endpoint):
    endpoint.queued_responses = [(200, make_completion("", "length"), {})]
    message = get_chat_model("openai:fake", "reasoner").invoke("Hello")
    assert message.usage_metadata["total_tokens"] == 20


def test_invoke_parameters_reach_request(endpoint):
    get_chat_model("openai:fake", "reasoner").invoke("Hi", stop=["."], temperature=1, max_tokens=9)
    (request,) = endpoint.requests
    assert (request["stop"], request["temperature"], request["max_tokens"]) == (["."], 1, 9)


@pytest.mark.parametrize(
    ("arguments", "expected"), [('{"left": 1, "right": 2}', {"left": 1, "right": 2}), ("left", {})]
)
def test_tool_loop(endpoint, remote_model, arguments, expected):
    endpoint.queued_responses = [build_tool_call_response("add", arguments)]
    messages = [HumanMessage("1 + 2?")]
    call_message = remote_model.request_turn(messages, [add])
    assert [(call["name"], call["args"]) for call in call_message.tool_calls] == [("add", expected)]
    messages += [call_message, ToolMessage("3", tool_call_id="1")]
    answer = remote_model.request_turn(messages, [add])
    assert (answer.text, answer.tool_calls) == ("Seen: 3", [])
    (sent_call,) = endpoint.requests[1]["messages"][1]["tool_calls"]
    assert json.loads(sent_call["function"]["arguments"]) == expected


def test_tool_turn_is_cached(endpoint):
    endpoint.queued_responses = [build_tool_call_response("add", "{}")]
    model = get_chat_model("openai:fake", "reasoner")
    first = model.request_turn([HumanMessage("1 + 2?", id="a")], [add])
    second = model.request_turn([HumanMessage("1 + 2?", id="b")], [add])
    assert (second.tool_calls, second.usage_metadata) == (first.tool_calls, None)
    assert len(endpoint.requests) == 1


def test_rejected_tools_raise_model_error(endpoint, remote_model):
    endpoint.queued_responses = [(400, {"error": {"message": "No tools"}}, {})]
    with pytest.raises(ModelError, match="No tools"):
        remote_model.request_turn([HumanMessage("1 + 2?")], [add])


def test_with_structured_output(endpoint):
    class Total(BaseModel):
        value: int

    endpoint.queued_responses = [build_tool_call_response("Total", '{"value": 3}')]
    model = get_chat_model("openai:fake", "reasoner").with_structured_output(Total)
    assert model.invoke("1 + 2?") == Total(value=3)
    assert endpoint.requests[0]["tool_choice"] == "required"


def test_callbacks_receive_no_credentials(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    recorder = MessageRecorder()
    get_chat_model("openai:fake", "reasoner").invoke("Hello", {"callbacks": [recorder]})
    (request,) = recorder.requests
    assert "sk-very-secret" not in request
    assert endpoint.url not in request


@pytest.mark.parametrize(
    "viewer",
    [SMALL_VIEWER, "openai:fake", ScriptedChatModel(script=generate_default_reply)],
    ids=["hf", "openai", "object"],
)
def test_message_stream_contains_answer_once(endpoint, tmp_path, viewer):
    inputs = {
        "images": [write_solid_image(tmp_path / "red.png")],
        "messages": [("user", "Is it red?")],
    }
    recorder = MessageRecorder()
    events = graph.stream(
        inputs,
        {"callbacks": [recorder]},
        context={"method": "viewer", "viewer": viewer},
        stream_mode=["messages", "values"],
    )
    *earlier_events, (_, output) = events
    streamed_text = "".join(event[0].text for mode, event in earlier_events if mode == "messages")
    assert streamed_text.strip() == output["answer"]
    assert recorder.requests


def test_released_cache_entries_are_hits():
    """The keys and values are those that the released version stores for these two calls."""
    cache.set_many(
        {
            "0ffcb881ea04786d2ebf1629bfe8c4244092bae027f13dca21a976fd6b9df318": b'"Red."',
            "feabebd5ada2012ba783a7e46ad0e5bf97b66a1c50ba356f6ccf0e50666ba56c": b"[1]",
        }
    )
    model = EndpointModel("gpt", EndpointConfig("http://127.0.0.1:1/v1", "", "KEY"))
    model._provider = "Any request fails before it reaches the network."
    prompt = Prompt(
        "Which?", (LazyImage.from_image("red", None),), (("Q", "A"),), "It", ("x", "y"), 1, 1
    )
    assert model.generate_text(prompt, 10, one_line=True) == "Red."
    assert model.choose(prompt, ["A", "B"]).indices == [1]


def test_preloading_does_not_import_langchain():
    script = f"""
import sys
from cvr_llm.models import registry
registry.preload_chat_model({SMALL_REASONER!r})
assert not {{"langchain_core", "langgraph"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
