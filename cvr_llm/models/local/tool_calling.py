"""Tool calling for local models: the template declares tools, and transformers parses calls."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from cvr_llm import config
from cvr_llm.errors import InputError
from cvr_llm.models import hub
from cvr_llm.models.engine.generation import GenerationRequest

if TYPE_CHECKING:  # `ModelSpec` imports this module, and must not wait for LangChain.
    from langchain_core.messages import BaseMessage

    from cvr_llm.models.local.decoding import ReplyDecoder

# transformers has no built-in response template for LFM2.
_LFM2_RESPONSE_TEMPLATE = {
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {
        "reasoning_content": {"open": "<think>", "close": "</think>"},
        "tool_calls": {
            "open": "<|tool_call_start|>",
            "close": "<|tool_call_end|>",
            "content": "python-call-list",
        },
        "content": {"close": "<|im_end|>"},
    },
}


def template_accepts_tools(name: str) -> bool:
    """Return whether the model `name` takes tools, and writes calls in a format that is known.

    Downloads the model if necessary, unless it is a default model.
    """
    return f"hf:{name}" not in config.DEFAULT_MODELS.values() and bool(
        _load_response_template(name)
    )


def prepare_turn(
    name: str,
    messages: Sequence[BaseMessage],
    tools: Sequence[dict[str, Any]],
    tool_choice: str | None,
    max_tokens: int,
    decoder: ReplyDecoder,
) -> tuple[GenerationRequest, ReplyDecoder]:
    """Return the request for the turn after `messages`, and `decoder` extended to parse calls.

    `tool_choice` is enforced through the token that opens a call: "none" suppresses it, and
    "any" or a tool's name starts the reply with it.
    """
    from cvr_llm.models.local.conversation import render_conversation

    template, response_template = decoder.template, _load_response_template(name)
    if tool_choice not in (None, "auto", "none", "any", "required"):
        tools = [tool for tool in tools if tool["function"]["name"] == tool_choice]
        if not tools:
            raise InputError(
                f'Invalid tool_choice "{tool_choice}": expected auto, none, any or a tool\'s name.'
            )
    prefix = ""
    if messages[-1].type == "ai":
        messages, prefix = messages[:-1], messages[-1].text
    text, images = render_conversation(template, messages, tools)
    text += template.format_completion(text, prefix)
    call_token = next(
        (token for token in template.added_tokens if "tool_call" in token.lower()), ""
    )
    suppressed_token_ids = []
    if tool_choice == "none" or not tools:
        suppressed_token_ids = template.encode(call_token)
        fields = {**response_template["fields"]}
        fields.pop("tool_calls")  # A call that is spelled with other tokens stays text.
        response_template = response_template | {"fields": fields}
    elif tool_choice not in (None, "auto"):
        text, prefix = text + call_token, prefix + call_token
    return (
        GenerationRequest(text, images, max_tokens, suppressed_token_ids=suppressed_token_ids),
        replace(decoder, assistant_prefix=prefix, response_template=response_template, tools=tools),
    )


@cache
def _load_response_template(name: str) -> dict[str, Any]:
    """Return the format of the model's tool calls, or {} if it takes no tools or is unknown."""
    directory = hub.fetch_base_model(hub.fetch_model(name))
    tokenizer_config = _read_json(directory / "tokenizer_config.json")
    source = _read_chat_template(directory, tokenizer_config)
    if not re.search(r"\{[{%][^}]*\btools\b", source):
        return {}
    from transformers.cli.serving.utils import get_response_template

    tokenizer = SimpleNamespace(response_template=tokenizer_config.get("response_template"))
    model_config: Any = SimpleNamespace(**_read_json(directory / "config.json"))
    if response_template := get_response_template(tokenizer, model_config):
        return dict(response_template) if "tool_calls" in response_template["fields"] else {}
    return _LFM2_RESPONSE_TEMPLATE if "<|tool_call_start|>" in source else {}


def _read_chat_template(directory: Path, tokenizer_config: dict[str, Any]) -> str:
    if (path := directory / "chat_template.jinja").exists():
        return path.read_text("utf-8")
    source = (tokenizer_config | _read_json(directory / "chat_template.json")).get("chat_template")
    return source if isinstance(source, str) else ""


def _read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
