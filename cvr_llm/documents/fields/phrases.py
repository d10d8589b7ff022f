"""The phrases of a page, each linked to its neighbours. A wide gap or a line break ends one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

import numpy as np

from cvr_llm.documents.words import Word

_MAX_ROW_OFFSET = 0.6  # in line heights


@dataclass(eq=False)
class Phrase:
    """Consecutive words of one line. Coordinates are pixels on the upright page."""

    words: list[Word]
    text: str
    left: float
    right: float
    y: float  # the centre
    height: float
    page_index: int
    row_index: int = 0
    # The nearest phrase in each direction.
    before: Phrase | None = field(default=None, repr=False)
    after: Phrase | None = field(default=None, repr=False)
    above: Phrase | None = field(default=None, repr=False)
    below: Phrase | None = field(default=None, repr=False)

    def select_words(self, start: int, end: int) -> list[Word]:
        """Return the words that overlap `text[start:end]`."""
        selected, offset = [], 0
        for word in self.words:
            if offset < end and offset + len(word["text"]) > start:
                selected.append(word)
            offset += len(word["text"]) + 1
        return selected

    def measure_gap(self, other: Phrase) -> float:
        """Return the vertical distance between the two centres, in line heights."""
        return 2 * abs(self.y - other.y) / (self.height + other.height)


def build_rows(words: Sequence[Word], page_index: int) -> list[list[Phrase]]:
    """Return the phrases of one page in rows, from the top left."""
    spans = groupby(words, key=lambda word: word["span"])
    phrases = sorted((_build_phrase(list(s), page_index) for _, s in spans), key=lambda p: p.y)
    rows: list[list[Phrase]] = []
    for phrase, following in zip(phrases, [*phrases[1:], None], strict=False):
        if rows and _continues_row(rows[-1], phrase, following):
            rows[-1].append(phrase)
        else:
            rows.append([phrase])
    for index, row in enumerate(rows):
        row.sort(key=lambda phrase: phrase.left)
        for first, second in pairwise(row):
            first.after, second.before = second, first
        for phrase in row:
            phrase.row_index = index
    for index, row in enumerate(rows):
        for phrase in row:
            phrase.above = _find_overlap(phrase, rows[:index][::-1])
            phrase.below = _find_overlap(phrase, rows[index + 1 :])
    return rows


def _build_phrase(words: list[Word], page_index: int) -> Phrase:
    boxes = np.array([word["layout_box"] for word in words])
    _, top, _, bottom = boxes.mean(axis=0).tolist()
    text = " ".join(word["text"] for word in words)
    left, right = float(boxes[:, 0].min()), float(boxes[:, 2].max())
    return Phrase(words, text, left, right, (top + bottom) / 2, max(1, bottom - top), page_index)


def _continues_row(row: list[Phrase], phrase: Phrase, following: Phrase | None) -> bool:
    if phrase.measure_gap(row[0]) > _MAX_ROW_OFFSET:
        return False
    widths = (min(other.right - other.left, phrase.right - phrase.left) for other in row)
    if any(_measure_overlap(phrase, o) > width / 2 for o, width in zip(row, widths, strict=True)):
        return False
    # Between two rows, it belongs to the nearer.
    starts_row = following is not None and following.measure_gap(row[0]) > _MAX_ROW_OFFSET
    return not (following and starts_row and following.y - phrase.y < phrase.y - row[-1].y)


def _measure_overlap(first: Phrase, second: Phrase) -> float:
    return min(first.right, second.right) - max(first.left, second.left)


def _find_overlap(phrase: Phrase, rows: Sequence[list[Phrase]]) -> Phrase | None:
    """Return the leftmost phrase that overlaps `phrase` horizontally, in the first such row."""
    return next((o for row in rows for o in row if _measure_overlap(phrase, o) > 0), None)
