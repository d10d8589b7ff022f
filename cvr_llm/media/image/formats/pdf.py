"""Rendering of PDF pages and extraction of their text layers, with PDFium."""

import ctypes
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from math import atan2, ceil, degrees
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cvr_llm.errors import MediaError
from cvr_llm.media.image.formats.base import ImageFormat

SIGNATURE = re.compile(rb"(?:\xef\xbb\xbf)?\s*%PDF-")

_DEFAULT_SHORT_SIDE = 1536  # pixels; enough to read small print
_MIN_SHORT_SIDE = 448  # With fewer pixels, hairlines are rendered too thick.
_MAX_LONG_SIDE = 8192
_LINE_END_HYPHENS = {0x02: "-", 0xFFFE: "-"}  # PDFium's codes for a hyphen that splits a word
_LIGATURES = dict(zip(range(0xFB00, 0xFB05), ["ff", "fi", "fl", "ffi", "ffl"], strict=True))
_lock = threading.Lock()  # PDFium crashes if two threads use it, even on different documents.


class PdfWord(NamedTuple):
    """A word of a text layer, in the pixels of `render_page`."""

    text: str
    quad: NDArray[np.float64]  # [4, 2]: clockwise from the top left corner of the upright word
    angle: float  # clockwise, in degrees
    font: str
    is_invisible: bool
    glyphs: list[str]  # from `_identify_glyph`


class TextLayer(NamedTuple):
    """The characters that a page stores as text."""

    words: list[PdfWord]
    size: tuple[int, int]  # of `render_page`
    has_graphics: bool  # whether it also has images, paths, form fields or annotations


