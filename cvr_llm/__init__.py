"""Visual agents on LangGraph: answer questions about, classify and search media files.

Each function runs one graph of `cvr_llm.graphs`, which it imports on first use. Use the graphs
themselves for streaming, threads, interrupts and output files.
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from cvr_llm.privacy import disable_telemetry

disable_telemetry()  # Must precede the import of any library that reads these variables.

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.tools import BaseTool
    from PIL.Image import Image
    from pydantic import BaseModel

    from cvr_llm.evals.runner import evaluate

    __version__: str

__all__ = [
    "__version__",
    "answer_question",
    "classify_files",
    "evaluate",
    "extract_fields",
    "search_files",
]

type FilePath = str | PathLike[str]
type MediaSource = FilePath | bytes | Image  # A string may also be a data URL.
type Model = str | BaseChatModel  # "hf:NAME_OR_DIRECTORY", "PROVIDER:NAME" or an instance.
type Tool = BaseTool | Callable[..., Any]
type Schema = type[BaseModel] | dict[str, Any]  # A dictionary is a JSON Schema.


class _SharedKwargs(TypedDict, total=False):
    model: Model
    reasoner: Model
    clip: str
    exact: bool  # full precision, with no approximations


class ReasoningKwargs(_SharedKwargs, total=False):
    """The settings of the `reasoning` graph. `ReasoningSettings` describes each one."""

    # "paper" is CVR-LLM; "caid", "icl" and "base" are its ablations; the last three are baselines.
    method: Literal["auto", "paper", "caid", "icl", "base", "viewer", "clip", "no-image"]
    tools: Sequence[Tool]
    system_prompt: str | None
    max_steps: int
    captioner: Model  # describes images
    viewer: Model  # answers questions about images
    rounds: int
    pool: str | None
    k: int
    alpha: float
    retrieval: Literal["hybrid", "text", "multimodal", "random"]
    encoder: str | None
    seed: int


class ClassificationKwargs(_SharedKwargs, total=False):
    """The settings of the `recognition` graph. `ClassificationSettings` describes each one."""

    method: Literal["auto", "name", "template", "descriptions", "template+descriptions", "viewer"]
    viewer: Model
    domain: str | None
    template: str | None
    sentences: int  # descriptions per label
    escalate: int  # the maximum number of uncertain files that the vision model rescores
    alone: bool  # classify each file independently of the others
    corrections: bool
    allow_none: bool
    unsure_below: float
    tags: bool
    threshold: float
    detector: bool
    moments: bool
    frames: int
    frame_folders: bool
    views: Literal["depth", "shaded"] | None
    up: Literal["x", "y", "z"] | None
    ray: str | None


class ExtractionKwargs(ReasoningKwargs, total=False):
    """The settings of the per-file graph, `each`. `EachSettings` describes each one."""

    ray: str | None


class SearchKwargs(_SharedKwargs, total=False):
    """The settings of the `search` graph. `SearchSettings` describes each one."""

    read_text: bool
    ray: str | None


def answer_question(
    images: MediaSource | Sequence[MediaSource],
    question: str,
    options: Sequence[str] | None = None,
    response_format: Schema | None = None,
    *,
    pick: int | None = None,
    **settings: Unpack[ReasoningKwargs],
) -> dict[str, Any]:
    """Answer a question about images, PDFs or videos.

    Args:
        images: One or more paths, data URLs, encoded images or PIL images.
        question: The question, in natural language.
        options: The answers to choose from. Without `options` or `pick`, the question is open.
        response_format: A Pydantic class or a JSON Schema for `structured_response`.
        pick: Choose this many of `images` as the answer.
        **settings: Settings of the `reasoning` graph, such as `model="openai:NAME"`.

    Returns:
        The graph's output: `answer` (text), `choice` (zero-based indices into `options`, or into
        `images` with `pick`), `confidence` (a probability, or None if it was not measured),
        `calibrated`, `explanation`, `citations`, `usage`, `structured_response` with its
        `field_evidence`, `descriptions` (one per image), `trace` (the steps) and `messages`.

    Raises:
        InputError: An argument or setting is invalid, or a file cannot be decoded.
        ModelError: A model returned no usable reply.
        FatalError: No call can succeed, for example because the API key is invalid.
    """
    from cvr_llm.graphs.reasoning import graph

    inputs: dict[str, Any] = {
        "images": images,
        "question": question,
        "options": options,
        "pick": pick,
    }
    return dict(graph.invoke(inputs | {"response_format": response_format}, context=settings))


def extract_fields(
    paths: MediaSource | Sequence[MediaSource],
    schema: Schema | Sequence[str],
    **settings: Unpack[ExtractionKwargs],
) -> list[dict[str, Any]]:
    """Extract typed fields from documents.

    Args:
        paths: One or more files, directories to search recursively, or in-memory images.
        schema: A Pydantic class, a JSON Schema, or a list of "NAME[:TYPE[:DESCRIPTION]]".
        **settings: Settings of the `each` graph, such as `model="openai:NAME"`.

    Returns:
        One row per file, with `path`, `calibrated`, `error`, and by field name `fields` (JSON
        values, or None if absent), `confidence`, `citations` and `notes`. A file that fails has a
        message in `error`.

    Raises:
        InputError: An argument or setting is invalid, or a path does not exist.
        OutageError: A remote model's server is down. The same call resumes.
        FatalError: No call can succeed, for example because the API key is invalid.
    """
    from cvr_llm.graphs.each import graph

    inputs = {"paths": paths, "response_format": schema}
    return list(graph.invoke(inputs, context=settings)["answers"])


def classify_files(
    paths: MediaSource | Sequence[MediaSource],
    labels: Sequence[str],
    *,
    examples: FilePath | None = None,
    descriptions: Mapping[str, Sequence[str]] | FilePath | None = None,
    **settings: Unpack[ClassificationKwargs],
) -> list[dict[str, Any]]:
    """Classify images, documents, videos or 3D files into any labels.

    Args:
        paths: One or more files, directories to search recursively, or in-memory images.
        labels: The candidate labels.
        examples: A directory of example files, with one subdirectory per label.
        descriptions: Sentences that describe each label, or a JSON file of them.
        **settings: Settings of the `recognition` graph, such as `tags=True`.

    Returns:
        One row per file, with `path`, `label`, `confidence`, `unsure`, `top` and `error`. A file
        that cannot be decoded has a message in `error` and no label. With `tags=True`, a row has
        `tags` and `scores` instead of a label. With `moments=True`, there is one row per video
        segment, with `start` and `end` in seconds.

    Raises:
        InputError: An argument or setting is invalid, or a path does not exist.
        FatalError: No call can succeed, for example because a model is missing.
    """
    from cvr_llm.graphs.recognition import graph

    inputs = {"paths": paths, "labels": labels, "examples": examples, "descriptions": descriptions}
    return list(graph.invoke(inputs, context=settings)["predictions"])


def search_files(
    paths: MediaSource | Sequence[MediaSource],
    text: str = "",
    *,
    like: MediaSource | Sequence[MediaSource] = (),
    top: int = 10,
    **settings: Unpack[SearchKwargs],
) -> list[dict[str, Any]]:
    """Rank files by their similarity to a text, to example images, or to both.

    Args:
        paths: One or more files, or directories to search recursively.
        text: The query, in natural language. Optional with `like`.
        like: One or more example images.
        top: The maximum number of matches.
        **settings: Settings of the `search` graph, such as `read_text=True`.

    Returns:
        The matches, best first. Each has `path`, `score` (0 to 1), and the `start` and `end` in
        seconds of a video's best segment. Files that cannot be decoded are logged as a warning.

    Raises:
        InputError: An argument or setting is invalid, or a path does not exist.
        FatalError: No call can succeed, for example because a model is missing.
    """
    import logging

    from cvr_llm.graphs.search import graph

    inputs = {"paths": paths, "text": text, "like": like, "top": top}
    result = graph.invoke(inputs, context=settings)
    if failed_count := result["summary"]["failed"]:
        errors = " ".join(result["summary"]["first_errors"])
        logging.getLogger(__name__).warning("Files not searched: %d. %s", failed_count, errors)
    return list(result["matches"])


if not TYPE_CHECKING:  # A type checker would otherwise accept any attribute of the package.

    def __getattr__(name: str) -> Any:
        """Import `evaluate` and `__version__` on first use (PEP 562)."""
        if name == "evaluate":
            from cvr_llm.evals.runner import evaluate

            return evaluate
        if name == "__version__":
            from importlib.metadata import version

            return version("cvr-llm")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
