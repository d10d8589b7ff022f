"""What all tools share: their images and models, region cropping, and error handling."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig, patch_config
from langchain_core.tools import BaseTool, ToolException, tool
from PIL import Image

from cvr_llm.citations import Citation, create_citation
from cvr_llm.config import Role, get_default_model
from cvr_llm.documents.frames import count_pages, get_page_frame, get_video_frames
from cvr_llm.errors import InputError, MediaError, ModelError, OutageError
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import registry
from cvr_llm.models.base import ChatModel
from cvr_llm.models.clip.encoder import Clip
from cvr_llm.models.prompt import ChatHistory
from cvr_llm.storage.image_references import ImageReference, create_reference, get_lazy_frames

# The `content` and `artifact` of a `ToolMessage`. An answer may cite `artifact["sources"]`.
ToolResult = tuple[Any, dict[str, Any]]
Region = list[float] | None  # [left, top, right, bottom], each in 0..1

ALL_IMAGES = "all"  # the `image` argument that selects every input
FRAME_COUNT = 4  # the number of frames sampled from a video, or of pages from a document
_MAX_VALIDATION_ERROR_LENGTH = 300


def _get_default_model(role: Role) -> ChatModel:
    return registry.get_chat_model(get_default_model(role), role)


def _get_default_clip() -> Clip:
    return registry.get_clip_model(get_default_model("clip"))


@dataclass(frozen=True)
class ToolContext:
    """The images and models that a tool may use. The defaults apply outside the reasoning graph.

    Attributes:
        references: The only files that a tool may open, numbered from 1. None allows any path.
        get_model: Returns the chat model for a role.
        get_clip: Returns the CLIP model.
        search_exemplars: Searches the run's exemplar pool for a description.
        max_text_characters: The limit for one result of `read`. None returns all of the text.
        history: Earlier questions and answers, which a follow-up question may refer to.
        select_pages: Returns a document's default page numbers. None spaces them evenly.
    """

    references: Sequence[ImageReference] | None = None
    get_model: Callable[[Role], ChatModel] = _get_default_model
    get_clip: Callable[[], Clip] = _get_default_clip
    search_exemplars: Callable[[str], ToolResult] | None = None
    history: ChatHistory = ()
    max_text_characters: int | None = None
    select_pages: Callable[[ImageReference], list[int]] | None = None

    @classmethod
    def from_config(cls, config: RunnableConfig) -> ToolContext:
        """Return the context that `add_to_config` stored in `config`, or else the default one."""
        return config.get("configurable", {}).get("tool_context") or cls()

    def add_to_config(self, config: RunnableConfig) -> RunnableConfig:
        """Return a copy of `config` that passes this context to a tool."""
        return patch_config(config, configurable={"tool_context": self})

    def get_inputs(self, image: str) -> list[tuple[int, ImageReference]]:
        """Resolve a tool's `image` argument (a number, "all" or a path) to numbered inputs."""
        if self.references is None:
            return [(1, create_reference(image))]
        inputs = list(enumerate(self.references, 1))
        if selected := [pair for pair in inputs if image in (ALL_IMAGES, str(pair[0]))]:
            return selected
        raise InputError(f'Invalid image "{image}": expected 1 to {len(self.references)}.')

    def get_input(self, image: str) -> tuple[int, ImageReference]:
        """Like `get_inputs`, for a tool that takes a single input."""
        first, *rest = self.get_inputs(image)
        if rest:
            raise InputError(f'Invalid image "{image}": expected a single image.')
        return first

    def get_images(
        self,
        image: str,
        region: Region = None,
        max_pages: int = FRAME_COUNT,
        *,
        page: int | None = None,
        time: float | None = None,
    ) -> list[LazyImage]:
        """Return the selected images, with each video or document expanded into frames.

        Args:
            image: A number, "all" or a path.
            region: The box to crop every frame to, if any.
            max_pages: The maximum number of evenly spaced pages of a document.
            page: Select only this one-based page.
            time: Select only the video frame at this many seconds.
        """
        frames = []
        for _, reference in self.get_inputs(image):
            if time is not None:
                frames.append(get_video_frames(reference, time, time, 1)[0].image)
            elif pages := self._list_pages(reference, page):
                frames += [get_page_frame(reference, number).image for number in pages]
            else:
                frames += get_lazy_frames(reference, FRAME_COUNT, max_pages)
        return [crop_image(frame, region) for frame in frames] if region else frames

    def cite_images(
        self, image: str, region: Region = None, page: int | None = None, time: float | None = None
    ) -> list[Citation]:
        """Return a citation for each input that `get_images` selects with the same arguments."""
        return [
            create_citation(
                number,
                page=page_number if page_number and count_pages(reference) else None,
                time=time,
                box=region or None,
            )
            for number, reference in self.get_inputs(image)
            for page_number in self._list_pages(reference, page) or [0]
        ]

    def _list_pages(self, reference: ImageReference, page: int | None) -> list[int]:
        if page is not None:
            return [page]
        return self.select_pages(reference) if self.select_pages and count_pages(reference) else []


def agent_tool(function: Callable[..., ToolResult]) -> BaseTool:
    """Decorate `function` as a tool that returns its errors to the agent as messages.

    The docstring and the parameter names of `function` become part of the model's prompt.
    """
    create_tool = tool(parse_docstring=True, response_format="content_and_artifact")
    new_tool = create_tool(convert_to_tool_errors()(function))
    new_tool.handle_tool_error = True
    new_tool.handle_validation_error = _format_validation_error
    return new_tool


def _format_validation_error(error: Exception) -> str:
    return f"Wrong arguments: {error}"[:_MAX_VALIDATION_ERROR_LENGTH]


@contextmanager
def convert_to_tool_errors() -> Iterator[None]:
    """Raise the errors that an agent can recover from as `ToolException`."""
    try:
        yield
    except OutageError:
        raise
    except (InputError, MediaError, ModelError) as error:
        raise ToolException(str(error)) from error


def validate_region(region: list[float]) -> None:
    """Raise `InputError` unless `region` is a non-empty box within the unit square."""
    match region:
        case [left, top, right, bottom] if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return
    raise InputError(
        f"Invalid region {region}: expected [left, top, right, bottom], each from 0 to 1."
    )


def crop_image(image: LazyImage, region: list[float]) -> LazyImage:
    """Return `region` of `image`, cropped lazily from the full-resolution pixels."""
    validate_region(region)

    def load_crop(_min_side: int | None) -> list[Image.Image]:
        original = image.load_frames(None)[0]
        left, right = int(region[0] * original.width), int(region[2] * original.width)
        top, bottom = int(region[1] * original.height), int(region[3] * original.height)
        return [original.crop((left, top, max(right, left + 1), max(bottom, top + 1)))]

    return LazyImage(f"{image.key} {region}", load_crop, allow_tiling=False)
