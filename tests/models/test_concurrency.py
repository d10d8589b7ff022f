import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.errors import FatalError, OutageError
from cvr_llm.models.prompt import Prompt
from cvr_llm.models.registry import get_chat_model
from cvr_llm.models.remote.concurrency import AdaptiveLimit
from cvr_llm.parallel import map_ordered


@pytest.fixture
def generate(endpoint):
    return lambda number: get_chat_model("openai:fake", "reasoner").generate_text(
        Prompt(str(number)), 10
    )


def expected_replies(numbers):
    return [f"Seen: {number}" for number in numbers]


def test_serial_server_queueing_causes_no_timeout(endpoint, generate, monkeypatch):
    map_ordered(generate, range(100, 120))  # Fast responses raise the limit.
    monkeypatch.setenv("CVR_TIMEOUT", "0.8")
    monkeypatch.setenv("CVR_RETRIES", "0")
    server_lock = threading.Lock()

    def respond_serially(_):
        with server_lock:
            time.sleep(0.25)

    endpoint.request_hook = respond_serially
    assert map_ordered(generate, range(16)) == expected_replies(range(16))


def test_fast_server_reaches_max_concurrency(endpoint, generate):
    barriers, barrier_indices = (
        [threading.Barrier(4), threading.Barrier(16)],
        iter([0] * 4 + [1] * 16),
    )

    def wait_for_batch(_):
        barriers[next(barrier_indices)].wait(30)

    endpoint.request_hook = wait_for_batch
    assert map_ordered(generate, range(20), concurrency=20) == expected_replies(range(20))


def test_last_retry_is_exclusive(endpoint, generate, monkeypatch):
    monkeypatch.setenv("CVR_RETRIES", "1")
    server_lock = threading.Lock()

    def reject_if_busy(_):
        if not server_lock.acquire(blocking=False):
            return 503, {"error": "Busy"}, {"retry-after": "0"}
        time.sleep(0.02)
        server_lock.release()
        return None

    endpoint.request_hook = reject_if_busy
    assert map_ordered(generate, range(16)) == expected_replies(range(16))


def test_repeated_timeouts_abort_run(endpoint, generate, monkeypatch):
    monkeypatch.setenv("CVR_TIMEOUT", "0.1")
    monkeypatch.setenv("CVR_RETRIES", "0")
    endpoint.delay = 30
    for number in range(5):
        with pytest.raises(OutageError, match="raise CVR_TIMEOUT"):
            generate(number)
    with pytest.raises(FatalError, match="raise CVR_TIMEOUT"):
        generate(5)


def test_cancellation_drops_queued_requests_and_retries(endpoint, generate):
    finished = threading.Semaphore(0)
    endpoint.queued_responses, endpoint.delay = [(429, {}, {"retry-after": "100"})], 0

    def hang(_):
        time.sleep(100)

    def generate_or_fail(number):
        while number == 0 and len(endpoint.requests) < 4:
            time.sleep(0.01)
        try:
            return generate(number) if number else 1 / 0
        finally:
            finished.release()

    endpoint.request_hook = hang
    with pytest.raises(ZeroDivisionError):
        map_ordered(generate_or_fail, range(16))
    assert all(finished.acquire(timeout=30) for _ in range(16))
    assert len(endpoint.requests) == 4


@given(st.floats(0.01, 1), st.integers(1, 64))
def test_limit_converges_for_serial_server(latency_ratio, max_limit):
    adaptive = AdaptiveLimit()
    for _ in range(500):
        adaptive.record_success(latency_ratio * adaptive.limit, max_limit)
    assert adaptive.limit == pytest.approx(min(1 / latency_ratio, max_limit), rel=0.01)


@given(st.floats(0, 0.9), st.integers(1, 64))
def test_limit_recovers_for_parallel_server(latency_ratio, max_limit):
    adaptive = AdaptiveLimit()
    adaptive.record_failure(1)
    for _ in range(10 * max_limit):
        adaptive.record_success(latency_ratio, max_limit)
    assert adaptive.limit == max_limit
