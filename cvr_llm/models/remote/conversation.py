"""Rewrites a conversation for servers that accept less than LangChain's messages can hold."""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    merge_message_runs,
)
from langchain_core.utils.function_calling import convert_to_openai_tool

_BYTES_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 768  # What Ollama counts when it fits messages into its context.


def move_tool_images(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Leave only text in tool messages. Each run of them is followed by a user message of images.

    An image keeps the text block that precedes it as its caption.
    """
    rewritten: list[BaseMessage] = []
    for is_tool_run, run in groupby(messages, lambda message: isinstance(message, ToolMessage)):
        moved: list[Any] = []
        for message in run:
            if not is_tool_run or isinstance(message.content, str):
                rewritten.append(message)
                continue
            lines, caption = [], ""
            for block in _get_blocks(message):
                if _is_image(block):
                    label = f"Tool image {len(moved) // 2 + 1}"
                    lines.append(f"[{label} is in the next message.]")
                    moved += [_create_text_block(f"{label}: {caption}".strip()), block]
                    caption = ""
                else:
                    lines.append(block["text"] if "text" in block else json.dumps(block))
                    caption = lines[-1].strip().rpartition("\n")[2]
            rewritten.append(message.model_copy(update={"content": "\n".join(lines)}))
        if moved:
            rewritten.append(HumanMessage(moved))
    return rewritten


def separate_tool_and_user_messages(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Insert an assistant message between a tool message and a user message, as Mistral needs."""
    rewritten: list[BaseMessage] = []
    for message in messages:
        if message.type == "human" and rewritten and rewritten[-1].type == "tool":
            rewritten.append(AIMessage("I have the tool results."))
        rewritten.append(message)
    return rewritten


def inline_tool_results(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Turn calls and their results into user content, for a last request that has no tools."""
    rewritten: list[BaseMessage] = []
    headings = {}
    for message in messages:
        if isinstance(message, AIMessage) and message.tool_calls:
            for call in message.tool_calls:
                arguments = json.dumps(call["args"], ensure_ascii=False)
                headings[call["id"]] = f"Result of the tool {call['name']} for {arguments}:"
            if message.text.strip():
                rewritten.append(AIMessage(str(message.text)))
        elif isinstance(message, ToolMessage):
            heading = _create_text_block(headings.get(message.tool_call_id, "Tool result:"))
            rewritten.append(HumanMessage([heading, *_get_blocks(message)]))
        else:
            is_user = message.type == "human"
            rewritten.append(HumanMessage(_get_blocks(message)) if is_user else message)
    instruction = _create_text_block("No tools are available now. Give your final answer.")
    return list(merge_message_runs([*rewritten, HumanMessage([instruction])]))


def remove_image_detail(message: BaseMessage) -> BaseMessage:
    """Return `message` without the "detail" field of its `image_url` blocks."""
    if isinstance(message.content, str):
        return message
    blocks: list[Any] = []
    for block in message.content:
        match block:
            case {"image_url": {"url": url}}:
                blocks.append({"type": "image_url", "image_url": {"url": url}})
            case _:
                blocks.append(block)
    return message.model_copy(update={"content": blocks})


def estimate_token_count(messages: Sequence[BaseMessage], tools: Sequence[Any] = ()) -> int:
    """Estimate the prompt's length without a tokenizer."""
    text = "".join(message.text for message in messages)
    text += json.dumps([convert_to_openai_tool(tool) for tool in tools])
    image_count = sum(_is_image(block) for message in messages for block in _get_blocks(message))
    # Counts bytes, because a character outside ASCII takes most of a token.
    text_tokens = len(text.encode(errors="replace")) // _BYTES_PER_TOKEN
    return text_tokens + image_count * _TOKENS_PER_IMAGE


def _get_blocks(message: BaseMessage) -> list[Any]:
    content = [message.content] if isinstance(message.content, str) else message.content
    return [_create_text_block(part) if isinstance(part, str) else part for part in content if part]


def _create_text_block(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _is_image(block: dict[str, Any]) -> bool:
    return block.get("type") in ("image", "image_url")
