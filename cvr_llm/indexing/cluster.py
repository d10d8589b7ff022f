"""Map a function over inputs on a Ray cluster. No other module imports Ray."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from cvr_llm import cancellation, config
from cvr_llm.errors import CvrError, FatalError, require_extra, summarize_error
from cvr_llm.parallel import map_unordered

_TASKS_PER_NODE = 2  # one running and one queued
_MAX_RETRIES = 5  # of a task whose worker died


def map_distributed[T, R](
    function: Callable[[T], R],
    inputs: Iterable[T],
    *,
    ray_address: str | None = None,
    concurrency: int | None = None,
) -> Iterator[tuple[T, R]]:
    """Like `map_unordered`, but run each call as a Ray task if `ray_address` is set.

    Ray reuses its worker processes, so each of them loads a model once.

    Args:
        function: Must be picklable. On a cluster, a CvrError that it returns is raised.
        inputs: Paths in them must be absolute, since a worker has its own working directory.
        ray_address: The cluster's address, or None to use threads in this process.
        concurrency: The maximum number of simultaneous calls. On a cluster, it is raised if
            necessary to keep every node busy.

    Raises:
        FatalError: The cluster is unreachable, or a task failed after all retries.
    """
    concurrency = concurrency or config.get_concurrency()
    if ray_address:
        node_cpu_counts = _connect_to_cluster(ray_address)
        # A worker's models use all of its node's CPUs, so each node runs one task at a time.
        function = _make_remote(function, min(filter(None, node_cpu_counts), default=1))
        concurrency = max(concurrency, _TASKS_PER_NODE * len(node_cpu_counts))
    yield from map_unordered(function, inputs, concurrency)


def _connect_to_cluster(address: str) -> list[int]:
    """Connect to the cluster, and return the CPU count of each live node."""
    config.check_not_server_mode("joins no cluster")
    require_extra("ray", "ray")
    import ray

    try:
        if not ray.is_initialized():
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        reason = summarize_error(error)
        raise FatalError(f"Cannot connect to a Ray cluster at {address}: {reason}.") from error
    return [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]


def _make_remote[T, R](function: Callable[[T], R], cpu_count: int) -> Callable[[T], R]:
    """Return a blocking, cancellable proxy that runs `function` as a Ray task."""
    import ray
    from langsmith.utils import tracing_is_enabled

    task: Any = ray.remote(num_cpus=cpu_count, max_retries=_MAX_RETRIES)(_run_on_worker)
    function_ref = ray.put(function)
    is_traced = bool(tracing_is_enabled())

    def call_remote(item: T) -> R:
        result_ref = task.remote(function_ref, item, is_traced)
        try:
            while not ray.wait([result_ref], timeout=cancellation.POLL_INTERVAL_SECONDS)[0]:
                cancellation.raise_if_cancelled()
            result, worker_error = ray.get(result_ref)
        except cancellation.Cancelled:
            ray.cancel(result_ref)
            raise
        except ray.exceptions.RayError as error:
            reason = summarize_error(error)
            raise FatalError(f"A Ray task failed ({reason}): rerun to resume.") from error
        if worker_error:
            raise worker_error
        return cast(R, result)

    return call_remote


def _run_on_worker[T, R](
    function: Callable[[T], R], item: T, is_traced: bool
) -> tuple[R | None, CvrError | None]:
    """Call `function`, with LangSmith tracing only if the driver has it enabled.

    Returns:
        The result and None, or None and the CvrError that was raised, which Ray would otherwise
        wrap in a traceback.
    """
    from langsmith import tracing_context

    try:
        with tracing_context(enabled=is_traced):
            return function(item), None
    except CvrError as error:
        return None, error
