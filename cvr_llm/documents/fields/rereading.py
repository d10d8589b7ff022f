"""Estimates whether OCR read a span correctly, by recognizing its lines again in other crops."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import atan2, degrees
from typing import Literal

import numpy as np
from PIL import Image

from cvr_llm.arrays import FloatArray
from cvr_llm.documents.fields.candidates import Candidate, normalize_text
from cvr_llm.documents.geometry import crop_quad, rotate_points
from cvr_llm.documents.pages import Page, get_extractor_key
from cvr_llm.documents.words import Word
from cvr_llm.models import ocr
from cvr_llm.storage.cache import get_or_compute, make_key

# Each crop's height, and the horizontal stretch of its pixels, relative to the first reading.
_CROPS = ((1.15, 1.0), (0.95, 1.4))
_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2


def reread_span(
    page: Page, words: Sequence[Word], candidate: Candidate
) -> list[tuple[bool, float]]:
    """Return for each crop of each line whether it agrees with `candidate`, and its confidence.

    Args:
        page: The scanned page.
        words: All its words, which give its rotation.
        candidate: A span of them.
    """
    render, results = cache(page.render), []
    for phrase, line in zip(candidate.phrases, candidate.lines, strict=True):
        key = make_key(
            "reread", get_extractor_key(), page.file_hash, page.key, phrase.words, _CROPS
        )
        readings = get_or_compute(
            key, partial(_recognize_crops, render, words, phrase.words), [page.file_hash]
        )
        results += [(normalize_text(line) in normalize_text(text), p) for text, p in readings]
    return results


def _recognize_crops(
    render: Callable[[], Image.Image], page_words: Sequence[Word], words: Sequence[Word]
) -> list[tuple[str, float]]:
    image, boxes = render(), np.array([word["layout_box"] for word in words])
    height = (boxes[:, 3] - boxes[:, 1]).mean()
    width = np.ptp(boxes[:, ::2]) + height / 2
    angle = _estimate_rotation(page_words, image.size)
    centres = _get_centres(words, "box") * image.size
    layout_centre = [boxes[:, ::2].min() + np.ptp(boxes[:, ::2]) / 2, boxes[:, 1::2].mean()]
    offset = layout_centre - _get_centres(words, "layout_box").mean(axis=0)
    crops = []
    for scale, stretch in _CROPS:
        corners = _CORNERS * (width, height * scale) + offset
        crop = crop_quad(image, rotate_points(corners, angle) + centres.mean(axis=0))
        crops.append(crop.resize((round(crop.width * stretch), crop.height)))
    return [(line.text, min(line.confidence, 1)) for line in ocr.recognize_lines(crops)]


def _estimate_rotation(words: Sequence[Word], size: tuple[int, int]) -> float:
    """Return the clockwise angle from the upright layout to the page, in degrees."""
    layout = np.diff(_get_centres(words, "layout_box"), axis=0) @ [1, 1j]
    page = np.diff(_get_centres(words, "box") * size, axis=0) @ [1, 1j]
    rotation = (page * layout.conj()).sum()
    return degrees(atan2(rotation.imag, rotation.real))


def _get_centres(words: Sequence[Word], key: Literal["box", "layout_box"]) -> FloatArray:
    return np.asarray(np.reshape([word[key] for word in words], (-1, 2, 2)).mean(axis=1))
