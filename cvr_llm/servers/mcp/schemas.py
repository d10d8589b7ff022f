"""The parameters and results of the tools. The client's model reads their descriptions."""

from typing import Annotated, Any, TypedDict

from pydantic import Field

from cvr_llm.citations import Citation

FilePath = Annotated[str, Field(description="The absolute path of a file.")]
InputPath = Annotated[str, Field(description="The absolute path of a directory or a file.")]
SearchPath = Annotated[
    str | None, Field(description="An absolute path. By default, every allowed directory.")
]
Offset = Annotated[int, Field(ge=0, description="The `next_offset` of the previous result.")]
Region = Annotated[
    list[float] | None, Field(description="[left, top, right, bottom], each from 0 to 1.")
]
Time = Annotated[float | None, Field(ge=0, description="The time in a video, in seconds.")]


class Result(TypedDict):
    notices: Annotated[list[str], Field(description="What was skipped, omitted or unreadable.")]


class PagedResult(Result):
    next_offset: Annotated[int | None, Field(description="Null on the last page.")]


class FileList(PagedResult):
    paths: list[str]
    file_count: int


class Match(TypedDict):
    path: str
    score: Annotated[float, Field(description="From 0 to 1. Under 0.5 is a poor match.")]
    start: Annotated[float | None, Field(description="Of a video's best segment, in seconds.")]
    end: float | None


class Matches(Result):
    matches: list[Match]
    file_count: int


class Labels(PagedResult):
    rows: list[dict[str, Any]]
    counts: Annotated[dict[str, int], Field(description="By label, over all pages.")]
    file_count: int


class Answer(Result):
    answer: str
    confidence: float | None
    calibrated: Annotated[bool, Field(description="Whether `confidence` is a probability.")]
    explanation: str
    citations: list[Citation]


class Fields(PagedResult):
    rows: list[dict[str, Any]]
    file_count: int


class Text(Result):
    text: str


class Views(Result):
    locations: Annotated[list[Citation], Field(description="One for each image.")]
