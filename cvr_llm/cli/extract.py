"""The `cvr extract` command."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
from cvr_llm.errors import InputError

if TYPE_CHECKING:
    from cvr_llm.agent.each.field_rows import FieldRow


def extract(
    paths: Annotated[list[str], Argument(help="Images and PDFs, or directories of them.")],
    field_specs: Annotated[
        list[str] | None,
        Option(
            "--field",
            metavar="NAME[:TYPE[:DESCRIPTION]]",
            help="Repeat it. TYPE is string (default), number, integer, date or boolean.",
        ),
    ] = None,
    schema_path: Annotated[
        Path | None, Option("--schema", metavar="FILE", help="A JSON Schema, as JSON or YAML.")
    ] = None,
    out: options.Out = None,
    as_json: options.Json = False,
    report: options.Report = None,
    model: options.Model = None,
    ray: options.Ray = None,
) -> None:
    """Extract typed fields from documents, one row per file.

    Each value has a confidence and a source. A field that is absent is null.
    """
    if bool(field_specs) == bool(schema_path):
        raise InputError(
            "Expected either --field or --schema, as in:"
            " cvr extract receipts --field company --field total:number"
        )
    from cvr_llm.agent.each import field_rows, fields
    from cvr_llm.agent.each.state import EachSettings
    from cvr_llm.graphs.each import graph
    from cvr_llm.storage.atomic import check_writable
    from cvr_llm.storage.tables import check_table_path

    if schema_path:
        schema = fields.read_schema_file(schema_path)
    else:
        schema = fields.build_field_schema(field_specs or [])
    paths = expand_input_paths(paths)
    if out:
        check_table_path(Path(out))
    if report:
        check_writable(report, ".html")
    needs_rows = bool(report or as_json)  # Otherwise the graph writes `out` in constant memory.
    inputs = {"paths": paths, "response_format": schema, "out": None if needs_rows else out}
    settings = EachSettings(**options.omit_unset(model=model, ray=ray))
    result = run_with_progress(graph, inputs, settings)
    rows, summary = result["answers"], result["summary"]

    if out and needs_rows:
        field_rows.write_field_table(Path(out), rows, schema)
    if report:
        from cvr_llm.servers.cards import build_field_cards
        from cvr_llm.servers.reports.report import write_report

        cards = [card for row in rows for card in build_field_cards(row)]
        write_report(report, "cvr extract", fields=cards, search_paths=paths)
    if as_json:
        print(*map(json.dumps, rows), sep="\n")
    elif out:
        for error in summary["first_errors"]:
            print_stderr(error)
    else:
        print_table(["path", *schema["properties"], "to check"], map(_format_row, rows))
    _print_summary(summary)
    if written := [str(path) for path in (out, report) if path]:
        print_stderr(f"Wrote {' and '.join(written)}.")
    elif not as_json and any(row["notes"] for row in rows):
        print_stderr("To see each value's source and notes, add --report FILE.html or --json.")
    if summary["failed"]:
        raise Exit(1)


def _format_row(row: FieldRow) -> list[str]:
    """The last cell has the row's error, or else the fields that are uncertain."""
    from cvr_llm.agent.each.field_rows import UNSURE_THRESHOLD, format_value

    values = ["" if value is None else format_value(value) for value in row["fields"].values()]
    marker = "" if row["calibrated"] else " uncalibrated"
    remarks = []
    for name in row["fields"]:
        if (confidence := row["confidence"][name]) is None:
            remarks += [f"{name} unverified"] if name in row["notes"] else []
        elif confidence < UNSURE_THRESHOLD:
            remarks.append(f"{name} {format_percent(confidence)}{marker}")
    return [row["path"], *values, f"Error: {row['error']}" if row["error"] else ", ".join(remarks)]


def _print_summary(summary: Mapping[str, Any]) -> None:
    from cvr_llm.agent.each.field_rows import UNSURE_THRESHOLD

    text = f"{format_count(summary['files'], 'file')}: {summary['failed']} failed"
    if "unsure" in summary:
        threshold = format_percent(UNSURE_THRESHOLD)
        text += f", {format_count(summary['unsure'], 'value')} under {threshold} confidence"
    if summary["uncalibrated"]:
        text += f", {summary['uncalibrated']:,} with uncalibrated confidence"
    print_stderr(f"{text}.")
