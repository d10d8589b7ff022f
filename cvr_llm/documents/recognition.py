"""OCR of a page image: detect lines, decide orientation and skew for the page, then recognize."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from PIL import Image

from cvr_llm.arrays import FloatArray
from cvr_llm.documents import legibility
from cvr_llm.documents.geometry import (
    crop_quad,
    estimate_skew,
    get_quad_size,
    merge_overlapping_quads,
    rotate_points,
    slice_quad,
)
from cvr_llm.documents.words import MAX_WORD_GAP, UNREADABLE, Span
from cvr_llm.models import ocr

# The detector's input, in pixels.
_PREFERRED_SHORT_SIDE = 736
_MIN_SIDE = 128
_MAX_WIDTH = 1600
_TILE_HEIGHT = 2000
_TILE_OVERLAP = 200
_MAX_UPSCALE = 3

_MIN_LINE_ASPECT = 2  # Below this aspect ratio, a box has no clear direction and may not be text.
_ORIENTATION_SAMPLE_SIZE = 8
_MIN_FLIP_PROBABILITY = 0.25  # Below this, the page is not tested upside down.
# The score ratio needed to rotate by 180 degrees. It exceeds 1 because an upside-down "908" is
# recognized as "806" with the same confidence.
_MIN_FLIP_GAIN = 1.05
_MIN_LONE_CHARACTER_CONFIDENCE = 0.95  # In a photo, OCR may read an eye or a wheel as "0".
_MIN_DOCUMENT_LINES = 4  # With this many lines, single characters need no higher confidence.


def recognize_spans(image: Image.Image, upscale: bool = True) -> list[Span]:
    """Return the text in an RGB `image` of any size and orientation.

    Args:
        image: The page, or a part of it.
        upscale: Whether to enlarge a small image for detection.
    """
    if not (quads := _detect_quads(image, upscale)):
        return []
    turn_count = _estimate_quarter_turns(image, quads)
    upright = image
    if turn_count:
        upright = image.rotate(90 * turn_count, expand=True)
        if not (quads := _detect_quads(upright, upscale)):
            return []
    quads, line_images, recognitions = _recognize_quads(upright, merge_overlapping_quads(quads))
    angle = 90 * turn_count + estimate_skew(quads, line_images)
    legible = legibility.compute_legibility_mask(recognitions, line_images)
    is_document = sum(len(line.offsets) > 1 for line in recognitions) >= _MIN_DOCUMENT_LINES
    spans = []
    for index, line in enumerate(recognitions):
        quad = rotate_points(quads[index] - np.divide(upright.size, 2), 90 * turn_count)
        quad += np.divide(image.size, 2)
        if not legible[index]:
            if _resembles_text(line_images[index]):
                spans.append(Span([UNREADABLE], quad[None], angle))
        elif (
            is_document
            or len(line.offsets) > 1
            or line.confidence >= _MIN_LONE_CHARACTER_CONFIDENCE
        ):
            spans += _split_line(line, quad, angle)
    return spans


def _detect_quads(image: Image.Image, upscale: bool) -> list[FloatArray]:
    """Detect lines in overlapping tiles of at most 3.2 megapixels, whatever the aspect ratio."""
    short_side = min(image.width, max(image.height, image.width / 2))
    scale = np.clip(_PREFERRED_SHORT_SIDE / short_side, 1, _MAX_UPSCALE) if upscale else 1
    max_width = _MAX_WIDTH * np.clip(np.sqrt(image.width / image.height / 2), 1, 4)
    scale = min(scale, max_width / image.width)
    width, height = (max(1, round(side * scale)) for side in image.size)
    quads = []
    for top in range(0, max(1, height - _TILE_OVERLAP), _TILE_HEIGHT - _TILE_OVERLAP):
        bottom = min(top + _TILE_HEIGHT, height)
        source_box = (0, image.height * top / height, image.width, image.height * bottom / height)
        tile = image.resize((width, bottom - top), box=source_box)
        # Adjacent tiles divide their overlap at its middle, so no line is read twice or in halves.
        first = top + _TILE_OVERLAP / 2 if top else -np.inf
        last = bottom - _TILE_OVERLAP / 2 if bottom < height else np.inf
        for quad in _detect_in_tile(tile) + np.array([0, top]):
            if first <= quad[:, 1].mean() < last:
                quads.append(np.clip(quad * image.size / (width, height), 0, image.size))
    return quads


def _detect_in_tile(tile: Image.Image) -> FloatArray:
    """Pad a thin tile with its median colour, since the detector needs a margin."""
    margins = np.maximum(0, _MIN_SIDE - np.array(tile.size)) // 2
    if margins.any():
        background = tuple(np.median(np.asarray(tile), axis=(0, 1)).astype(int).tolist())
        padded = Image.new("RGB", tuple((tile.size + 2 * margins).tolist()), background)
        padded.paste(tile, tuple(margins.tolist()))
        tile = padded
    return np.asarray(ocr.detect_lines(tile) - margins)


def _estimate_quarter_turns(image: Image.Image, quads: Sequence[FloatArray]) -> int:
    """Return by how many quarter turns the page's longest lines are rotated clockwise."""
    widths, heights = np.array([get_quad_size(quad) for quad in quads]).T
    horizontal = widths * (widths > _MIN_LINE_ASPECT * heights)
    vertical = heights * (heights > _MIN_LINE_ASPECT * widths)
    turn_count = int(vertical.sum() > horizontal.sum())
    lengths = vertical if turn_count else widths
    longest = [n for n in np.argsort(-lengths)[:_ORIENTATION_SAMPLE_SIZE] if lengths[n]]
    samples = [crop_quad(image, np.roll(quads[n], -turn_count, axis=0)) for n in longest]
    if not turn_count and (
        not samples or ocr.classify_upside_down(samples).mean() < _MIN_FLIP_PROBABILITY
    ):
        return 0
    score = sum(map(_score_recognition, ocr.recognize_lines(samples)))
    flipped = ocr.recognize_lines([sample.rotate(180) for sample in samples])
    return turn_count + 2 * (sum(map(_score_recognition, flipped)) > _MIN_FLIP_GAIN * score)


