"""Validates a remote model's response, and repairs its tool calls."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall

from cvr_llm.errors import ModelError, OutageError
from cvr_llm.models.remote.errors import ReasoningTruncatedError, RetryableError

# <think>...</think>, [THINK]...[/THINK] and their variants.
_REASONING_START = re.compile(r"[<\[](?:think|thinking|thought)[>\]]", re.I)
_REASONING_END = re.compile(r"[<\[]/(?:think|thinking|thought)[>\]]", re.I)
_CORRUPT_CHARACTER = re.compile("[\0-\x08\ufffd]")

_FINISH_REASON_KEYS = (
    *("normalized_finish_reason", "finish_reason", "done_reason"),
    *("stop_reason", "stopReason", "incomplete_details"),
)
_TRUNCATED = re.compile(r"length|max_(output_)?tokens|context_window")
_REFUSED = re.compile(r"refusal|content_filter|safety")
_FAILED = re.compile(r"error|abort|malformed")
_CALL_ID_LENGTH = 9  # Mistral accepts only nine letters and digits.


def process_response(response: AIMessage, messages: Sequence[BaseMessage]) -> AIMessage:
    """Return `response` with tool calls that can be answered, or else with a clean answer.

    Everything else is kept, because providers need their reasoning and signatures sent back.
    If the reply reached the token limit, `response_metadata["truncated"]` is True.

    Args:
        response: The model's message.
        messages: The request.

    Raises:
        ModelError: The answer is a refusal, or empty.
        ReasoningTruncatedError: Reasoning took most of the token limit.
        RetryableError: The answer is corrupt.
    """
    metadata = dict(response.response_metadata)
    finish_reason = " ".join(str(metadata.get(key)) for key in _FINISH_REASON_KEYS).lower()
    if is_truncated := bool(_TRUNCATED.search(finish_reason)):
        metadata["truncated"] = True
    response = response.model_copy(update={"response_metadata": metadata})
    if response.tool_calls or response.invalid_tool_calls:
        return _repair_tool_calls(response, messages)

    if response.additional_kwargs.get("refusal") or _REFUSED.search(finish_reason):
        raise ModelError("The model refused to answer: reword the request, or use another model.")
    answer = _extract_answer(response)
    corrupt_characters = set(_CORRUPT_CHARACTER.findall(answer[:-1] if is_truncated else answer))
    for message in messages:
        corrupt_characters -= set(message.text)  # The answer may quote the request.
    if _FAILED.search(finish_reason) or corrupt_characters:
        raise RetryableError(
            OutageError("The model's reply is corrupt or incomplete: retry later.")
        )
    if isinstance(response.content, str) or answer != response.text.strip():
        response.content = answer
    if is_truncated and _has_mostly_reasoning_tokens(response, answer):
        error = ReasoningTruncatedError(
            "The model reached the token limit while reasoning:"
            " lower CVR_EFFORT, or raise CVR_MAX_TOKENS."
        )
        error.partial_reply = response if answer else None
        raise error
    if not answer:
        raise ModelError("The model's reply is empty: reword the request, or use another model.")
    return response


def _extract_answer(response: AIMessage) -> str:
    text = str(response.text).encode(errors="replace").decode()  # JSON allows lone surrogates.
    answer = _REASONING_END.split(text)[-1].strip()
    # LM Studio returns a reply that a schema constrained as the reasoning.
    reasoning = str(response.additional_kwargs.get("reasoning_content")).strip()
    if not answer and _is_json_object(reasoning):
        return reasoning
    return "" if _REASONING_START.match(answer) else answer


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError, RecursionError:
        return False


def _has_mostly_reasoning_tokens(response: AIMessage, answer: str) -> bool:
    usage = response.usage_metadata
    # Gemini includes reasoning tokens in the total, but not in `output_tokens`.
    generated_tokens = usage["total_tokens"] - usage["input_tokens"] if usage else 0
    return not answer or len(answer.encode()) < generated_tokens


def _repair_tool_calls(response: AIMessage, messages: Sequence[BaseMessage]) -> AIMessage:
    """Give every call an argument object, and an id that is unique in the conversation."""
    used_ids = {call["id"] for message in messages for call in getattr(message, "tool_calls", [])}
    original_calls: list[Any] = [*response.tool_calls, *response.invalid_tool_calls]
    calls = []
    for call in original_calls:
        call_id = call["id"]
        while not call_id or call_id in used_ids:
            # Deterministic, because the id is part of the next turn's cache key.
            digest = hashlib.sha256(f"{len(used_ids)} {call_id!r}".encode())
            call_id = digest.hexdigest()[:_CALL_ID_LENGTH]
        used_ids.add(call_id)
        arguments = call["args"]
        if not isinstance(arguments, dict):
            response.response_metadata.setdefault("invalid_arguments", {})[call_id] = arguments
            arguments = {}
        name = call["name"] or "unnamed"
        calls.append(ToolCall(name=name, args=arguments, id=call_id, type="tool_call"))
    if calls != original_calls and isinstance(response.content, list):
        # Clients rebuild these blocks from `tool_calls`.
        call_types = ("tool_use", "function_call", "tool_call", "invalid_tool_call")
        response.content = [
            block
            for block in response.content
            if isinstance(block, str) or block.get("type") not in call_types
        ]
    return response.model_copy(update={"tool_calls": calls, "invalid_tool_calls": []})
