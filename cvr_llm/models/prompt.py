"""Inputs, outputs and token counts of chat models.

Does not import LangChain, so that the inference engine can load while LangChain is imported.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from cvr_llm.media.lazy_image import LazyImage

ChatHistory = tuple[tuple[str, str], ...]  # (user message, assistant message) pairs


@dataclass(frozen=True)
class Prompt:
    """A request whose images are decoded only if its reply is not cached.

    Attributes:
        text: The last user message.
        images: The images of that message.
        history: Earlier turns: few-shot examples or chat history.
        assistant_prefix: The start of the assistant's reply, which a local model continues.
        option_texts: The text behind each candidate of `choose`, which a reply may quote.
        min_lines: A remote reply with fewer lines is an error, and is not cached.
        min_choices: A remote reply that selects fewer candidates is an error too.
        high_detail: Whether a local model also receives tiles of each image.
        constant_prefix: The start of `assistant_prefix` that, like all before it, never varies and
            holds no user data. A local model may store its KV cache. It does not affect the reply.
    """

    text: str
    images: tuple[LazyImage, ...] = ()
    history: ChatHistory = ()
    assistant_prefix: str = ""
    option_texts: tuple[str, ...] = ()
    min_lines: int = 0
    min_choices: int = 1
    high_detail: bool = False
    constant_prefix: str = ""

    def get_cache_key_fields(self) -> dict[str, Any]:
        """Return the prompt's part of a cache key. Released caches depend on these exact keys."""
        return {
            "text": self.text,
            "pictures": [image.key for image in self.images],
            "examples": self.history,
            "opening": self.assistant_prefix,
            "options": self.option_texts,
            "least_lines": self.min_lines,
            "least_choices": self.min_choices,
        } | ({"high_detail": True} if self.high_detail else {})


@dataclass(frozen=True)
class Choice:
    """The selected candidates."""

    indices: list[int]  # Best first.
    probabilities: list[float] | None = None  # One per candidate, if the model has logprobs.


@dataclass(frozen=True)
class Reply:
    """Generated text."""

    text: str
    logprobs: list[float]  # One logprob per token. Empty if the model has no logprobs.
    truncated: bool = False  # Whether a remote model reached its token limit.


_token_counter: ContextVar[Counter[str]] = ContextVar("token_counter")


@contextmanager
def track_token_usage() -> Iterator[Counter[str]]:
    """Count the "input" and "output" tokens of the block's model calls. Cache hits count 0."""
    counter = Counter(input=0, output=0)
    reset_token = _token_counter.set(counter)
    try:
        yield counter
    finally:
        _token_counter.reset(reset_token)


def record_token_usage(input_tokens: int, output_tokens: int) -> None:
    """Add one request's tokens to the innermost `track_token_usage` block, if there is one."""
    _token_counter.get(Counter()).update(input=input_tokens, output=output_tokens)
