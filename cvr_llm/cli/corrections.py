"""`cvr corrections`: add, list, export and remove label corrections."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option, Typer

from cvr_llm.cli.console import format_count, print_stderr, print_stdout, print_table
from cvr_llm.cli.options import parse_labels
from cvr_llm.errors import InputError

if TYPE_CHECKING:
    from cvr_llm.classification.corrections.merge import ImportReport
    from cvr_llm.storage.corrections import Correction

app = Typer(help="Manage the label corrections that `classify` applies.", no_args_is_help=True)

SourceFilter = Annotated[
    Literal["review", "table", "move", "sorted folder"] | None,
    Option(
        "--source",
        help='Only corrections from this source. Older releases inferred "sorted folder".',
    ),
]


@app.command("add")
def add_corrections(
    source: Annotated[
        Path,
        Argument(
            metavar="TABLE",
            help="Columns path and label (or tags), an edited --out table, or a sorted directory.",
        ),
    ],
    labels: Annotated[
        list[str] | None, Option("--labels", metavar="A,B,C", help="The candidate labels.")
    ] = None,
) -> None:
    """Add corrections from a table or a sorted directory.

    For each file and label list, the newest decision wins.
    """
    from cvr_llm.classification.corrections.moves import import_moves
    from cvr_llm.classification.corrections.tables import import_table
    from cvr_llm.classification.labels import validate_labels

    label_list = validate_labels(parse_labels(labels)) if labels else []
    if source.is_dir():
        report = import_moves(source, label_list)
        for correction in report.added:
            print_stdout(f"{correction.path}: {_format_labels(correction)}")
    else:
        report = import_table(source, label_list)
    _print_report(report)
    if report.errors:
        raise Exit(1)


@app.command("list")
def list_corrections(source: SourceFilter = None) -> None:
    """List the corrections, oldest first."""
    from cvr_llm.storage import corrections

    rows = []
    for correction in corrections.read_corrections():
        if source in (None, correction.source):
            local_time = f"{datetime.fromtimestamp(correction.time / 1e9).astimezone():%F %R}"
            rows.append(
                [correction.path, _format_labels(correction), correction.source, local_time]
            )
    print_table(["path", "label", "from", "time"], rows)


@app.command("export")
def export_corrections(
    out: Annotated[Path, Option("--out", metavar="TABLE", help="A .csv, .jsonl or .parquet file.")],
) -> None:
    """Write a table that `add` reads back, on any machine."""
    from cvr_llm.classification.corrections.tables import ExportRow, build_export_row
    from cvr_llm.storage import corrections, tables
    from cvr_llm.storage.atomic import check_writable

    check_writable(out, *tables.SUFFIXES)
    stored = corrections.read_corrections()
    rows = map(build_export_row, stored)
    # `output_type` includes the count, so that an earlier export of another size is backed up.
    tables.write_table(out, rows, ExportRow, output_type=f"{len(stored)} corrections")
    print_stdout(f"Wrote {format_count(len(stored), 'correction')} to {out}.")


@app.command("remove")
def remove_corrections(
    paths: Annotated[list[str] | None, Argument(help="Files, and directories to search.")] = None,
    remove_all: Annotated[bool, Option("--all", help="Remove every correction.")] = False,
    source: SourceFilter = None,
) -> None:
    """Remove the corrections of files, including deleted ones."""
    from cvr_llm.classification.corrections.repository import find_corrections
    from cvr_llm.storage import corrections

    if (paths and remove_all) or not (paths or remove_all or source):
        raise InputError("Name files or directories, or give --source or --all.")
    candidates = find_corrections(paths) if paths else corrections.read_corrections()
    selected = [correction for correction in candidates if source in (None, correction.source)]
    corrections.replace_corrections(selected, [])
    print_stdout(f"Removed {format_count(len(selected), 'correction')}.")


def _format_labels(correction: Correction) -> str:
    from cvr_llm.classification.schemas import NONE_OF_THESE

    return ", ".join(correction.labels) or NONE_OF_THESE


def _print_report(report: ImportReport) -> None:
    for message in report.warnings:
        print_stderr(message)
    for message in report.errors:
        print_stderr(f"Skipped {message}")
    for correction in report.superseded:
        print_stderr(
            f'Skipped "{_format_labels(correction)}" for {correction.path}: a newer decision wins.'
        )
    replaced = f", in place of {len(report.replaced):,}" if report.replaced else ""
    print_stdout(f"Added {format_count(len(report.added), 'correction')}{replaced}.")
    if report.duplicate_count:
        print_stderr(f"Already stored: {format_count(report.duplicate_count, 'correction')}.")
    if report.unedited_row_count:
        print_stderr(
            f"Skipped {format_count(report.unedited_row_count, 'row')} that you did not change."
            " To confirm one, put your name under decided_by."
        )
