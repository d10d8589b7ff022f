"""Adaptive concurrency limit and load-aware timeout for the requests to one server."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from cvr_llm import cancellation, config
from cvr_llm.models.remote.errors import RetryableError

# llama.cpp's default: it time-shares this many requests and queues the rest.
_SERVER_SLOTS = 4
# The cap on the limit's increase per success. A failure resets it to `_INCREMENT_AFTER_FAILURE`,
# and each success multiplies it by `_INCREMENT_GROWTH`, up to `_MAX_INCREMENT`.
_MAX_INCREMENT = 3.0
_INCREMENT_AFTER_FAILURE = 0.1
_INCREMENT_GROWTH = 1.5


@dataclass
class AdaptiveLimit:
    """Estimates how many concurrent requests a server completes within the timeout."""

    limit: float = _SERVER_SLOTS
    max_increment: float = _MAX_INCREMENT

    def record_success(self, latency_ratio: float, max_limit: int) -> None:
        """Raise `limit` after a fast response, and lower it after a slow one.

        The increment is 1 / `latency_ratio` - 1, up to `max_increment`. Without that cap, N such
        responses (N = `limit`) divide `limit` by `latency_ratio`.

        Args:
            latency_ratio: The request's latency divided by the timeout.
            max_limit: Upper bound of `limit`.
        """
        increment = min(1 / max(latency_ratio, 1e-9) - 1, self.max_increment)
        self.limit = max(1, min(self.limit + increment, max_limit))
        self.max_increment = min(_INCREMENT_GROWTH * self.max_increment, _MAX_INCREMENT)

    def record_failure(self, limit_at_request_start: float) -> None:
        """Cap `limit` at half of `limit_at_request_start` (multiplicative decrease, minimum 1).

        Using the earlier value makes concurrent failures halve `limit` once.
        """
        self.limit = max(1, min(self.limit, limit_at_request_start / 2))
        self.max_increment = _INCREMENT_AFTER_FAILURE


@dataclass(eq=False)
class _Permit:
    exclusive: bool
    granted: threading.Event = field(default_factory=threading.Event)


class ConcurrencyLimiter:
    """Admits the requests to one server in FIFO order, up to an `AdaptiveLimit`.

    Attributes:
        solo_timeout_count: Timeouts since the last response, of requests that ran alone.
    """

    def __init__(self) -> None:
        self.solo_timeout_count = 0
        self._response_count = 0
        self._adaptive_limit = AdaptiveLimit()
        self._lock = threading.Lock()
        self._waiting: deque[_Permit] = deque()
        self._active: set[_Permit] = set()
        # Requests run on an event loop because only an asynchronous one can be cancelled.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="cvr-remote", daemon=True).start()

    @contextmanager
    def acquire(self, *, exclusive: bool) -> Iterator[None]:
        """Wait for a permit, and hold it in the block.

        The block's duration, or a `RetryableError` from it, updates the limit.

        Args:
            exclusive: Whether no other request may be active at the same time.
        """
        permit = _Permit(exclusive)
        max_limit = config.get_concurrency()
        try:
            with self._lock:
                self._waiting.append(permit)
                self._grant_permits()
            while not permit.granted.wait(cancellation.POLL_INTERVAL_SECONDS):
                cancellation.raise_if_cancelled()
            limit_at_start = self._adaptive_limit.limit
            start_time = time.monotonic()
            try:
                yield
            except RetryableError:
                with self._lock:
                    self._adaptive_limit.record_failure(limit_at_start)
                raise
            with self._lock:
                latency_ratio = (time.monotonic() - start_time) / _get_timeout()
                self._adaptive_limit.record_success(latency_ratio, max_limit)
        finally:
            self._release(permit)

    def run_with_timeout[T](self, request: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run `request` under an acquired permit, and abort it on timeout or cancellation.

        The timeout excludes delay that this process's other requests may have caused. Elapsed
        time is divided among the active requests, and the timer restarts at each response to a
        request that can have been ahead in the server's queue.

        Raises:
            TimeoutError: No response arrived within CVR_TIMEOUT, excluding that delay.
        """
        cancellation.raise_if_cancelled()
        responses_seen = self._response_count
        last_response_ahead = responses_seen + config.get_concurrency()
        remaining_seconds = _get_timeout()
        future = asyncio.run_coroutine_threadsafe(request(), self._loop)
        try:
            while not wait([future], cancellation.POLL_INTERVAL_SECONDS).done:
                cancellation.raise_if_cancelled()
                remaining_seconds -= cancellation.POLL_INTERVAL_SECONDS / min(
                    len(self._active), _SERVER_SLOTS
                )
                if responses_seen < min(self._response_count, last_response_ahead):
                    responses_seen = self._response_count
                    remaining_seconds = _get_timeout()
                if remaining_seconds <= 0:
                    if len(self._active) == 1:
                        self.solo_timeout_count += 1
                    raise TimeoutError
        finally:
            future.cancel()
        response = future.result()
        with self._lock:
            self._response_count += 1
            self.solo_timeout_count = 0
        return response

    def _release(self, permit: _Permit) -> None:
        with self._lock:
            if permit in self._active:
                self._active.remove(permit)
            else:
                self._waiting.remove(permit)
            self._grant_permits()

    def _grant_permits(self) -> None:
        while self._waiting and self._can_grant(self._waiting[0]):
            permit = self._waiting.popleft()
            self._active.add(permit)
            permit.granted.set()

    def _can_grant(self, permit: _Permit) -> bool:
        if permit.exclusive or any(active.exclusive for active in self._active):
            return not self._active
        return len(self._active) < min(int(self._adaptive_limit.limit), config.get_concurrency())


_limiters: dict[str, ConcurrencyLimiter] = {}
_limiters_lock = threading.Lock()


def get_limiter(base_url: str) -> ConcurrencyLimiter:
    """Return the limiter that all models at `base_url`, or at a provider's default URL, share."""
    with _limiters_lock:
        if base_url not in _limiters:
            _limiters[base_url] = ConcurrencyLimiter()
        return _limiters[base_url]


def _get_timeout() -> float:
    return max(config.get_env_number("CVR_TIMEOUT", 120), cancellation.POLL_INTERVAL_SECONDS)
