"""The status, notices and result of one tool call."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf
from time import monotonic
from typing import Any

from mcp.types import CallToolResult, ContentBlock, TextContent

MAX_RESULT_CHARACTERS = 20_000  # of the text or the rows of one result
_MAX_NOTICES = 10
_MAX_NOTICE_LENGTH = 1000
_MIN_STATUS_INTERVAL_SECONDS = 0.1
_DOWNLOAD_LOGGER = "cvr_llm.models.hub"

_current_call: ContextVar[CallLogHandler] = ContextVar("current_call")


class CallLogHandler(logging.Handler):
    """Collects the log records that a command would print to stderr.

    Args:
        on_status: Called, on any thread, with each message about the call's progress.

    Attributes:
        notices: The distinct messages that qualify the result, such as skipped files.
    """

    def __init__(self, on_status: Callable[[str], object]) -> None:
        super().__init__()
        self.notices: list[str] = []
        self._on_status = on_status
        self._status_times: dict[str, float] = {}  # by task

    def set_status(self, task: str, message: str) -> None:
        """Call `on_status(message)`, at most once per `_MIN_STATUS_INTERVAL_SECONDS` per `task`."""
        if monotonic() >= self._status_times.get(task, -inf) + _MIN_STATUS_INTERVAL_SECONDS:
            self._status_times[task] = monotonic()
            self._on_status(message)

    @contextmanager
    def activate(self) -> Iterator[CallLogHandler]:
        """Make this call current in the block, and in threads that copy the block's context."""
        logger, token = logging.getLogger("cvr_llm"), _current_call.set(self)
        logging.getLogger(_DOWNLOAD_LOGGER).setLevel(logging.DEBUG)
        logger.addHandler(self)
        try:
            yield self
        finally:
            logger.removeHandler(self)
            _current_call.reset(token)

    def emit(self, record: logging.LogRecord) -> None:
        message = f"{record.getMessage():.{_MAX_NOTICE_LENGTH}}"
        is_about_models = record.name.startswith("cvr_llm.models.")
        # Models are shared, so this call may be waiting for one that another call is loading.
        if record.name == _DOWNLOAD_LOGGER or (is_about_models and record.levelno <= logging.INFO):
            self.set_status(str(record.msg), message)
        elif _current_call.get(None) is self and message not in self.notices:
            self.notices.append(message)


def report_progress(task: str, done: int, total: int) -> None:
    """Set the status of the current call. It is a `TaskProgressCallback`."""
    _current_call.get().set_status(task, f"{task}: {done:,} of {total:,}")


def create_result(values: Mapping[str, Any], images: Sequence[ContentBlock] = ()) -> CallToolResult:
    """Return `values` and the current call's notices, as structured content and as JSON text."""
    notices = _current_call.get().notices
    if len(notices) > _MAX_NOTICES:
        notices = [*notices[:_MAX_NOTICES], f"Notices omitted: {len(notices) - _MAX_NOTICES}."]
    text = replace_surrogates(json.dumps({**values, "notices": notices}, ensure_ascii=False))
    content: list[ContentBlock] = [TextContent(text=text), *images]
    return CallToolResult(content=content, structured_content=json.loads(text))


def paginate_rows(rows: Sequence[Any], offset: int, total: int) -> tuple[Sequence[Any], int | None]:
    """Return the first `rows` that fit `MAX_CHARACTERS`, at least one, and the next offset.

    Args:
        rows: Consecutive rows, from the index `offset`.
        offset: The index of `rows[0]`.
        total: The number of rows on all pages.
    """
    character_count = 0
    for index, row in enumerate(rows):
        character_count += len(json.dumps(row, ensure_ascii=False))
        if index and character_count > MAX_RESULT_CHARACTERS:
            return rows[:index], offset + index
    return rows, offset + len(rows) if offset + len(rows) < total else None


def replace_surrogates(text: str) -> str:
    """Replace the bytes of a file name that are not UTF-8, which the transport cannot send."""
    return text.encode(errors="replace").decode()
