"""Contract tests: each provider's real client package, against a server with its rules."""

import base64
import io
import json
import re
import sys
import threading
from contextlib import ExitStack

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from PIL import Image
from pydantic import BaseModel

from cvr_llm import config
from cvr_llm.errors import FatalError, InputError, ModelError, OutageError, ToolsUnsupportedError
from cvr_llm.graphs.reasoning import graph as reasoning_graph
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models.prompt import Prompt
from cvr_llm.models.remote import endpoint as endpoint_module
from cvr_llm.models.settings import RunSettings
from tests.helpers import find_free_port
from tests.models import provider_servers as servers
from tests.models.provider_servers import API_KEY, Turn

MODELS = {
    "chat-completions": ("openai:gpt-4.1", servers.ChatCompletionsServer),
    "responses": ("openai:gpt-6-luna", servers.ResponsesServer),
    "anthropic": ("anthropic:claude-sonnet-5-6", servers.AnthropicServer),
    "gemini": ("google_genai:gemini-3.8-flash", servers.GeminiServer),
    "ollama": ("ollama:qwen3:4b", servers.OllamaServer),
    "gemini-2": ("google_genai:gemini-2.5-flash", servers.GeminiServer),
    "deepseek": ("openai:deepseek-reasoner", servers.DeepSeekServer),
    "gemini-compatible": ("openai:gemini-3.8-flash", servers.GeminiCompatibleServer),
    "mistral": ("openai:mistral-medium", servers.MistralServer),
}
APIS = list(MODELS)[:5]
NATIVE_SCHEMA_WITH_TOOLS = ["chat-completions", "responses", "anthropic", "gemini"]
CLIENTS = ["chat-completions", "anthropic", "gemini", "ollama"]
SCHEMA = {"type": "object", "properties": {"pixel": {"type": "array", "items": {"type": "number"}}}}
QUESTION = [SystemMessage("Use the tools."), HumanMessage("Which colour is page 2?")]


@tool
def view_page(page: int) -> list[dict]:
    """Return the pixels of a page."""
    Image.new("RGB", (8, 8), (page, 0, 0)).save(png := io.BytesIO(), "PNG")
    data = base64.b64encode(png.getvalue()).decode()
    image = {"type": "image", "base64": data, "mime_type": "image/png"}
    return [{"type": "text", "text": f"Page {page}"}, image]


def view_pages_then_answer(request):
    """Make two parallel calls, then one more, and answer from the last image."""
    if request.can_call and request.result_count < 3:
        pages = [2] if request.result_count else [7, 9]
        return Turn(calls=[("view_page", {"page": page}) for page in pages])
    return Turn(json.dumps({"pixel": request.images[-1].getpixel((0, 0))}))


def run_conversation(model, **options):
    messages = list(QUESTION)
    while (reply := model.request_turn(messages, [view_page], **options)).tool_calls:
        messages += [reply, *map(view_page.invoke, reply.tool_calls)]
    return reply


class RunRecorder(BaseCallbackHandler):
    def __init__(self):
        self.starts, self.end_count = [], 0

    def on_chat_model_start(self, serialized, messages, **kwargs):
        self.starts.append(str([serialized, kwargs]))

    def on_llm_end(self, response, **kwargs):
        self.end_count += 1


@pytest.fixture
def connect(monkeypatch):
    """A function that starts the server for a key of `MODELS`, and returns it with its model."""
    with ExitStack() as stack:

        def start_server(key, *, as_object=False, **attributes):
            name, server_class = MODELS[key]
            server = stack.enter_context(server_class())
            stack.callback(server.shutdown)
            vars(server).update(script=view_pages_then_answer, **attributes)
            monkeypatch.setenv("CVR_MODEL_BASE_URL", server.url)
            monkeypatch.setenv("CVR_MODEL_API_KEY", API_KEY)
            monkeypatch.setenv("OLLAMA_API_KEY", API_KEY if as_object else "")
            if as_object:
                name = init_chat_model(name, base_url=server.url, api_key=API_KEY, max_retries=0)
            return server, RunSettings(model=name).get_model("reasoner")

        yield start_server


@pytest.mark.parametrize("key", MODELS)
def test_conversation_and_cached_replay(connect, key):
    server, model = connect(key)
    with get_usage_metadata_callback() as callback:
        replies = [run_conversation(model, output_schema=SCHEMA) for _ in range(2)]
    assert [json.loads(reply.text) for reply in replies] == [{"pixel": [2, 0, 0]}] * 2
    assert [len(request.images) for request in server.perceived] == [0, 2, 3]
    assert sum(usage["total_tokens"] for usage in callback.usage_metadata.values()) == 30
    assert len(server.rejections) == (key in ("responses", "mistral"))


class Finding(BaseModel):
    image_widths: list[int]
    total: int | None = None


