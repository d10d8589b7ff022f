"""Finds the rows and columns of a table, from the alignment of phrases under a header."""

import re
from collections.abc import Sequence
from itertools import pairwise

from cvr_llm.documents.rows import (
    MIN_GUTTER_WIDTH,
    Interval,
    Row,
    intersects_interval,
)

_MAX_TABLE_ROW_GAP = 3  # in line heights
_MIN_TABLE_COLUMNS = 3
_MONEY_AMOUNT = re.compile(r"(?<![\d.])\d+[.,]\d\d(?![\d.])")  # never in a header row


def find_table(rows: Sequence[Row]) -> tuple[int, list[Interval]]:
    """Return the row count and columns of the table whose header is `rows[0]`, or (1, [])."""
    header = rows[0]
    columns, table = _merge_intervals([], header), (1, list[Interval]())
    has_amount = any(_MONEY_AMOUNT.search(phrase.text) for phrase in header)
    if has_amount or len(columns) < _MIN_TABLE_COLUMNS - 1:  # The corner cell may be empty.
        return table
    for row_count, (previous, row) in enumerate(pairwise(rows), 2):
        is_distant = (
            row[0].centre_y - previous[0].centre_y > (1 + _MAX_TABLE_ROW_GAP) * row[0].height
        )
        if is_distant or any(sum(intersects_interval([p], c) for c in columns) > 1 for p in row):
            break
        columns = _merge_intervals(columns, row)
        if len(row) > 1:
            aligned = _attach_headers(columns, header, rows[1:row_count])
            has_headers = all(intersects_interval(header, column) for column in aligned[1:])
            if has_headers and len(aligned) >= _MIN_TABLE_COLUMNS:
                table = (row_count, aligned)
    return table


def _merge_intervals(intervals: Sequence[Interval], row: Row) -> list[Interval]:
    """Return the union of `intervals` and the x ranges of `row`, bridging gaps under a gutter."""
    merged: list[Interval] = []
    for left, right in sorted([*intervals, *((phrase.left, phrase.right) for phrase in row)]):
        if merged and left - merged[-1][1] < MIN_GUTTER_WIDTH * row[0].height:
            merged[-1] = (merged[-1][0], max(merged[-1][1], right))
        else:
            merged.append((left, right))
    return merged


def _attach_headers(
    columns: Sequence[Interval], header: Row, body: Sequence[Row]
) -> list[Interval]:
    """Join a header without cells to the cells without a header on its right.

    That is how right-aligned numbers lie under a left-aligned or centred header.
    """
    attached = [columns[0]]
    for previous, column in pairwise(columns):
        is_only_header = not any(intersects_interval(row, previous) for row in body)
        if is_only_header and not intersects_interval(header, column):
            attached[-1] = (attached[-1][0], column[1])
        else:
            attached.append(column)
    return attached
