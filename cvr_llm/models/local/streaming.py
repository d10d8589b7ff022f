"""Token streaming for local models."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from queue import SimpleQueue

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk

from cvr_llm.cancellation import CancelScope

_streams_replies = ContextVar("streams_replies", default=False)


@contextmanager
def stream_replies() -> Iterator[None]:
    """Send the tokens of the block's `LocalModel.complete` calls to the "messages" stream.

    A cached reply generates no tokens, and so streams nothing. Scoring calls never stream.
    """
    reset_token = _streams_replies.set(True)
    try:
        yield
    finally:
        _streams_replies.reset(reset_token)


def is_streaming_replies() -> bool:
    """Return whether the caller is inside `stream_replies`."""
    return _streams_replies.get()


def stream_chunks(
    create_message: Callable[[Callable[[str], None]], AIMessage],
) -> Iterator[ChatGenerationChunk]:
    """Yield chunks whose sum is the result of `create_message`. Closing the iterator cancels it.

    Args:
        create_message: Runs on a worker thread, and passes growing prefixes of its message's
            text to its argument.
    """
    prefixes: SimpleQueue[str | None] = SimpleQueue()
    with CancelScope() as scope:
        with scope.activate():
            context = copy_context()
        executor = ThreadPoolExecutor(1)
        future = executor.submit(context.run, create_message, prefixes.put)
        future.add_done_callback(lambda _: prefixes.put(None))
        executor.shutdown(wait=False)
        offset = 0
        while (prefix := prefixes.get()) is not None:
            if len(prefix) > offset:
                yield ChatGenerationChunk(message=AIMessageChunk(prefix[offset:]))
                offset = len(prefix)
        yield ChatGenerationChunk(message=_create_last_chunk(future.result(), offset))


def _create_last_chunk(message: AIMessage, text_offset: int) -> AIMessageChunk:
    calls = [(call["name"], json.dumps(call["args"]), call["id"]) for call in message.tool_calls]
    invalid_calls = [
        (call["name"], call["args"], call["id"]) for call in message.invalid_tool_calls
    ]
    return AIMessageChunk(
        message.text[text_offset:],
        tool_call_chunks=[
            tool_call_chunk(name=name, args=arguments, id=call_id, index=index)
            for index, (name, arguments, call_id) in enumerate([*calls, *invalid_calls])
        ],
        response_metadata=message.response_metadata,
        usage_metadata=message.usage_metadata,
        chunk_position="last",
    )
