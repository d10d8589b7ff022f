"""The pages of a file, and `extract_words`: the single entry point for text extraction."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.metadata import version
from typing import BinaryIO

import numpy as np
from PIL import Image

from cvr_llm import config, media
from cvr_llm.documents import text_layer
from cvr_llm.documents.recognition import recognize_spans
from cvr_llm.documents.words import Span, Word, convert_to_words
from cvr_llm.errors import CvrError, MediaError, summarize_error
from cvr_llm.media.files import get_media_type
from cvr_llm.media.image.formats import pdf, tiff
from cvr_llm.media.image.reader import to_rgb
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.media.validation import require_regular_file
from cvr_llm.storage import file_hashes
from cvr_llm.storage.cache import get_or_compute, make_key
from cvr_llm.storage.image_references import ImageReference, get_lazy_frames, get_source_path
from cvr_llm.storage.versions import get_version_key

_WHOLE_PAGE = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Page:
    """A page of a PDF or TIFF, an image, or a video frame. It holds no pixels."""

    file_hash: str
    key: str  # identifies the page within the file
    render: Callable[[], Image.Image]
    load_text_layer: Callable[[], pdf.TextLayer] | None = None
    # Shared by the pages of one PDF: see `text_layer.select_valid_spans`.
    verified_glyphs: set[text_layer.Glyph] = field(default_factory=set)


def list_pages(reference: ImageReference, frame_count: int = 1) -> list[Page]:
    """Return every page of a document, one image, or up to `frame_count` frames of a video."""
    header = _read_header(reference)
    if pdf.SIGNATURE.match(header):
        verified: set[text_layer.Glyph] = set()
        return [
            Page(
                reference["hash"],
                f"page {index}",
                partial(_decode_page, reference, pdf.render_page, index),
                partial(_load_text_layer, reference, index),
                verified,
            )
            for index in range(count_pdf_pages(reference))
        ]
    if tiff.SIGNATURE.match(header):
        with _open_file(reference) as file:
            indices = tiff.list_page_indices(file)
        if len(indices) > 1:
            decode = partial(_decode_page, reference, tiff.decode_page)
            return [Page(reference["hash"], f"page {n}", partial(decode, n)) for n in indices]
    frames = get_lazy_frames(reference, frame_count, 1)
    return [Page(reference["hash"], frame.key, partial(_load_frame, frame)) for frame in frames]


def count_pdf_pages(reference: ImageReference) -> int:
    """Return the number of pages of a PDF, or 0 for any other file."""
    if not pdf.SIGNATURE.match(_read_header(reference)):
        return 0
    with _open_file(reference) as file:
        return pdf.count_pages(file)


def get_extractor_key() -> str:
    """Return a key that changes whenever `extract_words` may give a different result."""
    return make_key(version("rapidocr"), get_version_key("ocr"), media.VERSION)[:16]


def extract_words(page: Page, region: Sequence[float] | None = None) -> list[Word]:
    """Return the words that `page` shows, in no particular order. The result is cached.

    A PDF's text layer is used where it matches the rendered page. OCR reads the rest: scans, form
    values, annotations, outlined text and fonts with a broken character map.

    Args:
        page: From `list_pages`.
        region: Read only [left, top, right, bottom], in fractions of the page. The boxes of the
            result still refer to the whole page.

    Raises:
        MediaError: The file is unreadable, or no longer has the content that `page` refers to.
    """
    bounds = tuple(region or _WHOLE_PAGE)
    key = make_key("words", get_extractor_key(), page.file_hash, page.key, bounds)
    return get_or_compute(key, lambda: _compute_words(page, bounds), sources=[page.file_hash])


def extract_layer_text(page: Page) -> str:
    """Return the text layer of `page` without verifying it, or "". The result is cached."""
    if not (load_layer := page.load_text_layer):
        return ""
    key = make_key("layer text", get_extractor_key(), page.file_hash, page.key)
    return get_or_compute(
        key, lambda: " ".join(word.text for word in load_layer().words), sources=[page.file_hash]
    )


def _compute_words(page: Page, region: Sequence[float]) -> list[Word]:
    render = cache(page.render)
    layer = page.load_text_layer() if page.load_text_layer else None
    if not layer or not layer.words:
        image = render()
        left, top, right, bottom = np.multiply(region, image.size * 2).astype(int).tolist()
        crop = image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
        return convert_to_words(_translate_spans(recognize_spans(crop), (left, top)), image.size)
    spans = text_layer.select_valid_spans(layer.words, render, page.verified_glyphs)
    is_complete = not layer.has_graphics and sum(len(s.texts) for s in spans) == len(layer.words)
    if not is_complete and (residual := text_layer.find_uncovered_region(render(), spans)):
        crop, offset = residual
        spans += _translate_spans(recognize_spans(crop, upscale=False), offset)
    return [word for word in convert_to_words(spans, layer.size) if _is_inside(word, region)]


def _translate_spans(spans: Sequence[Span], offset: tuple[int, int]) -> list[Span]:
    return [replace(span, quads=span.quads + offset) for span in spans]


def _is_inside(word: Word, region: Sequence[float]) -> bool:
    x, y = np.reshape(word["box"], (2, 2)).mean(axis=0)
    return bool(region[0] <= x <= region[2] and region[1] <= y <= region[3])


def _read_header(reference: ImageReference) -> bytes:
    if get_media_type(get_source_path(reference["source"])) != "image":
        return b""
    with _open_file(reference) as file:
        return file.read(32)


def _decode_page(
    reference: ImageReference, decode: Callable[[BinaryIO, int], Image.Image], index: int
) -> Image.Image:
    with _open_file(reference) as file:
        return to_rgb(decode(file, index))


def _load_text_layer(reference: ImageReference, index: int) -> pdf.TextLayer:
    with _open_file(reference) as file:
        return pdf.read_text_layer(file, index)


def _load_frame(frame: LazyImage) -> Image.Image:
    return frame.load_frames(None)[0]


@contextmanager
def _open_file(reference: ImageReference) -> Iterator[BinaryIO]:
    """Open the file, and check its hash after use. A model may read the errors: they omit paths."""
    path = get_source_path(reference["source"])
    config.check_readable(path)
    try:
        with require_regular_file(path).open("rb") as file:
            yield file
    except CvrError:
        raise
    except Exception as error:  # Decoders raise many unrelated types for a damaged file.
        reason = getattr(error, "strerror", None) or summarize_error(error)
        raise MediaError(f"The file cannot be read ({reason}).") from error
    file_hashes.check_unchanged(path, reference["hash"])
