"""The pixels of one page of a document, or of a time range of a video, from the original file."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from PIL import Image

from cvr_llm import config, media
from cvr_llm.documents.pages import Page, count_pdf_pages, list_pages
from cvr_llm.errors import InputError
from cvr_llm.indexing.timeline import has_timeline
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.media.video.gop import read_gops
from cvr_llm.media.video.packet_decoder import read_frames_at
from cvr_llm.media.video.reader import open_video
from cvr_llm.storage import file_hashes
from cvr_llm.storage.cache import get_or_compute, make_key
from cvr_llm.storage.image_references import ImageReference, get_source_path


@dataclass(frozen=True)
class Frame:
    """An image, and its one-based page or its time in seconds if it has one."""

    image: LazyImage
    page: int | None = None
    time: float | None = None

    def to_page(self, file_hash: str) -> Page:
        """Return this frame as an input of `extract_words`."""
        return Page(file_hash, self.image.key, lambda: self.image.load_frames(None)[0])


def count_pages(reference: ImageReference) -> int:
    """Return the page count of a PDF or a multi-page TIFF, or 0 for any other file."""
    page_count = len(list_pages(reference))
    return page_count if page_count > 1 else count_pdf_pages(reference)


def get_duration(reference: ImageReference) -> float | None:
    """Return the length of a video in seconds, or None for any other file."""
    path = _get_readable_path(reference)
    if not has_timeline(str(path)):
        return None

    def measure_duration() -> float:
        with open_video(path) as reader:
            return round(max((float(gop.end) for gop in read_gops(reader)), default=0), 2)

    key = make_key("duration", reference["hash"], media.VERSION)
    return get_or_compute(key, measure_duration, sources=[reference["hash"]])


def get_page_frame(reference: ImageReference, page_number: int) -> Frame:
    """Return the page with the one-based `page_number`. An image has one page."""
    pages = list_pages(reference)
    if not 1 <= page_number <= len(pages):
        raise InputError(f"Invalid page {page_number}: expected 1 to {len(pages)}.")
    page = pages[page_number - 1]
    key = f"{reference['hash']} v{media.VERSION} {page.key}"
    image = LazyImage(key, lambda _: [page.render()], allow_tiling=False)
    return Frame(image, page=page_number if count_pages(reference) else None)


def get_video_frames(
    reference: ImageReference, start: float, end: float, count: int
) -> list[Frame]:
    """Return the frames at the centers of `count` equal parts of `start` to `end` seconds.

    An `end` past the end of the video is clipped.
    """
    duration = get_duration(reference)
    if duration is None:
        raise InputError(f"Invalid time {start:g}: this input is not a video.")
    if not 0 <= start <= min(end, duration):
        raise InputError(
            f"Invalid time range {start:g} to {end:g}: expected seconds from 0 to {duration:g}."
        )
    step = (min(end, duration) - start) / count
    times = sorted({round(start + (index + 0.5) * step, 2) for index in range(count)})

    @cache
    def decode_frames() -> dict[float, Image.Image]:
        path = _get_readable_path(reference)
        images = dict(read_frames_at(path, times))
        file_hashes.check_unchanged(path, reference["hash"])
        return images

    def create_frame(time: float) -> Frame:
        key = f"{reference['hash']} v{media.VERSION} frame {time:.2f}"
        return Frame(LazyImage(key, lambda _: [decode_frames()[time]], False), time=time)

    return list(map(create_frame, times))


def _get_readable_path(reference: ImageReference) -> Path:
    path = get_source_path(reference["source"])
    config.check_readable(path)
    return path
