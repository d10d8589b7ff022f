"""From words to lines in reading order, with the cells of tables."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TypedDict

import numpy as np

from cvr_llm.documents.columns import cut_columns
from cvr_llm.documents.rows import Interval, Row, build_phrase, is_right_to_left
from cvr_llm.documents.table_detection import find_table
from cvr_llm.documents.words import Word

CELL_SEPARATOR = " | "


class Line(TypedDict):
    """A line of text, or a row of a table."""

    text: str
    box: list[float]  # [left, top, right, bottom], in fractions of the page
    cells: list[str]  # one for each column of its table, empty ones too; [] outside a table


def arrange_lines(words: Sequence[Word]) -> list[Line]:
    """Return each word exactly once, in reading order.

    A column of prose is read before or after what is beside it. Anything else is read row by row,
    and the rows of a table of three or more columns have `CELL_SEPARATOR` between their cells.
    """
    spans = groupby(words, key=lambda word: word["span"])
    phrases = [build_phrase(list(span)) for _, span in spans]
    return [line for block in cut_columns(phrases) for line in _format_block(block)]


def _format_block(rows: Sequence[Row]) -> Iterator[Line]:
    start = 0
    while start < len(rows):
        row_count, columns = find_table(rows[start:])
        for row in rows[start : start + row_count]:
            yield _format_line(row, columns)
        start += row_count


def _format_line(row: Row, columns: Sequence[Interval]) -> Line:
    if is_right_to_left(row) and not columns:
        row = row[::-1]
    cells = [
        " ".join(phrase.text for phrase in row if left <= phrase.left <= right)
        for left, right in columns
    ]
    text = CELL_SEPARATOR.join(cells).strip() or " ".join(phrase.text for phrase in row)
    boxes = np.array([word["box"] for phrase in row for word in phrase.words])
    box = [*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist()]
    return Line(text=text, box=box, cells=cells)
