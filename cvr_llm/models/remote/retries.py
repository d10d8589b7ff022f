"""Retries with exponential backoff and jitter. The clients' own retries are disabled."""

import random
from collections.abc import Callable

from cvr_llm import cancellation, config
from cvr_llm.errors import FatalError
from cvr_llm.models.remote.concurrency import ConcurrencyLimiter
from cvr_llm.models.remote.errors import RetryableError

_INITIAL_BACKOFF_SECONDS = 0.4
_MAX_BACKOFF_SECONDS = 30.0
_MAX_RETRY_AFTER_SECONDS = 120.0
# The limit on consecutive timeouts with no other request active. It exceeds one request's default
# number of attempts, so that one slow item cannot abort a run.
_MAX_SOLO_TIMEOUTS = 6


def call_with_retries[T](request: Callable[[], T], limiter: ConcurrencyLimiter) -> T:
    """Call `request` under `limiter`, and retry a `RetryableError` up to CVR_RETRIES times.

    The last retry runs with no other request active, so that this process's load cannot fail it.

    Raises:
        CvrError: The `final_error` of the last attempt.
        FatalError: The server keeps timing out with only one request active.
    """
    max_retries = int(config.get_env_number("CVR_RETRIES", 4))
    attempt = 0
    while True:
        is_last_retry = attempt > 0 and attempt == max_retries
        try:
            with limiter.acquire(exclusive=is_last_retry):
                return request()
        except RetryableError as error:
            if limiter.solo_timeout_count >= _MAX_SOLO_TIMEOUTS:
                limiter.solo_timeout_count = 0
                raise FatalError(str(error.final_error)) from None
            if attempt == max_retries:
                raise error.final_error from None
            cancellation.sleep(_compute_delay(error.retry_after, attempt))
            attempt += 1


def _compute_delay(retry_after: str, attempt: int) -> float:
    try:
        return min(max(0.0, float(retry_after)), _MAX_RETRY_AFTER_SECONDS)
    except ValueError:
        backoff = min(_INITIAL_BACKOFF_SECONDS * 2.0**attempt, _MAX_BACKOFF_SECONDS)
        return backoff * random.uniform(0.75, 1.25)
