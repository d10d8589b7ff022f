"""Reading order: a recursive XY-cut at the gutters between columns of prose.

A gutter is a vertical strip of whitespace. Pitch is the vertical distance between two lines.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean, median

import numpy as np

from cvr_llm.documents.rows import (
    MIN_GUTTER_WIDTH,
    Phrase,
    Row,
    group_rows,
    intersects_interval,
    is_right_to_left,
)

_MIN_PROSE_WIDTH = 16  # characters; a wide (CJK) one counts twice
_MIN_PROSE_LINES = 2
_LONG_COLUMN_LINES = 8  # A column this long is prose even without sentence punctuation.
_MIN_LOWERCASE_START_FRACTION = 0.3  # of lines; such a line continues a sentence
# Caseless text has no lower-case letter: all capitals, or a script such as Chinese.
_MIN_CASELESS_LINES = 4
_MIN_CASELESS_FILL = 0.92  # the median line's width, as a fraction of the widest's
_MIN_CASELESS_LETTER_FRACTION = 0.75
_MIN_PARAGRAPH_PITCH = 1.3  # as a multiple of the usual distance between lines
_MIN_RUNNING_TEXT_LINES = 4
_MIN_RUNNING_TEXT_WORDS = 4  # in the median line
# Text beside prose is a separate column if it has more lines than this per paragraph of the prose.
# With fewer, its lines are the row labels of a table.
_MIN_LINES_PER_PARAGRAPH = 2
_SENTENCE_END = re.compile(r"\w\w[.!?]( [A-Z]|$)")
_SENTENCE_END_MARKS = (".", "!", "?", "\u3002")


def cut_columns(phrases: Sequence[Phrase]) -> Iterator[list[Row]]:
    """Yield blocks of rows in reading order, cutting at the tallest gutter between prose."""
    rows = group_rows(phrases)
    for start, end, x in sorted(_find_gutters(rows), key=lambda gutter: gutter[0] - gutter[1]):
        if parts := _split_at_gutter(rows[start:end], x):
            for part in (rows[:start], *parts, rows[end:]):
                yield from cut_columns([phrase for row in part for phrase in row])
            return
    yield rows


def _split_at_gutter(rows: Sequence[Row], x: float) -> list[list[Row]]:
    """Return the columns or wrapped cells on both sides of `x` in reading order, or []."""
    left = [[phrase for phrase in row if phrase.left < x] for row in rows]
    right = [[phrase for phrase in row if phrase.left >= x] for row in rows]
    left_lines, right_lines = [row[-1] for row in left if row], [row[0] for row in right if row]
    if not (
        _are_prose_columns(left_lines, right_lines)
        or _is_prose_beside(left_lines, right_lines)
        or _is_prose_beside(right_lines, left_lines)
    ):
        return []
    is_reversed = is_right_to_left([phrase for row in rows for phrase in row])
    columns = (right, left) if is_reversed else (left, right)
    bounds = pairwise([0, *_find_cell_starts(left, right), len(rows)])
    return [column[start:end] for start, end in bounds for column in columns]


def _find_gutters(rows: Sequence[Row]) -> list[tuple[int, int, float]]:
    """Return (start row, end row, x) for each maximal vertical gap to the left of a phrase."""
    if not any(
        _get_display_width(phrase.text) >= _MIN_PROSE_WIDTH for row in rows for phrase in row
    ):
        return []
    gutters: dict[tuple[int, int, tuple[int, ...]], float] = {}
    for index, row in enumerate(rows):
        for phrase in row:
            gap = (phrase.left - MIN_GUTTER_WIDTH * phrase.height, phrase.left - 1)
            start = end = index
            while start and not intersects_interval(rows[start - 1], gap):
                start -= 1
            while end < len(rows) and not intersects_interval(rows[end], gap):
                end += 1
            left_counts = tuple(sum(p.left < gap[0] for p in other) for other in rows[start:end])
            if end > index and any(left_counts):
                gutters[start, end, left_counts] = gap[0]
    return [(start, end, x) for (start, end, _), x in gutters.items()]


def _are_prose_columns(left: Row, right: Row) -> bool:
    """Return whether both sides of a gutter are wrapped sentences, and not long table cells."""
    if not (_is_wrapped_text(left) and _is_wrapped_text(right)):
        return False
    has_sentences = any(mark in p.text for p in left + right for mark in _SENTENCE_END_MARKS)
    return has_sentences or max(len(left), len(right)) >= _LONG_COLUMN_LINES


def _is_wrapped_text(lines: Row) -> bool:
    long_lines = [line for line in lines if _get_display_width(line.text) >= _MIN_PROSE_WIDTH]
    if len(lines) < _MIN_PROSE_LINES or len(long_lines) < len(lines) / 2:
        return False
    if any(character.islower() for line in lines for character in line.text):
        return fmean(line.text[0].islower() for line in lines) >= _MIN_LOWERCASE_START_FRACTION
    # Without lower case, the evidence is that lines of letters fill the column.
    widths = [line.right - line.left for line in long_lines]
    letter_fraction = fmean(character.isalpha() for line in lines for character in line.text)
    return (
        len(widths) >= _MIN_CASELESS_LINES
        and median(widths) >= _MIN_CASELESS_FILL * max(widths)
        and letter_fraction > _MIN_CASELESS_LETTER_FRACTION
    )


def _is_prose_beside(prose: Row, other: Row) -> bool:
    """Return whether `prose` is running text, and `other` has too many lines to be its labels."""
    if len(prose) < _MIN_RUNNING_TEXT_LINES or not _is_wrapped_text(prose):
        return False
    texts = [line.text for line in prose]
    paragraph_count = 1 + sum(_find_paragraph_ends(prose))
    return (
        len(other) > _MIN_LINES_PER_PARAGRAPH * paragraph_count
        and median(len(text.split()) for text in texts) >= _MIN_RUNNING_TEXT_WORDS
        and any(_SENTENCE_END.search(text) for text in texts)
    )


def _find_cell_starts(left: Sequence[Row], right: Sequence[Row]) -> list[int]:
    """Return the indices at which later rows start, if two columns are a table whose cells wrap.

    The cells of a row start at the same height, which the paragraphs of two columns seldom do.
    """
    columns = [
        {index: row[-1] for index, row in enumerate(left) if row},
        {index: row[0] for index, row in enumerate(right) if row},
    ]
    pitches = [np.diff([line.centre_y for line in column.values()]) for column in columns]
    max_pitch = _MIN_PARAGRAPH_PITCH * np.quantile(np.concatenate(pitches), 0.25)
    gaps, breaks = [], []
    for column, distances in zip(columns, pitches, strict=True):
        indices, lines = np.array(list(column)[1:]), list(column.values())
        gaps.append(set(indices[distances > max_pitch].tolist()))
        breaks.append(gaps[-1] | set(indices[_find_paragraph_ends(lines)].tolist()))
    # Try vertical gaps first. Rows without padding are separated only by paragraph ends.
    for left_starts, right_starts in (gaps, breaks):
        shared = sorted(left_starts & right_starts)
        is_majority = 2 * len(shared) > max(len(left_starts), len(right_starts))
        if is_majority and shared != [1]:  # [1] may be two headings above prose columns.
            return shared
    return []


def _find_paragraph_ends(lines: Row) -> list[bool]:
    """Return whether each line but the last ends a sentence, or has room for the next word."""
    max_width = max(line.right - line.left for line in lines)
    is_paragraph_end = []
    for line, following in pairwise(lines):
        character_width = (following.right - following.left) / len(following.text)
        word_width = character_width * (len(following.text.partition(" ")[0]) + 2)  # with a margin
        has_room = line.right - line.left + word_width < max_width
        ends_sentence = line.text.endswith(_SENTENCE_END_MARKS) and not following.text[0].islower()
        is_paragraph_end.append(has_room or ends_sentence)
    return is_paragraph_end


def _get_display_width(text: str) -> int:
    """Return the length of `text`, with each wide (CJK) character counted twice."""
    return sum(1 + (unicodedata.east_asian_width(character) == "W") for character in text)
