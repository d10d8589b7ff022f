"""Converts between a `Prompt` and LangChain messages."""

import base64
import hashlib
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, merge_message_runs

from cvr_llm.errors import InputError
from cvr_llm.media.image.reader import read_image
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models.prompt import Prompt


def build_messages(prompt: Prompt, image_urls: Sequence[str]) -> list[BaseMessage]:
    """Return the turns of `prompt`, with one of `image_urls` for each of its images.

    Multiple images get numbered labels. Ollama drops leading images that exceed its context,
    and a model that counted the remaining ones would select the wrong image.
    """
    messages: list[BaseMessage] = []
    for user_text, assistant_text in prompt.history:
        messages += [HumanMessage(user_text), AIMessage(assistant_text)]
    if not image_urls:
        return [*messages, HumanMessage(prompt.text)]
    blocks: list[str | dict[str, Any]] = []
    for number, url in enumerate(image_urls, 1):
        if len(image_urls) > 1:
            blocks.append({"type": "text", "text": f"Picture {number}:"})
        blocks.append({"type": "image_url", "image_url": {"url": url, "detail": "high"}})
    blocks.append({"type": "text", "text": prompt.text})
    return [*messages, HumanMessage(blocks)]


def build_prompt(messages: Sequence[BaseMessage]) -> Prompt:
    """Convert a conversation to the input of a local model.

    A system message becomes user text, all images are attached to the last user message, and a
    final assistant message is the start of the reply.

    Raises:
        InputError: A message or content block has no equivalent in a `Prompt`.
    """
    turns = []
    images = []
    for message in messages:
        if message.type not in ("system", "human", "ai"):
            raise InputError(
                f'Invalid message type "{message.type}": expected system, human or ai.'
            )
        texts = []
        for block in message.content_blocks:
            if block["type"] == "text":
                texts.append(block["text"])
            else:
                images.append(_decode_image(block))
        turns.append(("ai" if message.type == "ai" else "human", "\n".join(texts)))

    alternating = merge_message_runs(turns, chunk_separator="\n\n")
    if not alternating or alternating[0].type == "ai":
        raise InputError("Invalid conversation: expected a system or human message first.")
    user_texts = [str(message.text) for message in alternating[::2]]
    assistant_texts = [str(message.text) for message in alternating[1::2]]
    assistant_prefix = assistant_texts.pop() if alternating[-1].type == "ai" else ""
    history = tuple(zip(user_texts[:-1], assistant_texts, strict=True))
    return Prompt(user_texts[-1], tuple(images), history, assistant_prefix)


def _decode_image(block: Any) -> LazyImage:
    if block["type"] != "image" or "base64" not in block:
        raise InputError(
            f'Invalid "{block["type"]}" content block: expected text, or an image as base64 or a'
            " data URL. Other URLs are not fetched."
        )
    try:
        content = base64.b64decode(block["base64"])
    except ValueError as error:
        raise InputError(f"Invalid base64 in an image block: {error}.") from error
    return LazyImage.from_image(hashlib.sha256(content).hexdigest(), read_image(content))
