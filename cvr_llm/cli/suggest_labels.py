"""The `cvr suggest-labels` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from cvr_llm.cli import options
from cvr_llm.cli.console import format_count, print_stderr, print_table, show_progress
from cvr_llm.cli.help_panels import OutputOption
from cvr_llm.cli.input_paths import expand_input_paths

_EXAMPLE_COUNT = 2


def suggest_labels(
    paths: Annotated[list[str], Argument(help="Files, and directories to search.")],
    count: Annotated[
        int | None,
        Option(
            "--count", metavar="N", min=1, max=100, help="At most N labels. Default: estimated."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        OutputOption("--out", metavar="FILE.txt", help="Write the labels, for --labels-file."),
    ] = None,
    model: options.Model = None,
) -> None:
    """Suggest labels by clustering a sample of the files."""
    from cvr_llm.classification import suggestions
    from cvr_llm.storage.atomic import check_writable
    from cvr_llm.storage.overwrite_guard import write_output

    if out:
        check_writable(out, ".txt")
    settings = suggestions.SuggestionSettings(**options.omit_unset(model=model))
    with show_progress() as progress:
        result = suggestions.suggest_labels(expand_input_paths(paths), settings, count, progress)
    rows = (
        (label, len(files), "  ".join(files[:_EXAMPLE_COUNT]))
        for label, files in result.files_by_label.items()
    )
    print_table(["label", "files", "examples"], rows)
    if out:
        with write_output(out, "a label list", backup=True) as temp_path:
            temp_path.write_text("\n".join([*result.files_by_label, ""]), encoding="utf-8")
    for path, error in result.errors.items():
        print_stderr(f"{path}: {error}")
    scope = format_count(result.file_count, "file")
    if result.file_count > suggestions.SAMPLE_SIZE:
        scope = f"a sample of {suggestions.SAMPLE_SIZE} of {scope}"
    print_stderr(f"{format_count(len(result.files_by_label), 'label')} for {scope}.")
    if result.errors:
        raise Exit(1)
