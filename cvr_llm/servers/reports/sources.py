"""Render the sources of extracted values: an excerpt around each citation, and its whole page."""

from collections.abc import Sequence
from typing import Any

from PIL import Image

from cvr_llm.media.lazy_image import encode_jpeg_data_url
from cvr_llm.servers.cards import FieldCard
from cvr_llm.servers.thumbnails import ThumbnailKey, create_thumbnail_key, map_frames

# These bound the report's size, and the number of pages that are decoded.
MAX_EXCERPT_COUNT = 2000
MAX_PAGE_COUNT = 200
_PAGE_SIDE = 1280
_EXCERPT_SIDE = 640
_EXCERPT_WIDTH_IN_LINES = 32
_MAX_LINE_HEIGHT = 0.04  # as a fraction of the page's width; a taller box has several lines


def serialize_field_cards(cards: Sequence[FieldCard], pictures: list[str]) -> list[dict[str, Any]]:
    """Return `cards` as JSON. Mistakes and the least confident values get the images.

    The images' data URLs are appended to `pictures`, which a card's "picture" and "excerpt" index.
    """
    priorities = {
        index: (card.correct is not False, card.confidence or 0) for index, card in enumerate(cards)
    }
    entries = [card.to_dict() for card in cards]
    indices_by_page: dict[ThumbnailKey, list[int]] = {}
    for index in sorted(priorities, key=priorities.__getitem__)[:MAX_EXCERPT_COUNT]:
        key = create_thumbnail_key(cards[index].path, cards[index].citation or {})
        indices_by_page.setdefault(key, []).append(index)
    whole_pages = set(list(indices_by_page)[:MAX_PAGE_COUNT])

    def render_images(key: ThumbnailKey, page: Image.Image) -> tuple[str, dict[int, Any]]:
        excerpts = {
            index: _render_excerpt(page, citation["box"])
            for index in indices_by_page[key]
            if (citation := cards[index].citation) and citation["box"]
        }
        return _encode_image(page.copy(), _PAGE_SIDE) if key in whole_pages else "", excerpts

    sides = dict.fromkeys(indices_by_page, 2 * _PAGE_SIDE)
    for key, (page_url, excerpts) in map_frames(render_images, sides).items():
        if page_url:
            for index in indices_by_page[key]:
                entries[index]["picture"] = len(pictures)
            pictures.append(page_url)
        for index, (url, box) in excerpts.items():
            entries[index] |= {"excerpt": len(pictures), "excerptBox": box}
            pictures.append(url)
    return entries


def _render_excerpt(page: Image.Image, box: Sequence[float]) -> tuple[str, list[float]]:
    """Return a crop around `box` as a data URL, and `box` in fractions of that crop."""
    left, top, right, bottom = (x * size for x, size in zip(box, page.size * 2, strict=True))
    line_height = max(4, min(bottom - top, right - left, _MAX_LINE_HEIGHT * page.width))
    width = max(right - left + 4 * line_height, _EXCERPT_WIDTH_IN_LINES * line_height)
    width = int(min(width, page.width))
    # Most of the context is on the left, where a value's label usually is.
    x = int(min(max(0, left - 0.75 * (width - (right - left))), page.width - width))
    y = int(min(max(0, top - 2.5 * line_height), page.height - 1))
    height = int(max(1, min(page.height, bottom + 2.5 * line_height) - y))
    crop_box = [(left - x) / width, (top - y) / height, (right - x) / width, (bottom - y) / height]
    url = _encode_image(page.crop((x, y, x + width, y + height)), _EXCERPT_SIDE)
    return url, [round(value, 4) for value in crop_box]


def _encode_image(image: Image.Image, max_side: int) -> str:
    return encode_jpeg_data_url(image, max_side, quality=60, optimize=True)
