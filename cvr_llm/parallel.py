"""Map a function over inputs on a thread pool, with bounded concurrency and cancellation."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from itertools import islice

from cvr_llm import config
from cvr_llm.cancellation import POLL_INTERVAL_SECONDS, CancelScope


def map_unordered[T, R](
    function: Callable[[T], R], inputs: Iterable[T], concurrency: int | None = None
) -> Iterator[tuple[T, R]]:
    """Yield `(item, function(item))` for each of `inputs`, in order of completion.

    An exception, Ctrl-C or closing the iterator cancels all pending calls, nested ones included.

    Args:
        function: Called on a worker thread, with a copy of the caller's context variables.
        inputs: Consumed on the calling thread, one item for each free worker.
        concurrency: The maximum number of simultaneous calls. Defaults to `CVR_CONCURRENCY`.
    """
    concurrency = concurrency or config.get_concurrency()

    def call_in_scope(item: T) -> R:
        scope.raise_if_cancelled()
        with scope.activate():
            return function(item)

    executor = ThreadPoolExecutor(concurrency)
    remaining = iter(inputs)
    running: dict[Future[R], T] = {}
    try:
        with CancelScope() as scope:
            while True:
                for item in islice(remaining, concurrency - len(running)):
                    running[executor.submit(copy_context().run, call_in_scope, item)] = item
                if not running:
                    return
                finished, _ = wait(running, POLL_INTERVAL_SECONDS, FIRST_COMPLETED)
                # Successes come first, so that the caller can save them before an error is raised.
                for future in sorted(finished, key=lambda future: future.exception() is not None):
                    yield running.pop(future), future.result()
                scope.raise_if_cancelled()
    finally:
        executor.shutdown(wait=False)


def map_ordered[T, R](
    function: Callable[[T], R], inputs: Iterable[T], concurrency: int | None = None
) -> list[R]:
    """Like `map_unordered`, but return only the results, in the order of `inputs`."""
    completed = map_unordered(lambda pair: function(pair[1]), enumerate(inputs), concurrency)
    results = {index: result for (index, _), result in completed}
    return [results[index] for index in range(len(results))]
