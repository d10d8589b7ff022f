"""Cooperative cancellation of work on other threads."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

POLL_INTERVAL_SECONDS = 0.2  # between cancellation checks during a blocking wait


class Cancelled(BaseException):
    """The work was cancelled. A BaseException, so that per-item error handlers do not catch it."""


class CancelScope:
    """A cancellation scope. Exiting its `with` block cancels it and all its descendants.

    Its parent is the scope that is current at construction.
    """

    def __init__(self) -> None:
        self._parent = _current_scope.get()
        self._is_cancelled = False
        # A scope that is created inside a KeyboardInterrupt handler must ignore that interrupt.
        self._exception_at_creation = sys.exception()

    def __enter__(self) -> CancelScope:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_cancelled = True

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this scope current in the block, and in threads that copy the block's context."""
        with _current_scope.set(self):
            yield

    def raise_if_cancelled(self) -> None:
        """Raise `Cancelled` if this scope or an ancestor is cancelled, or Ctrl-C was pressed."""
        if self._parent:
            self._parent.raise_if_cancelled()
        elif self._is_main_thread_interrupted():
            self._is_cancelled = True
        if self._is_cancelled:
            raise Cancelled

    def _is_main_thread_interrupted(self) -> bool:
        """Return whether the main thread is currently handling a new KeyboardInterrupt.

        LangGraph's and LangChain's executors join their workers before they propagate the
        interrupt, so no `with` block of ours exits in time. A signal handler is no alternative:
        only the main thread can install one, and under `batch` or a parent graph our code runs
        on workers alone.
        """
        exception = sys._current_exceptions().get(threading.main_thread().ident or 0)
        is_new = exception is not self._exception_at_creation
        return is_new and isinstance(exception, KeyboardInterrupt)


_current_scope: ContextVar[CancelScope | None] = ContextVar("cancel_scope", default=None)


def raise_if_cancelled() -> None:
    """Raise `Cancelled` if the current scope is cancelled. Call it before slow or paid work."""
    (_current_scope.get() or CancelScope()).raise_if_cancelled()


def sleep(seconds: float) -> None:
    """Sleep for `seconds`, or raise `Cancelled` as soon as the current scope is cancelled."""
    deadline = time.monotonic() + seconds
    while (remaining := deadline - time.monotonic()) > 0:
        raise_if_cancelled()
        time.sleep(min(remaining, POLL_INTERVAL_SECONDS))