@pytest.mark.parametrize("key", MODELS)
def test_reasoning_graph_conversation(connect, key, tmp_path):
    def zoom_calculate_and_answer(request):
        if request.result_count == 0 and request.can_call:
            return Turn(calls=[("view_region", {"image": "1", "region": [0, 0, 0.5, 1]})])
        if request.result_count == 1 and request.can_call:
            return Turn(calls=[("evaluate_expression", {"expression": "617 * 2"})])
        widths = [image.width for image in request.images]
        total = re.search(r"\b1234\b", " ".join(request.texts))[0]
        return Turn(json.dumps({"image_widths": widths, "total": int(total)}))

    server, _ = connect(key)
    server.script = zoom_calculate_and_answer
    Image.new("RGB", (800, 600)).save(path := tmp_path / "a.png")
    inputs = {"images": [path], "question": "How wide?", "response_format": Finding}
    result = reasoning_graph.invoke(inputs, context={"model": MODELS[key][0]})
    assert result["structured_response"] == Finding(image_widths=[800, 400], total=1234)
    assert result["usage"] == {"requests": 3, "input_tokens": 21, "output_tokens": 9}
    assert bool(server.perceived[-1].schema) == (key in NATIVE_SCHEMA_WITH_TOOLS)


@pytest.mark.parametrize("key", MODELS)
def test_cached_turn_keeps_signatures(connect, key):
    _, model = connect(key)
    model.request_turn(QUESTION, [view_page])
    assert json.loads(run_conversation(model).text) == {"pixel": [2, 0, 0]}


@pytest.mark.parametrize(
    ("key", "as_object"), [*((key, False) for key in MODELS), *((key, True) for key in APIS)]
)
def test_conversation_streams_tokens(connect, key, as_object):
    server, model = connect(key, as_object=as_object)
    builder = StateGraph(MessagesState)
    builder.add_node("plan", lambda _: {"messages": run_conversation(model, output_schema=SCHEMA)})
    graph, recorder = builder.add_edge(START, "plan").compile(), RunRecorder()
    events = graph.stream({"messages": []}, {"callbacks": [recorder]}, stream_mode="messages")
    tokens = [chunk.text for chunk, _ in events if chunk.text]
    assert tokens == ['{"pixel":', " [2,", " 0,", " 0]}"]
    assert recorder.end_count == len(server.perceived) == 3
    assert as_object or API_KEY not in "".join(recorder.starts)


@pytest.mark.parametrize("key", MODELS)
def test_force_answer(connect, key):
    server, model = connect(key)
    calls = model.request_turn(QUESTION, [view_page])
    messages = [*QUESTION, calls, *map(view_page.invoke, calls.tool_calls)]
    reply = model.request_turn(messages, [view_page], force_answer=True, output_schema=SCHEMA)
    assert json.loads(reply.text) == {"pixel": [9, 0, 0]}
    assert len(server.perceived) == 2
    assert bool(server.perceived[-1].schema) == (key != "gemini-2")


@pytest.mark.parametrize("key", APIS)
def test_choice_with_image_and_schema(connect, key):
    server, model = connect(key)
    server.script = lambda request: Turn(json.dumps({"answer": "AB"[len(request.images)]}))
    prompt = Prompt("Which?", (LazyImage.from_image("black", Image.new("RGB", (8, 8))),))
    assert [model.choose(prompt, "AB").indices for _ in range(2)] == [[1], [1]]
    (request,) = server.perceived
    assert request.schema["required"] == ["answer"]


@pytest.mark.parametrize("as_object", [False, True])
@pytest.mark.parametrize("key", APIS)
def test_truncated_reply_is_marked(connect, key, as_object, caplog):
    server, model = connect(key, as_object=as_object)
    server.script = lambda _: Turn("It is red. And then", truncated=True)
    for _ in range(2):  # A cached reply keeps the mark.
        turn = model.request_turn(QUESTION, [view_page], output_schema=SCHEMA)
        assert (turn.text, turn.response_metadata["truncated"]) == ("It is red. And then", True)
        reply = model.complete(Prompt("Describe."), 10)
        assert (reply.text, reply.truncated) == ("It is red. And then", True)
    assert "truncated at the token limit" in caplog.text


@pytest.mark.parametrize("key", CLIENTS)
def test_retries_have_one_layer(connect, key, monkeypatch):
    monkeypatch.setenv("CVR_RETRIES", "1")
    server, model = connect(key, failures=[(503, "Overloaded"), (429, "Slow down")] * 2)
    server.script = lambda _: Turn("Hello")
    with pytest.raises(OutageError, match="Slow down"):
        model.generate_text(Prompt("Hi"), 10)
    assert len(server.requests) == 2
    del server.failures[0]
    assert model.generate_text(Prompt("Hi"), 10) == "Hello"


