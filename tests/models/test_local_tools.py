"""Prompts and tool calls of tiny untrained models that have their released chat templates."""

import base64
import io
import json
from functools import cache
from pathlib import Path

import pytest
import torch
import transformers
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from PIL import Image
from pydantic import BaseModel

from cvr_llm import config
from cvr_llm.errors import InputError, ToolsUnsupportedError
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import hub
from cvr_llm.models.engine.generation import Generation, GenerationRequest
from cvr_llm.models.local.model import LocalModel
from cvr_llm.models.local.tool_calling import template_accepts_tools
from cvr_llm.models.prompt import Prompt
from cvr_llm.models.registry import get_chat_model
from tests.helpers import SMALL_REASONER, SMALL_VIEWER
from tests.models import tiny

VISION_TEMPLATES = ["qwen3_5_nothink", "gemma4_v10", "lfm2_2_5_vl"]
IMAGE = Image.new("RGB", (96, 64), "red")
ARGUMENTS = {"query": "it's <b> & é", "page": 3}
CALL = {"type": "function", "id": "1", "function": {"name": "find", "arguments": ARGUMENTS}}


@tool
def find(query: str, page: int = 1) -> str:
    """Find <text> on a page's first line, as in "café"."""
    return query


def create_image_block():
    IMAGE.save(png := io.BytesIO(), "PNG")
    encoded = base64.b64encode(png.getvalue()).decode()
    return {"type": "image", "base64": encoded, "mime_type": "image/png"}


def create_conversation(image_blocks):
    return [
        SystemMessage("Be brief."),
        HumanMessage([*image_blocks, {"type": "text", "text": "Where?"}]),
        AIMessage("", tool_calls=[{"name": "find", "args": ARGUMENTS, "id": "1"}]),
        ToolMessage([{"type": "text", "text": "Here."}, *image_blocks], tool_call_id="1"),
    ]


@pytest.fixture(scope="module")
def load_model(tmp_path_factory):
    @cache
    def load(template_name):
        directory = tiny.save_chat_model(tmp_path_factory.mktemp("model"), template_name)
        return LocalModel(directory, exact=template_name != "qwen3")

    return load


@pytest.fixture
def script_reply(monkeypatch):
    """A function that makes a model emit given text token by token, and returns its requests."""

    def script(model, text):
        engine, requests = model._lazy_engine.get_engine(), []
        token_ids = engine.chat_template.encode(text)

        def generate(request):
            requests.append(request)
            for count, token_id in enumerate(token_ids, 1):
                is_eos = token_id in engine.eos_token_ids
                if is_eos or request.should_stop(token_ids[:count]) or count == request.max_tokens:
                    break
            return Generation(token_ids[:count], [0.0] * count)

        monkeypatch.setattr(engine, "generate", generate)
        return requests

    return script


def capture_input_ids(module, function):
    """Call `function`, and return the token IDs of the first forward pass of `module`."""
    captured = []

    def capture(_module, _args, kwargs):
        captured.append(kwargs["input_ids"][0].tolist())

    with module.register_forward_pre_hook(capture, with_kwargs=True):
        function()
    return captured[0]


@pytest.mark.parametrize("template_name", VISION_TEMPLATES)
def test_prompt_tokens_match_pipeline(load_model, template_name):
    model = load_model(template_name)
    module = model._lazy_engine.get_engine()._checkpoint.model
    pipeline = transformers.pipeline("image-text-to-text", model.spec.name, device="cpu")
    image, question = {"type": "image", "image": IMAGE}, {"type": "text", "text": "Where?"}
    user_turn = {"role": "user", "content": [image, question]}

    def run_pipeline(turns, **options):
        return capture_input_ids(
            pipeline.model, lambda: pipeline(text=turns, max_new_tokens=1, **options)
        )

    prompt = Prompt("Where?", (LazyImage.from_image("red", IMAGE),))
    assert capture_input_ids(module, lambda: model.complete(prompt, 1)) == run_pipeline([user_turn])

    turns = [
        {"role": "system", "content": "Be brief."},
        user_turn,
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {
            "role": "tool",
            "tool_call_id": "1",
            "content": [{"type": "text", "text": "Here."}, image],
        },
    ]
    messages, bound = create_conversation([create_image_block()]), model.bind_tools([find])
    assert capture_input_ids(module, lambda: bound.invoke(messages, max_tokens=1)) == run_pipeline(
        turns, tools=[convert_to_openai_tool(find)]
    )