def _recognize_quads(
    image: Image.Image, quads: Sequence[FloatArray]
) -> tuple[list[FloatArray], list[Image.Image], list[ocr.Recognition]]:
    """Recognize each line upright. A tall box, such as an axis label, may be rotated instead."""
    oriented_quads, line_images, recognitions = [], [], []
    for quad in quads:
        width, height = get_quad_size(quad)
        shifts = (0, 1, -1) if height > 1.5 * width else (0,)  # quarter turns to try
        candidates = [np.roll(quad, shift, axis=0) for shift in shifts]
        crops = [crop_quad(image, candidate) for candidate in candidates]
        results = ocr.recognize_lines(crops)
        scores = np.array([_score_recognition(result) for result in results])
        scores[1:] -= 1  # A rotated crop must score at least one character more.
        best = int(scores.argmax())
        oriented_quads.append(candidates[best])
        line_images.append(crops[best])
        recognitions.append(results[best])
    return oriented_quads, line_images, recognitions


def _score_recognition(line: ocr.Recognition) -> float:
    """Return the number of characters, discounted steeply by low confidence."""
    return len(line.offsets) * line.confidence**4


def _resembles_text(line_image: Image.Image) -> bool:
    is_long = line_image.width >= _MIN_LINE_ASPECT * line_image.height
    return is_long and len(legibility.find_glyph_columns(line_image)) > line_image.width / 10


def _split_line(line: ocr.Recognition, quad: FloatArray, angle: float) -> list[Span]:
    """Split a line into words at its spaces, and into spans at its wide gaps."""
    width, height = get_quad_size(quad)
    characters, centres = "".join(line.text.split()), np.array(line.offsets)
    radius = min(np.median(np.diff(centres)) if len(centres) > 1 else 1, height / width) / 2
    gaps = np.flatnonzero((np.diff(centres) - 2 * radius) * width > MAX_WORD_GAP * height) + 1
    ends = np.union1d(np.cumsum([len(text) for text in line.text.split()]), gaps)
    texts = [characters[start:end] for start, end in pairwise([0, *ends])]
    lefts = np.clip(centres[np.r_[0, ends[:-1]]] - radius, 0, 1)
    rights = np.clip(centres[ends - 1] + radius, 0, 1)
    quads = np.array([slice_quad(quad, *edges) for edges in zip(lefts, rights, strict=True)])
    breaks = np.searchsorted(ends, gaps) + 1
    bounds = pairwise([0, *breaks, len(texts)])
    return [Span(texts[start:end], quads[start:end], angle) for start, end in bounds]