@pytest.mark.parametrize("key", CLIENTS)
def test_timeout_aborts_request(connect, key, monkeypatch):
    monkeypatch.setenv("CVR_RETRIES", "0")
    monkeypatch.setenv("CVR_TIMEOUT", "0.1")
    server, model = connect(key)
    finished = threading.Event()
    server.script = lambda _: finished.wait(60) and Turn("Late")
    with pytest.raises(OutageError, match="raise CVR_TIMEOUT"):
        model.request_turn(QUESTION)
    finished.set()


@pytest.mark.parametrize("key", CLIENTS)
def test_permanent_errors(connect, key):
    failures = [
        (401, "No"),
        (404, "No"),
        (400, f"Bad {API_KEY}"),
        (400, "It does not support tools"),
    ]
    server, model = connect(key, failures=failures)
    for error_type, pattern in [
        (FatalError, "check CVR_MODEL_API_KEY"),
        (FatalError, "not found"),
        (ModelError, r"Bad \[key\]"),
        (ToolsUnsupportedError, "accepts no tools"),
    ]:
        with pytest.raises(error_type, match=pattern):
            model.request_turn(QUESTION, [view_page])
    assert len(server.requests) == 4


@pytest.mark.parametrize("key", CLIENTS)
def test_transient_error_of_object_is_raised(connect, key):
    _, model = connect(key, as_object=True, failures=[(503, "Overloaded")])
    with pytest.raises(OutageError, match="Overloaded"):
        model.request_turn(QUESTION, [view_page])


@pytest.mark.parametrize("key", CLIENTS)
def test_closed_port_is_fatal(key, monkeypatch):
    monkeypatch.setenv("CVR_RETRIES", "0")
    monkeypatch.setenv("CVR_MODEL_BASE_URL", f"http://127.0.0.1:{find_free_port()}")
    with pytest.raises(FatalError, match="Cannot reach 127"):
        RunSettings(model=MODELS[key][0]).get_model("reasoner").request_turn(QUESTION)


@pytest.mark.parametrize("key", CLIENTS)
def test_custom_url_gets_no_provider_key(connect, key, monkeypatch):
    server, _ = connect(key)
    monkeypatch.delenv("CVR_MODEL_API_KEY")
    for name in ("OPENAI", "ANTHROPIC", "GOOGLE", "GEMINI", "OLLAMA"):
        monkeypatch.setenv(f"{name}_API_KEY", "vendor-secret")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "vendor-secret")
    with pytest.raises(FatalError, match="rejected the API key"):
        RunSettings(model=MODELS[key][0]).get_model("reasoner").request_turn(QUESTION)
    assert "vendor-secret" not in "".join(server.headers)


def test_provider_variables_select_endpoint(connect, monkeypatch):
    server, _ = connect("anthropic")
    monkeypatch.delenv("CVR_MODEL_BASE_URL")
    monkeypatch.delenv("CVR_MODEL_API_KEY")
    monkeypatch.setenv("ANTHROPIC_API_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", API_KEY)
    settings = RunSettings(model=MODELS["anthropic"][0])
    assert config.get_endpoint_url("reasoner", settings.reasoner) == server.url
    run_conversation(settings.get_model("reasoner"))
    assert len(server.perceived) == 3


def test_openai_url_starts_with_responses_api(connect, monkeypatch):
    server, model = connect("responses")
    monkeypatch.setattr(endpoint_module, "OPENAI_URL", server.url)
    run_conversation(model)
    assert not server.rejections
    assert all(request["store"] is False for request in server.requests)


def test_missing_package_names_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "langchain_groq", None)
    with pytest.raises(FatalError, match="pip install langchain-groq"):
        RunSettings(model="groq:llama").validate_models()


def test_unknown_provider_lists_known_ones():
    with pytest.raises(InputError, match=r"olama.*anthropic.*ollama"):
        RunSettings(model="olama:llama").validate_models()


def test_capabilities_follow_profile(connect):
    spec = connect("ollama", capabilities=["completion"])[1].spec
    assert (spec.supports_vision, spec.supports_tools) == (False, False)
    spec = connect("anthropic")[1].spec
    assert (spec.supports_vision, spec.supports_tools) == (True, True)


@pytest.mark.parametrize("route", ["named", "object", "compatible"])
def test_ollama_context_keeps_question(connect, route):
    server, model = connect("ollama", as_object=route == "object")
    if route == "compatible":
        model = RunSettings(model="openai:qwen3:4b").get_model("reasoner")
    server.script = lambda request: Turn(request.texts[0][:20])
    messages = [HumanMessage("The question"), HumanMessage("word " * 20_000)]
    assert model.request_turn(messages).text == "The question"


def test_ollama_prompt_beyond_model_context_raises(connect):
    server, model = connect("ollama")
    with pytest.raises(ModelError, match="holds 65,536"):
        model.request_turn([HumanMessage("word " * 60_000)])
    assert not server.requests
