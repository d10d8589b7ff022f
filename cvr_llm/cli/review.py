"""The `cvr review` command."""

import shlex
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cvr_llm.cli import options
from cvr_llm.cli.console import format_count, print_stderr, show_progress
from cvr_llm.cli.help_panels import OutputOption, PaperOption
from cvr_llm.cli.input_paths import expand_input_paths
from cvr_llm.errors import InputError

if TYPE_CHECKING:
    from cvr_llm.progress import TaskProgressCallback
    from cvr_llm.servers.review.session import ReviewSession


def review(
    paths: Annotated[list[str], Argument(help="Files, and directories to search.")],
    labels: options.Labels = None,
    labels_file: options.LabelsFile = None,
    tags: options.Tags = False,
    threshold: options.Threshold = None,
    no_detector: options.NoDetector = False,
    sort_into: Annotated[
        Path | None,
        OutputOption(
            "--sort-into", metavar="DIR", help="Where to sort to. Default: a new directory."
        ),
    ] = None,
    link: options.Link = False,
    port: Annotated[
        int, Option("--port", min=0, max=65535, help="On 127.0.0.1. 0 selects a free port.")
    ] = 0,
    browser: Annotated[bool, Option("--browser/--no-browser", help="Open the page.")] = True,
    method: Annotated[
        str | None, PaperOption("--method", help="As for classify, except viewer.")
    ] = None,
    domain: options.Domain = None,
    template: options.Template = None,
    descriptions: options.Descriptions = None,
    examples: options.Examples = None,
    allow_none: options.AllowNone = False,
    unsure_below: options.UnsureBelow = None,
    frames: options.Frames = None,
    frame_folders: options.FrameFolders = False,
    views: options.Views = None,
    up: options.Up = None,
    model: options.Model = None,
    clip: options.Clip = None,
    exact: options.Exact = False,
    trace: options.Trace = False,
) -> None:
    """Correct labels in the browser.

    Each correction also updates the predictions for similar files. Without labels, the review
    starts from suggested ones.
    """
    import webbrowser

    from cvr_llm.classification.settings import ClassificationSettings
    from cvr_llm.servers.review.api import ReviewApi, choose_output_directory
    from cvr_llm.servers.review.listing import count_files
    from cvr_llm.servers.review.server import ReviewServer
    from cvr_llm.servers.review.session import ReviewSession

    setting_values = options.omit_unset(
        tags=tags, threshold=threshold, method=method, domain=domain
    )
    setting_values |= options.omit_unset(template=template, allow_none=allow_none, frames=frames)
    setting_values |= options.omit_unset(unsure_below=unsure_below, frame_folders=frame_folders)
    setting_values |= options.omit_unset(views=views, up=up, clip=clip, exact=exact)
    settings = ClassificationSettings(**setting_values, model=model, detector=not no_detector)
    inputs = options.omit_unset(
        labels_file=labels_file, descriptions=descriptions, examples=examples
    )
    has_labels = labels is not None or bool(inputs)
    if model and "descriptions" in (method or ""):
        setting_values["model"] = model
    elif model and has_labels:
        raise InputError("--model only suggests labels here, and you gave some: leave out one.")
    paths = expand_input_paths(paths)
    output_directory = choose_output_directory(paths, sort_into)
    server = ReviewServer(port)
    with show_progress() as progress:
        names = options.parse_labels(labels)
        if not has_labels:
            names = _get_suggested_labels(paths, setting_values | {"model": model}, progress)
        session = ReviewSession(paths, names, settings, progress, **inputs)
    print_stderr(f"Reviewing {format_count(len(session.hashes), 'file')}. Ctrl-C stops.")
    print(server.url, flush=True)
    if browser:  # On a thread, because a text-mode browser blocks until it is closed.
        threading.Thread(target=webbrowser.open, args=[server.single_use_url], daemon=True).start()
    api = ReviewApi(session, output_directory, link)
    with suppress(KeyboardInterrupt):
        server.run(api)

    api.lock.acquire()  # A request's thread can outlive the server.
    session.sync_corrections()
    flags = _get_label_options(session, inputs) | setting_values
    flags |= options.omit_unset(no_detector=no_detector)
    review_flags = flags | options.omit_unset(sort_into=sort_into, link=link)
    decided_files = format_count(count_files(session)["decided"], "file")
    print_stderr(f"{decided_files} decided. To resume, or to classify:")
    print_stderr(f"  {_format_command('review', paths, review_flags)}")
    print_stderr(f"  {_format_command('classify', paths, flags)}")


def _get_suggested_labels(
    paths: list[str], setting_values: dict[str, Any], progress: TaskProgressCallback
) -> list[str]:
    """Suggest labels, unless the user has edited those of an earlier review of `paths`."""
    from cvr_llm.classification.suggestions import SuggestionSettings, suggest_labels
    from cvr_llm.classification.validation import validate_tag_settings
    from cvr_llm.servers.review.label_lists import LabelListStore

    settings = SuggestionSettings(**setting_values)
    validate_tag_settings(settings)
    suggestion_store = LabelListStore(paths, {}, settings.tags)
    label_list = suggestion_store.load()
    # Edits are stored under the labels that a review began with, which new files could change.
    if not (label_list and LabelListStore(paths, label_list, settings.tags).path.exists()):
        suggestions = suggest_labels(paths, settings, progress=progress)
        label_list = {label: [] for label in suggestions.files_by_label}
        suggestion_store.save(label_list)
    return list(label_list)


def _get_label_options(session: ReviewSession, inputs: dict[str, Any]) -> dict[str, Any]:
    """Return the options that give the labels of `session`, with any edits made on the page."""
    from cvr_llm.classification.labels import join_labels

    label_options = dict(inputs)
    if session.labels != session.original_labels:
        label_options.pop("labels_file", None)
        if session.task.descriptions:
            label_options["descriptions"] = session.label_store.path
    if "labels_file" in label_options:
        return label_options
    return {"labels": join_labels(session.labels)} | label_options


def _format_command(name: str, paths: list[str], flags: dict[str, Any]) -> str:
    """Return a `cvr` command line, quoted for the platform's shell."""
    arguments = ["cvr", name, *(f"./{path}" if path.startswith("-") else path for path in paths)]
    for flag, value in flags.items():
        arguments.append(f"--{flag.replace('_', '-')}")
        if value is not True:
            arguments.append(str(value))
    return subprocess.list2cmdline(arguments) if sys.platform == "win32" else shlex.join(arguments)
