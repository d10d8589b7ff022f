"""Verify a PDF's text layer by OCR, and find the page content that the layer does not cover."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

import numpy as np
from PIL import Image

from cvr_llm.documents import legibility
from cvr_llm.documents.geometry import (
    crop_quad,
    estimate_skew,
    find_ink,
    get_quad_size,
    rotate_points,
)
from cvr_llm.documents.words import MAX_WORD_GAP, Span
from cvr_llm.media.image.formats.pdf import PdfWord
from cvr_llm.models import ocr

type Glyph = tuple[str, str]  # a font, and a string that starts with the glyph's character
type _Run = list[PdfWord]  # consecutive words with one font and baseline

_SAMPLES_PER_FONT = 2
_MIN_SAMPLE_CHARACTERS = 4
_MIN_SIMILARITY = 0.7  # the difflib ratio of a run's text and its OCR result
_MIN_CONTRADICTING_CONFIDENCE = 0.98
_INVALID_CATEGORIES = {"Cc", "Co", "Cn", "Cs"}  # control, private use, unassigned, surrogate
_MAX_INVALID_FRACTION = 0.2
_HOMOGLYPHS = str.maketrans("il|\u0131o", "11110")

_MIN_EDGE_CONTRAST = 40  # in gray levels
# In pixels of the rendered page.
_MIN_RULE_LENGTH = 61  # of a horizontal or vertical ruled line
_MIN_RESIDUAL_AREA = 40
_ERASE_MARGIN = 3
_CROP_MARGIN = 32


def select_valid_spans(
    words: Sequence[PdfWord], render: Callable[[], Image.Image], verified: set[Glyph]
) -> list[Span]:
    """Return the spans of a page's text layer, without those that a broken character map garbles.

    Args:
        words: The text layer.
        render: Returns the page image. It is called only if there is something to check.
        verified: The glyphs that OCR has confirmed in this PDF. It is updated, so that a long
            document needs only a few lines of OCR.
    """
    groups: dict[tuple[str, bool], list[_Run]] = defaultdict(list)
    for run in _split_runs(words):
        groups[run[0].font, run[0].is_invisible].append(run)
    valid_spans = []
    for (_, is_invisible), runs in groups.items():
        # Invisible text is a scanner's OCR, whose quality differs from page to page.
        spans = _verify_font(runs, render, set() if is_invisible else verified)
        valid_spans += _deskew_spans(spans, render()) if is_invisible and spans else spans
    return valid_spans


def find_uncovered_region(
    image: Image.Image, spans: Sequence[Span]
) -> tuple[Image.Image, tuple[int, int]] | None:
    """Return what `image` shows besides `spans` and ruled lines, or None if it has no more.

    Returns:
        A crop of the page with `spans` erased, and the offset of its top left corner.
    """
    import cv2

    pixels = np.array(image)
    erased = np.zeros(pixels.shape[:2], np.uint8)
    for span in spans:
        for quad in span.quads:
            cv2.fillConvexPoly(erased, quad.round().astype(np.int32), 1)
    erased[:] = cv2.dilate(erased, np.ones((2 * _ERASE_MARGIN + 1,) * 2, np.uint8))
    gradient = cv2.morphologyEx(np.asarray(image.convert("L")), cv2.MORPH_GRADIENT, np.ones((3, 3)))
    edges = (gradient > _MIN_EDGE_CONTRAST).astype(np.uint8)
    ignored = erased.copy()
    for shape in [(1, _MIN_RULE_LENGTH), (_MIN_RULE_LENGTH, 1)]:
        ignored |= cv2.morphologyEx(edges, cv2.MORPH_OPEN, np.ones(shape)).astype(np.uint8)
    edges[ignored > 0] = 0
    statistics = cv2.connectedComponentsWithStats(edges)[2][1:]  # left, top, width, height, area
    if not len(components := statistics[statistics[:, 4] >= _MIN_RESIDUAL_AREA]):
        return None
    left, top = np.maximum(0, components[:, :2].min(axis=0) - _CROP_MARGIN).tolist()
    right, bottom = ((components[:, :2] + components[:, 2:4]).max(axis=0) + _CROP_MARGIN).tolist()
    crop = pixels[top:bottom, left:right]
    crop[erased[top:bottom, left:right] > 0] = np.median(crop[::4, ::4], axis=(0, 1))
    return Image.fromarray(crop), (left, top)


def _split_runs(words: Sequence[PdfWord]) -> list[_Run]:
    """Group consecutive words that share a font and a baseline, and have no wide gap."""
    runs: list[_Run] = []
    for word in words:
        if runs and _is_continuation(runs[-1][-1], word):
            runs[-1].append(word)
        else:
            runs.append([word])
    return runs


def _is_continuation(previous: PdfWord, word: PdfWord) -> bool:
    if (previous.font, previous.angle) != (word.font, word.angle):
        return False
    first, second = rotate_points(np.array([previous.quad, word.quad]), -word.angle)
    height = first[3, 1] - first[0, 1]
    gap = max(second[0, 0] - first[1, 0], first[0, 0] - second[1, 0])  # in either direction
    return bool(gap < 0.8 * MAX_WORD_GAP * height and abs(second[3, 1] - first[3, 1]) < height / 2)


def _verify_font(
    runs: Sequence[_Run], render: Callable[[], Image.Image], verified: set[Glyph]
) -> list[Span]:
    """Return those `runs` of one font that OCR does not contradict.

    The runs with the most unverified glyphs are samples, and a mismatch rejects the font. Other
    runs are recognized until each Latin glyph has been seen, to find errors in the character map.
    """
    characters = "".join(word.text for run in runs for word in run)
    if np.mean([_is_invalid(character) for character in characters]) > _MAX_INVALID_FRACTION:
        return []
    contradicted: set[Glyph] = set()
    ranked = sorted(runs, key=lambda run: -len(set(_list_glyphs(run)) - verified))
    for rank, run in enumerate(ranked):
        glyphs, span = _list_glyphs(run), _build_span(run)
        is_sample = rank < _SAMPLES_PER_FONT and len(glyphs) >= _MIN_SAMPLE_CHARACTERS
        needs_check = not run[0].is_invisible and _is_latin("".join(span.texts))
        if verified.issuperset(glyphs) or not (is_sample or needs_check):
            continue
        is_similar, reliable_text = _compare_with_image(span, render())
        if is_sample and not is_similar:
            return []
        misread = _find_misread_glyphs(glyphs, reliable_text) if needs_check else set()
        contradicted |= misread
        verified.update(set(glyphs) - misread)
    contradicted -= verified  # If another run confirms a glyph, the error was OCR's.
    return [_build_span(run) for run in runs if contradicted.isdisjoint(_list_glyphs(run))]


def _build_span(run: _Run) -> Span:
    return Span([word.text for word in run], np.array([word.quad for word in run]), run[0].angle)


def _list_glyphs(run: _Run) -> list[Glyph]:
    return [(word.font, glyph) for word in run for glyph in word.glyphs]


def _is_latin(text: str) -> bool:
    """Chinese and Japanese have too many glyphs to verify each."""
    is_wide = any(unicodedata.east_asian_width(character) == "W" for character in text)
    return not is_wide and not legibility.has_unsupported_script(text)


def _find_misread_glyphs(glyphs: Sequence[Glyph], recognized: str) -> set[Glyph]:
    """Align `glyphs` with `recognized`, and return those that OCR saw as other alphanumerics."""
    expected = [(glyph, letter) for glyph in glyphs for letter in _fold_homoglyphs(glyph[1][0])]
    actual = _fold_homoglyphs(recognized)
    matcher = SequenceMatcher(None, [letter for _, letter in expected], actual, autojunk=False)
    return {
        glyph
        for operation, start, end, actual_start, actual_end in matcher.get_opcodes()
        for glyph, _ in expected[start:end]
        if operation == "replace" and "".join(actual[actual_start:actual_end]).isalnum()
    }


def _fold_homoglyphs(text: str) -> list[str]:
    """Return the characters of `text`, without the distinctions at which OCR is unreliable."""
    folded = unicodedata.normalize("NFKD", "".join(text.casefold().split())).translate(_HOMOGLYPHS)
    return [character for character in folded if not unicodedata.combining(character)]


def _is_invalid(character: str) -> bool:
    return character == "\ufffd" or unicodedata.category(character) in _INVALID_CATEGORIES


def _compare_with_image(span: Span, image: Image.Image) -> tuple[bool, str]:
    """Return whether `image` shows text similar to `span`'s, and that text if OCR is reliable."""
    if min(get_quad_size(span.quad)) < 1:
        return False, ""
    line_image = crop_quad(image, span.quad)
    if not find_ink(line_image).any():  # The font may be neither embedded nor installed.
        return True, ""
    (line,) = ocr.recognize_lines([line_image])
    reliable_text = line.text if legibility.is_reliable(line, line_image) else ""
    expected, actual = (_normalize_text(text) for text in ("".join(span.texts), line.text))
    if SequenceMatcher(None, expected, actual, autojunk=False).ratio() >= _MIN_SIMILARITY:
        return True, reliable_text
    # OCR cannot confirm an unsupported script. It can only contradict it, by reading other text.
    is_contradicted = (
        line.confidence >= _MIN_CONTRADICTING_CONFIDENCE
        and bool(reliable_text)
        and not reliable_text.isupper()  # Cyrillic and Greek capitals have Latin homoglyphs.
        and sum(map(str.isalpha, actual)) >= 0.8 * len(expected)
    )
    is_unsupported = legibility.has_unsupported_script("".join(span.texts))
    return is_unsupported and not is_contradicted, reliable_text


def _normalize_text(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text.casefold())))


def _deskew_spans(spans: Sequence[Span], image: Image.Image) -> list[Span]:
    """Give a scanner's text the skew of the scan, which its text matrices often omit."""
    quads = [span.quad for span in spans]
    angle = estimate_skew(quads, [crop_quad(image, quad) for quad in quads])
    return [replace(span, angle=angle) for span in spans]
