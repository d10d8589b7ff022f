"""The `each` graph's nodes."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from langgraph.runtime import Runtime

from cvr_llm.agent.each.answerer import FileAnswerer, InvokeReasoning
from cvr_llm.agent.each.field_rows import UNSURE_THRESHOLD, iter_leaves, write_field_table
from cvr_llm.agent.each.resumable_run import ResumableRun
from cvr_llm.agent.each.state import (
    AnswerRow,
    EachInput,
    EachSettings,
    EachState,
    EachSummary,
    Row,
)
from cvr_llm.agent.runtime import StateUpdate, get_settings
from cvr_llm.documents.fields.schema import JsonSchema
from cvr_llm.errors import FatalError
from cvr_llm.indexing.file_index import find_input_files
from cvr_llm.storage import tables

_MAX_LISTED_ERRORS = 5


def find_files(state: EachState, runtime: Runtime[EachSettings]) -> StateUpdate:
    """Validate the input and the models, and expand the paths into files."""
    inputs = EachInput.from_state(state)
    if inputs.out:
        tables.check_table_path(Path(inputs.out))
    get_settings(runtime, EachSettings).validate_models()
    return {"files": find_input_files(inputs.paths)}


def answer_files(
    state: EachState, runtime: Runtime[EachSettings], invoke_reasoning: InvokeReasoning
) -> StateUpdate:
    """Answer the questions about every file. If `out` is set, the rows never enter the state."""
    inputs = EachInput.from_state(state)
    settings = get_settings(runtime, EachSettings)
    schema = inputs.response_format
    answerer = FileAnswerer(invoke_reasoning, settings, inputs.questions, inputs.options, schema)
    run = ResumableRun(answerer, inputs.paths)
    summary = EachSummary(files=0, failed=0, first_errors=[], uncalibrated=0)
    rows = _flatten_and_count(run.iter_file_rows(state["files"]), summary)
    if inputs.out:
        tables.check_table_path(Path(inputs.out))  # A server's clients can edit the state.
        _write_rows(Path(inputs.out), rows, schema)
        answers = []
    else:
        answers = list(rows)
    run.delete_log()
    return {"answers": answers, "summary": summary}


def _flatten_and_count(
    rows_by_file: Iterable[Sequence[Row]], summary: EachSummary
) -> Iterator[Row]:
    """Yield all rows, and update `summary` in place for each file."""
    for rows in rows_by_file:
        summary["files"] += 1
        if error_row := next((row for row in rows if row["error"]), None):
            summary["failed"] += 1
            if len(summary["first_errors"]) < _MAX_LISTED_ERRORS:
                summary["first_errors"].append(f"{error_row['path']}: {error_row['error']}")
        summary["uncalibrated"] += any(_list_confidences(r) and not r["calibrated"] for r in rows)
        if "fields" in rows[0] and rows[0]["calibrated"]:
            unsure_count = sum(value < UNSURE_THRESHOLD for value in _list_confidences(rows[0]))
            summary["unsure"] = summary.get("unsure", 0) + unsure_count
        yield from rows


def _list_confidences(row: Mapping[str, Any]) -> list[float]:
    """Return the confidence of the answer, or of each extracted value, where there is one."""
    confidences = [row["confidence"]]
    if "fields" in row:
        keys = [key for field in row["fields"].items() for key, _ in iter_leaves(*field)]
        confidences = [row["confidence"].get(key) for key in keys]
    return [confidence for confidence in confidences if confidence is not None]


def _write_rows(path: Path, rows: Iterable[Row], schema: JsonSchema | None) -> None:
    """Spool `rows` to an anonymous file first, so that a killed run leaves no partial output."""
    try:
        with TemporaryFile("w+") as spool:
            spool.writelines(json.dumps(row) + "\n" for row in rows)
            spool.seek(0)
            if schema:
                write_field_table(path, map(json.loads, spool), schema)
            else:
                tables.write_table(path, map(json.loads, spool), AnswerRow)
    except OSError as error:
        raise FatalError(
            f"Cannot write the rows to a temporary file ({error.strerror}): free some disk space,"
            " or set TMPDIR to another directory."
        ) from error
