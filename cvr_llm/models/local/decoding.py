"""Converts generated token IDs to a message: stop sequences, partial text and tool calls."""

import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call

from cvr_llm.errors import summarize_error
from cvr_llm.models.engine.chat_template import ChatTemplate


@dataclass(frozen=True)
class ReplyDecoder:
    """Decodes one reply, while it is generated and when it has ended.

    Attributes:
        template: Has the tokenizer.
        stop: The reply ends before the first of these strings.
        one_line: The reply ends at the first line break after some text.
        assistant_prefix: The start of the reply, which was part of the prompt.
        response_template: transformers' description of the markup for reasoning and tool calls.
            Without it, the whole reply is text.
        tools: The JSON Schemas that give the types of a call's arguments.
    """

    template: ChatTemplate
    stop: Sequence[str] = ()
    one_line: bool = False
    assistant_prefix: str = ""
    response_template: dict[str, Any] | None = None
    tools: Sequence[dict[str, Any]] = ()

    def has_stop_sequence(self, token_ids: list[int]) -> bool:
        """Return whether `stop` or `one_line` ends the reply."""
        if not (self.stop or self.one_line):
            return False
        text = self._detokenize(token_ids)
        return self._find_end(text) < len(text)

    def decode_partial(self, token_ids: list[int]) -> str:
        """Return the text that later tokens cannot change: a prefix of `decode_message`'s."""
        text = self._detokenize(token_ids).rstrip("\N{REPLACEMENT CHARACTER}")  # Partial UTF-8.
        partial_stop_offsets = [
            len(text) - length
            for sequence in self.stop
            for length in range(1, len(sequence))
            if text.endswith(sequence[:length])
        ]
        end = min([self._find_end(text), *partial_stop_offsets])
        return str(self._parse(text[:end], is_complete=False).text)

    def decode_message(self, token_ids: list[int], is_truncated: bool) -> AIMessage:
        """Return the whole reply. A tool call that `is_truncated` cut off is an invalid call."""
        text = self._detokenize(token_ids)
        return self._parse(text[: self._find_end(text)], is_complete=not is_truncated)

    def _detokenize(self, token_ids: list[int]) -> str:
        return self.template.decode(token_ids, skip_special_tokens=not self.response_template)

    def _find_end(self, text: str) -> int:
        offsets = [text.find(sequence) for sequence in self.stop if sequence]
        if self.one_line:
            offsets.append(text.find("\n", len(text) - len(text.lstrip())))
        return min((offset for offset in offsets if offset >= 0), default=len(text))

    def _parse(self, text: str, is_complete: bool) -> AIMessage:
        text = self.assistant_prefix + (text.lstrip("\n") if self.one_line else text)
        if not self.response_template:
            return AIMessage(text.strip())
        from transformers.utils.chat_parsing import ResponseParser

        parser = ResponseParser(self.response_template, prefix="", tools=list(self.tools))
        message, content, unparsed_call = AIMessage(""), "", None
        problem = "The reply reached max_tokens."
        try:
            for event in _generate_events(parser, text, is_complete):
                match event["field"], event["type"]:
                    case "content", "region_chunk":
                        content += event["text"]
                    case "tool_calls", "region_open":
                        unparsed_call = text
                    case "tool_calls", "region_close":
                        message.tool_calls += _convert_calls(event["value"])
                        unparsed_call = None
        except (
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
        ) as error:  # Malformed markup or arguments.
            unparsed_call, problem = text, summarize_error(error)
        if unparsed_call:
            call = invalid_tool_call(args=unparsed_call, id=_create_call_id(), error=problem)
            message.invalid_tool_calls.append(call)
        message.content = content.strip()
        return message


def _generate_events(parser: Any, text: str, is_complete: bool) -> Any:
    for part in re.split("(?<=>)", text):  # An error discards the events of its own `feed` call.
        yield from parser.feed(part)
    if is_complete:
        yield from parser.finalize()[1]


def _convert_calls(value: Any) -> list[Any]:
    """Convert a parsed call, or a list of them. Raise TypeError if the arguments are no object."""
    calls = value if isinstance(value, list) else [value]
    functions = [call.get("function", call) for call in calls]
    return [
        tool_call(
            name=str(function["name"]), args={**function.get("arguments", {})}, id=_create_call_id()
        )
        for function in functions
    ]


def _create_call_id() -> str:
    return uuid.uuid4().hex[:9]  # Mistral's templates require nine alphanumeric characters.
