"""Phrases, which are runs of words without a wide gap, and the rows that they form."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import numpy as np

from cvr_llm.documents.words import Word

# In line heights.
_MAX_ROW_OFFSET = 0.6
MIN_GUTTER_WIDTH = 0.5  # of the whitespace between two columns


@dataclass(frozen=True)
class Phrase:
    """The words of one span, and their bounds on the upright page."""

    words: list[Word]
    text: str
    left: float
    right: float
    centre_y: float
    height: float


type Row = list[Phrase]
type Interval = tuple[float, float]


def build_phrase(words: list[Word]) -> Phrase:
    """Return the phrase of the words of one span."""
    lefts, tops, rights, bottoms = zip(*(word["layout_box"] for word in words), strict=True)
    top, bottom = fmean(tops), fmean(bottoms)
    text = " ".join(word["text"] for word in words)
    return Phrase(words, text, min(lefts), max(rights), (top + bottom) / 2, max(1, bottom - top))


def group_rows(phrases: Sequence[Phrase]) -> list[Row]:
    """Cluster phrases by their vertical centres, agglomeratively: the nearest neighbours first."""
    ordered = sorted(phrases, key=lambda phrase: phrase.centre_y)
    starts = list(range(len(ordered) + 1))  # The row boundaries, as indices into `ordered`.
    for index in np.argsort(np.diff([phrase.centre_y for phrase in ordered]), kind="stable") + 1:
        position = starts.index(index)
        above, below = ordered[starts[position - 1] : index], ordered[index : starts[position + 1]]
        if _is_same_row(above, below):
            del starts[position]
    return [sorted(ordered[a:b], key=lambda phrase: phrase.left) for a, b in pairwise(starts)]


def _is_same_row(above: Row, below: Row) -> bool:
    offset = fmean(p.centre_y for p in below) - fmean(p.centre_y for p in above)
    if offset > _MAX_ROW_OFFSET * fmean(phrase.height for phrase in above + below):
        return False
    return not any(
        min(a.right, b.right) - max(a.left, b.left) > min(a.right - a.left, b.right - b.left) / 2
        for a in above
        for b in below
    )


def intersects_interval(row: Row, interval: Interval) -> bool:
    """Return whether a phrase of `row` overlaps the x range `interval`."""
    return any(phrase.left < interval[1] and phrase.right > interval[0] for phrase in row)


def is_right_to_left(phrases: Sequence[Phrase]) -> bool:
    """Return whether most letters of `phrases` belong to a right-to-left script."""
    classes = [unicodedata.bidirectional(character) for p in phrases for character in p.text]
    return classes.count("R") + classes.count("AL") > classes.count("L")
