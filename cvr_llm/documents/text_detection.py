"""A cheap test of whether an image is worth OCR."""

import numpy as np
from PIL import Image

from cvr_llm.documents.pages import get_extractor_key
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import ocr
from cvr_llm.storage.cache import get_or_compute, make_key

_THUMBNAIL_SIDE = 512
_MIN_SIDE = 32  # of the line detector's input
_MIN_FLAT_FRACTION = 0.5  # of the pixels that equal the one below; rare in a photograph
_MIN_LINE_COUNT = 3  # The viewer can read a sign or two by itself.


def may_contain_text(image: LazyImage) -> bool:
    """Return whether `image` is rendered, like a screenshot, or its thumbnail has lines of text.

    A thumbnail loses the small text of a screenshot, so a flat background suffices.
    """
    key = make_key("may_contain_text", get_extractor_key(), image.key)
    return get_or_compute(key, lambda: _detect_text(image.load()))


def _detect_text(image: Image.Image) -> bool:
    thumbnail = image.copy()
    thumbnail.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    if min(thumbnail.size) < _MIN_SIDE:
        return True
    pixels = np.asarray(thumbnail.convert("L"))
    if np.mean(pixels[1:] == pixels[:-1]) >= _MIN_FLAT_FRACTION:
        return True
    return len(ocr.detect_lines(thumbnail)) >= _MIN_LINE_COUNT
