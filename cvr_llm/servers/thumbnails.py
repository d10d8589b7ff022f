"""Render thumbnails and contact sheets of media files."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, ImageOps

from cvr_llm import config
from cvr_llm.documents.pages import list_pages
from cvr_llm.errors import CvrError
from cvr_llm.media.frame_sampler import FrameSampler
from cvr_llm.media.lazy_image import encode_jpeg_data_url
from cvr_llm.media.video.packet_decoder import read_frames_at
from cvr_llm.parallel import map_ordered
from cvr_llm.storage.image_references import create_reference


class ThumbnailKey(NamedTuple):
    """A file, one frame of a video, or one page of a document."""

    path: str
    time: float | None = None  # in seconds
    page: int = 1


def create_thumbnail_key(path: str, citation: Mapping[str, Any]) -> ThumbnailKey:
    """Return the key of the page or frame of `path` that `citation` refers to."""
    return ThumbnailKey(path, citation.get("time"), citation.get("page") or 1)


def render_thumbnails(max_sides: Mapping[ThumbnailKey, int]) -> dict[ThumbnailKey, str]:
    """Return a JPEG data URL for each key. For `max_sides`, see `map_frames`."""
    return map_frames(
        lambda key, image: encode_jpeg_data_url(image, max_sides[key], quality=70, optimize=True),
        max_sides,
    )


def map_frames[T](
    function: Callable[[ThumbnailKey, Image.Image], T], max_sides: Mapping[ThumbnailKey, int]
) -> dict[ThumbnailKey, T]:
    """Decode each key's image and apply `function` to it, several files at a time.

    Args:
        function: Takes a key and its image.
        max_sides: For each key, the length in pixels of the longer side that `function` needs.

    Returns:
        The results. Keys that cannot be read are left out.
    """
    keys_by_path = defaultdict[str, list[ThumbnailKey]](list)
    for key in max_sides:
        keys_by_path[key.path].append(key)

    def map_file(keys: list[ThumbnailKey]) -> dict[ThumbnailKey, T]:
        results = {}
        with suppress(CvrError, OSError):
            for key, image in _read_frames(keys, max_sides):
                results[key] = function(key, image)
        return results

    concurrency = min(config.get_cpu_count(), 8)
    results_by_file = map_ordered(map_file, keys_by_path.values(), concurrency=concurrency)
    return {key: result for results in results_by_file for key, result in results.items()}


def build_contact_sheet(frames: Sequence[Image.Image], max_side: int) -> Image.Image:
    """Tile `frames` into a grid of at most `max_side` pixels. A single frame is returned as is."""
    if len(frames) == 1:
        return frames[0]
    column_count = math.ceil(math.sqrt(len(frames)))
    row_count = math.ceil(len(frames) / column_count)
    cell_side = max_side // column_count
    width, height = ImageOps.contain(frames[0], (cell_side, cell_side)).size
    sheet = Image.new("RGB", (column_count * width, row_count * height), "grey")
    for index, frame in enumerate(frames):
        row, column = divmod(index, column_count)
        sheet.paste(ImageOps.pad(frame, (width, height)), (column * width, row * height))
    return sheet


def _read_frames(
    keys: list[ThumbnailKey], max_sides: Mapping[ThumbnailKey, int]
) -> Iterator[tuple[ThumbnailKey, Image.Image]]:
    """Yield the image for each of `keys`, which share a path. A video is decoded in one pass."""
    path = Path(keys[0].path)
    for key in keys:
        if key.time is None and key.page == 1:
            yield key, FrameSampler(video_frames=1).load_frames(path, max_sides[key] // 2)[0]
    if page_keys := [key for key in keys if key.time is None and key.page > 1]:
        pages = list_pages(create_reference(path))
        yield from (
            (key, pages[key.page - 1].render()) for key in page_keys if key.page <= len(pages)
        )
    keys_by_time = {key.time: key for key in keys if key.time is not None}
    if keys_by_time:
        for time, image in read_frames_at(path, list(keys_by_time)):
            yield keys_by_time[time], image