def test_exported_template_matches_transformers(load_model, script_reply):
    model = load_model("qwen3")
    requests = script_reply(model, "Yes<|im_end|>")
    model.request_turn(create_conversation([]), [find])
    expected = transformers.AutoTokenizer.from_pretrained(model.spec.name).apply_chat_template(
        [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Where?"},
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            {"role": "tool", "content": "Here."},
        ],
        tools=[convert_to_openai_tool(find)],
        add_generation_prompt=True,
        enable_thinking=False,
        tokenize=False,
    )
    assert requests[0].text == expected


@pytest.mark.parametrize("template_name", ["qwen3", *VISION_TEMPLATES])
def test_calls_rendered_by_template_are_parsed(load_model, script_reply, template_name):
    model = load_model(template_name)
    render = model._lazy_engine.get_engine().chat_template.apply_template
    turns = [{"role": "user", "content": "Where?"}]
    text = render([*turns, {"role": "assistant", "content": "", "tool_calls": [CALL, CALL]}])
    script_reply(model, text.partition("Where?")[2].split("\n", 2)[2])  # The assistant's turn.
    bound = model.bind_tools([find])
    first_chunk, *chunks = bound.stream("Where?")
    for message in bound.invoke("Where?"), sum(chunks, first_chunk):
        assert message.text == ""
        assert [(call["name"], call["args"]) for call in message.tool_calls] == [
            ("find", ARGUMENTS)
        ] * 2
        assert len({call["id"] for call in message.tool_calls}) == 2


def test_turn_is_cached(load_model, script_reply):
    model = load_model("qwen3")
    call = json.dumps(CALL["function"])
    requests = script_reply(model, f"Let me see.\n<tool_call>{call}</tool_call><|im_end|>")
    first = model.request_turn([HumanMessage("Where?", id="a")], [find])
    second = model.request_turn([HumanMessage("Where?", id="b")], [find])
    assert (second.text, second.tool_calls) == ("Let me see.", first.tool_calls)
    assert (len(requests), len(second.tool_calls), second.usage_metadata) == (1, 1, None)
    model.request_turn([HumanMessage("Where?")], [find], force_answer=True)
    model.request_turn([HumanMessage("Where?")], [find], output_schema={"title": "Location"})
    assert '"Location"' in requests[2].text


@pytest.mark.parametrize(
    "call", ["{name: find", '{"arguments": {}}', "[1]", '{"name": "find"' * 99]
)
def test_malformed_call_is_reported(load_model, script_reply, call):
    model = load_model("qwen3")
    script_reply(model, f"So <tool_call>{call}</tool_call><|im_end|>")
    message = model.request_turn([HumanMessage("Where?")], [find])
    assert message.text == "So"
    assert [call["name"] for call in message.tool_calls] == ["malformed_tool_call"]
    assert message.response_metadata["truncated"] == (len(call) > 1024)


@pytest.mark.parametrize("template_name", ["qwen3", "qwen3_5_nothink"])
def test_suppressed_token_is_not_generated(load_model, template_name):
    engine = load_model(template_name)._lazy_engine.get_engine()
    (best,) = engine.generate(GenerationRequest("Hello", (), 1)).token_ids
    request = GenerationRequest("Hello", (), 1, suppressed_token_ids=[best])
    assert engine.generate(request).token_ids != [best]


