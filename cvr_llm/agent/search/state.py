"""The search graph's input, settings, state and output. Embeddings stay in the index."""

from typing import Any, Self, TypedDict

from pydantic import Field, model_validator

from cvr_llm.classification.schemas import normalize_path_inputs, normalize_sources
from cvr_llm.indexing.file_index import FileIndex
from cvr_llm.media.frame_sampler import FrameSampler
from cvr_llm.models.settings import RunSettings, ValidatedModel, create_model_field
from cvr_llm.retrieval.search import Match


class SearchInput(ValidatedModel):
    paths: list[str] = Field(min_length=1, description="Files, and directories to search.")
    text: str = Field(default="", max_length=4000, description="A description of what to find.")
    like: list[str] = Field(default=[], description="Find what resembles any of these files.")
    top: int = Field(default=10, ge=1, description="The maximum number of matches.")
    out: str | None = Field(
        default=None, description="Also write the matches to this .csv, .jsonl or .parquet file."
    )

    @model_validator(mode="after")
    def _require_query(self) -> Self:
        self.text = self.text.strip()
        if not (self.text or self.like):
            raise ValueError("The query is empty: expected a text, or example files in `like`")
        return self


class SearchSettings(RunSettings):
    clip: str = create_model_field("clip", "The encoder.")
    read_text: bool = Field(
        default=False, description="Also search the text in images and documents."
    )
    ray: str | None = Field(
        default=None, description="The Ray cluster that indexes the files. A server rejects it."
    )

    @property
    def index(self) -> FileIndex:
        return FileIndex(self.clip, self.exact, FrameSampler())


class SearchSummary(TypedDict):
    files: int
    fits: bool  # whether any score reaches `MATCH_THRESHOLD`
    failed: int
    first_errors: list[str]


class SearchOutput(TypedDict):
    matches: list[Match]
    summary: SearchSummary


class SearchState(SearchOutput):
    paths: list[str]
    text: str
    like: list[str]
    top: int
    out: str | None
    needs_text: bool  # the setting `read_text`, for routing
    files: list[str]
    hashes: list[str]  # the content hash of each of `files`; empty for an unreadable one
    errors: dict[str, str]  # by path
    text_scores: dict[str, float]  # by content hash, the BM25 score of `text` for the file's text


def normalize_search_input(values: dict[str, Any]) -> dict[str, Any]:
    """Convert Path objects and in-memory images to strings, which a checkpointer can save."""
    return normalize_path_inputs(values) | {"like": normalize_sources(values["like"], "like")}
