"""The input of a classification run, its intermediate rankings and its output rows."""

import os
from collections.abc import Iterable
from typing import Any, Literal, NotRequired, TypedDict

from pydantic import Field

from cvr_llm.errors import InputError, MediaError
from cvr_llm.models.settings import ValidatedModel
from cvr_llm.paths import expand_user
from cvr_llm.storage.image_references import to_source_string

TOP_K = 5
NONE_OF_THESE = "none of these"
# CSV columns. "original" repeats the label or tags, so that `corrections add` detects an edit.
REVIEW_COLUMNS = ("decided_by", "original")
_PATH_FIELDS = ("labels_file", "descriptions", "examples", "out", "save_descriptions", "sort_into")

DecisionSource = Literal["model", "example", "correction"]


class ClassificationInput(ValidatedModel):
    """What to classify, with which labels, and where to write the results."""

    paths: list[str] = Field(min_length=1, description="Files, and directories to search.")
    labels: list[str] = Field(default=[], description="The candidate labels.")
    labels_file: str | None = Field(
        default=None, description="A text, CSV, JSON or YAML file of labels, instead of `labels`."
    )
    descriptions: dict[str, Any] | str | None = Field(
        default=None, description='Label descriptions, {"label": ["..."]}, or a file of them.'
    )
    examples: str | None = Field(
        default=None, description="A directory of examples, with one subdirectory per label."
    )
    out: str | None = Field(
        default=None,
        description="Write rows to this .csv, .jsonl or .parquet file instead of returning them.",
    )
    vectors: bool = Field(default=False, description="Add each file's embedding to `out`.")
    save_descriptions: str | None = Field(
        default=None, description="Write the label descriptions to this JSON file."
    )
    sort_into: str | None = Field(
        default=None, description="Copy the files into one subdirectory per label."
    )
    link: bool = Field(default=False, description="Sort with links, not copies.")


class Ranking(TypedDict, total=False):
    """One file's result, in a compact form for checkpoints. The task determines its keys.

    An outcome is a label index, or `len(labels)` for "none of these".
    """

    outcomes: list[int]  # single-label: best first; temporal: one per interval of `times`
    confidences: list[float]  # one per outcome
    match: float  # the probability that any label applies
    scores: list[float]  # multi-label: one probability per label
    times: list[float]  # temporal: the interval boundaries, in seconds
    error: str
    decided_by: DecisionSource  # absent if the model decided


class RankedFiles(TypedDict):
    """Parallel lists, with one entry per input file."""

    files: list[str]
    hashes: list[str]  # "" for an unreadable file
    rankings: list[Ranking]  # {} for a file that is not classified yet


class RankedLabel(TypedDict):
    label: str
    confidence: float | None
    index: int | None  # into the labels; None for "none of these"


class Prediction(TypedDict):
    """An output row of single-label classification."""

    path: str
    label: str | None
    confidence: float | None
    unsure: bool
    top: list[RankedLabel]
    match: float | None  # the probability that any label applies, if "none of these" is an outcome
    error: str | None
    decided_by: DecisionSource | None
    hash: NotRequired[str | None]  # SHA-256 of the content that was labelled


class TagPrediction(TypedDict):
    """An output row of multi-label classification."""

    path: str
    tags: list[str]  # by decreasing score
    scores: dict[str, float]  # each label's probability; empty for an unreadable file
    error: str | None
    decided_by: DecisionSource | None
    original: NotRequired[list[str]]  # repeats `tags`, so that `corrections add` detects an edit
    hash: NotRequired[str | None]  # SHA-256 of the content that was tagged


class Moment(TypedDict):
    """An output row of temporal classification: a time interval and its label."""

    path: str
    start: float | None  # in seconds; None if the file is not a video
    end: float | None
    label: str | None
    confidence: float | None
    error: str | None


class Summary(TypedDict):
    """File counts of a run, and its first error messages."""

    files: int
    failed: int
    unsure: int
    by_label: dict[str, int]
    first_errors: list[str]


def normalize_path_inputs(inputs: dict[str, Any]) -> dict[str, Any]:
    """Return a graph's `inputs` with all paths as strings, which a checkpointer can serialize."""
    normalized = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in inputs.items()
    }
    for name in _PATH_FIELDS:
        if isinstance(normalized.get(name), str):
            normalized[name] = expand_user(normalized[name])
    return normalized | {"paths": normalize_sources(normalized["paths"], "paths")}


def normalize_sources(sources: Any, field_name: str) -> list[str]:
    """Return `sources` as a list of strings. In-memory images are saved and referenced.

    Args:
        sources: A path or image, an iterable of them, or None.
        field_name: The input field that error messages name.
    """
    if sources is None:
        return []
    if isinstance(sources, str | bytes | bytearray) or not isinstance(sources, Iterable):
        sources = [sources]
    normalized = []
    for index, source in enumerate(sources):
        try:
            normalized.append(to_source_string(source))
        except MediaError as error:
            raise InputError(f"{field_name}[{index}]: {error}") from error
    return normalized
