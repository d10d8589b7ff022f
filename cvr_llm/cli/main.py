"""The `cvr` command. Each subcommand defers its heavy imports, so that `--help` is fast."""

import gc
import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

import cvr_llm
from cvr_llm.cli import (
    ask,
    cache,
    classify,
    corrections,
    evaluate,
    exemplars,
    extract,
    find,
    judge,
    mcp,
    review,
    studio,
    suggest_labels,
    tune,
)
from cvr_llm.cli.console import configure_logging, print_stderr
from cvr_llm.cli.help_panels import PanelCommand
from cvr_llm.cli.tilde_expansion import PathExpandingGroup
from cvr_llm.errors import CvrError, InputError
from cvr_llm.privacy import is_tracing, set_tracing

app = typer.Typer(
    cls=PathExpandingGroup,
    help="Answer questions about, classify and search images, documents and video.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print("cvr-llm", cvr_llm.__version__)
        raise typer.Exit


@app.callback()
def _parse_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


app.command("ask")(ask.ask)
app.command("extract")(extract.extract)
app.command("classify")(classify.classify)
app.command("find")(find.find)
app.command("suggest-labels")(suggest_labels.suggest_labels)
app.command("review")(review.review)
app.add_typer(corrections.app, name="corrections")
app.command("eval")(evaluate.evaluate)
app.command("judge")(judge.judge)
app.add_typer(exemplars.app, name="exemplars")
app.command("tune-captioner")(tune.tune_captioner)
app.command("mcp")(mcp.serve_mcp)
app.command("studio")(studio.studio)
app.command("cache")(cache.cache)

for group in (app, corrections.app, exemplars.app):
    for command in group.registered_commands:
        command.cls = PanelCommand


def run(arguments: list[str]) -> int:
    """Run the command line `arguments` in this process.

    Returns:
        The exit status: 0 on success, 1 if some or all of the work failed, 2 for a usage error.
    """
    configure_logging()
    set_tracing(False)  # Until a command parses --trace.
    try:
        app(arguments, prog_name="cvr")
    except SystemExit as system_exit:
        return int(system_exit.code or 0)
    except CvrError as error:
        print_stderr(f"Error: {error}")
        return 2 if isinstance(error, InputError) else 1
    return 0


def main() -> None:
    """The entry point of the `cvr` executable. Never returns."""
    gc.set_threshold(100_000)  # Imports allocate many objects but few reference cycles.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = run(sys.argv[1:])
    if is_tracing():
        from langchain_core.tracers.langchain import wait_for_all_tracers

        wait_for_all_tracers()
    if "ray" in sys.modules:
        sys.modules["ray"].shutdown()
    with suppress(BrokenPipeError):
        sys.stdout.flush()
    # All output is flushed. A normal exit would wait for cancelled requests and unload torch.
    os._exit(status)