def decode(file: BinaryIO, max_frames: int, min_side: int | None) -> list[Image.Image]:
    """Render up to `max_frames` evenly spaced pages, starting with the first."""
    short_side = max(min_side or _DEFAULT_SHORT_SIDE, _MIN_SHORT_SIDE)
    with _open_document(file) as document:
        count = min(max_frames, len(document))
        indices = [segment * len(document) // count for segment in range(count)]
        return [_render_bitmap(document[index], short_side) for index in indices]


def count_pages(file: BinaryIO) -> int:
    """Return the number of pages."""
    with _open_document(file) as document:
        return len(document)


def render_page(file: BinaryIO, index: int) -> Image.Image:
    """Render one page, with its form values and annotations, at a resolution that suits OCR."""
    with _open_document(file) as document:
        return _render_bitmap(document[index], _DEFAULT_SHORT_SIDE)


def read_text_layer(file: BinaryIO, index: int) -> TextLayer:
    """Return the words within the bounds of one page, in the order of its content stream."""
    from pypdfium2 import raw

    with _open_document(file) as document:
        page = document[index]
        scale = _get_scale(page, _DEFAULT_SHORT_SIDE)
        width, height = (ceil(side * scale) for side in page.get_size())
        text_page, transform = page.get_textpage(), _get_transform(page, width, height)
        words = []
        for text, boxes, last_index in _split_words(text_page.raw):
            word = _build_word(text_page.raw, text, boxes, last_index, transform)
            is_in_range = (word.quad >= 0) & (word.quad <= (width, height))  # [corners, axes]
            if is_in_range.all(axis=1).any():
                words.append(word)
        has_graphics = raw.FPDFPage_GetAnnotCount(page) > 0 or any(
            element.type != raw.FPDF_PAGEOBJ_TEXT for element in page.get_objects(max_depth=1)
        )
        return TextLayer(words, (width, height), has_graphics)


@contextmanager
def _open_document(file: BinaryIO) -> Iterator[Any]:
    import pypdfium2

    with _lock:
        try:
            document = pypdfium2.PdfDocument(file)
        except pypdfium2.PdfiumError as error:
            if error.err_code == pypdfium2.raw.FPDF_ERR_PASSWORD:
                raise MediaError("The PDF needs a password: save a copy without one.") from error
            raise
        with closing(document):
            document.init_forms()  # Otherwise the values of form fields are not rendered.
            yield document


def _get_scale(page: Any, short_side: int) -> float:
    short_length, long_length = sorted(page.get_size())
    return float(min(short_side / short_length, _MAX_LONG_SIDE / long_length))


def _render_bitmap(page: Any, short_side: int) -> Image.Image:
    with closing(page.render(_get_scale(page, short_side))) as bitmap:
        image: Image.Image = bitmap.to_pil().copy()
        return image


def _get_transform(page: Any, width: int, height: int) -> NDArray[np.float64]:
    """Return the affine map [3, 2] from page units to pixels, after /Rotate and /CropBox."""
    from pypdfium2 import PdfPosConv

    converter = PdfPosConv(page, (0, 0, width, height, 0))
    corners = [(0, 0), (width, 0), (0, height)]
    page_points = [(*converter.to_page(*corner), 1) for corner in corners]
    return np.linalg.solve(page_points, corners).astype(np.float64)


def _split_words(text_page: Any) -> Iterator[tuple[str, list[tuple[float, ...]], int]]:
    """Yield each word's text, character boxes (left, bottom, right, top) and last char index."""
    from pypdfium2 import raw

    count, rectangle = raw.FPDFText_CountChars(text_page), raw.FS_RECTF()
    text, boxes = "", list[tuple[float, ...]]()
    for index in range(count + 1):
        character = chr(min(raw.FPDFText_GetUnicode(text_page, index), 0x10FFFF))
        is_separator = index == count or character.isspace()
        if not is_separator:
            raw.FPDFText_GetLooseCharBox(text_page, index, rectangle)
            boxes.append((rectangle.left, rectangle.bottom, rectangle.right, rectangle.top))
            text += character
        # No separator follows a hyphen at the end of a line.
        if text and (is_separator or ord(character) in _LINE_END_HYPHENS):
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            yield text.translate(_LINE_END_HYPHENS | _LIGATURES), boxes, index - is_separator
            text, boxes = "", []


def _build_word(
    text_page: Any,
    text: str,
    boxes: list[tuple[float, ...]],
    index: int,
    transform: NDArray[np.float64],
) -> PdfWord:
    """Bound the character `boxes` by a rectangle that is aligned with the text direction.

    The direction, font and render mode are those of the character at `index`.
    """
    from pypdfium2 import raw

    matrix, font = raw.FS_MATRIX(), ctypes.create_string_buffer(256)
    raw.FPDFText_GetMatrix(text_page, index, matrix)
    raw.FPDFText_GetFontInfo(text_page, index, font, len(font), None)
    mode = raw.FPDFTextObj_GetTextRenderMode(raw.FPDFText_GetTextObject(text_page, index))
    x, y = np.array([matrix.a, matrix.b]) @ transform[:2]
    radians = atan2(y, x)
    axes = np.array([[np.cos(radians), np.sin(radians)], [-np.sin(radians), np.cos(radians)]])
    corners = np.array(boxes)[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 2)
    upright = (corners @ transform[:2] + transform[2]) @ axes.T
    (left, top), (right, bottom) = upright.min(axis=0), upright.max(axis=0)
    quad = np.array([[left, top], [right, top], [right, bottom], [left, bottom]]) @ axes
    is_invisible = mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE
    glyphs = [_identify_glyph(text_page, index - offset) for offset in reversed(range(len(boxes)))]
    angle = round(degrees(radians), 1)
    return PdfWord(text, quad, angle, font.value.decode("latin-1"), is_invisible, glyphs)


def _identify_glyph(text_page: Any, index: int) -> str:
    """Return the character at `index`, followed by the aspect ratio of its outline.

    PDFium exposes no glyph ids, and a broken character map can give two glyphs one character.
    """
    from pypdfium2 import raw

    left, right, bottom, top = edges = [ctypes.c_double() for _ in range(4)]
    raw.FPDFText_GetCharBox(text_page, index, *edges)
    aspect_angle = atan2(right.value - left.value, top.value - bottom.value)
    return f"{chr(min(raw.FPDFText_GetUnicode(text_page, index), 0x10FFFF))}{aspect_angle:.3f}"


FORMAT = ImageFormat(
    name="PDF",
    signature=SIGNATURE,
    decode=decode,
    multi_frame_suffixes=(".pdf",),
    can_be_video_frame=False,
)
