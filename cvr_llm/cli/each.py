"""The `cvr ask --each` command: ask the same questions about each file separately."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Exit

from cvr_llm.cli.console import (
    format_count,
    format_percent,
    print_stderr,
    print_table,
    run_with_progress,
)
from cvr_llm.cli.xmp import print_sidecar_summary, reject_samples
from cvr_llm.errors import InputError

if TYPE_CHECKING:
    from cvr_llm.storage.xmp.sidecars import SidecarWriter


def ask_each(
    graph_input: dict[str, Any], settings: dict[str, Any], as_json: bool, xmp: bool = False
) -> None:
    """Run the `each` graph and print its answers. Exit with status 1 if any file failed."""
    from cvr_llm.agent.each.state import EachSettings
    from cvr_llm.graphs.each import graph

    context, sidecars = EachSettings(**settings), None
    if xmp:
        result, sidecars = _caption_files(graph, graph_input, context)
    else:
        result = run_with_progress(graph, graph_input, context)
    rows, summary = result["answers"], result["summary"]
    if "out" in graph_input:
        for error in summary["first_errors"]:
            print_stderr(error)
    elif as_json:
        print(*map(json.dumps, rows), sep="\n")
    else:
        print_table(["path", "question", "confidence", "answer"], map(_format_row, rows))
    print_stderr(f"{format_count(summary['files'], 'file')}: {summary['failed']} failed.")
    if count := summary["uncalibrated"]:
        print_stderr(f"The confidence is uncalibrated for {format_count(count, 'file')}.")
    if sidecars:
        print_sidecar_summary(sidecars)
    if summary["failed"] or (sidecars and sidecars.errors):
        raise Exit(1)


def _caption_files(
    graph: Any, graph_input: dict[str, Any], context: Any
) -> tuple[dict[str, Any], SidecarWriter]:
    """Run `graph`, write each answer as its file's caption, and return the result and writer."""
    from cvr_llm.agent.each.state import AnswerRow
    from cvr_llm.agent.reasoning.prompts import ABSTENTION
    from cvr_llm.indexing.file_index import find_input_files
    from cvr_llm.storage import file_hashes, tables
    from cvr_llm.storage.xmp.sidecars import SidecarWriter

    if (question_count := len(graph_input["questions"])) > 1:
        raise InputError(f"--xmp writes one caption: expected one question, got {question_count}.")
    reject_samples(graph_input["paths"])
    if out := graph_input.get("out"):
        tables.check_table_path(Path(out))
    files = find_input_files(graph_input["paths"])
    hashes = dict(zip(files, file_hashes.hash_files(files), strict=True))
    # With `out`, the graph would return no rows.
    result = run_with_progress(graph, graph_input | {"out": None}, context)
    if out:
        tables.write_table(Path(out), result["answers"], AnswerRow)
    writer = SidecarWriter()
    for row in result["answers"]:
        if not row["error"]:
            is_abstention = row["answer"].startswith(ABSTENTION.format(answer=""))
            caption = "" if is_abstention else row["answer"]
            writer.update_file(row["path"], str(hashes.get(row["path"])), caption=caption)
    return result, writer


def _format_row(row: dict[str, Any]) -> list[str]:
    answer = f"Error: {row['error']}" if row["error"] else row["answer"]
    confidence = format_percent(row["confidence"])
    marker = " uncalibrated" if confidence and not row["calibrated"] else ""
    return [row["path"], row["question"] or "", confidence + marker, answer]
