"""The settings of a classification run, which are the recognition graph's `context`."""

from typing import Literal

from pydantic import Field, field_validator

from cvr_llm.indexing.file_index import FileIndex
from cvr_llm.media.discovery import find_media
from cvr_llm.media.frame_sampler import FrameSampler
from cvr_llm.models.settings import ModelName, RunSettings, create_model_field
from cvr_llm.storage.sorted_directory.journal import find_sorted_copies

MethodName = Literal["auto", "name", "template", "descriptions", "template+descriptions", "viewer"]


class ClassificationSettings(RunSettings):
    method: MethodName = Field(
        default="auto", description="auto is the most accurate. The others are from GPT4Vis."
    )
    clip: str = create_model_field("clip", "The encoder.")
    viewer: ModelName = create_model_field("viewer", "For the viewer method, and for escalation.")
    domain: str | None = Field(
        default=None, description='The subject of the files, such as "flowers".'
    )
    template: str | None = Field(
        default=None, description="A custom prompt template, with {} for the label."
    )
    sentences: int = Field(
        default=20, ge=1, le=200, description="The number of descriptions per label."
    )
    escalate: int = Field(
        default=0, ge=0, description="Have the viewer rescore this many uncertain files."
    )
    alone: bool = Field(default=False, description="Classify each file independently.")
    corrections: bool = Field(default=True, description="Apply the stored corrections.")
    allow_none: bool = Field(
        default=False, description='Answer "none of these" if no label matches.'
    )
    unsure_below: float = Field(
        default=0.5, ge=0, le=1, description="Mark rows below this confidence as unsure."
    )
    tags: bool = Field(default=False, description="Assign every label that applies, or none.")
    threshold: float = Field(
        default=0.5, gt=0, le=1, description="The minimum probability of a tag."
    )
    detector: bool = Field(
        default=True, description="Use the object detector for tags that are COCO classes."
    )
    moments: bool = Field(default=False, description="Label the time intervals of each video.")
    frames: int = Field(default=8, ge=1, le=64, description="Frames to embed per video.")
    frame_folders: bool = Field(
        default=False, description="Read each directory of images as one video."
    )
    views: Literal["depth", "shaded"] | None = Field(
        default=None,
        description="How shapes are rendered. Default: shaded for auto, otherwise depth.",
    )
    up: Literal["x", "y", "z"] | None = Field(default=None, description="The up axis of shapes.")
    ray: str | None = Field(
        default=None, description="A Ray cluster to embed on. Rejected on a server."
    )

    @field_validator("template")
    @classmethod
    def _validate_template(cls, template: str | None) -> str | None:
        if template is not None and "{}" not in template:
            raise ValueError(f"expected {{}} as the placeholder for the label, got {template!r}")
        return template

    @property
    def frame_sampler(self) -> FrameSampler:
        views = self.views or ("shaded" if self.method == "auto" else "depth")
        return FrameSampler(self.frames, views, self.up)

    @property
    def index(self) -> FileIndex:
        return FileIndex(self.clip, self.exact, self.frame_sampler)

    def find_media_files(self, paths: list[str]) -> list[str]:
        """Return the media files under `paths`, without the copies that a sort has made."""
        return list(
            find_media(paths, frame_directories=self.frame_folders, find_copies=find_sorted_copies)
        )
