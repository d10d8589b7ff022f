"""Converts LangChain messages to the input of a local model's chat template."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from cvr_llm.errors import InputError
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models.engine.chat_template import ChatTemplate
from cvr_llm.models.messages import build_prompt
from cvr_llm.models.prompt import Prompt

_ROLES = {
    HumanMessage: "user",
    AIMessage: "assistant",
    SystemMessage: "system",
    ToolMessage: "tool",
}


def add_schema_instruction(
    messages: Sequence[BaseMessage], schema: dict[str, Any]
) -> list[BaseMessage]:
    """Ask in the system message for an answer that conforms to `schema`."""
    instruction = f"Give your final answer as JSON that matches this schema: {json.dumps(schema)}"
    if isinstance(messages[0], SystemMessage):
        return [SystemMessage(f"{messages[0].text}\n\n{instruction}"), *messages[1:]]
    return [SystemMessage(instruction), *messages]


def flatten_messages(messages: Sequence[BaseMessage]) -> Prompt:
    """Convert `messages` for a template that has only user and assistant turns."""
    turns: list[BaseMessage] = []
    for message in messages:
        if isinstance(message, AIMessage):
            calls = [f"{call['name']}({json.dumps(call['args'])})" for call in message.tool_calls]
            turns.append(AIMessage("\n".join(filter(None, [message.text, *calls]))))
        else:
            turns.append(HumanMessage(message.content) if message.type == "tool" else message)
    return build_prompt(turns)


def render_conversation(
    template: ChatTemplate, messages: Sequence[BaseMessage], tools: Sequence[dict[str, Any]]
) -> tuple[str, list[LazyImage]]:
    """Return the prompt for the turn after `messages`, and its images in order."""
    images: list[LazyImage] = []
    turns = [_convert_message(message, images) for message in messages]
    template.check_image_count(len(images))
    text = template.render_messages(turns, tools)
    if any(turn["role"] == "tool" and isinstance(turn["content"], list) for turn in turns):
        probe = [_duplicate_images(turn) if turn["role"] == "tool" else turn for turn in turns]
        if template.render_messages(probe, tools) == text:  # The template omits tools' images.
            text = template.render_messages(_move_tool_images(turns), tools)
    return text, images


def _convert_message(message: BaseMessage, images: list[LazyImage]) -> dict[str, Any]:
    """Return `message` in transformers' format, and append its images to `images`."""
    role = next((role for base, role in _ROLES.items() if isinstance(message, base)), None)
    if role is None:
        raise InputError(
            f'Invalid message type "{message.type}": expected system, human, ai or tool.'
        )
    turn: dict[str, Any] = {"role": role, "content": str(message.text)}
    if isinstance(message, AIMessage):
        calls = [(call["id"], call["name"], call["args"]) for call in message.tool_calls]
        calls += [(call["id"], call["name"] or "", {}) for call in message.invalid_tool_calls]
        if calls:
            turn["tool_calls"] = [
                {"type": "function", "id": call_id, "function": {"name": name, "arguments": args}}
                for call_id, name, args in calls
            ]
        return turn
    if isinstance(message, ToolMessage):
        turn |= {"tool_call_id": message.tool_call_id, "name": message.name or ""}
    if message_images := build_prompt([HumanMessage(message.content)]).images:
        images += message_images
        turn["content"] = [
            {"type": "text", "text": block["text"]}
            if block["type"] == "text"
            else {"type": "image"}
            for block in message.content_blocks
        ]
    return turn


def _duplicate_images(turn: dict[str, Any]) -> dict[str, Any]:
    has_images = isinstance(turn["content"], list)
    return turn | {"content": [*turn["content"], {"type": "image"}]} if has_images else turn


def _move_tool_images(turns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Repeat the images of each run of tool messages in a user message that follows it."""
    result, image_parts = [], []
    for turn, next_turn in zip(turns, [*turns[1:], {"role": None}], strict=True):
        result.append(turn)
        if turn["role"] == "tool" and isinstance(turn["content"], list):
            image_parts += [part for part in turn["content"] if part["type"] == "image"]
        if image_parts and next_turn["role"] != "tool":
            result.append({"role": "user", "content": image_parts})
            image_parts = []
    return result
