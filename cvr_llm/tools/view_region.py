"""The `view_region` tool: the original pixels of a region, a page or a time range."""

from typing import Any

from langchain_core.runnables import RunnableConfig

from cvr_llm.citations import create_citation
from cvr_llm.documents.frames import (
    Frame,
    count_pages,
    get_duration,
    get_page_frame,
    get_video_frames,
)
from cvr_llm.errors import InputError
from cvr_llm.media.lazy_image import encode_jpeg_data_url
from cvr_llm.tools.context import Region, ToolContext, ToolResult, agent_tool, crop_image

MAX_IMAGE_SIDE = 2000  # pixels; Anthropic's limit in a request with over 20 images
MAX_FRAME_SIDE = 1024  # for each of many images
_RANGE_FRAME_COUNT = 8


@agent_tool
def view_region(
    image: str,
    config: RunnableConfig,
    region: Region = None,
    page: int | None = None,
    time: float | None = None,
    end_time: float | None = None,
) -> ToolResult:
    """Show a region of an image, a page of a document or a moment of a video, at full resolution.

    Args:
        image: The picture's number where pictures are numbered. Otherwise its path.
        region: A part to zoom into: left, top, right and bottom, each from 0 to 1.
        page: The page of a document, from 1.
        time: The time in a video, in seconds.
        end_time: Show eight evenly spaced frames from `time` to this time.
    """
    number, reference = ToolContext.from_config(config).get_input(image)
    if time is not None and end_time is None:
        frames = get_video_frames(reference, time, time, 1)
    elif duration := get_duration(reference):
        frames = get_video_frames(reference, time or 0, end_time or duration, _RANGE_FRAME_COUNT)
    elif page is None and (page_count := count_pages(reference)) > 1:
        raise InputError(f"Missing page: expected 1 to {page_count}.")
    else:
        frames = [get_page_frame(reference, 1 if page is None else page)]
    max_side = MAX_IMAGE_SIDE if len(frames) == 1 else MAX_FRAME_SIDE
    blocks = [
        block for frame in frames for block in build_frame_blocks(number, frame, max_side, region)
    ]
    sources = [
        create_citation(number, page=frame.page, time=frame.time, box=region or None)
        for frame in frames
    ]
    return blocks, {"sources": sources}


def build_frame_blocks(
    number: int, frame: Frame, max_side: int, region: Region = None
) -> list[dict[str, Any]]:
    """Return a text block that locates `frame` in input `number`, and a JPEG image block."""
    location = [f"Image {number}"]
    if frame.page is not None:
        location.append(f"page {frame.page}")
    if frame.time is not None:
        location.append(f"time {frame.time:g}")
    if region:
        location.append(f"box {region}")
    image = crop_image(frame.image, region) if region else frame.image
    data_url = encode_jpeg_data_url(image.load().copy(), max_side, quality=90)
    return [
        {"type": "text", "text": f"{', '.join(location)}:"},
        {"type": "image", "base64": data_url.partition(",")[2], "mime_type": "image/jpeg"},
    ]
