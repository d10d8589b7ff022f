"""The `cvr find` command."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from cvr_llm.cli import options
from cvr_llm.cli.console import (
    format_count,
    format_percent,
    print_stderr,
    print_table,
    run_with_progress,
)
from cvr_llm.cli.input_paths import expand_input_paths
from cvr_llm.cli.prediction_output import format_timestamp
from cvr_llm.errors import InputError
from cvr_llm.paths import expand_user


def find(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="TEXT PATH",
            help="The query, then the files and directories to search. --like makes TEXT optional.",
        ),
    ],
    like: Annotated[
        list[str] | None, Option("--like", metavar="FILE", help="An example image. Repeatable.")
    ] = None,
    top: Annotated[
        int | None, Option("--top", metavar="N", help="The number of matches. Default: 10.")
    ] = None,
    read_text: Annotated[
        bool, Option("--text", help="Also search the text inside images and documents.")
    ] = False,
    out: options.Out = None,
    report: options.Report = None,
    trace: options.Trace = False,
    clip: options.Clip = None,
    exact: options.Exact = False,
    ray: options.Ray = None,
) -> None:
    """Search files by text, by example images, or by both."""
    from cvr_llm.agent.search.state import SearchSettings
    from cvr_llm.graphs.search import graph
    from cvr_llm.storage.atomic import check_writable

    text, paths = _split_arguments(arguments, requires_text=read_text or not like)
    setting_values = options.omit_unset(read_text=read_text, clip=clip, exact=exact, ray=ray)
    settings = SearchSettings(**setting_values)
    example_paths = like and expand_input_paths(like)
    inputs = options.omit_unset(paths=paths, text=text, like=example_paths, top=top, out=out)
    if report:
        check_writable(report, ".html")
    state = run_with_progress(graph, inputs, settings)
    _print_matches(state["matches"], state["summary"])
    if report:
        from cvr_llm.servers.reports.report import write_report

        example_names = ", ".join(Path(path).name for path in like or [])
        title = f"cvr find: {text or example_names}"
        write_report(report, title, rows=state["matches"], search_paths=paths)
    if state["summary"]["failed"]:
        raise Exit(1)


def _split_arguments(arguments: list[str], requires_text: bool) -> tuple[str, list[str]]:
    """Return the query text, which may be empty unless `requires_text`, and the paths."""
    first, *rest = arguments
    is_swapped = rest and _is_existing_path(first) and not _is_existing_path(rest[-1])
    if requires_text and (not rest or is_swapped):
        raise InputError('Say what to find and then where, as in: cvr find "a dog" photos')
    if requires_text or (rest and not _is_existing_path(first)):
        return first, expand_input_paths(rest)
    if rest and first.isalpha():
        print_stderr(f'"{first}" is a path here. To search for the word, write "a {first}".')
    return "", expand_input_paths(arguments)


def _is_existing_path(argument: str) -> bool:
    return os.path.lexists(expand_user(expand_input_paths([argument])[0]))


def _print_matches(matches: list[dict[str, Any]], summary: dict[str, Any]) -> None:
    header = ["path", "score"]
    rows = [[match["path"], format_percent(match["score"])] for match in matches]
    if any(match["end"] for match in matches):
        header.append("time")
        for row, match in zip(rows, matches, strict=True):
            row.append(_format_time_range(match))
    print_table(header, rows)
    for error in summary["first_errors"]:
        print_stderr(error)
    print_stderr(f"Searched {format_count(summary['files'], 'file')}: {summary['failed']} failed.")
    if matches and not summary["fits"]:
        print_stderr("Nothing fits well: these are only the nearest.")


def _format_time_range(match: dict[str, Any]) -> str:
    if not match["end"]:  # Not a video.
        return ""
    return f"{format_timestamp(match['start'])} to {format_timestamp(match['end'])}"
