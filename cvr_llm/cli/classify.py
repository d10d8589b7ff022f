"""The `cvr classify` command."""

from typing import Annotated, Any

from typer import Argument, Exit, Option

from cvr_llm.cli import options
from cvr_llm.cli.console import run_with_progress
from cvr_llm.cli.input_paths import expand_input_paths
from cvr_llm.cli.prediction_output import print_label_totals, print_rows, print_summary
from cvr_llm.cli.xmp import print_sidecar_summary, reject_samples
from cvr_llm.errors import InputError

_MomentsOption = Annotated[bool, Option("--moments", help="Label the time intervals of videos.")]
_NoCorrectionsOption = Annotated[
    bool, Option("--no-corrections", help="Ignore the stored corrections.")
]
_VectorsOption = Annotated[
    bool, Option("--vectors", help="Add each file's embedding to --out.", rich_help_panel="Output")
]
_SortIntoOption = Annotated[
    str | None,
    Option(
        "--sort-into",
        metavar="DIR",
        help="Copy the files into one subdirectory per label.",
        rich_help_panel="Output",
    ),
]
_XmpOption = Annotated[
    bool,
    Option("--xmp", help="Write the labels as keywords to XMP sidecars.", rich_help_panel="Output"),
]
_EscalateOption = Annotated[
    int | None,
    Option(
        "--escalate",
        metavar="N",
        help="Have the viewer rescore the N least confident files.",
        rich_help_panel="Models",
    ),
]
_MethodOption = Annotated[
    str | None,
    Option(
        "--method",
        help="auto (default), name, template, descriptions, template+descriptions, viewer.",
        rich_help_panel="Paper methods",
    ),
]
_SaveDescriptionsOption = Annotated[
    str | None,
    Option(
        "--save-descriptions",
        metavar="FILE",
        help="Generate label descriptions with the reasoner, and save them.",
        rich_help_panel="Paper methods",
    ),
]
_SentencesOption = Annotated[
    int | None,
    Option(
        "--sentences", help="Descriptions per label. Default 20.", rich_help_panel="Paper methods"
    ),
]


def classify(
    paths: Annotated[list[str], Argument(help="Files, and directories to search.")],
    labels: options.Labels = None,
    labels_file: options.LabelsFile = None,
    tags: options.Tags = False,
    threshold: options.Threshold = None,
    moments: _MomentsOption = False,
    examples: options.Examples = None,
    domain: options.Domain = None,
    allow_none: options.AllowNone = False,
    unsure_below: options.UnsureBelow = None,
    alone: options.Alone = False,
    no_corrections: _NoCorrectionsOption = False,
    out: options.Out = None,
    vectors: _VectorsOption = False,
    report: options.Report = None,
    sort_into: _SortIntoOption = None,
    link: options.Link = False,
    xmp: _XmpOption = False,
    trace: options.Trace = False,
    frames: options.Frames = None,
    frame_folders: options.FrameFolders = False,
    views: options.Views = None,
    up: options.Up = None,
    model: options.Model = None,
    clip: options.Clip = None,
    reasoner: options.Reasoner = None,
    viewer: options.Viewer = None,
    escalate: _EscalateOption = None,
    method: _MethodOption = None,
    template: options.Template = None,
    descriptions: options.Descriptions = None,
    save_descriptions: _SaveDescriptionsOption = None,
    sentences: _SentencesOption = None,
    no_detector: options.NoDetector = False,
    exact: options.Exact = False,
    ray: options.Ray = None,
) -> None:
    """Classify images, videos and point clouds with any labels.

    With --model, that model sees every file, unless --escalate or --method limits its role.
    """
    from cvr_llm.classification.export import export_keywords, export_results
    from cvr_llm.classification.schemas import ClassificationInput
    from cvr_llm.classification.settings import ClassificationSettings
    from cvr_llm.classification.tasks.factory import create_task
    from cvr_llm.graphs.recognition import ranking_graph
    from cvr_llm.storage.atomic import check_writable

    setting_values = options.omit_unset(
        tags=tags,
        threshold=threshold,
        moments=moments,
        domain=domain,
        allow_none=allow_none,
        unsure_below=unsure_below,
        alone=alone,
        frames=frames,
        frame_folders=frame_folders,
        views=views,
        up=up,
        model=model,
        clip=clip,
        reasoner=reasoner,
        viewer=viewer,
        escalate=escalate,
        method=method,
        template=template,
        sentences=sentences,
        exact=exact,
        ray=ray,
    )
    if model and not (method or escalate or save_descriptions):  # No other step would use it.
        _check_viewer_method(setting_values | options.omit_unset(examples=examples))
        setting_values["method"] = "viewer"
    settings = ClassificationSettings(
        **setting_values, corrections=not no_corrections, detector=not no_detector
    )
    graph_input = options.omit_unset(
        paths=expand_input_paths(paths),
        labels=labels and options.parse_labels(labels),
        labels_file=labels_file,
        examples=examples,
        descriptions=descriptions,
        save_descriptions=save_descriptions,
        out=out,
        vectors=vectors,
        sort_into=sort_into,
        link=link,
    )
    if report:
        check_writable(report, ".html")
    if xmp:
        reject_samples(graph_input["paths"])
        if moments or frame_folders:
            flag = "--moments" if moments else "--frame-folders"
            raise InputError(f"--xmp labels whole files: leave out {flag}.")

    state = run_with_progress(ranking_graph, graph_input, settings)
    task = create_task(settings, state["labels"])
    sidecars = export_keywords(task, state) if xmp else None  # First, so that a sort copies them.
    ranked = export_results(task, ClassificationInput.from_state(state), state)
    summary = task.summarize_rows(ranked)
    if out:
        print_label_totals(task, ranked, summary)
    else:
        print_rows(task, ranked)
    print_summary(task, ranked, summary)
    if sidecars:
        print_sidecar_summary(sidecars)
    if report:
        from cvr_llm.servers.reports.report import write_report

        rows = task.build_rows(ranked)
        write_report(report, "cvr classify", rows=rows, search_paths=graph_input["paths"])
    if summary["failed"] or (sidecars and sidecars.errors):
        raise Exit(1)


def _check_viewer_method(values: dict[str, Any]) -> None:
    """Raise `InputError` if one of the options in `values` needs the encoder."""
    for name in ("tags", "allow_none", "examples", "moments"):
        if name in values:
            remedy = "leave out --model"
            if name != "moments":
                remedy = "add --escalate N to have --model rescore the N least confident files"
            raise InputError(f"--{name.replace('_', '-')} needs the encoder: {remedy}.")
