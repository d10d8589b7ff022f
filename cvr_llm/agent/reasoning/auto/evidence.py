"""Checks the LLM planner's citations against the sources that it really received."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, groupby

import numpy as np

from cvr_llm.citations import Citation

_MAX_TIME_ERROR_SECONDS = 0.5
_MIN_BOX_IOU = 0.5
# A number, a Chinese or Japanese character, or a run of other letters.
_WORD = re.compile(r"\d+(?:[.,]\d+)*|[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+")


def verify_citation(claim: Citation, sources: Sequence[Citation]) -> Citation | None:
    """Return the part of `claim` that `sources` support, with their values, or None.

    Args:
        claim: A citation that the model wrote.
        sources: Every image, line of text and box that the model received, in order.
    """
    same_image = [source for source in sources if source["image"] == claim["image"]]
    same_location = [source for source in same_image if _is_at_location(source, claim)]
    # A quote locates itself, even if the model gave the wrong page.
    if claim["text"] and (quote := find_quote(claim["text"], [*same_location, *same_image])):
        return quote
    if not same_location:
        return None
    if claim["time"] is not None:
        same_location.sort(key=lambda source: abs((source["time"] or 0) - (claim["time"] or 0)))
    for source in same_location:
        if _compute_iou(source["box"], claim["box"]) >= _MIN_BOX_IOU:
            return source
    time = None if claim["time"] is None else same_location[0]["time"]
    page = same_location[0]["page"] if claim["page"] else None
    return Citation(image=claim["image"], page=page, time=time, box=None, text=None)


def find_quote(quote: str, sources: Sequence[Citation]) -> Citation | None:
    """Return the first consecutive lines of one page that contain the words of `quote`."""
    expected = normalize_words(quote)
    for _, group in groupby(sources, lambda line: (line["image"], line["page"], line["time"])):
        lines = [line for line in group if line["text"]]
        texts = [normalize_words(line["text"] or "") for line in lines]
        start = f" {''.join(texts)}".find(f" {expected}")
        if expected and start >= 0:
            line_ends = list(accumulate(map(len, texts)))
            first = bisect_right(line_ends, start)
            last = bisect_right(line_ends, start + len(expected) - 1)
            return _merge_lines(lines[first : last + 1])
    return None


def normalize_words(text: str) -> str:
    """Return each word of `text`, without case and followed by a space."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    words = _WORD.findall(folded)
    return "".join(f"{word} " for word in words)


def _merge_lines(lines: Sequence[Citation]) -> Citation:
    boxes = np.array([line["box"] or [0, 0, 1, 1] for line in lines])
    box = [*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist()]
    return lines[0] | {"box": box, "text": " ".join(line["text"] or "" for line in lines)}


def _is_at_location(source: Citation, claim: Citation) -> bool:
    """Ignore a page or time that a model fills in for an input that has none."""
    if claim["page"] is not None and (source["page"] or 1) != claim["page"]:
        return False
    if claim["time"] is None:
        return True
    return abs((source["time"] or 0) - claim["time"]) <= _MAX_TIME_ERROR_SECONDS


def _compute_iou(first: list[float] | None, second: list[float] | None) -> float:
    """Return the intersection over union of two boxes, or 0 if one is missing."""
    if not (first and second):
        return 0
    boxes = np.array([first, second])
    overlap = (boxes[:, 2:].min(axis=0) - boxes[:, :2].max(axis=0)).clip(0).prod()
    areas = (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1)
    return float(overlap / (areas.sum() - overlap)) if overlap else 0
