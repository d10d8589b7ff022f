"""Records the model calls that a node makes, through LangChain's callbacks."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook
from langgraph.constants import TAG_NOSTREAM

from cvr_llm.agent.reasoning.state import Usage, add_usage


class ModelCallRecorder(BaseCallbackHandler):
    """Sums the usage of chat models, and keeps the last reply whose tokens were streamed."""

    def __init__(self) -> None:
        self.usage = Usage(requests=0, input_tokens=0, output_tokens=0)
        self.streamed_reply: AIMessage | None = None
        self._lock = threading.Lock()

    def on_llm_end(
        self, response: LLMResult, *, tags: list[str] | None = None, **kwargs: Any
    ) -> None:
        message = getattr(response.generations[0][0], "message", None)
        tokens = getattr(message, "usage_metadata", None) or {}
        usage = Usage(
            requests=1,
            input_tokens=tokens.get("input_tokens", 0),
            output_tokens=tokens.get("output_tokens", 0),
        )
        with self._lock:
            self.usage = add_usage(self.usage, usage)
            if TAG_NOSTREAM not in (tags or []):
                self.streamed_reply = message


_recorder: ContextVar[ModelCallRecorder | None] = ContextVar("model_call_recorder", default=None)
register_configure_hook(_recorder, inheritable=True)


@contextmanager
def record_model_calls() -> Iterator[ModelCallRecorder]:
    """Record every chat model call of the block, also on threads that copy its context."""
    recorder = ModelCallRecorder()
    with _recorder.set(recorder):
        yield recorder
