"""Render every page of the PDF and TIFF files in a report."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from PIL import Image

from cvr_llm import config
from cvr_llm.errors import CvrError
from cvr_llm.media.files import get_suffix
from cvr_llm.media.frame_sampler import FrameSampler
from cvr_llm.media.lazy_image import encode_jpeg_data_url
from cvr_llm.parallel import map_ordered

MAX_PAGES_PER_REPORT = 1000
MAX_PAGES_PER_DOCUMENT = 500  # One document's pages are in memory together, at 3 MB each.
_PAGED_SUFFIXES = (".pdf", ".tif", ".tiff")
_SHORT_SIDE = 720
_MAX_LONG_SIDE = 1280


class DocumentPages(TypedDict):
    """One document, as `web/report/documents.js` reads it."""

    pages: list[str]  # data URLs
    isComplete: bool  # If false, `pages` is an evenly spaced sample, which may be empty.


def has_paged_format(path: str) -> bool:
    """Return whether `path` has the suffix of a format that can hold several pages."""
    return get_suffix(path) in _PAGED_SUFFIXES


def render_documents(paths: Iterable[str]) -> dict[str, DocumentPages]:
    """Return the pages of those of `paths` that have several. Earlier paths have priority."""
    candidates = list(filter(has_paged_format, dict.fromkeys(paths)))
    is_multipage = map_ordered(
        _has_several_pages, candidates, concurrency=min(config.get_cpu_count(), 8)
    )
    documents, remaining_count = {}, MAX_PAGES_PER_REPORT
    for path in (path for path, flag in zip(candidates, is_multipage, strict=True) if flag):
        limit = min(remaining_count, MAX_PAGES_PER_DOCUMENT)
        images = _read_pages(path, limit + 1, _SHORT_SIDE) if limit else []
        pages = [
            encode_jpeg_data_url(image, _MAX_LONG_SIDE, quality=70, optimize=True)
            for image in images[:limit]
        ]
        documents[path] = DocumentPages(pages=pages, isComplete=0 < len(images) <= limit)
        remaining_count -= len(pages)
    return documents


def _has_several_pages(path: str) -> bool:
    return len(_read_pages(path, 2, short_side=64)) > 1


def _read_pages(path: str, count: int, short_side: int) -> list[Image.Image]:
    try:
        return FrameSampler(video_frames=count).load_frames(Path(path), short_side)
    except CvrError, OSError:
        return []  # The page says that the file, or its other pages, cannot be shown.
