import asyncio
import signal
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph
from pydantic import BaseModel, create_model

from cvr_llm import cancellation
from cvr_llm.graphs.builder import GraphBuilder
from cvr_llm.parallel import map_ordered


class State(BaseModel):
    skip: bool | None = None


def send_sigint():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


@pytest.fixture
def workload():
    """A graph of 400 nested calls at concurrency 4. The first four block until cancelled."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore SIGINT.
    workload = SimpleNamespace(started=[], cancelled=threading.Semaphore(0), on_blocked=send_sigint)
    barrier = threading.Barrier(4, action=lambda: workload.on_blocked())

    def run_call(number):
        workload.started.append(number)
        if len(workload.started) <= 4:
            barrier.wait(30)
            try:
                cancellation.sleep(30)
            except cancellation.Cancelled:
                workload.cancelled.release()
                raise

    def fan_out(state):
        if state.skip:
            return
        workload.write = get_stream_writer()
        map_ordered(
            lambda _: map_ordered(run_call, range(20), concurrency=2), range(20), concurrency=2
        )

    builder = GraphBuilder(State, create_model("NoSettings"))
    workload.graph = builder.add_node(fan_out).add_edge(START, "fan_out").compile()
    return workload


def is_cancelled(workload):
    return (
        all(workload.cancelled.acquire(timeout=30) for _ in range(4)) and len(workload.started) == 4
    )


def wrap_in_parent_graph(graph):
    return StateGraph(State).add_node("child", graph).add_edge(START, "child").compile()


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(lambda graph: graph.invoke({}), id="invoke"),
        pytest.param(lambda graph: list(graph.stream({}, stream_mode="custom")), id="stream"),
        pytest.param(lambda graph: graph.batch([{}, {"skip": True}]), id="batch"),
        pytest.param(lambda graph: graph.with_config(tags=["a"]).invoke({}), id="with_config"),
        pytest.param(lambda graph: asyncio.run(graph.ainvoke({})), id="ainvoke"),
        pytest.param(
            lambda graph: list(
                wrap_in_parent_graph(graph).stream({"skip": False}, stream_mode="custom")
            ),
            id="subgraph",
        ),
    ],
)
def test_keyboard_interrupt_cancels_work(workload, run):
    with pytest.raises(KeyboardInterrupt):
        run(workload.graph)
    assert is_cancelled(workload)


def test_closing_stream_cancels_work(workload):
    workload.on_blocked = lambda: workload.write("progress")
    for _ in workload.graph.stream({}, stream_mode="custom"):
        break
    assert is_cancelled(workload)


def test_task_cancellation_cancels_work(workload):
    async def cancel():
        run, loop = asyncio.create_task(workload.graph.ainvoke({})), asyncio.get_running_loop()
        workload.on_blocked = lambda: loop.call_soon_threadsafe(run.cancel)
        with suppress(asyncio.CancelledError):
            await run

    asyncio.run(cancel())
    assert is_cancelled(workload)


def test_error_cancels_siblings_only():
    started, finished, steps = threading.Event(), threading.Event(), []

    def run_step(number):
        steps.append(number)
        started.set()
        cancellation.sleep(30)

    def fail_or_work(fails):
        if fails:
            started.wait(30)
            raise ZeroDivisionError
        try:
            map_ordered(run_step, range(3), concurrency=1)
        finally:
            finished.set()

    def process_item(_):
        with pytest.raises(ZeroDivisionError):
            map_ordered(fail_or_work, [True, False])
        return map_ordered(str, [1, 2])

    assert map_ordered(process_item, [0]) == [["1", "2"]]
    assert finished.wait(30)
    assert steps == [0]


def test_work_runs_inside_keyboard_interrupt_handler():
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        assert map_ordered(lambda n: map_ordered(str, range(n)), [1, 2]) == [["0"], ["0", "1"]]


@given(st.lists(st.integers(0, 3)), st.integers(1, 5))
def test_result_order_and_concurrency_limit(delays, concurrency):
    permits = threading.Semaphore(concurrency)

    def negate_after_delay(delay):
        assert permits.acquire(blocking=False)
        time.sleep(delay / 5000)
        permits.release()
        return -delay

    assert map_ordered(negate_after_delay, delays, concurrency) == [-delay for delay in delays]
