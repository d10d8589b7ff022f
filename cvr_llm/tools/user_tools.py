"""Converts the values of the `tools` setting to tools that a synchronous node can run."""

import asyncio
import inspect
import threading
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from langchain_core.tools import tool

# The event loop of `ainvoke`'s caller, to which an asynchronous tool's clients may be bound.
caller_event_loop = ContextVar[asyncio.AbstractEventLoop | None]("caller_event_loop", default=None)


def convert_to_tool(value: Any) -> Any:
    """Return a function or a tool as a synchronous tool, and any other value unchanged."""
    if inspect.isroutine(value):
        value = tool(value)
    coroutine = getattr(value, "coroutine", None)
    if not coroutine or value.func:
        return value

    @wraps(coroutine)
    def run_coroutine(*args: Any, **kwargs: Any) -> Any:
        loop = caller_event_loop.get() or _start_background_loop()
        return asyncio.run_coroutine_threadsafe(coroutine(*args, **kwargs), loop).result()

    return value.model_copy(update={"func": run_coroutine})


@cache
def _start_background_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