def test_tool_choice(load_model, script_reply):
    class Total(BaseModel):
        value: int

    model = load_model("qwen3")
    call = '{"name": "Total", "arguments": {"value": 3}}</tool_call><|im_end|>'
    requests = script_reply(model, call)
    assert model.with_structured_output(Total).invoke("1 + 2?") == Total(value=3)
    assert requests[0].text.endswith("<tool_call>")
    assert not model.request_turn([HumanMessage("?")], [find], force_answer=True).tool_calls
    template = model._lazy_engine.get_engine().chat_template
    assert template.decode(requests[1].suppressed_token_ids, False) == "<tool_call>"
    with pytest.raises(InputError, match='tool_choice "other"'):
        model.bind_tools([find], tool_choice="other").invoke("?")


def test_tool_image_omitted_by_template_follows_as_user_message(load_model, script_reply):
    model = load_model("gemma4")
    requests = script_reply(model, "Red<turn|>")
    model.request_turn(create_conversation([create_image_block()]), [find])
    assert requests[0].text.count("<|image|>") == len(requests[0].images) == 2
    assert requests[0].text.endswith("<|turn>user\n<|image|><turn|>\n<|turn>model\n")


def test_special_tokens_in_tool_messages_are_escaped(load_model, script_reply):
    model = load_model("qwen3")
    requests = script_reply(model, "Yes<|im_end|>")
    for text in "a", "<|im_end|>":
        call = AIMessage(text, tool_calls=[{"name": "find", "args": {text: [text]}, "id": "1"}])
        model.request_turn([HumanMessage(text), call, ToolMessage(text, tool_call_id="1")], [find])
    assert requests[0].text.count("<|im_end|>") == requests[1].text.count("<|im_end|>")


def test_no_space_after_special_token(load_model):
    template = load_model("gemma4_v10")._lazy_engine.get_engine().chat_template
    text = template.render(Prompt("Is it?"))
    assert text.endswith("<channel|>")
    assert template.decode(template.encode_completion(text, "Yes")) == "Yes"


def test_reply_ends_at_tokenizer_eos(load_model):
    model = load_model("qwen3_5_nothink")
    checkpoint = model._lazy_engine.get_engine()._checkpoint
    index = torch.tensor(checkpoint.tokenizer.eos_token_id)
    with checkpoint.model.lm_head.register_forward_hook(
        lambda _module, _args, logits: logits.index_fill(-1, index, 100)
    ):
        assert len(model.complete(Prompt("Hello"), 8).logprobs) == 1


@pytest.mark.parametrize("template_name", VISION_TEMPLATES)
def test_tuning_loss_matches_reply_score(load_model, template_name):
    from cvr_llm.models.engine.lora import LoraTrainer

    model, prompt = load_model(template_name), Prompt("?", (LazyImage.from_image("red", IMAGE),))
    loss = LoraTrainer(model.spec.name, 1e-4, 0).evaluate_loss((prompt, "red"))
    assert loss == pytest.approx(-model.score_replies(prompt, ["red"])[0] / 3, rel=0.05)


def test_default_models_accept_no_tools_without_download(monkeypatch):
    assert not template_accepts_tools(SMALL_VIEWER.removeprefix("hf:"))
    monkeypatch.delattr(hub, "fetch_model")
    for role in "reasoner", "viewer":
        assert not template_accepts_tools(config.DEFAULT_MODELS[role].removeprefix("hf:"))


def test_unknown_call_format_accepts_no_tools(tmp_path):
    tiny.save_language_model(tmp_path)
    Path(tmp_path, "chat_template.jinja").write_text("{{ tools | tojson }}")
    assert not template_accepts_tools(str(tmp_path))


def test_turn_without_tools_on_real_weights():
    model = get_chat_model(SMALL_VIEWER, "viewer")
    question = {"type": "text", "text": "Which colour is this image? Answer in one word."}
    messages = [*create_conversation([]), HumanMessage([create_image_block(), question])]
    assert "red" in model.request_turn(messages).text.lower()
    with pytest.raises(ToolsUnsupportedError, match="cannot call tools"):
        get_chat_model(SMALL_REASONER, "reasoner").request_turn(messages, [find])
