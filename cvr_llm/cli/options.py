"""Options that several commands share. An option that is unset takes the graph's default."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cvr_llm.cli.help_panels import MediaOption, ModelOption, OutputOption, PerformanceOption
from cvr_llm.privacy import set_tracing

_CHAT_MODEL_SYNTAX = "hf:NAME_OR_DIRECTORY or PROVIDER:NAME."


def _apply_tracing(enabled: bool) -> bool:
    set_tracing(enabled)
    return enabled


Seed = Annotated[int, Option("--seed", help="Seeds all sampling and shuffling.")]

Out = Annotated[
    str | None,
    OutputOption("--out", metavar="FILE", help="Write rows to .csv, .jsonl or .parquet."),
]
Json = Annotated[bool, OutputOption("--json", help="Print the result as JSON.")]
Report = Annotated[
    Path | None, OutputOption("--report", metavar="FILE.html", help="Also write an HTML report.")
]
Link = Annotated[bool, OutputOption("--link", help="Sort with links instead of copies.")]
Trace = Annotated[
    bool, OutputOption("--trace", callback=_apply_tracing, help="Send traces to LangSmith.")
]

Frames = Annotated[int | None, MediaOption("--frames", help="Frames per video. Default: 8.")]
FrameFolders = Annotated[
    bool, MediaOption("--frame-folders", help="Read each directory of images as one video.")
]
Views = Annotated[str | None, MediaOption("--views", help="Render 3D files as shaded or depth.")]
Up = Annotated[str | None, MediaOption("--up", help="The vertical axis of 3D files: x, y or z.")]

Model = Annotated[
    str | None, ModelOption("--model", help="One model for every role: PROVIDER:NAME.")
]
Reasoner = Annotated[
    str | None, ModelOption("--reasoner", help=f"The language model: {_CHAT_MODEL_SYNTAX}")
]
Captioner = Annotated[
    str | None, ModelOption("--captioner", help=f"Describes images: {_CHAT_MODEL_SYNTAX}")
]
Viewer = Annotated[
    str | None, ModelOption("--viewer", help=f"Answers from images: {_CHAT_MODEL_SYNTAX}")
]
Clip = Annotated[str | None, ModelOption("--clip", help="An open_clip name or directory.")]
Encoder = Annotated[
    str | None, ModelOption("--encoder", help="Encode exemplars with this BLIP-2 model, not CLIP.")
]

Exact = Annotated[
    bool, PerformanceOption("--exact", help="Run local models in full precision. Slower.")
]
Ray = Annotated[
    str | None, PerformanceOption("--ray", metavar="ADDRESS", help="Run on this Ray cluster.")
]
NoDetector = Annotated[
    bool,
    PerformanceOption("--no-detector", help="Tag without the detector. Faster, less accurate."),
]

# The classification options of `classify` and `review`.
Labels = Annotated[
    list[str] | None, Option("--labels", metavar="A,B,C", help="The candidate labels.")
]
LabelsFile = Annotated[
    str | None,
    Option("--labels-file", metavar="FILE", help="Labels in a text, CSV, JSON or YAML file."),
]
Tags = Annotated[bool, Option("--tags", help="Multi-label: assign every label that applies.")]
Threshold = Annotated[
    float | None, Option("--threshold", help="The minimum probability of a tag. Default: 0.5.")
]
Domain = Annotated[
    str | None, Option("--domain", help='The subject of the images, such as "flowers".')
]
Template = Annotated[str | None, Option("--template", help="A prompt, with {} for the label.")]
Descriptions = Annotated[
    str | None,
    Option("--descriptions", metavar="FILE", help='Label descriptions: {"label": ["..."]}.'),
]
Examples = Annotated[
    str | None,
    Option("--examples", metavar="DIR", help="Example files, in one subdirectory per label."),
]
Alone = Annotated[bool, Option("--alone", help="Classify each file independently of the others.")]
AllowNone = Annotated[bool, Option("--allow-none", help='Say "none of these" if no label fits.')]
UnsureBelow = Annotated[
    float | None, Option("--unsure-below", help="Mark less confident rows unsure. Default: 0.5.")
]


def parse_labels(values: list[str] | None) -> list[str]:
    """Return the labels in all the comma-separated values of a repeated `--labels`."""
    from cvr_llm.classification.labels import split_labels

    return [label for value in values or [] for label in split_labels(value)]


def omit_unset(**values: Any) -> dict[str, Any]:
    """Return `values` without those that are None or False, so that their defaults apply."""
    return {
        name: value for name, value in values.items() if value is not None and value is not False
    }
