"""The type of the callback through which a job with several named tasks reports its progress."""

from collections.abc import Callable

type TaskProgressCallback = Callable[[str, int, int], None]  # task name, completed count, total
