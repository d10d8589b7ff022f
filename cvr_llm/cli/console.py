"""Terminal output. Results go to stdout and diagnostics to stderr. No text is parsed as markup."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from time import monotonic
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.progress import Progress

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LOG_INTERVAL_SECONDS = 10


def sanitize_text(text: object) -> str:
    """Replace control characters, so that file names and replies cannot inject escape sequences."""
    return _CONTROL_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", str(text))


def print_stdout(text: object) -> None:
    """Print a result, with control characters replaced."""
    print(sanitize_text(text))


def print_stderr(text: object) -> None:
    """Print a diagnostic, with control characters replaced."""
    print(sanitize_text(text), file=sys.stderr, flush=True)


class _DeduplicatingHandler(logging.Handler):
    """Prints each distinct message once, although an evaluation runs a graph many times."""

    def __init__(self) -> None:
        super().__init__()
        self._printed_messages: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._printed_messages:
            self._printed_messages.add(message)
            print_stderr(message)


def configure_logging() -> None:
    """Send the package's log records of level INFO and above to stderr."""
    logger = logging.getLogger("cvr_llm")
    logger.handlers = [_DeduplicatingHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` in aligned columns below `header`."""
    row_list = list(rows)
    print_lazy_table(header, lambda: row_list)


def print_lazy_table(
    header: Sequence[str], generate_rows: Callable[[], Iterable[Sequence[object]]]
) -> None:
    """Print a table in constant memory. Cells are never wrapped or truncated, so grep finds them.

    Args:
        header: The column names.
        generate_rows: Called twice: to measure the column widths, and to print the rows.
    """
    from rich.cells import cell_len

    def format_rows() -> Iterator[list[str]]:
        for row in chain([header], generate_rows()):
            yield [sanitize_text(cell).replace("\n", " ") for cell in row]

    widths = [0] * len(header)
    for row in format_rows():
        widths = [max(width, cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
    for row in format_rows():
        cells = zip(row, widths, strict=True)
        print("  ".join(cell + " " * (width - cell_len(cell)) for cell, width in cells).rstrip())


def format_count(count: int, noun: str) -> str:
    """Return a phrase such as "1 file" or "1,200 files"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_percent(fraction: float | None) -> str:
    """Return 0.5 as "50%", and None as an empty string."""
    return "" if fraction is None else f"{fraction:.0%}"


def run_with_progress(graph: Any, graph_input: dict[str, Any], context: Any) -> Any:
    """Call `invoke_with_progress` with a progress display, and return the graph's last state."""
    from cvr_llm.agent.progress import invoke_with_progress

    with show_progress() as update_progress:
        return invoke_with_progress(graph, graph_input, context, update_progress)


@contextmanager
def show_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Show progress on stderr: a bar per task in a terminal, and otherwise periodic log lines.

    Yields:
        A callback that takes a task name, the completed count and the total count.
    """
    start_times: dict[str, float] = {}
    last_log_time = monotonic()
    display = _start_progress_display() if sys.stderr.isatty() else None

    def update_progress(task: str, done: int, total: int) -> None:
        nonlocal last_log_time
        now = monotonic()
        if display and task not in start_times:
            display.add_task(task, rate="")
        elapsed_seconds = now - start_times.setdefault(task, now)
        rate = _format_rate(done, total, elapsed_seconds)
        if display:
            task_id = display.task_ids[list(start_times).index(task)]
            display.update(task_id, completed=done, total=total, rate=rate)
        elif now - last_log_time > _LOG_INTERVAL_SECONDS:
            last_log_time = now
            print_stderr(f"{task}: {done} of {total}. {rate}")

    try:
        yield update_progress
    finally:
        if display:
            display.stop()


def _format_rate(done: int, total: int, elapsed_seconds: float) -> str:
    if not done or elapsed_seconds <= 0.001:
        return ""
    rate = done / elapsed_seconds
    return f"{rate:.1f} a second, {(total - done) / rate:.0f} s left"


def _start_progress_display() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[rate]}", markup=False),
        console=Console(stderr=True),
        transient=True,
    )
    display.start()
    return display
