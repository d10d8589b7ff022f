"""Reject OCR output whose characters do not cover the ink (foreground pixels) of its line.

The recognizer skips characters outside its alphabet and stays confident about the rest: a Russian
sentence comes out as its one number, at 0.9. So confidence alone cannot detect such a line.
"""

import re
from collections.abc import Sequence

import numpy as np
from PIL import Image

from cvr_llm.documents.geometry import find_ink
from cvr_llm.models.ocr import Recognition

MIN_CONFIDENCE = 0.5  # RapidOCR's default
_RELIABLE_CONFIDENCE = 0.85
# Coverage is the fraction of a line's ink that is near a recognized character.
_MIN_COVERAGE = 0.5
_RELIABLE_COVERAGE = 0.85
_CHARACTER_RADIUS = 0.6  # in line heights; a character covers the ink within this distance
_MIN_GLYPH_EXTENT = 0.2  # in line heights; ruled lines, dashes and dots are less tall
_MAX_UNRELIABLE_FRACTION = 0.4  # of the total line width on a page
_GREEK = "[\u0370-\u03ff]"
# Matches Greek and Vietnamese words, many of whose letters the recognizer's alphabet lacks.
# A single Greek letter, as in a formula, does not match.
_PARTLY_SUPPORTED_SCRIPT = re.compile(rf"{_GREEK}\w*{_GREEK}\w|\w{_GREEK}\w*{_GREEK}|[ơưƠƯ]")
# From Greek to the Indic and South-East Asian scripts, Vietnamese, Hangul, and Arabic ligatures.
_UNSUPPORTED_LETTER = re.compile(
    r"[\u0370-\u1dff\u1ea0-\u1fff\u3130-\u318f\ua000-\ud7ff\ufb1d-\ufdff]"
)
_CYRILLIC_HOMOGLYPHS = "ABEKMHOPCTYX"
_TO_LATIN_HOMOGLYPH = str.maketrans(
    "АВЕКМНОРСТУХ" + "ΑΒΕΖΗΙΚΜΝΟΡΤΥΧ",  # noqa: RUF001
    _CYRILLIC_HOMOGLYPHS + "ABEZHIKMNOPTYX",
)
_MIN_AMBIGUOUS_LETTERS = 4
AMBIGUOUS_SCRIPT_MESSAGE = "These capitals may be Cyrillic: OCR reads their Latin homoglyphs."


def to_latin_homoglyphs(text: str) -> str:
    """Return `text` as OCR reads its Cyrillic or Greek capitals that have a Latin homoglyph."""
    return text.upper().translate(_TO_LATIN_HOMOGLYPH)


def has_ambiguous_script(text: str) -> bool:
    """Return whether the letters of a page's `text` could all be Cyrillic capitals."""
    letters = [character for character in text if character.isalpha()]
    return len(letters) >= _MIN_AMBIGUOUS_LETTERS and set(letters) <= set(_CYRILLIC_HOMOGLYPHS)


def has_unsupported_script(text: str) -> bool:
    """Return whether `text` has letters that OCR cannot read, such as Cyrillic or Hangul."""
    return bool(_UNSUPPORTED_LETTER.search(text))


def is_reliable(recognition: Recognition, line_image: Image.Image) -> bool:
    """Return whether `recognition` is confident and covers nearly all ink of `line_image`."""
    return (
        recognition.confidence >= _RELIABLE_CONFIDENCE
        and _measure_coverage(recognition, line_image) >= _RELIABLE_COVERAGE
        and not _PARTLY_SUPPORTED_SCRIPT.search(recognition.text)
    )


def compute_legibility_mask(
    recognitions: Sequence[Recognition], line_images: Sequence[Image.Image]
) -> list[bool]:
    """Return whether to accept each of a page's one or more lines.

    An unreliable line among reliable ones is usually worn print, and mostly right. Where many lines
    are unreliable, they are usually look-alike characters for an unsupported script.
    """
    lines = list(zip(recognitions, line_images, strict=True))
    reliable = [is_reliable(*line) for line in lines]
    widths = [image.width for image in line_images]
    if 1 - np.average(reliable, weights=widths) > _MAX_UNRELIABLE_FRACTION:
        return reliable
    return [
        recognition.confidence >= MIN_CONFIDENCE
        and _measure_coverage(recognition, image) >= _MIN_COVERAGE
        and not _PARTLY_SUPPORTED_SCRIPT.search(recognition.text)
        for recognition, image in lines
    ]


def find_glyph_columns(line_image: Image.Image) -> list[int]:
    """Return the x of each pixel column whose ink is tall enough to belong to a glyph."""
    margin = line_image.height // 6  # It may hold parts of adjacent lines.
    ink_heights = find_ink(line_image)[margin : line_image.height - margin].sum(axis=0)
    return list(np.flatnonzero(ink_heights >= _MIN_GLYPH_EXTENT * line_image.height).tolist())


def _measure_coverage(recognition: Recognition, line_image: Image.Image) -> float:
    """Return the fraction of glyph columns that are near a recognized character."""
    if not recognition.offsets:
        return 0.0
    if not (columns := find_glyph_columns(line_image)):
        return 1.0
    centres = np.multiply(recognition.offsets, line_image.width)
    distances = np.abs(np.subtract.outer(columns, centres)).min(axis=1)
    return float(np.mean(distances <= _CHARACTER_RADIUS * line_image.height))
