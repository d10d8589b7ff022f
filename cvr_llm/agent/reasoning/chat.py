"""Extracts a question, its images and its history from the graph's input or chat messages."""

from itertools import zip_longest
from typing import Any

from langchain_core.messages import AnyMessage

from cvr_llm.agent.reasoning.response_format import to_json_schema
from cvr_llm.errors import InputError
from cvr_llm.storage.image_references import to_source_string

_ATTACHMENT_TYPES = ("image", "image_url", "file", "video")
_MAX_TURNS = 20  # It bounds the prompt length of a long chat.


def normalize_input(graph_input: dict[str, Any]) -> dict[str, Any]:
    """Replace each image that is a Python object with a string that a checkpointer can store."""
    images = graph_input["images"] or []
    if not isinstance(images, list | tuple):
        images = [images]
    sources = [image if isinstance(image, str) else to_source_string(image) for image in images]
    return graph_input | {
        "images": sources,
        "messages": graph_input["messages"] or [],
        "response_format": to_json_schema(graph_input["response_format"]),
    }


def extract_question(messages: list[AnyMessage]) -> dict[str, Any]:
    """Return the last user message as `question`, and the latest attachments as `images`."""
    user_messages = [message for message in messages if message.type == "human"]
    images: list[str] = []
    for message in reversed(user_messages):
        if images := _get_attachments(message):
            break
    return {"question": str(user_messages[-1].text), "images": images}


def extract_instructions(messages: list[AnyMessage]) -> list[str]:
    """Return the distinct texts of the system messages."""
    return list({str(message.text): None for message in messages if message.type == "system"})


def extract_history(messages: list[AnyMessage]) -> list[list[str]]:
    """Return the [question, answer] pairs since the last message with an attachment."""
    history: list[list[str]] = []
    for message, reply in zip_longest(messages, messages[1:]):
        if message.type != "human":
            continue
        if _get_attachments(message):
            history = []
        if reply and reply.type == "ai" and reply.text:
            history = append_turn(history, str(message.text), str(reply.text))
    return history


def append_turn(history: list[list[str]], question: str, answer: str) -> list[list[str]]:
    """Return `history` with a new turn, and without the turns before the last `_MAX_TURNS`."""
    return [*history, [question, answer]][-_MAX_TURNS:]


def _get_attachments(message: AnyMessage) -> list[str]:
    blocks = [block for block in message.content if isinstance(block, dict)]
    return [_get_url(block) for block in blocks if block.get("type") in _ATTACHMENT_TYPES]


def _get_url(block: dict[str, Any]) -> str:
    """Return the URL of an attachment's content block, in any format that chat clients send."""
    match block:
        case {"image_url": {"url": str(url)}} | {"image_url": str(url)} | {"url": str(url)}:
            return url
        case {"file": {"file_data": str(url)}}:
            return url
        case {"base64": str(data)} | {"data": str(data)}:
            return f"data:;base64,{data}"
    raise InputError("The attachment has no data: upload it again.")
